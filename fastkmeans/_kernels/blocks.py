"""Blocks: LANES records side by side, one per lane, which is how the tile reads them."""

import numpy as np
from numba import int64

from .indexed import load_across
from .jit import inline
from .machine import opaque
from .records import short_step
from .rowwise import column_totals
from .simd import Vector, fma, part, splat, store
from .structs import Floats, Floats3, Ints, Longs, Struct
from .target import LANES

# The terms of a record: |x|^2 less its rounding error; for integers, the step and the slack.
SQUARE, STEP, SLACK = range(3)
N_TERMS, FOURS = 3, 4 * LANES


class Table(Struct):
    """The centres in blocks, in the order in which they are scanned, and how records are made."""

    # [block, word, lane]: the terms, with -2 STEP and SLACK as an integer; then -2 c, or the
    # integers. Bytes are signed, and the rows' offset of 128 is cancelled by SLACK or, without
    # VNNI, by a further word per chunk.
    blocks: Floats3
    flat: Floats  # `blocks` again
    ids: Ints  # each position's label
    in_order: bool  # `ids` count up from 0
    terms: Floats  # four by label
    bits: int
    depth: int  # words of coordinates
    width: int  # words of a record
    rounding: float
    short_slack: int
    record: int  # the address of the `record_` kernel for these bits
    score: int  # likewise, `score_`
    flipped: bool  # that is a `score_long_`, which prefetches its records itself


@inline
def fill_terms(table: Table, bits: int, addresses: Longs, square: Vector, terms: Floats) -> None:
    """Those of the records at these addresses. Only float32 ones need `square` to be given."""
    step = slack = splat(0, np.float32, LANES)
    if bits < 32:
        last = load_across(addresses, table.width - 4, 4)
        square, step, slack = part(last, 3, LANES), part(last, 2, LANES), part(last, 1, LANES)
    if bits == 16:
        step, slack = short_step(square), splat(table.short_slack, np.float32, LANES)
    store(terms, SQUARE * LANES, square * (1 - table.rounding))
    store(terms, STEP * LANES, step)
    store(terms, SLACK * LANES, slack)


@inline
def fill_block(table: Table, bits: int, addresses: Longs, words: Floats, terms: Floats) -> None:
    """Transpose the records at these addresses. `words` takes a multiple of four from each."""
    squares, j = splat(0, np.float32, FOURS), int64(0)
    while j < table.depth:
        x = load_across(addresses, j, 4)
        store(words, j * LANES, x)
        squares, j = fma(x, x, squares), opaque(j + 4)
    fill_terms(table, bits, addresses, column_totals(squares, LANES), terms)
