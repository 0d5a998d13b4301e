"""The parallel shell that runs every kernel, and the rules for when it is safe to use."""

import contextlib
import ctypes
import functools
import math
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numba
from numba import prange

from .jit import Kernel, compile_cached, inline
from .machine import call, fetch_add, read_word, start_of
from .structs import Longs, Struct
from .target import MAX_THREADS

_CYCLES_PER_THREAD = 100_000  # less work than this does not repay waking a thread
_CYCLES_PER_LAUNCH = 1_000_000_000  # Python sees Ctrl-C only between launches
_MOST_KEPT_SIZE = 2048
# The next task, and the workers that got any; a cache line on, each worker's scratch.
_Crew = ctypes.c_int64 * (8 + MAX_THREADS)


def _run(kernel: int, job: int, scratch: int, first: int, stop: int) -> None:
    for task in range(first, stop):
        call(kernel, job, scratch, task)


@inline
def _claim(kernel: int, job: int, crew: int, worker: int, stop: int) -> None:
    """Run tasks until none is left. Workers claim them one by one, as their costs differ."""
    scratch, task = read_word(crew + 8 * (8 + worker)), fetch_add(crew, 1)
    fetch_add(crew + 8, numba.int64(task < stop))
    while task < stop:
        call(kernel, job, scratch, task)
        task = fetch_add(crew, 1)


@inline
def is_last(done: Longs, n_tasks: int) -> bool:
    """Count a task as done. The last one sees what all the others wrote, and can add it up."""
    last = fetch_add(start_of(done), 1) == n_tasks - 1
    if last:
        done[0] = 0
    return last


def _run_in_parallel(kernel: int, job: int, crew: int, n_workers: int, stop: int) -> None:
    for worker in prange(n_workers):
        _claim(kernel, job, crew, numba.int64(worker), stop)


_SHELL_SIGNATURE = numba.void(*[numba.int64] * 5)


@functools.cache
def serial_shell() -> Any:
    return compile_cached(numba.njit, _run, _SHELL_SIGNATURE, nogil=True)


@functools.cache
def parallel_shell() -> Any:
    """`_run_in_parallel` under `njit(parallel=True)`."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()  # starts the threading layer, which also fixes the start method
    multiprocessing.set_start_method(start_method, force=True)
    return compile_cached(numba.njit, _run_in_parallel, _SHELL_SIGNATURE, nogil=True, parallel=True)


def _openmp_started() -> bool:
    try:
        return numba.threading_layer() == "omp"
    except ValueError:
        return False


# Whoever holds this may enter the parallel shell; everyone else runs serially. The workqueue layer
# aborts on a second entry, and OpenMP kills a forked child, which therefore never gets the lock.
_launch_lock = threading.Lock()


def _after_fork() -> None:
    if _openmp_started():
        _launch_lock.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
if multiprocessing.parent_process() is not None:  # the fork may have come before this import
    _after_fork()


@functools.cache
def cpu_quota(folder: Path = Path("/sys/fs/cgroup")) -> float:
    """The cores that a container may use, from cgroup v2 or v1."""
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def default_threads() -> int:
    limits = [MAX_THREADS, cpu_quota()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        limits.append(int(requested))
    return int(min(limits))


_limit: ContextVar[int] = ContextVar("fastkmeans_threads", default=1)
thread_count = _limit.get


@contextlib.contextmanager
def use_threads(n_threads: int | None) -> Iterator[None]:
    token = _limit.set(default_threads() if n_threads is None else min(n_threads, MAX_THREADS))
    try:
        yield
    finally:
        _limit.reset(token)


class Scratch:
    """One private struct of buffers per worker, `make(*sizes)`, made when it is first needed.

    Small ones take longer to make than to use, so each Python thread keeps its own between calls.
    """

    def __init__(self, make: Callable[..., Struct], *sizes: int) -> None:
        self._make, self._sizes, self._thread = make, sizes, 0
        self._made: list[Struct] = []
        self._crew = _Crew()

    def crew(self, n_workers: int) -> Any:
        if self._thread != (thread := threading.get_ident()):
            self._thread, self._made = thread, []
        while (worker := len(self._made)) < n_workers:
            obtain = _kept if max(self._sizes) <= _MOST_KEPT_SIZE else _kept.__wrapped__
            self._made.append(obtain(thread, worker, self._make, self._sizes))
            self._crew[8 + worker] = self._made[worker].pointer
        return self._crew


@functools.lru_cache(32)
def _kept(thread: int, worker: int, make: Callable[..., Struct], sizes: tuple[int, ...]) -> Struct:
    return make(*sizes)


class Stalls:
    """Keeps short launches on one thread while something else holds the other cores.

    BLAS threads spin long after a product. A launch then waits a time slice for a worker that
    comes too late to get a task. Results do not depend on the threads, so a clock may decide this.
    """

    SHORT_CYCLES, _STALL_SECONDS, _LONGEST_REST = 5_000_000, 0.002, 0.1

    def __init__(self) -> None:
        self.rest_until = self._rest = 0.0

    def note(self, began: float, ended: float, someone_idle: bool) -> None:
        if someone_idle and ended - began > self._STALL_SECONDS:
            self._rest = min(2 * self._rest + self._STALL_SECONDS, self._LONGEST_REST)
            self.rest_until = ended + self._rest
        else:
            self._rest *= 0.99


_stalls = Stalls()


def launch(
    kernel: Kernel, job: Struct, scratch: Scratch | None, n_tasks: int, cycles: float
) -> None:
    """Run `kernel(job, scratch, task)` for each task; `cycles` estimates their total cost."""
    if cycles < 2 * _CYCLES_PER_THREAD or (
        cycles < Stalls.SHORT_CYCLES and time.perf_counter() < _stalls.rest_until
    ):
        buffers = scratch.crew(1)[8] if scratch else 0
        return serial_shell()(kernel.address, job.pointer, buffers, 0, n_tasks)
    n_workers = max(1, min(thread_count(), n_tasks, int(cycles // _CYCLES_PER_THREAD)))
    crew = scratch.crew(n_workers) if scratch else _Crew()
    step = n_workers * max(1, int(n_tasks * _CYCLES_PER_LAUNCH / cycles))
    for first in range(0, n_tasks, step):
        crew[0], crew[1], stop = first, 0, min(first + step, n_tasks)
        if n_workers > 1 and _launch_lock.acquire(blocking=False):
            try:
                address, began = kernel.address, time.perf_counter()
                _launch_parallel(address, job.pointer, ctypes.addressof(crew), n_workers, stop)
                _stalls.note(began, time.perf_counter(), crew[1] < min(n_workers, stop - first))
            finally:
                _launch_lock.release()
        else:
            serial_shell()(kernel.address, job.pointer, crew[8], first, stop)


def _launch_parallel(kernel: int, job: int, crew: int, n_workers: int, stop: int) -> None:
    shell = parallel_shell()
    if n_workers == MAX_THREADS or n_workers >= (allowed := numba.get_num_threads()):
        return shell(kernel, job, crew, n_workers, stop)
    numba.set_num_threads(n_workers)
    try:
        shell(kernel, job, crew, n_workers, stop)
    finally:
        numba.set_num_threads(allowed)
