"""Rough distances: float32 direct differences, for rows and centres that float32 holds exactly.

One errs by under d / 16 + 8 parts in 2^24. Under the cosine metric a row's length errs by h, under
d / 32 + 5 such parts, which adds at most 2 h sqrt(D) + h^2 to a squared distance D. So the
`rounding` of an integer table, times D or else times D + 1, covers both.
"""

import numpy as np
from numba import int64

from .jit import inline
from .machine import LINE, load_line, opaque, prefetch
from .rowwise import pair, row_totals
from .simd import Vector, convert, fma, lane, load, root, splat, where
from .source import Source
from .structs import Floats

Addresses = tuple[int, int]


def allows_rough(scale: float) -> bool:
    """In such a frame, a rough distance that overflows is wild, and UNDERFLOW covers the others."""
    return 2.0**-25 <= scale <= 2.0**12


@inline
def _inverse_lengths(rows: Addresses, d: int) -> Vector:
    """NaN for a row whose squares float32 cannot sum."""
    a = b = splat(0, np.float32, LINE)
    j = int64(0)
    while j < d:
        x, y = load_line(rows[0], j, d), load_line(rows[1], j, d)
        a, b, j = fma(x, x, a), fma(y, y, b), opaque(j + LINE)
    squares = row_totals(pair(a, b), 2)
    inverses = splat(1, np.float32, 2) / root(squares)
    return where((squares > 2.0**-80) & (squares < np.inf), inverses, np.nan)


@inline
def two_rough_distances(
    source: Source, rows: Addresses, a: Floats, b: Floats, later: Addresses
) -> Vector:
    """Like `two_distances`. NaN stands for a distance that is not known."""
    d, j = source.n_features, int64(0)
    factors = _inverse_lengths(rows, d) if source.unit else splat(1, np.float32, 2)
    to_a = to_b = splat(0, np.float32, LINE)
    while j < d:
        prefetch(later[0] + 4 * j)
        prefetch(later[1] + 4 * j)
        from_a = fma(load_line(rows[0], j, d), -lane(factors, 0), load(a, j, LINE))
        from_b = fma(load_line(rows[1], j, d), -lane(factors, 1), load(b, j, LINE))
        to_a, to_b, j = fma(from_a, from_a, to_a), fma(from_b, from_b, to_b), opaque(j + LINE)
    return convert(row_totals(pair(to_a, to_b), 2), np.float64)
