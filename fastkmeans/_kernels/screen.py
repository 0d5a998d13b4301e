"""A screen for stretches of float rows: most get their label and bounds straight from the tile.

Rows go from X into the tile's blocks, with no list and no records between. One whose best key beats
its second by more than the error is done. The others, with all that are wild, are left pending.
"""

from typing import Any

import numpy as np
from numba import int64

from .batch import SCREEN_FROM, SCREENED, Batch
from .blocks import FOURS, N_TERMS, SQUARE, STEP, store_terms, terms_of
from .indexed import load_fours, transpose
from .jit import Kernel, inline, pasted
from .keys import NO_KEY, RUN, UP, distance_below, key_limit, lower_bound, upper_bound
from .machine import opaque, tail
from .panels import Panels
from .records import ROUNDER
from .rowwise import column_totals, pair, repeat, two_smallest
from .simd import Vector, convert, fma, load, minimum, part, reinterpret, root, splat, store, where
from .structs import Floats
from .target import LANES, PANEL, ROWS
from .tile import FASTEST_PACE, centers_at, float_scores, integer_scores, score_panel


@inline
def _place(job: Panels, address: int, words: Floats) -> Vector:
    """Place LANES rows as `records` does, and return |x|^2.

    Columns are read four at a time. The last four may overlap, and shorter rows are read on into
    the next, to no effect.
    """
    source, frame, j = job.source, job.frame, int64(0)
    d, fours = source.n_features, splat(0, np.float32, FOURS)
    while j < d:
        at = max(min(j, d - 4), 0)
        if source.narrow:
            x = load_fours(address + 4 * at, source.stride, np.float32)
            x = fma(x, frame.scale, repeat(load(frame.offsets, at, 4), LANES))
        else:
            wide = load_fours(address + 8 * at, source.stride, np.float64)
            offsets = repeat(load(frame.origin, at, 4) * -frame.scale, LANES)
            x = convert(fma(wide, frame.scale, offsets), np.float32)
        x = transpose(x)
        store(words, at * LANES, x)
        if j + 4 > d:
            break
        fours, j = fma(x, x, fours), opaque(j + 4)
    squares = column_totals(fours, LANES)
    while j < d:
        column = load(words, j * LANES, LANES)
        squares, j = fma(column, column, squares), opaque(j + 1)
    return squares


@inline
def _round_to_shorts(words: Floats, depth: int, terms: Floats) -> None:
    """In place, two columns to a word. An odd last column is paired with what meets only zeros."""
    factor, j = splat(1, np.float32, LANES) / load(terms, STEP * LANES, LANES), int64(0)
    while j < depth:
        low = reinterpret(fma(load(words, 2 * j * LANES, LANES), factor, ROUNDER), np.int32)
        high = reinterpret(fma(load(words, (2 * j + 1) * LANES, LANES), factor, ROUNDER), np.int32)
        store(words, j * LANES, reinterpret(low & 0xFFFF | high * 0x10000, np.float32))
        j = opaque(j + 1)


@inline
def _upper(job: Panels, batch: Batch, bits: int, best: Vector, terms: Floats, i: int) -> Vector:
    """The best centre has |c|^2 <= 2 |x|^2 + 2 |x - c|^2. In float32 that bounds its error well
    enough to save looking it up."""
    table, square = job.table, load(terms, SQUARE * LANES, LANES)
    if bits < 32:
        center = terms_of(table, load(job.labels, i, LANES), batch.picks)
    else:
        center = repeat((square + lower_bound(best)) * 2.5, 4)
    return upper_bound(best, terms, center, table.rounding)


@pasted
def _screen(job: Panels, batch: Batch, count: int, bits: int, scores_of: Any) -> None:
    table, source, sheet, first = job.table, job.source, batch.sheet, batch.state[SCREEN_FROM]
    words = sheet.words, tail(sheet.words, len(sheet.words) >> 1)
    terms = sheet.terms, tail(sheet.terms, LANES * N_TERMS)
    readable = job.stop - first - max(4 - source.n_features, 0)  # see `_place`
    k, whole = len(job.centers), first + (max(min(count, readable), 0) & -PANEL)
    length = k + ROWS - 1 & -ROWS
    pace = min(PANEL * ROWS * source.stride // (length * table.depth) + 1, FASTEST_PACE)
    lead = max(4096, 2 * PANEL * source.stride)  # bytes that the prefetch runs ahead
    for i in range(first, whole, PANEL):
        address = source.address + i * source.stride
        store_terms(table, bits, _place(job, address, words[0]), terms[0])
        store_terms(table, bits, _place(job, address + LANES * source.stride, words[1]), terms[1])
        if bits == 16:
            _round_to_shorts(words[0], table.depth, terms[0])
            _round_to_shorts(words[1], table.depth, terms[1])
        best = second = labels = splat(NO_KEY, np.int32, PANEL)
        for start in range(0, length, RUN):
            centers = centers_at(table.flat, len(table.blocks[0]) * LANES, start)
            run = centers, min(length - start, RUN), sheet.keys
            ahead = address + lead + pace * table.depth * (start // ROWS), pace
            one, two = score_panel(table, sheet, bits, scores_of, run, words, terms, ahead)
            labels = where(one < best, (one & RUN - 1) + start, labels)
            best, second = two_smallest((best, second), pair(one, two))
        store(job.labels, i, minimum(labels, k - 1))
        upper = pair(
            _upper(job, batch, bits, part(best, 0, LANES), terms[0], i),
            _upper(job, batch, bits, part(best, 1, LANES), terms[1], i + LANES),
        )
        if len(job.upper):
            store(job.upper, i, root(upper) * UP)
            store(job.lower[0], i, distance_below(second))
        store(job.pending, i, convert((second <= key_limit(upper)) | (upper == np.inf), np.uint8))
    batch.state[SCREENED] += count
    for i in range(whole, first + count, PANEL):
        store(job.pending, i, splat(1, np.uint8, PANEL))


@Kernel
def screen_floats(job: Panels, batch: Batch, count: int) -> None:
    """Label the `count` rows from SCREEN_FROM on, or mark them as pending."""
    _screen(job, batch, count, 32, float_scores)


@Kernel
def screen_shorts(job: Panels, batch: Batch, count: int) -> None:
    _screen(job, batch, count, 16, integer_scores)
