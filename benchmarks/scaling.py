"""How time and memory grow with threads, rows and K, and what streaming from a file costs.

usage: python -m benchmarks.scaling [threads] [rows] [file] [cluster]
`file` writes 8 GB to the temporary folder.
"""

import os
import resource
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent import futures
from typing import Any
from unittest import mock

import numpy as np

import fastkmeans as fk
from fastkmeans._kernels import threads as shells

from . import data
from .timing import best_time


def lloyd(X: Any, start: np.ndarray, max_iter: int = 10, **options: Any) -> Callable[[], Any]:
    return lambda: fk.kmeans(X, len(start), init=start, max_iter=max_iter, tol=0, **options)


def peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def serial_share(call: Callable[[], Any]) -> float:
    """The share of a one-thread run that is spent outside kernels."""
    shell, inside = shells.serial_shell(), []

    def timed(*arguments: int) -> None:
        began = time.perf_counter()
        shell(*arguments)
        inside.append(time.perf_counter() - began)

    with mock.patch.object(shells, "serial_shell", lambda: timed):
        seconds = best_time(call, 1e-9)[0]
    return 1 - sum(inside) / seconds


def threads() -> None:
    """Two one-thread runs at once show what the machine allows: they share only the hardware."""
    for d, k in (3, 64), (16, 100), (64, 256), (256, 256):
        X = data.points("clustered", 10**6, d, k)
        one, two = (lloyd(X, data.start(X, k), 25, n_threads=count) for count in (1, 2))
        with futures.ThreadPoolExecutor(2) as pool:
            calls = one, two, lambda one=one: futures.wait([pool.submit(one), pool.submit(one)])
            times = [[best_time(call, 1e-9)[0] for call in calls] for _ in range(3 + 90 // d)]
        alone, shared, both = np.min(times, axis=0)
        outside = np.median([serial_share(one) for _ in times])
        print(f"1M x {d}, K = {k}: {alone / shared:.2f}x on two threads, ", end="")
        print(f"two runs at once {2 * alone / both:.2f}x; {outside:.1%} outside kernels")


def rows() -> None:
    X = data.points("clustered", 50_000_000, 16, 100)
    for n, k in (5_000_000, 100), (15_000_000, 100), (50_000_000, 100), (1_000_000, 16384):
        call = lloyd(X[:n], data.start(X[:1_000_000], k), 15)
        seconds, extra = best_time(call, 3)[0], peak_bytes(call) / n - 4
        print(f"{n:,} x 16, K = {k}: {1e9 * seconds / n:.0f} ns and {extra:.1f} bytes a row")


def file() -> None:
    import h5py

    X = data.points("clustered", 2_000_000, 64, 50)
    start = data.start(X, 50)
    with tempfile.TemporaryDirectory() as folder, h5py.File(f"{folder}/X.h5", "w") as store:
        stored = store.create_dataset("X", (16 * len(X), 64), "f4")
        for part in range(16):
            stored[part * len(X) : (part + 1) * len(X)] = X
        store.flush()
        os.sync()  # writing in the background would slow what is timed
        mapped = np.memmap(store.filename, "f4", "r", stored.id.get_offset(), stored.shape)
        in_memory = best_time(lloyd(np.tile(X, (16, 1)), start))[0]
        print(f"{mapped.nbytes / 1e9:.1f} GB in memory: {in_memory:.1f} s")
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, resource.RLIM_INFINITY))
        for name, source in ("memory map", mapped), ("HDF5", stored):
            call = lloyd(source, start, memory_limit="1GB")
            peak, seconds = peak_bytes(call), best_time(call)[0]
            print(f"{name}, limited: {seconds / in_memory:.1f}x, peak {peak / 1e6:.0f} MB")
        resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
        for name, source in ("memory map", mapped), ("HDF5", stored):
            print(f"{name}, no limit: {best_time(lloyd(source, start))[0] / in_memory:.1f}x")


def cluster() -> None:
    import dask.array as da
    import dask_ml.cluster
    from distributed import Client, wait

    from .workloads import blobs

    X = blobs().astype(np.float32)
    start, settings = data.start(X, 100), {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **settings) as client:
        blocks = client.scatter(np.split(X, 8))
        chunks = da.concatenate([da.from_delayed(b, (len(X) // 8, 16), X.dtype) for b in blocks])
        wait(chunks := chunks.persist())
        for count in 5, 25:
            peer = dask_ml.cluster.KMeans(100, init=start, max_iter=count, tol=0)
            local, ours = (best_time(lloyd(given, start, count), 3)[0] for given in (X, chunks))
            theirs = best_time(lambda peer=peer: peer.fit(chunks))[0]
            print(f"{count} iterations: {ours:.2f} s, in memory {local:.2f}, dask-ml {theirs:.1f}")
        for count in 16, 256:
            history = lloyd(da.from_array(X[: 200 * count], (200, 16)), start)().history
            seconds = np.median([record.seconds for record in history])
            print(f"{count} tiny chunks: {1e3 * seconds:.0f} ms a pass")


if __name__ == "__main__":
    fk.precompile()
    for job in threads, rows, file, cluster:
        if job.__name__ in (sys.argv[1:] or [job.__name__]):
            job()
