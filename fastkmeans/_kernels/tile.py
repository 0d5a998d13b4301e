"""The tile: ROWS rows in registers against a block of centres, one per lane.

For each pair it gives a *key*: a lower bound on the squared distance in the frame, as float32 bits
whose lowest 8 are replaced by the centre's place in its run. Keys are compared as integers, so
one minimum finds both the best bound and its centre. A negative bound sorts below every positive
one and counts as 0.

The bound. Let u = 2^-24, and let x and c be a row and a centre in the frame. Rounding both to
float32 changes |x - c|^2 by at most 4u (|x|^2 + |c|^2), the sums |x|^2, |c|^2 and -2 x.c err
by at most 3 d u (|x|^2 + |c|^2) together, and the last additions by 4u (|x|^2 + |c|^2).
`rounding(d)` exceeds their sum; UNDERFLOW covers subnormal numbers.

With int8 records, count x and c in their own steps. Then x = x' + p and c = c' + q, where x'.c' is
exact and the lengths of p and q are known. With any e, and L above every length,

    |x.c - x'.c'| = |p.c + x'.q| <= |p| |c| + |x'| |q| <= slack(x) + slack(c),
    slack(x) = e (|x| + |p|) + L max(|p| - e, 0).

That is nearly tight for the usual loss e, and costs the tile nothing.

The key is the computed distance less these errors. Adding them twice gives an upper bound.
"""

from typing import Any

import numpy as np
from numba import int64

from .jit import Kernel, inline, pasted
from .machine import dot_bytes, join_sums, opaque, prefetch, tail
from .records import CHUNK, SLACK, SQUARE, STEP, Records
from .rowwise import Picks, each, each_fourth, pick, repeat, row_totals, two_smallest
from .simd import (
    Vector,
    convert,
    fma,
    gather_fours,
    iota,
    load,
    maximum,
    minimum,
    reinterpret,
    root,
    smallest,
    splat,
    store,
    swap,
    where,
)
from .structs import Floats, Floats3, Ints, Longs, Struct
from .target import HAS_VNNI, LANES, PAIRS, ROWS

RUN, TILE = 256, ROWS * LANES
NO_KEY = 0x7E000000  # above every key, and finite as a float
NEVER = 2.0**126  # the SQUARE of a lane that only fills a block; its keys exceed NO_KEY
UNDERFLOW = 2.0**-110
UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # round a bound outward across a few float32 operations
HEADER = 3  # of a block: SQUARE, then for int8 -2 STEP and the slack in steps

# Sheet.state: the run's first centre and its length; the picks to score; and the prefetch of rows
# that are needed next: the address to go on from, and the bytes to advance per word of a tile.
RUN_START, RUN_LENGTH, PICKED, N_PICKED, CURSOR, PACE = range(6)
Ahead = tuple[int, int]  # CURSOR and PACE
Blocks = tuple[Floats, Floats]
Pair = tuple[Vector, Vector]


class Table(Struct):
    """The centres in blocks, in the order in which they are scanned."""

    # [block, word, lane]: HEADER, then -2 c or the signed bytes. Without VNNI a word per chunk
    # follows, that cancels the rows' offset of 128; with it, the slack's word does that too.
    blocks: Floats3
    flat: Floats  # `blocks` again
    ids: Ints  # each position's label
    in_order: bool  # `ids` count up from 0
    terms: Floats  # four by label
    depth: int  # words of coordinates
    quantized: bool
    record: int  # the address of `record_floats` or `record_bytes`
    score: int  # the address of `score_floats` or `score_bytes`


class Sheet(Struct):
    """What is scored in one go, and the results."""

    picks: Ints  # records, padded to a multiple of LANES
    state: Longs
    terms: Floats  # out: those of the records
    keys: Ints  # out: [tile, block, row, lane]
    best: Ints  # out, from PICKED on: the two smallest keys
    second: Ints


@inline
def _words(block: Floats, j: int) -> Vector:
    return repeat(load(block, j * LANES, LANES))


@inline
def _float_scores(blocks: Blocks, depth: int, rows: Picks, terms: Floats, ahead: Ahead) -> Pair:
    (one, two), squares, j, cursor = blocks, each_fourth(terms, SQUARE), int64(0), ahead[0]
    a, b = _words(one, SQUARE) + squares, _words(two, SQUARE) + squares
    while True:
        prefetch(cursor)
        x = each(rows, j)
        a, b = fma(x, _words(one, HEADER + j), a), fma(x, _words(two, HEADER + j), b)
        j, cursor = opaque(j + 1), cursor + ahead[1]
        if j == depth:
            return a, b


@inline
def _byte_score(block: Floats, dots: Vector, terms: Floats) -> Vector:
    products = fma(convert(dots, np.float32), each_fourth(terms, STEP), each_fourth(terms, SLACK))
    return fma(products, _words(block, STEP), _words(block, SQUARE)) + each_fourth(terms, SQUARE)


@inline
def _integers(blocks: Blocks, j: int) -> Pair:
    return reinterpret(_words(blocks[0], j), np.int32), reinterpret(_words(blocks[1], j), np.int32)


@inline
def _byte_scores(blocks: Blocks, depth: int, rows: Picks, terms: Floats, ahead: Ahead) -> Pair:
    dots, j, cursor = _integers(blocks, int64(SLACK)), int64(0), ahead[0]
    while True:
        a, b = dots if HAS_VNNI else _integers(blocks, HEADER + depth + j // CHUNK)
        stop = depth if HAS_VNNI else min(j + CHUNK, depth)
        while True:
            prefetch(cursor)
            x, (one, two) = each(rows, j), _integers(blocks, HEADER + j)
            a, b = dot_bytes(x, one, a), dot_bytes(x, two, b)
            j, cursor = opaque(j + 1), cursor + ahead[1]
            if j == stop:
                break
        dots = (a, b) if HAS_VNNI else (dots[0] + join_sums(a), dots[1] + join_sums(b))
        if HAS_VNNI or j == depth:
            return _byte_score(blocks[0], dots[0], terms), _byte_score(blocks[1], dots[1], terms)


@inline
def _keep(scores: Vector, keys: Ints, place: int, least: Pair) -> Pair:
    key = reinterpret(scores, np.int32) & -RUN | repeat(iota(LANES) + place)
    store(keys, place * ROWS, key)
    return minimum(least[0], key), minimum(least[1], maximum(least[0], key))


@pasted
def _score(table: Table, records: Records, sheet: Sheet, scores_of: Any) -> None:
    """Blocks go two at a time if the registers allow. For one alone, LLVM drops the other half."""
    state, depth, keys, size = sheet.state, table.depth, sheet.keys, len(table.blocks[0]) * LANES
    run, picks = (
        tail(table.flat, state[RUN_START] // LANES * size),
        tail(sheet.picks, state[PICKED]),
    )
    length, cursor, pace = state[RUN_LENGTH] + LANES - 1 & -LANES, state[CURSOR], state[PACE]
    for at in range(0, state[N_PICKED], LANES):
        store(
            sheet.terms, 4 * at, gather_fours(records.terms, load(picks, at, LANES), records.step)
        )
    for at in range(0, state[N_PICKED], ROWS):
        rows, terms = pick(records.words, picks, at), tail(sheet.terms, 4 * at)
        least = splat(NO_KEY, np.int32, TILE), splat(NO_KEY, np.int32, TILE)
        block, place = run, int64(0)
        while not PAIRS or length & LANES:
            a, _ = scores_of((block, block), depth, rows, terms, (cursor, pace))
            least = _keep(a, keys, place, least)
            block, place, cursor = tail(block, size), opaque(place + LANES), cursor + pace * depth
            if PAIRS or place == length:
                break
        while PAIRS and place < length:
            a, b = scores_of((block, tail(block, size)), depth, rows, terms, (cursor, 2 * pace))
            least = _keep(b, keys, place + LANES, _keep(a, keys, place, least))
            block, place = tail(block, 2 * size), opaque(place + 2 * LANES)
            cursor += 2 * pace * depth
        best, second = two_smallest(least[0], least[1])
        store(sheet.best, at, best)
        store(sheet.second, at, second)
        keys = tail(keys, length * ROWS)
    state[CURSOR] = cursor


@Kernel
def score_floats(table: Table, records: Records, sheet: Sheet) -> None:
    _score(table, records, sheet, _float_scores)


@Kernel
def score_bytes(table: Table, records: Records, sheet: Sheet) -> None:
    _score(table, records, sheet, _byte_scores)


@inline
def next_key(keys: Ints, length: int, i: int, key: int) -> int:
    """The smallest key above `key` of the i-th row that was scored; `length` is in whole blocks."""
    at = (i & -ROWS) * length + (i & ROWS - 1) * LANES
    stop, least = at + length * ROWS, splat(NO_KEY, np.int32, LANES)
    while True:
        block, at = load(keys, at, LANES), opaque(at + TILE)
        least = where(block > key, minimum(block, least), least)
        if at == stop:
            return smallest(least)


@inline
def lower_bound(key: Vector) -> Vector:
    return reinterpret(maximum(key, 0) & -RUN, np.float32)


@inline
def distance_below(key: Vector) -> Vector:
    return root(lower_bound(key)) * DOWN


@inline
def key_limit(upper: Vector) -> Vector:
    """The largest key of a centre that may be within this squared distance."""
    return minimum(reinterpret(upper, np.int32) | RUN - 1, NO_KEY - 1)


@inline
def upper_bound(key: Vector, row_terms: Vector, center_terms: Vector) -> Vector:
    """For LANES keys. It is infinite if row or centre is wild."""
    error = row_totals(row_terms * swap(center_terms, 3), LANES)
    return minimum(fma(error + UNDERFLOW, 4.004, lower_bound(key) * (1 + 2.0**-14)), np.inf)
