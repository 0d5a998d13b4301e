"""A stopwatch, and the settings under which the peers are at their fastest."""

import importlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock


def best_time(call: Callable[[], Any], patience: float = 0.5) -> tuple[float, Any]:
    """The least time of as many calls as fit in `patience` seconds, and the last result."""
    time.sleep(0.03)  # another library's idle threads spin for a while
    times: list[float] = []
    while sum(times) < patience and len(times) < 50:
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return min(times), result


def best_environment(library: str) -> dict[str, str]:
    """The BLAS in faiss predates recent processors, so it is told its kernel."""
    env, cpu = dict(os.environ), Path("/proc/cpuinfo")
    if library == "faiss" and "avx2" in (flags := cpu.read_text() if cpu.exists() else ""):
        env["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in flags else "Haswell"
    return env


def import_faiss() -> ModuleType:
    with mock.patch.dict(os.environ, best_environment("faiss"), clear=True):
        return importlib.import_module("faiss")
