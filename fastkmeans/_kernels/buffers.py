"""Arrays for kernels, placed with the cache and the page tables in mind."""

import ctypes
import math
from typing import Any

import numpy as np

_LINE, _HUGE_PAGE = 64, 2**21
_first_byte: Any = ctypes.c_char.from_buffer


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def address_of(array: np.ndarray) -> int:
    try:  # three times as quick as `array.ctypes.data`, which small fits notice
        return ctypes.addressof(_first_byte(array))
    except TypeError, ValueError:
        return array.ctypes.data


def _placed(make: Any, shape: tuple[int, ...], dtype: Any, page: int) -> np.ndarray:
    size = np.dtype(dtype).itemsize * math.prod(shape)
    unit = page if size >= page // 2 else _LINE
    raw = make(padded(size, unit) + unit + _LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % unit)


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line and share none with another array."""
    return _placed(np.zeros, shape, dtype, _LINE)


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    return _placed(np.empty, shape, dtype, _LINE)


def paged_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """If large, it fills whole huge pages, which NumPy asks for: each takes one fault, not 512.

    That reserves up to 4 MB more.
    """
    return _placed(np.empty, shape, dtype, _HUGE_PAGE)
