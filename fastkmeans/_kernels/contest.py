"""The filter: from the tile's keys to a holder and a list of rivals for each row of a batch."""

import numpy as np
from numba import int64

from .batch import (
    BASE,
    COLD,
    FIRST,
    FRESH,
    GROUP,
    RECORD,
    RIVALS,
    ROUND_KEYS,
    ROUND_ROWS,
    SCORED,
    SETTLED_RIVALS,
    STOP,
    Batch,
    Labelling,
)
from .jit import Kernel, inline, pasted
from .machine import call, start_of, tail
from .records import Records
from .simd import (
    Vector,
    append_lanes,
    bits,
    gather,
    gather_fours,
    iota,
    load,
    lowest_bit,
    minimum,
    scatter,
    splat,
    store,
    where,
)
from .source import (
    ROW_START,
    prefetch_bytes,
    prefetch_row,
)
from .structs import Ints
from .target import LANES
from .tile import (
    N_PICKED,
    PICKED,
    RUN,
    RUN_LENGTH,
    RUN_START,
    Table,
    distance_below,
    key_limit,
    next_key,
    upper_bound,
)

_ALL_TERMS = 4 * LANES


@inline
def _table(job: Labelling, batch: Batch) -> Table:
    return batch.table if job.own_tables else job.table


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
def _contest(job: Labelling, batch: Batch, i: int, valid: Vector, fresh: bool) -> Vector:
    """Let the best keys of LANES rows challenge their holders. Returns which rows have a rival.

    `sheet.best` is left with the smallest key that is no holder.
    """
    table, sheet = _table(job, batch), batch.sheet
    at, first = sheet.state[PICKED] + i, sheet.state[RUN_START]
    slots, rest = load(batch.listed, at, LANES), load(sheet.best, i, LANES)
    held = splat(np.inf, np.float32, LANES) if fresh else gather(batch.upper, slots)
    if fresh or bits(rest <= key_limit(held)):
        labels, keys = (rest & RUN - 1) + first, rest
        labels = labels if table.in_order else gather(table.ids, labels)
        row_terms = load(sheet.terms, 4 * i, _ALL_TERMS)
        upper = upper_bound(rest, row_terms, gather_fours(job.table.terms, labels, 4))
        wins, held = (upper < held) | splat(fresh, np.bool_, LANES), minimum(upper, held)
        if bits(wins):
            if not fresh:
                _take_over(batch, at, bits(wins & valid))
                labels = where(wins, labels, gather(batch.holders, slots))
                keys = where(wins, keys, gather(batch.holder_keys, slots))
            scatter(batch.holders, slots, labels)
            scatter(batch.holder_keys, slots, keys)
            scatter(batch.upper, slots, held)
        rest = where(wins, load(sheet.second, i, LANES), rest)
        store(sheet.best, i, rest)
        store(batch.limits, i, key_limit(held))
    return (rest <= key_limit(held)) & valid


@pasted
def _list_rivals(job: Labelling, batch: Batch, size: int) -> None:
    """List the keys of the queued rows up to their limits: the first of each, then the second..."""
    sheet, queue, count, source = batch.sheet, batch.queue, batch.state[RIVALS], job.source
    ids, at = tail(_table(job, batch).ids, sheet.state[RUN_START]), sheet.state[PICKED]
    slots, rows, best = tail(batch.listed, at), tail(batch.listed_rows, at), sheet.best
    length, base = sheet.state[RUN_LENGTH] + LANES - 1 & -LANES, batch.state[BASE]
    while size:
        for q in range(size):
            i, r = int64(queue[q]), count + q
            key = best[i]
            batch.rival_slots[r], batch.rival_keys[r] = slots[i], key
            batch.rivals[r] = ids[key & RUN - 1]
            prefetch_row(source, base + rows[i], ROW_START)
            best[i] = next_key(sheet.keys, length, i, key)
        count, done, size = count + size, size, 0
        for q in range(done):
            i = queue[size] = queue[q]
            size += best[i] <= batch.limits[i]
    batch.state[RIVALS] = count


@inline
def _prefetch_records(records: Records, picks: Ints, first: int, stop: int) -> None:
    for at in range(first, stop):
        record = records.words[picks[at]]
        prefetch_bytes(start_of(record), 4 * len(record))


@pasted
def _round(job: Labelling, batch: Batch, at: int, count: int, opens_group: bool) -> None:
    """Score some listed slots against one run, and bound what is neither holder nor rival."""
    state, sheet, table, size = batch.state, batch.sheet, _table(job, batch), 0
    sheet.state[PICKED], sheet.state[N_PICKED] = at, count + LANES - 1 & -LANES
    call(table.score, table, records_of(job, batch), sheet)
    for i in range(0, count, LANES):
        valid, fresh = iota(LANES) < count - i, opens_group and state[FRESH] != 0
        size = append_lanes(batch.queue, size, i, _contest(job, batch, i, valid, fresh))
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
    store(listed, n_listed, splat(listed[n_listed - 1], np.int32, LANES))
    for at in range(0, n_listed, LANES):
        slots = load(listed, at, LANES)
        rows = gather(batch.rows, slots)
        store(batch.listed_rows, at, rows)
        store(sheet.picks, at, (rows if job.copy_by_row else slots) + state[RECORD])
    state[SCORED] += n_listed * (state[STOP] - state[FIRST])
    for first in range(state[FIRST], state[STOP], RUN):
        length = min(RUN, state[STOP] - first)
        sheet.state[RUN_START], sheet.state[RUN_LENGTH] = first, length
        step = min(ROUND_KEYS // (length + LANES - 1 & -LANES) & -LANES, ROUND_ROWS)
        for at in range(0, n_listed, step):
            if state[COLD] and first == state[FIRST]:
                stop = min(at + 2 * step, n_listed)
                _prefetch_records(job.copy, sheet.picks, at + step if at else 0, stop)
            _round(job, batch, at, min(step, n_listed - at), first == state[FIRST])
            if state[RIVALS] >= SETTLED_RIVALS:
                call(job.settle, job, batch, 0)
