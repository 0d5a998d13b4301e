"""Blocks: LANES records side by side, one per lane, which is how the tile reads them."""

import numpy as np
from numba import int64

from .indexed import load_across
from .jit import inline
from .machine import opaque, start_of
from .records import short_step
from .rowwise import column_totals, repeat
from .simd import Vector, convert, fma, part, splat, store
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
def terms_of(table: Table, labels: Vector, room: Longs) -> Vector:
    """Those of LANES centres, as [term, lane]."""
    store(room, 0, convert(labels, np.int64) * 16 + start_of(table.terms))
    return load_across(room, 0, 4)


@inline
def store_terms(table: Table, bits: int, square: Vector, terms: Floats) -> None:
    """Those that follow from |x|^2, which for bytes is only the first."""
    step = short_step(square) if bits == 16 else splat(0, np.float32, LANES)
    store(terms, SQUARE * LANES, square * (1 - table.rounding))
    store(terms, STEP * LANES, step)
    store(terms, SLACK * LANES, splat(table.short_slack if bits == 16 else 0, np.float32, LANES))


@inline
def fill_terms(table: Table, bits: int, addresses: Longs, square: Vector, terms: Floats) -> None:
    """Those of the records at these addresses. Only float32 ones need `square` to be given."""
    last = load_across(addresses, table.width - 4, 4) if bits < 32 else repeat(square, 4)
    store_terms(table, bits, part(last, 3, LANES), terms)
    if bits == 8:
        store(terms, STEP * LANES, part(last, 2, LANES))
        store(terms, SLACK * LANES, part(last, 1, LANES))


@inline
def fill_block(table: Table, bits: int, addresses: Longs, words: Floats, terms: Floats) -> None:
    """Transpose the records at these addresses. `words` takes a multiple of four from each."""
    squares, j = splat(0, np.float32, FOURS), int64(0)
    while j < table.depth:
        x = load_across(addresses, j, 4)
        store(words, j * LANES, x)
        squares, j = fma(x, x, squares), opaque(j + 4)
    fill_terms(table, bits, addresses, column_totals(squares, LANES), terms)
