"""The exact distance on NumPy arrays, for a few rows and for users' own Numba code."""

import functools
from typing import Any

import numba
import numpy as np
from numba import int64

from .jit import compile_cached, inline
from .source import Row, squared_distance


@inline
def row_of(values: np.ndarray) -> Row:
    """A contiguous float32 or float64 vector, which the caller must keep alive."""
    return int64(values.ctypes.data), int64(len(values)), int64(values.itemsize == 4)


@inline
def nearest_center(x: np.ndarray, centers: np.ndarray) -> tuple[int, float, float]:
    """The nearest centre, the lowest on a tie; its squared distance; and the sum of them all."""
    best, least, every = 0, np.inf, 0.0
    for c in range(len(centers)):
        distance = squared_distance(row_of(x), row_of(centers[c]))
        every += distance
        if distance < least:
            best, least = c, distance
    return best, least, every


def _assign_few(X: np.ndarray, centers: np.ndarray, labels: np.ndarray, out: np.ndarray) -> bool:
    """Fill labels and squared distances. Returns False if a value was NaN, infinite or huge."""
    for i in range(len(X)):
        labels[i], out[i], every = nearest_center(X[i], centers)
        if not every < 1e290:
            return False
    return True


@functools.cache
def assign_few(rows: np.dtype, centers: np.dtype) -> Any:
    given = [numba.types.Array(numba.from_dtype(t), 2, "C", readonly=True) for t in (rows, centers)]
    signature = numba.boolean(*given, numba.int32[::1], numba.float64[::1])
    return compile_cached(numba.njit, _assign_few, signature, nogil=True)
