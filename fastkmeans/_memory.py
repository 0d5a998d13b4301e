"""How much working memory a call may use."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

from ._validation import byte_count

_ALWAYS_THERE = 2**26


def free_bytes(root: Path = Path("/")) -> float:
    """What the machine, and the container if there is one, can still give."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        words = (root / "proc/meminfo").read_text().split()
        limits.append(1024 * int(words[words.index("MemAvailable:") + 1]))
    for folder, limit, used in (
        ("", "memory.max", "anon"),
        ("memory", "memory.limit_in_bytes", "rss"),
    ):
        with contextlib.suppress(OSError, ValueError):
            group = root / "sys/fs/cgroup" / folder
            words = (group / "memory.stat").read_text().split()
            limits.append(int((group / limit).read_text()) - int(words[words.index(used) + 1]))
    return max(min(limits), 0)


def working_memory(memory_limit: Any, wanted: float) -> float:
    """The user's limit in bytes, or else half of what is free."""
    if memory_limit is not None:
        return byte_count(memory_limit)
    return math.inf if wanted < _ALWAYS_THERE else max(free_bytes() / 2, _ALWAYS_THERE)


def check_enough(memory_limit: Any, least: float) -> None:
    if memory_limit is not None and byte_count(memory_limit) < least:
        raise ValueError(
            f"memory_limit={memory_limit!r} is too small for this job: "
            f"the least that would do is {math.ceil(least / 1e6)}MB"
        )
