"""The tile: a panel of rows, one per lane, against a run of centres, four at a time in registers.

For each pair it gives a *key*: a lower bound on the squared distance in the frame, as float32 bits
whose lowest 8 are replaced by the centre's place in the run. Keys are compared as integers, so
one minimum finds both the best bound and its centre. A negative bound sorts below every positive
one and counts as 0.

The bound. Let u = 2^-24, and let x and c be a row and a centre in the frame. Rounding both to
float32 changes |x - c|^2 by at most 4u (|x|^2 + |c|^2), each of |x|^2 + |c|^2 and 2 x.c is summed
with an error of at most d u (|x|^2 + |c|^2), and the last additions cost 4u times as much again.
`rounding(d)` exceeds their sum; UNDERFLOW covers subnormal numbers. With int8 records,
x = x' + p and c = c' + q, where x'.c' is exact and the lengths of p and q are known, so

    |x.c - x'.c'| = |p.c + x'.q| <= |p| |c| + (|x| + |p|) |q|.

The key is the computed distance less these errors. Adding them twice gives an upper bound.
"""

import numpy as np

from .jit import inline
from .machine import dot_bytes, join_sums, tail
from .records import CHUNK, HEADER, LENGTH, LOST, SQUARE, STEP, WILD, Records
from .simd import (
    Vector,
    convert,
    fma,
    gather,
    load,
    maximum,
    minimum,
    reinterpret,
    root,
    splat,
    store,
    where,
)
from .structs import Floats, Floats2, Ints, Ints2, Struct
from .target import HAS_BYTE_DOT, PANEL

RUN = 256
NO_KEY = 0x7E000000  # above every key, and finite as a float
UNDERFLOW = 2.0**-110

Terms = tuple[Vector, Vector, Vector, Vector]  # what the rows of a panel add to the bound


class Table(Struct):
    """Centres as records, in the order in which they are scanned."""

    records: Records  # the tile reads up to 3 records past the last
    ids: Ints  # each record's label
    depth: int  # words of coordinates in a record
    quantized: bool
    rounding: float
    quantization: float  # the factor on the int8 error


def rounding(n_features: int, quantized: bool) -> float:
    """The relative error of a float32 distance; int8 sums the lengths in 16 lanes."""
    terms = n_features / 8 + 40 if quantized else 2 * n_features + 10
    return float(np.expm1(terms * 2.0**-24))


def quantization(n_features: int) -> float:
    """Twice the error of a dot product, allowing for the rounding of that error itself."""
    return 2 + 2 * rounding(n_features, True)


@inline
def row_terms(table: Table, panel: Floats2) -> Terms:
    """|x|^2, then for int8 the multipliers of c's step, its length and what it lost."""
    if table.quantized:
        square, lost = load(panel[SQUARE], 0, PANEL), load(panel[LOST], 0, PANEL)
        step, factor = load(panel[STEP], 0, PANEL), -table.quantization
        return square, step * -2, lost * factor, (root(square) + lost) * factor
    square = zero = splat(0, np.float32, PANEL)
    for j in range(table.depth):
        x = load(panel[j], 0, PANEL)
        square = fma(x, x, square)
    return square, zero, zero, zero


@inline
def _float_scores(panel: Floats2, words: Floats2, at: int, depth: int) -> tuple[Vector, ...]:
    c0, c1, c2, c3 = words[at], words[at + 1], words[at + 2], words[at + 3]
    s0 = s1 = s2 = s3 = splat(0, np.float32, PANEL)
    for j in range(depth):
        x = load(panel[j], 0, PANEL)
        s0, s1 = fma(x, c0[HEADER + j], s0), fma(x, c1[HEADER + j], s1)
        s2, s3 = fma(x, c2[HEADER + j], s2), fma(x, c3[HEADER + j], s3)
    return s0 + c0[SQUARE], s1 + c1[SQUARE], s2 + c2[SQUARE], s3 + c3[SQUARE]


@inline
def _byte_sums(
    panel: Floats2, words: Floats2, at: int, chunk: int, depth: int
) -> tuple[Vector, ...]:
    c0, c1, c2, c3 = words[at], words[at + 1], words[at + 2], words[at + 3]
    offset = HEADER + (depth + 3 & -4) + chunk // CHUNK
    s0 = reinterpret(splat(c0[offset], np.float32, PANEL), np.int32)
    s1 = reinterpret(splat(c1[offset], np.float32, PANEL), np.int32)
    s2 = reinterpret(splat(c2[offset], np.float32, PANEL), np.int32)
    s3 = reinterpret(splat(c3[offset], np.float32, PANEL), np.int32)
    for j in range(HEADER + chunk, HEADER + min(chunk + CHUNK, depth)):
        x = load(panel[j], 0, PANEL)
        s0, s1 = dot_bytes(x, c0[j], s0), dot_bytes(x, c1[j], s1)
        s2, s3 = dot_bytes(x, c2[j], s2), dot_bytes(x, c3[j], s3)
    return join_sums(s0), join_sums(s1), join_sums(s2), join_sums(s3)


@inline
def _dequantize(dot: Vector, center: Floats, terms: Terms) -> Vector:
    score = fma(terms[2], center[LENGTH], fma(terms[3], center[LOST], center[SQUARE]))
    return fma(convert(dot, np.float32) * terms[1], center[STEP], score)


@inline
def _byte_scores(
    panel: Floats2, words: Floats2, at: int, depth: int, terms: Terms
) -> tuple[Vector, ...]:
    s0, s1, s2, s3 = _byte_sums(panel, words, at, np.int64(0), depth)
    for chunk in range(CHUNK, depth, CHUNK):
        t0, t1, t2, t3 = _byte_sums(panel, words, at, chunk, depth)
        s0, s1, s2, s3 = s0 + t0, s1 + t1, s2 + t2, s3 + t3
    return (
        _dequantize(s0, words[at], terms),
        _dequantize(s1, words[at + 1], terms),
        _dequantize(s2, words[at + 2], terms),
        _dequantize(s3, words[at + 3], terms),
    )


@inline
def _keep(score: Vector, place: int, keys: Ints2, two: tuple[Vector, Vector]) -> tuple[Vector, ...]:
    key = reinterpret(score, np.int32) & -RUN | place
    store(keys[place], 0, key)
    return minimum(two[0], key), minimum(two[1], maximum(two[0], key))


@inline
def tile(
    table: Table, first: int, count: int, panel: Floats2, terms: Terms, keys: Ints2
) -> tuple[Vector, ...]:
    """Fill `keys[:count]` for the records from `first`; return each lane's two smallest."""
    words, depth = table.records.words, table.depth
    base = fma(terms[0], 1 - table.rounding, -UNDERFLOW)
    two = splat(NO_KEY, np.int32, PANEL), splat(NO_KEY, np.int32, PANEL)
    for c in range(0, count, 4):
        if HAS_BYTE_DOT and table.quantized:
            s0, s1, s2, s3 = _byte_scores(panel, words, first + c, depth, terms)
        else:
            s0, s1, s2, s3 = _float_scores(panel, words, first + c, depth)
        two = _keep(s0 + base, c, keys, two)
        if c + 1 < count:
            two = _keep(s1 + base, c + 1, keys, two)
        if c + 2 < count:
            two = _keep(s2 + base, c + 2, keys, two)
        if c + 3 < count:
            two = _keep(s3 + base, c + 3, keys, two)
    return two


@inline
def lower_bound(key: Vector) -> Vector:
    return reinterpret(maximum(key, 0) & -RUN, np.float32)


@inline
def upper_bound(table: Table, first: int, key: Vector, terms: Terms) -> Vector:
    """For a key of the run from `first`; infinite if row or centre may have been clamped."""
    width = len(table.records.words[0])
    run, start = tail(table.records.flat, first * width), (key & RUN - 1) * width
    if table.quantized:
        length, lost = gather(run, start + LENGTH), gather(run, start + LOST)
        error = (terms[0] + length * length) * table.rounding
        error = error - (terms[2] * length + terms[3] * lost)
    else:
        error = (terms[0] + gather(run, start + SQUARE)) * table.rounding
    lower = lower_bound(key)
    upper = fma(error + UNDERFLOW, 2 + 4 * table.rounding, lower * (1 + 2.0**-14))
    return where(lower + terms[0] < WILD, upper, np.inf)
