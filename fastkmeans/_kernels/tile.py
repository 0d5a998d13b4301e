"""The tile: a panel of rows, one per lane, against ROWS centres at a time in registers.

It writes a key for each pair; see `keys`. The rows' records are transposed into blocks first. Long
rows make that dearer than transposing the results, so for them the tile is *flipped*.
"""

from typing import Any

import numpy as np
from numba import int64

from .blocks import N_TERMS, SLACK, SQUARE, STEP, Table, fill_block, fill_terms
from .indexed import transpose
from .jit import Kernel, inline, pasted
from .keys import NO_KEY, RUN
from .machine import dot_bytes, dot_shorts, join_sums, opaque, prefetch, tail
from .records import CHUNK, prefetch_tile
from .rowwise import Picks, each, each_picked, pair, repeat, take_addresses, two_smallest
from .simd import (
    Vector,
    convert,
    fma,
    load,
    reinterpret,
    splat,
    store,
)
from .structs import Floats, Ints, Longs, Struct
from .target import HAS_VNNI, LANES, PANEL, ROWS

_TILE, _SQUARE, _NO_PICKS = ROWS * LANES, LANES * LANES, (0,) * ROWS
_LEAD = 2 * ROWS  # rows that the flipped tile prefetches ahead

# Sheet.state: the run's first centre and its padded length; the picks to score; and the prefetch
# of rows that are needed next: the address to go on from, and the bytes to advance per word.
RUN_START, RUN_LENGTH, PICKED, N_PICKED, CURSOR, PACE = range(6)
FASTEST_PACE = 64  # about what the memory delivers
Ahead = tuple[int, int]  # CURSOR and PACE
Blocks = tuple[Floats, Floats]
Pair = tuple[Vector, Vector]
Operand = tuple[Blocks, Picks, Any]  # rows in blocks; or picked ones, and those to prefetch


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
def float_scores(
    _: int, centers: Floats, depth: int, words: Blocks, terms: Blocks, ahead: Ahead
) -> Pair:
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
    scores = fma(products, each(centers, STEP * LANES), each(centers, SQUARE * LANES))
    return scores + _rows(terms, SQUARE)


@inline
def _center_words(centers: Blocks, j: int, flipped: bool) -> Pair:
    a = _rows(centers[0], j) if flipped else each(centers[0], j * LANES)
    return reinterpret(a, np.int32), reinterpret(_rows(centers[1], j) if flipped else a, np.int32)


@inline
def _dots(
    bits: int, centers: Blocks, depth: int, rows: Operand, ahead: Ahead, flipped: bool
) -> Pair:
    """Of ROWS centres with two blocks of rows; if flipped, of two blocks with ROWS picked rows."""
    dots, j, cursor = _center_words(centers, int64(SLACK), flipped), int64(0), ahead[0]
    chunked = bits == 8 and not HAS_VNNI
    while True:
        a, b = _center_words(centers, N_TERMS + depth + j // CHUNK, flipped) if chunked else dots
        stop = min(j + CHUNK, depth) if chunked else depth
        if flipped and chunked:
            prefetch_tile(rows[2], 4 * j)
        while True:
            prefetch(cursor)
            if flipped and not chunked:
                prefetch(rows[2][j & ROWS - 1] + 4 * j)
            one, two = _center_words(centers, N_TERMS + j, flipped)
            x = each_picked(rows[1], j) if flipped else _rows(rows[0][0], j)
            y = x if flipped else _rows(rows[0][1], j)
            a = dot_bytes(x, one, a) if bits == 8 else dot_shorts(x, one, a)
            b = dot_bytes(y, two, b) if bits == 8 else dot_shorts(y, two, b)
            j, cursor = opaque(j + 1), cursor + ahead[1]
            if j == stop:
                break
        dots = (dots[0] + join_sums(a), dots[1] + join_sums(b)) if chunked else (a, b)
        if not chunked or j == depth:
            return dots


@inline
def integer_scores(
    bits: int, centers: Floats, depth: int, words: Blocks, terms: Blocks, ahead: Ahead
) -> Pair:
    a, b = _dots(bits, (centers, centers), depth, (words, _NO_PICKS, _NO_PICKS), ahead, False)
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
def centers_at(run: Floats, size: int, place: int) -> Floats:
    """From one centre of a run on, whose blocks have this size."""
    return tail(run, place // LANES * size + (place & LANES - 1))


@pasted
def score_panel(
    table: Table,
    sheet: Sheet,
    bits: int,
    scores_of: Any,
    run: tuple[Floats, int, Ints],
    words: Blocks,
    terms: Blocks,
    ahead: Ahead,
) -> Pair:
    """The two smallest keys of each row. A run is its centres, its length and room for its keys."""
    (centers, length, keys), (cursor, pace) = run, ahead
    size, place = len(table.blocks[0]) * LANES, int64(0)
    one = two = _no_keys()
    while place < length:
        some = centers_at(centers, size, place)
        a, b = scores_of(bits, some, table.depth, words, terms, (cursor, pace))
        places = each(sheet.places, place)
        one = _keep(a, places, keys, place, one)
        two = _keep(b, places, keys, length + place, two)
        place, cursor = opaque(place + ROWS), cursor + pace * table.depth
    return pair(one[0], two[0]), pair(one[1], two[1])


@pasted
def _score(table: Table, sheet: Sheet, bits: int, scores_of: Any) -> None:
    state, depth, size = sheet.state, table.depth, len(table.blocks[0]) * LANES
    run = tail(table.flat, state[RUN_START] // LANES * size)
    picks = tail(sheet.picks, state[PICKED])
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
        whole, ahead = (run, length, tail(sheet.keys, at * length)), (cursor, pace)
        best, second = score_panel(table, sheet, bits, scores_of, whole, words, terms, ahead)
        store(sheet.best, at, best)
        store(sheet.second, at, second)
        cursor += pace * depth * (length // ROWS)
    state[CURSOR] = cursor


@Kernel
def score_floats(table: Table, sheet: Sheet, _: int) -> None:
    _score(table, sheet, 32, float_scores)


@Kernel
def score_shorts(table: Table, sheet: Sheet, _: int) -> None:
    _score(table, sheet, 16, integer_scores)


@Kernel
def score_bytes(table: Table, sheet: Sheet, _: int) -> None:
    _score(table, sheet, 8, integer_scores)


@pasted
def _score_flipped(table: Table, sheet: Sheet, bits: int) -> None:
    """For rows much longer than the run: read them in place, and transpose the dot products."""
    state, depth, size = sheet.state, table.depth, len(table.blocks[0]) * LANES
    run, length = tail(table.flat, state[RUN_START] // LANES * size), state[RUN_LENGTH]
    cursor, pace = state[CURSOR], state[PACE] + 1 >> 1  # a block at a time
    for at in range(0, state[N_PICKED], LANES):
        picks, keys = tail(sheet.picks, state[PICKED] + at), tail(sheet.keys, at * length)
        for first in range(0, length, PANEL):
            block, row = tail(run, first // LANES * size), int64(0)
            while row < LANES:
                rows = (block, block), take_addresses(tail(picks, row)), tail(picks, row + _LEAD)
                if first + LANES < length:
                    a, b = _dots(
                        bits, (block, tail(block, size)), depth, rows, (cursor, 2 * pace), True
                    )
                    store(keys, (first + LANES + row) * LANES, b)
                    cursor += pace * depth
                else:  # LLVM drops the other half
                    a, _ = _dots(bits, (block, block), depth, rows, (cursor, pace), True)
                store(keys, (first + row) * LANES, a)
                row, cursor = opaque(row + ROWS), cursor + pace * depth
        for first in range(0, length * LANES, _SQUARE):
            store(keys, first, transpose(load(keys, first, _SQUARE)))
        terms, least = tail(sheet.terms, at * N_TERMS), _no_keys()
        fill_terms(table, bits, picks, splat(0, np.float32, LANES), terms)
        for place in range(0, length, ROWS):
            scores = _from_dots(
                load(keys, place * LANES, _TILE), terms, centers_at(run, size, place)
            )
            least = _keep(scores, each(sheet.places, place), keys, place, least)
        store(sheet.best, at, least[0])
        store(sheet.second, at, least[1])
    state[CURSOR] = cursor


@Kernel
def score_long_shorts(table: Table, sheet: Sheet, _: int) -> None:
    _score_flipped(table, sheet, 16)


@Kernel
def score_long_bytes(table: Table, sheet: Sheet, _: int) -> None:
    _score_flipped(table, sheet, 8)
