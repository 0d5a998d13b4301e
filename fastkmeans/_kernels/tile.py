"""The tile: a panel of rows, one per lane, against a run of centres, four at a time in registers.

For each pair it gives a *key*: a lower bound on the squared distance in the frame, as float32 bits
whose lowest 8 are replaced by the centre's place in the run. Keys are compared as integers, so
one minimum finds both the best bound and its centre. A negative bound sorts below every positive
one and counts as 0.

The bound. Let u = 2^-24, and let x and c be a row and a centre in the frame. Rounding both to
float32 changes |x - c|^2 by at most 4u (|x|^2 + |c|^2), the sums |x|^2 and |c|^2 - 2 x.c err
by at most 3 d u (|x|^2 + |c|^2) together, and the last additions by 4u (|x|^2 + |c|^2).
`rounding(d)` exceeds their sum; UNDERFLOW covers subnormal numbers. With int8 records,
x = x' + p and c = c' + q, where x'.c' is exact and the lengths of p and q are known, so

    |x.c - x'.c'| = |p.c + x'.q| <= |p| |c| + (|x| + |p|) |q|.

The key is the computed distance less these errors. Adding them twice gives an upper bound.
"""

import numpy as np

from .jit import inline, pasted
from .machine import dot_bytes, join_sums, prefetch, tail
from .records import CHUNK, HEADER, LOST, SQUARE, STEP, WILD, Records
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
    splat_bits,
    store,
    where,
)
from .structs import Floats, Floats2, Ints, Struct
from .target import HAS_BYTE_DOT, HAS_VNNI, PANEL

RUN = 256
NO_KEY = 0x7E000000  # above every key, and finite as a float
NEVER = 2.0**126  # the SQUARE of a record that only fills a tile; its keys exceed NO_KEY
UNDERFLOW = 2.0**-110

Terms = tuple[Vector, Vector, Vector]  # what the rows of a panel add to the bound
Scores = tuple[Vector, ...]
# Rows that are needed next are prefetched while the tile computes: the address to go on from, and
# the bytes to advance for each word of each four centres.
Ahead = tuple[int, int]


class Table(Struct):
    """Centres as records, in the order in which they are scanned."""

    records: Records  # then 3 that never win, to fill the last tile
    ids: Ints  # each record's label
    in_order: bool  # `ids` count up from 0
    depth: int  # words of coordinates in a record
    quantized: bool
    rounding: float
    longest: float  # int8: at least 2 |c| / step, for every centre
    most_lost: float  # int8: at least 2 |q| / step


def rounding(n_features: int, quantized: bool) -> float:
    """The relative error of a float32 distance; int8 sums the lengths in 16 lanes."""
    terms = n_features / 8 + 40 if quantized else 3 * n_features + 10
    return float(np.expm1(terms * 2.0**-24))


def quantization(words: np.ndarray, relative_error: float) -> tuple[float, float]:
    """`Table.longest` and `Table.most_lost` for these int8 records."""
    factor = 2 + 4 * relative_error  # allows for the rounding of the error terms themselves
    length, lost, step = np.sqrt(words[:, SQUARE]), words[:, LOST], words[:, STEP]
    return factor * float((length / step).max()), factor * float((lost / step).max())


@inline
def row_terms(table: Table, panel: Floats) -> Terms:
    """|x|^2; then for int8, in units of a centre's step, the weight of x'.c' and its error."""
    if table.quantized:
        square, lost = load(panel, SQUARE * PANEL, PANEL), load(panel, LOST * PANEL, PANEL)
        error = fma(lost, -table.longest, (root(square) + lost) * -table.most_lost)
        return square, load(panel, STEP * PANEL, PANEL) * -2, error
    even = odd = zero = splat(0, np.float32, PANEL)
    for j in range(table.depth):  # two sums in turn halve the wait for each
        x = load(panel, j * PANEL, PANEL)
        even, odd = odd, fma(x, x, even)
    return even + odd, zero, zero


@inline
def _float_scores(panel: Floats, words: Floats2, depth: int, ahead: Ahead) -> Scores:
    c0, c1, c2, c3 = words[0], words[1], words[2], words[3]
    s0, s1 = splat(c0[SQUARE], np.float32, PANEL), splat(c1[SQUARE], np.float32, PANEL)
    s2, s3 = splat(c2[SQUARE], np.float32, PANEL), splat(c3[SQUARE], np.float32, PANEL)
    for j in range(depth):
        prefetch(ahead[0] + j * ahead[1])
        x = load(panel, j * PANEL, PANEL)
        s0, s1 = fma(x, c0[HEADER + j], s0), fma(x, c1[HEADER + j], s1)
        s2, s3 = fma(x, c2[HEADER + j], s2), fma(x, c3[HEADER + j], s3)
    return s0, s1, s2, s3


@inline
def _byte_scores(panel: Floats, words: Floats2, depth: int, ahead: Ahead, terms: Terms) -> Scores:
    c0, c1, c2, c3 = words[0], words[1], words[2], words[3]
    t0 = t1 = t2 = t3 = splat(0, np.int32, PANEL)
    j, offset = HEADER, HEADER + (depth + 3 & -4)
    while True:
        s0, s1 = splat_bits(c0[offset], PANEL), splat_bits(c1[offset], PANEL)
        s2, s3 = splat_bits(c2[offset], PANEL), splat_bits(c3[offset], PANEL)
        stop = HEADER + depth if HAS_VNNI else min(j + CHUNK, HEADER + depth)
        while True:  # two words a turn; a record's padding makes up an odd depth
            prefetch(ahead[0] + j * ahead[1])
            x = load(panel, j * PANEL, PANEL)
            s0, s1 = dot_bytes(x, c0[j], s0), dot_bytes(x, c1[j], s1)
            s2, s3 = dot_bytes(x, c2[j], s2), dot_bytes(x, c3[j], s3)
            x = load(panel, (j + 1) * PANEL, PANEL)
            s0, s1 = dot_bytes(x, c0[j + 1], s0), dot_bytes(x, c1[j + 1], s1)
            s2, s3 = dot_bytes(x, c2[j + 1], s2), dot_bytes(x, c3[j + 1], s3)
            j += 2
            if j >= stop:
                break
        t0, t1 = t0 + join_sums(s0), t1 + join_sums(s1)
        t2, t3 = t2 + join_sums(s2), t3 + join_sums(s3)
        offset += 1
        if HAS_VNNI or j >= HEADER + depth:
            break
    return (
        fma(fma(convert(t0, np.float32), terms[1], terms[2]), c0[STEP], c0[SQUARE]),
        fma(fma(convert(t1, np.float32), terms[1], terms[2]), c1[STEP], c1[SQUARE]),
        fma(fma(convert(t2, np.float32), terms[1], terms[2]), c2[STEP], c2[SQUARE]),
        fma(fma(convert(t3, np.float32), terms[1], terms[2]), c3[STEP], c3[SQUARE]),
    )


@inline
def _keep(scores: Scores, base: Vector, c: int, keys: Ints, two: Scores) -> Scores:
    best, second = two
    for i in range(4):
        key = reinterpret(scores[i] + base, np.int32) & -RUN | c + i
        store(keys, (c + i) * PANEL, key)
        best, second = minimum(best, key), minimum(second, maximum(best, key))
    return best, second


@pasted
def tile(
    table: Table, run: tuple[int, int], panel: Floats, terms: Terms, keys: Ints, ahead: Ahead
) -> Scores:
    """Fill `keys`, [centre, PANEL], for a run (first record, count).

    Returns each lane's smallest key, and a value that no other key is below. For int8 that is the
    smallest again: some lane nearly always needs a look at the others anyway.
    """
    words, depth = tail(table.records.words, run[0]), table.depth
    base = fma(terms[0], 1 - table.rounding, -UNDERFLOW)
    two = splat(NO_KEY, np.int32, PANEL), splat(NO_KEY, np.int32, PANEL)
    if HAS_BYTE_DOT and table.quantized:
        for c in range(0, run[1], 4):
            two = _keep(
                _byte_scores(panel, tail(words, c), depth, ahead, terms), base, c, keys, two
            )
            ahead = ahead[0] + depth * ahead[1], ahead[1]
        return two[0], two[0]
    for c in range(0, run[1], 4):
        two = _keep(_float_scores(panel, tail(words, c), depth, ahead), base, c, keys, two)
        ahead = ahead[0] + depth * ahead[1], ahead[1]
    return two


@inline
def lower_bound(key: Vector) -> Vector:
    return reinterpret(maximum(key, 0) & -RUN, np.float32)


@inline
def upper_bound(table: Table, first: int, key: Vector, terms: Terms) -> Vector:
    """For a key of the run from `first`; infinite if row or centre may have been clamped."""
    width = len(table.records.words[0])
    run, start = tail(table.records.flat, first * width), (key & RUN - 1) * width
    if table.quantized:  # |c| <= step * longest / 2 saves a second gather
        step = gather(run, start + STEP)
        error = fma(step * step, table.longest**2 / 4, terms[0]) * table.rounding - step * terms[2]
    else:
        error = (terms[0] + gather(run, start + SQUARE)) * table.rounding
    lower = lower_bound(key)
    upper = fma(error + UNDERFLOW, 2 + 4 * table.rounding, lower * (1 + 2.0**-14))
    return where(lower + terms[0] < WILD, upper, np.inf)
