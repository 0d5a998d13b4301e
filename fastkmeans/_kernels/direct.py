"""Assignment by the exact distance alone, for small problems and for users' own Numba code."""

import functools
from typing import Any

import numba
import numpy as np
from numba import int64

from .batch import Labelling
from .jit import Kernel, compile_cached, inline
from .simd import instruction
from .source import Reader, Row, as_row, read_row, squared_distance
from .structs import Longs

_SMALL, _LARGE = 1e-270, 1e290


@inline
def row_of(values: np.ndarray) -> Row:
    """A contiguous float32 or float64 vector, which the caller must keep alive."""
    return int64(values.ctypes.data), int64(len(values)), int64(values.itemsize == 4)


@instruction
def keep_alive(_: Any, a: Any, b: Any) -> Any:
    """Numba frees an array after its last use, and holding its address is none."""
    return numba.void(a, b), lambda *_: None


@inline
def nearest_center(row: Row, first: Row, k: int) -> tuple[int, float, float]:
    """Of k centres that lie one after another from `first`, the nearest, the lowest on a tie.

    Also returns its squared distance, and the sum of them all.
    """
    best, least, every, size = 0, np.inf, 0.0, first[1] * (4 if first[2] else 8)
    for c in range(k):
        distance = squared_distance(row, (first[0] + c * size, row[1], first[2]))
        every += distance
        best, least = (c, distance) if distance < least else (best, least)
    return best, least, every


class Comparing(Labelling):
    start: int
    stop: int
    suspect: Longs  # out: set if the distances of a row are NaN, or near the limits of float64


@Kernel
def compare_all(job: Comparing, reader: Reader, task: int) -> None:
    for i in range(job.start, job.stop):
        row = read_row(job.source, reader.values, i)
        job.labels[i], _, every = nearest_center(row, as_row(job.centers[0]), len(job.centers))
        job.suspect[0] |= not _SMALL < every < _LARGE


def _assign_few(X: np.ndarray, centers: np.ndarray, labels: np.ndarray, out: np.ndarray) -> bool:
    """Fill labels and squared distances. Returns False if a value was NaN, infinite or huge."""
    for i in range(len(X)):
        labels[i], out[i], every = nearest_center(row_of(X[i]), row_of(centers[0]), len(centers))
        if not every < _LARGE:
            return False
    return True


@functools.cache
def assign_few(rows: np.dtype, centers: np.dtype) -> Any:
    given = [numba.types.Array(numba.from_dtype(t), 2, "C", readonly=True) for t in (rows, centers)]
    signature = numba.boolean(*given, numba.int32[::1], numba.float64[::1])
    return compile_cached(numba.njit, _assign_few, signature, nogil=True)
