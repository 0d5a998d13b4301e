"""A screen for single passes over short float rows: most get their label straight from the tile.

Rows go from X into the tile's blocks, with no records between. One whose best key beats its second
by more than the error is done. The others, with all that are wild, are left pending.
"""

import numpy as np
from numba import int64

from .batch import SCREENED, Batch
from .blocks import FOURS, N_TERMS, SQUARE
from .indexed import load_fours, transpose
from .jit import Kernel, inline
from .keys import RUN, UNDERFLOW, key_limit, lower_bound
from .machine import opaque, tail
from .panels import Panels
from .records import WILD
from .rowwise import column_totals, pair, repeat
from .simd import Vector, convert, fma, load, splat, store
from .structs import Floats
from .target import LANES, PANEL, ROWS
from .tile import FASTEST_PACE, float_scores, score_panel


@inline
def _fill(job: Panels, address: int, words: Floats) -> Vector:
    """Place LANES rows as `records` does. Returns |x|^2, in which up to 3 columns count twice."""
    source, frame, j = job.source, job.frame, int64(0)
    squares = splat(0, np.float32, FOURS)
    while j < source.n_features:
        at = min(j, source.n_features - 4)
        if source.narrow:
            x = load_fours(address + 4 * at, source.stride, np.float32)
            x = fma(x, frame.scale, repeat(load(frame.offsets, at, 4), LANES))
        else:
            wide = load_fours(address + 8 * at, source.stride, np.float64)
            offsets = repeat(load(frame.origin, at, 4) * -frame.scale, LANES)
            x = convert(fma(wide, frame.scale, offsets), np.float32)
        x = transpose(x)
        store(words, at * LANES, x)
        squares, j = fma(x, x, squares), opaque(j + 4)
    return column_totals(squares, LANES)


@Kernel
def screen(job: Panels, batch: Batch, count: int) -> None:
    """Label the `count` rows from SCREENED on, or mark them as pending.

    A key adds the same |x|^2 for every centre, so it does not matter if that is too large. The
    best centre has |c|^2 <= 2 |x|^2 + 2 |x - c|^2, which bounds its error without looking it up.
    """
    table, source, sheet, first = job.table, job.source, batch.sheet, batch.state[SCREENED]
    words = sheet.words, tail(sheet.words, len(sheet.words) >> 1)
    terms = sheet.terms, tail(sheet.terms, LANES * N_TERMS)
    length, whole = len(job.centers) + ROWS - 1 & -ROWS, first + (count & -PANEL)
    pace = min(PANEL * ROWS * source.stride // (length * table.depth) + 1, FASTEST_PACE)
    lead = max(4096, 2 * PANEL * source.stride)  # bytes that the prefetch runs ahead
    for i in range(first, whole, PANEL):
        address = source.address + i * source.stride
        one = _fill(job, address, words[0])
        two = _fill(job, address + LANES * source.stride, words[1])
        store(terms[0], SQUARE * LANES, one * (1 - table.rounding))
        store(terms[1], SQUARE * LANES, two * (1 - table.rounding))
        run, ahead = (table.flat, length, sheet.keys), (address + lead, pace)
        best, second = score_panel(table, sheet, 32, float_scores, run, words, terms, ahead)
        squares, below = pair(one, two), lower_bound(best)
        upper = fma(fma(below, 5, squares * 7), table.rounding, below * (1 + 2.0**-14))
        upper = upper + 4 * UNDERFLOW
        sure = (squares < WILD / 8) & (upper < WILD / 8) & (second > key_limit(upper))
        store(job.labels, i, best & RUN - 1)
        store(job.pending, i, convert(sure, np.uint8) ^ 1)
    if whole < first + count:
        store(job.pending, whole, splat(1, np.uint8, PANEL))
