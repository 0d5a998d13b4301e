"""The tile: a panel of rows, one per lane, against ROWS centres at a time in registers.

For each pair it gives a *key*: a lower bound on the squared distance in the frame, as float32 bits
whose lowest 8 are replaced by the centre's place in its run. Keys are compared as integers, so
one minimum finds both the best bound and its centre. A negative bound sorts below every positive
one and counts as 0.

The bound. Let u = 2^-24, and let x and c be a row and a centre in the frame. Rounding both to
float32 changes |x - c|^2 by at most 4u (|x|^2 + |c|^2), the sums |x|^2, |c|^2 and -2 x.c err
by at most 3 d u (|x|^2 + |c|^2) together, and the last additions by 4u (|x|^2 + |c|^2).
`rounding(d)` exceeds their sum; UNDERFLOW covers subnormal numbers.

With integer records, count x and c in their own steps. Then x = x' + p and c = c' + q, where x'.c'
is exact and the lengths of p and q are known. With any e, and L above every length,

    |x.c - x'.c'| = |p.c + x'.q| <= |p| |c| + |x'| |q| <= slack(x) + slack(c),
    slack(x) = e (|x| + |p|) + L max(|p| - e, 0).

That is nearly tight for the usual loss e, and costs the tile nothing.

The key is the computed distance less these errors. Adding them twice gives an upper bound.
"""

from typing import Any

import numpy as np
from numba import int64

from .blocks import N_TERMS, SLACK, SQUARE, STEP, Table, fill_block, fill_terms
from .indexed import transpose
from .jit import Kernel, inline, pasted
from .machine import dot_bytes, dot_shorts, join_sums, opaque, prefetch, tail
from .records import CHUNK, WILD
from .rowwise import Picks, each, each_picked, pair, repeat, take_addresses, two_smallest
from .simd import (
    Vector,
    convert,
    fma,
    load,
    maximum,
    minimum,
    part,
    reinterpret,
    root,
    splat,
    store,
    where,
)
from .structs import Floats, Ints, Longs, Struct
from .target import HAS_VNNI, LANES, PANEL, ROWS

RUN = 256
NO_KEY = 0x7E000000  # above every key, and finite as a float
NEVER = 2.0**126  # the SQUARE of a lane that only fills a block; its keys exceed NO_KEY
UNDERFLOW = 2.0**-110
UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # round a bound outward across a few float32 operations
_TILE, _SQUARE, _NO_PICKS = ROWS * LANES, LANES * LANES, (0,) * ROWS

# Sheet.state: the run's first centre and its padded length; the picks to score; and the prefetch
# of rows that are needed next: the address to go on from, and the bytes to advance per word.
RUN_START, RUN_LENGTH, PICKED, N_PICKED, CURSOR, PACE = range(6)
Ahead = tuple[int, int]  # CURSOR and PACE
Blocks = tuple[Floats, Floats]
Pair = tuple[Vector, Vector]


class Sheet(Struct):
    """What is scored in one go, and the results."""

    picks: Longs  # the addresses of records, padded to a whole panel
    state: Longs
    places: Ints  # 0 to RUN
    words: Floats  # of two blocks
    terms: Floats  # out, from PICKED on: [block, term, lane]
    keys: Ints  # out: [block, centre, lane]
    best: Ints  # out: the two smallest keys of each row
    second: Ints


@inline
def _rows(block: Floats, j: int) -> Vector:
    return repeat(load(block, j * LANES, LANES), ROWS)


@inline
def _float_scores(centers: Floats, depth: int, words: Blocks, terms: Blocks, ahead: Ahead) -> Pair:
    squares, j, cursor = each(centers, SQUARE * LANES), int64(0), ahead[0]
    a, b = _rows(terms[0], SQUARE) + squares, _rows(terms[1], SQUARE) + squares
    while True:
        prefetch(cursor)
        c = each(centers, (N_TERMS + j) * LANES)
        a, b = fma(_rows(words[0], j), c, a), fma(_rows(words[1], j), c, b)
        j, cursor = opaque(j + 1), cursor + ahead[1]
        if j == depth:
            return a, b


@inline
def _from_dots(dots: Vector, terms: Floats, centers: Floats) -> Vector:
    step = _rows(terms, STEP)
    products = fma(convert(dots, np.float32), step, step * _rows(terms, SLACK))
    return fma(products, each(centers, STEP * LANES), each(centers, SQUARE * LANES)) + _rows(
        terms, SQUARE
    )


@inline
def _short_scores(centers: Floats, depth: int, words: Blocks, terms: Blocks, ahead: Ahead) -> Pair:
    a = b = reinterpret(each(centers, SLACK * LANES), np.int32)
    j, cursor = int64(0), ahead[0]
    while True:
        prefetch(cursor)
        c = each(centers, (N_TERMS + j) * LANES)
        a, b = dot_shorts(_rows(words[0], j), c, a), dot_shorts(_rows(words[1], j), c, b)
        j, cursor = opaque(j + 1), cursor + ahead[1]
        if j == depth:
            return _from_dots(a, terms[0], centers), _from_dots(b, terms[1], centers)


@inline
def _center_words(centers: Blocks, j: int, flipped: bool) -> Pair:
    a = _rows(centers[0], j) if flipped else each(centers[0], j * LANES)
    return reinterpret(a, np.int32), reinterpret(_rows(centers[1], j) if flipped else a, np.int32)


@inline
def _byte_dots(
    centers: Blocks, depth: int, words: Blocks, picks: Picks, ahead: Ahead, flipped: bool
) -> Pair:
    """Of ROWS centres with two blocks of `words`; if flipped, of two blocks with the `picks`."""
    dots, j, cursor = _center_words(centers, int64(SLACK), flipped), int64(0), ahead[0]
    while True:
        a, b = dots if HAS_VNNI else _center_words(centers, N_TERMS + depth + j // CHUNK, flipped)
        stop = depth if HAS_VNNI else min(j + CHUNK, depth)
        while True:
            prefetch(cursor)
            one, two = _center_words(centers, N_TERMS + j, flipped)
            x = each_picked(picks, j) if flipped else _rows(words[0], j)
            a, b = dot_bytes(x, one, a), dot_bytes(x if flipped else _rows(words[1], j), two, b)
            j, cursor = opaque(j + 1), cursor + ahead[1]
            if j == stop:
                break
        dots = (a, b) if HAS_VNNI else (dots[0] + join_sums(a), dots[1] + join_sums(b))
        if HAS_VNNI or j == depth:
            return dots


@inline
def _byte_scores(centers: Floats, depth: int, words: Blocks, terms: Blocks, ahead: Ahead) -> Pair:
    a, b = _byte_dots((centers, centers), depth, words, _NO_PICKS, ahead, False)
    return _from_dots(a, terms[0], centers), _from_dots(b, terms[1], centers)


@inline
def _keep(scores: Vector, places: Vector, keys: Ints, at: int, least: Pair) -> Pair:
    key = reinterpret(scores, np.int32) & -RUN | places
    store(keys, at * LANES, key)
    return two_smallest(least, key)


@inline
def _no_keys() -> Pair:
    return splat(NO_KEY, np.int32, LANES), splat(NO_KEY, np.int32, LANES)


@inline
def _centers(run: Floats, size: int, place: int) -> Floats:
    """From one centre of a run on, whose blocks have this size."""
    return tail(run, place // LANES * size + (place & LANES - 1))


@pasted
def _score(table: Table, sheet: Sheet, bits: int, scores_of: Any) -> None:
    state, depth, size = sheet.state, table.depth, len(table.blocks[0]) * LANES
    run, picks = (
        tail(table.flat, state[RUN_START] // LANES * size),
        tail(sheet.picks, state[PICKED]),
    )
    length, cursor, pace = state[RUN_LENGTH], state[CURSOR], state[PACE]
    words = sheet.words, tail(sheet.words, len(sheet.words) >> 1)
    for at in range(0, state[N_PICKED], PANEL):
        terms = tail(sheet.terms, at * N_TERMS), tail(sheet.terms, (at + LANES) * N_TERMS)
        half = int64(0)
        while half < 2:
            first = at + half * LANES
            block = tail(sheet.words, half * (len(sheet.words) >> 1))
            fill_block(table, bits, tail(picks, first), block, tail(sheet.terms, first * N_TERMS))
            half = opaque(half + 1)
        one = two = _no_keys()
        keys, place = tail(sheet.keys, at * length), int64(0)
        while place < length:
            a, b = scores_of(_centers(run, size, place), depth, words, terms, (cursor, pace))
            places = each(sheet.places, place)
            one, two = (
                _keep(a, places, keys, place, one),
                _keep(b, places, keys, length + place, two),
            )
            place, cursor = opaque(place + ROWS), cursor + pace * depth
        store(sheet.best, at, pair(one[0], two[0]))
        store(sheet.second, at, pair(one[1], two[1]))
    state[CURSOR] = cursor


@Kernel
def score_floats(table: Table, sheet: Sheet, _: int) -> None:
    _score(table, sheet, int64(32), _float_scores)


@Kernel
def score_shorts(table: Table, sheet: Sheet, _: int) -> None:
    _score(table, sheet, int64(16), _short_scores)


@Kernel
def score_bytes(table: Table, sheet: Sheet, _: int) -> None:
    _score(table, sheet, int64(8), _byte_scores)


@Kernel
def score_long_bytes(table: Table, sheet: Sheet, _: int) -> None:
    """For rows much longer than the run: read them in place, and transpose the dot products."""
    state, depth, size = sheet.state, table.depth, len(table.blocks[0]) * LANES
    run, length = tail(table.flat, state[RUN_START] // LANES * size), state[RUN_LENGTH]
    cursor, pace = state[CURSOR], state[PACE]
    for at in range(0, state[N_PICKED], LANES):
        picks, keys = tail(sheet.picks, state[PICKED] + at), tail(sheet.keys, at * length)
        for first in range(0, length, PANEL):
            block, row = tail(run, first // LANES * size), int64(0)
            while row < LANES:
                centers, rows = (block, tail(block, size)), take_addresses(tail(picks, row))
                a, b = _byte_dots(centers, depth, centers, rows, (cursor, pace), True)
                store(keys, (first + row) * LANES, a)
                store(keys, (first + LANES + row) * LANES, b)
                row, cursor = opaque(row + ROWS), cursor + pace * depth
        for first in range(0, length * LANES, _SQUARE):
            store(keys, first, transpose(load(keys, first, _SQUARE)))
        terms, least = tail(sheet.terms, at * N_TERMS), _no_keys()
        fill_terms(table, int64(8), picks, splat(0, np.float32, LANES), terms)
        for place in range(0, length, ROWS):
            scores = _from_dots(load(keys, place * LANES, _TILE), terms, _centers(run, size, place))
            least = _keep(scores, each(sheet.places, place), keys, place, least)
        store(sheet.best, at, least[0])
        store(sheet.second, at, least[1])
    state[CURSOR] = cursor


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
def upper_bound(key: Vector, terms: Floats, centers: Vector, rounding: float) -> Vector:
    """For a block's keys, given its terms and their centres'. It is infinite if either is wild."""
    squares = load(terms, SQUARE * LANES, LANES) + part(centers, SQUARE, LANES)
    steps = load(terms, STEP * LANES, LANES) * part(centers, STEP, LANES)
    slack = load(terms, SLACK * LANES, LANES) + part(centers, SLACK, LANES)
    error = fma(squares, rounding / (2 - 2 * rounding), fma(steps, slack, UNDERFLOW))
    return where(squares < WILD / 2, fma(error, 4.004, lower_bound(key) * (1 + 2.0**-14)), np.inf)
