"""Rows of up to 4 columns as *points* of four float64 values, and the boxes around them.

Here a row meets so few centres that exact distances, a point to a lane, cost less than the filter.
"""

import numpy as np
from numba import int64

from .indexed import append_lanes, gather_fours, scatter
from .jit import inline, pasted
from .machine import WIDE, load_words, prefetch
from .rowwise import column_maxima, column_minima, deinterleave
from .simd import (
    Vector,
    bits,
    convert,
    fma,
    iota,
    lane,
    load,
    maximum,
    minimum,
    part,
    reinterpret,
    smallest,
    splat,
    store,
    total,
    where,
)
from .source import Reader, Source, read_row
from .structs import Doubles, Doubles2, Ints, Struct
from .target import LANES

MAX_FEATURES = 4
_TWO_VECTORS, _LANE_POINTS = 2 * WIDE, 4 * LANES
_MARGIN, _UNDERFLOW = 2.0**-47, 1e-300
_AHEAD = 256  # rows to prefetch

Columns = tuple[Vector, Vector, Vector, Vector]  # or four numbers, which are one point


class Centers(Struct):
    points: Doubles
    columns: Doubles2  # the same, transposed, and padded with centres at infinity


@pasted
def read_points(source: Source, reader: Reader, first: int, count: int, out: Doubles) -> bool:
    """Copy rows from `first` on. Returns False if a value may be NaN, infinite or too large."""
    floats = source.narrow and not source.decoder
    for i in range(count if floats else 0):
        prefetch(source.address + (first + i + _AHEAD) * source.stride)
        words = load_words(source.address + (first + i) * source.stride, source.n_features)
        store(out, 4 * i, convert(part(reinterpret(words, np.float32), 0, 4), np.float64))
    for i in range(0 if floats else count):
        prefetch(source.address + (first + i + _AHEAD) * source.stride)
        words = load_words(read_row(source, reader.values, first + i)[0], 2 * source.n_features)
        store(out, 4 * i, reinterpret(words, np.float64))
    squares = splat(0, np.float64, _TWO_VECTORS)
    store(out, 4 * count, squares)
    for at in range(0, 4 * count, _TWO_VECTORS):
        squares = fma(load(out, at, _TWO_VECTORS), load(out, at, _TWO_VECTORS), squares)
    return total(squares) < 1e290


@inline
def enclose(points: Doubles, start: int, end: int, box: Doubles) -> None:
    """Write the low and the high corner. With under four points, the box may hold later ones."""
    low = high = load(points, 4 * max(end - 4, start), _TWO_VECTORS)
    for i in range(start, end - 4, 4):
        four = load(points, 4 * i, _TWO_VECTORS)
        low, high = minimum(four, low), maximum(four, high)
    store(box, 0, column_minima(low, 4))
    store(box, 4, column_maxima(high, 4))


@inline
def _point(values: Doubles, at: int) -> Columns:
    return values[at], values[at + 1], values[at + 2], values[at + 3]


@inline
def _square(x: Vector) -> Vector:
    return x * x


@inline
def _distances(a: Columns, b: Columns, d: int) -> Vector:
    """`source.squared_distance` in each lane, to the last bit: the sums have the same order."""
    even, odd = _square(a[0] - b[0]), _square(a[1] - b[1])
    if d > 2:
        even = even + _square(a[2] - b[2])
    if d > 3:
        odd = odd + _square(a[3] - b[3])
    return even + odd


@inline
def _side(centers: Vector, nearest: float, box: Doubles, j: int) -> Vector:
    return where(centers > nearest, splat(box[4 + j], np.float64, WIDE), box[j])


@inline
def _listed(centers: Centers, given: Ints, at: int, count: int) -> Columns:
    """WIDE centres from a list of `count`. A list of all centres is in their own order."""
    if 4 * count < len(centers.points):
        return deinterleave(gather_fours(centers.points, given, at))
    c = centers.columns
    return load(c[0], at, WIDE), load(c[1], at, WIDE), load(c[2], at, WIDE), load(c[3], at, WIDE)


@pasted
def narrow(centers: Centers, d: int, box: Doubles, given: Ints, count: int, kept: Ints) -> int:
    """Keep the centres that the one nearest to the box's middle does not beat all over the box.

    |x - c|^2 - |x - n|^2 is linear in x, so its least value is at a corner. A distance errs by 5
    parts in 2^53, and from any x in the box it is at most 2 (that from the corner + diagonal^2).
    Both lists ascend, and are padded with labels of any centres.
    """
    low, high = load(box, 0, 4), load(box, 4, 4)
    twice = low + high
    middle = lane(twice, 0) / 2, lane(twice, 1) / 2, lane(twice, 2) / 2, lane(twice, 3) / 2
    least, labels = splat(np.inf, np.float64, WIDE), load(given, 0, WIDE)
    for at in range(0, count, WIDE):
        far = _distances(_listed(centers, given, at, count), middle, d)
        labels, least = where(far < least, load(given, at, WIDE), labels), minimum(far, least)
    nearest = smallest(where(least == smallest(least), labels, 2**31 - 1))
    if not bits(high != low):  # equal rows have one label, however many centres tie
        kept[0] = nearest
        return 1
    n = _point(centers.points, 4 * nearest)
    margin, n_kept = total(_square(high - low)) * _MARGIN + _UNDERFLOW, int64(0)
    for at in range(0, count, WIDE):
        c = _listed(centers, given, at, count)
        corner = (
            _side(c[0], n[0], box, int64(0)),
            _side(c[1], n[1], box, int64(1)),
            _side(c[2], n[2], box, int64(2)),
            _side(c[3], n[3], box, int64(3)),
        )
        beaten = _distances(corner, c, d) * (1 - _MARGIN) > _distances(corner, n, d) + margin
        wanted = (beaten ^ splat(True, np.bool_, WIDE)) & (iota(WIDE) < count - at)
        n_kept = append_lanes(kept, n_kept, load(given, at, WIDE), wanted)
    return n_kept


@pasted
def label_points(
    points: Doubles,
    rows: Ints,
    size: int,
    centers: Doubles,
    d: int,
    given: Ints,
    count: int,
    out: Ints,
) -> None:
    """Give the rows of the first points the nearest of the given centres, the first on a tie."""
    for at in range(0, size, LANES):
        x = deinterleave(load(points, 4 * at, _LANE_POINTS))
        least, nearest = splat(np.inf, np.float64, LANES), splat(given[0], np.int64, LANES)
        for i in range(count):
            far = _distances(x, _point(centers, 4 * given[i]), d)
            nearest, least = where(far < least, given[i], nearest), minimum(far, least)
        valid, labels = iota(LANES) < size - at, convert(nearest, np.int32)
        places = where(valid, load(rows, at, LANES), rows[at])
        scatter(out, places, where(valid, labels, lane(labels, 0)))
