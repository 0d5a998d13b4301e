"""The filter: from the tile's keys to a holder and a list of rivals for each row of a batch."""

import numpy as np
from numba import int64

from .batch import (
    BASE,
    COLD,
    FIRST,
    FRESH,
    GROUP,
    RIVALS,
    ROUND_KEYS,
    ROUND_ROWS,
    SCORED,
    SETTLED_RIVALS,
    STOP,
    WILD_BLOCKS,
    Batch,
    Labelling,
)
from .blocks import FOURS, N_TERMS, terms_of
from .indexed import gather, scatter
from .jit import Kernel, inline, pasted
from .keys import NO_KEY, RUN, distance_below, key_limit, upper_bound
from .machine import call, opaque, start_of, tail
from .records import Records
from .rowwise import repeat
from .simd import (
    Vector,
    bits,
    convert,
    iota,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from .source import prefetch_bytes
from .target import LANES, PANEL, ROWS
from .tile import N_PICKED, PICKED, RUN_LENGTH, RUN_START

_RUN_UNIT = max(ROWS, 4)  # a run is scored ROWS centres at a time, and sifted four at a time
_ROW_BITS = ROUND_ROWS.bit_length() - 1


@inline
def records_of(job: Labelling, batch: Batch) -> Records:
    return job.copy if job.has_copy else batch.records


@inline
def _take_over(batch: Batch, at: int, lanes: int) -> None:
    """List the holders in these lanes as rivals."""
    count = batch.state[RIVALS]
    while lanes:
        slot, lanes = batch.listed[at + lowest_bit(lanes)], lanes & lanes - 1
        batch.rival_slots[count], batch.rivals[count] = slot, batch.holders[slot]
        batch.rival_keys[count] = batch.holder_keys[slot]
        count += 1
    batch.state[RIVALS] = count


@pasted
def _contest(
    job: Labelling, batch: Batch, i: int, valid: Vector, fresh: bool
) -> tuple[Vector, Vector]:
    """Let the best keys of a block of rows challenge their holders.

    Returns the smallest key of each row that is no holder, and the largest that a rival can have.
    """
    table, sheet = job.table, batch.sheet
    at, first = sheet.state[PICKED] + i, sheet.state[RUN_START]
    slots, rest = load(batch.listed, at, LANES), load(sheet.best, i, LANES)
    held = splat(np.inf, np.float32, LANES) if fresh else gather(batch.upper, slots)
    if fresh or (not job.lists_only and bits(rest <= key_limit(held))):
        labels, keys = (rest & RUN - 1) + first, rest
        labels = labels if table.in_order else gather(table.ids, labels)
        terms = tail(sheet.terms, N_TERMS * i)
        upper = upper_bound(rest, terms, terms_of(table, labels, batch.picks), table.rounding)
        wins, held = (upper < held) | splat(fresh, np.bool_, LANES), minimum(upper, held)
        batch.state[WILD_BLOCKS] += bits(upper == np.inf) != 0
        if bits(wins):
            if not fresh:
                _take_over(batch, at, bits(wins & valid))
                labels = where(wins, labels, gather(batch.holders, slots))
                keys = where(wins, keys, gather(batch.holder_keys, slots))
            scatter(batch.holders, slots, labels)
            scatter(batch.holder_keys, slots, keys)
            scatter(batch.upper, slots, held)
        rest = where(wins, load(sheet.second, i, LANES), rest)
    return rest, key_limit(held)


@pasted
def _sift(batch: Batch, i: int, limit: Vector, size: int) -> int:
    """Queue marks for the keys of a block of rows up to `limit`, and return the new size."""
    length, limits, at = batch.sheet.state[RUN_LENGTH], repeat(limit, 4), int64(0)
    keys = tail(batch.sheet.keys, i * length)
    while at < length * LANES:
        marks = bits(load(keys, at, FOURS) <= limits)
        batch.marks[size], batch.queue[size] = marks, (i * length + at) * ROUND_ROWS + i
        size, at = size + (marks != 0), opaque(at + FOURS)
    return size


@pasted
def _list_rivals(job: Labelling, batch: Batch, size: int) -> None:
    """List the marked keys: the first of each word of marks, then the second..."""
    sheet, queue, marks, count = batch.sheet, batch.queue, batch.marks, batch.state[RIVALS]
    ids, at = tail(job.table.ids, sheet.state[RUN_START]), sheet.state[PICKED]
    slots = tail(batch.listed, at)
    while size:
        done, size = size, 0
        for q in range(done):
            word, place = marks[q], int64(queue[q])
            lane, others = lowest_bit(word), word & word - 1
            key = sheet.keys[(place >> _ROW_BITS) + lane]
            i = (place & ROUND_ROWS - 1) + (lane & LANES - 1)
            batch.rival_slots[count], batch.rival_keys[count] = slots[i], key
            batch.rivals[count], marks[size], queue[size] = ids[key & RUN - 1], others, place
            count, size = count + (key >= batch.floors[i]), size + (others != 0)
    batch.state[RIVALS] = count


@pasted
def _round(job: Labelling, batch: Batch, at: int, count: int, opens_group: bool) -> None:
    """Score some listed slots against one run, and bound what is neither holder nor rival."""
    state, sheet, table, size = batch.state, batch.sheet, job.table, int64(0)
    sheet.state[PICKED], sheet.state[N_PICKED] = at, count
    call(table.score, table, sheet, 0)
    for i in range(0, count, LANES):
        valid, fresh = iota(LANES) < count - i, opens_group and state[FRESH] != 0
        rest, limit = _contest(job, batch, i, valid, fresh)
        store(sheet.best, i, maximum(rest, limit + 1))
        rivalled = (rest <= limit) & valid
        if bits(rivalled):
            store(batch.floors, i, where(rivalled, rest, NO_KEY))
            size = _sift(batch, i, where(rivalled, limit, -(2**31)), size)
    _list_rivals(job, batch, size)
    for i in range(0, count if len(job.lower) else 0, LANES):
        lower = tail(job.lower[state[GROUP]], state[BASE])
        rows = load(batch.listed_rows, at + i, LANES)
        bound = distance_below(load(sheet.best, i, LANES))
        scatter(lower, rows, bound if opens_group else minimum(bound, gather(lower, rows)))


@Kernel
def scan(job: Labelling, batch: Batch, n_listed: int) -> None:
    """Run the listed slots against the centres FIRST to STOP, and renew their group's bounds."""
    state, sheet, listed = batch.state, batch.sheet, batch.listed
    words = records_of(job, batch).words
    store(listed, n_listed, splat(listed[n_listed - 1], np.int32, PANEL))
    for at in range(0, n_listed + PANEL - 1 & -PANEL, LANES):
        slots = load(listed, at, LANES)
        rows = gather(batch.rows, slots)
        store(batch.listed_rows, at, rows)
        offsets = convert(rows if job.has_copy else slots, np.int64) * (4 * len(words[0]))
        store(sheet.picks, at, offsets + start_of(words[state[BASE] * job.has_copy]))
    state[SCORED] += n_listed * (state[STOP] - state[FIRST])
    for first in range(state[FIRST], state[STOP], RUN):
        length = min(RUN, state[STOP] - first) + _RUN_UNIT - 1 & -_RUN_UNIT
        sheet.state[RUN_START], sheet.state[RUN_LENGTH] = first, length
        step = min(ROUND_KEYS // length & -PANEL, ROUND_ROWS)
        for at in range(0, n_listed, step):
            if state[COLD] and first == state[FIRST]:
                for later in range(at + step if at else 0, min(at + 2 * step, n_listed)):
                    prefetch_bytes(sheet.picks[later], 4 * len(words[0]))
            _round(job, batch, at, min(step, n_listed - at), first == state[FIRST])
            if state[RIVALS] >= SETTLED_RIVALS:
                call(job.settle, job, batch, 0)
