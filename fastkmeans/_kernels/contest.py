"""Filter, then verify: from the tile's keys to exact labels, for a batch of rows.

Each row of the batch has a slot. Its *holder* is the centre with the lowest upper bound so far.
Every other centre whose lower bound does not exceed that is listed as a *rival*, and `settle`
decides between them with the exact distance.
"""

import numpy as np
from numba import int64

from .accumulate import Clerk
from .jit import Kernel, inline, pasted
from .machine import call, start_of, tail
from .records import WILD, Frame, Records, Stage
from .simd import (
    Vector,
    append_lanes,
    bits,
    convert,
    gather,
    gather_fours,
    iota,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    root,
    scatter,
    splat,
    store,
    where,
)
from .source import (
    ROW_START,
    Source,
    as_row,
    prefetch_bytes,
    prefetch_listed,
    prefetch_row,
    read_row,
    two_distances,
)
from .structs import Doubles, Doubles2, Floats, Floats2, Ints, Longs, Struct
from .target import LANES
from .tile import (
    N_PICKED,
    NO_KEY,
    PICKED,
    RUN,
    RUN_LENGTH,
    RUN_START,
    UNDERFLOW,
    Sheet,
    Table,
    lower_bound,
    next_key,
    upper_bound,
)

UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # round a bound outward across a few float32 operations
ROUND_KEYS, ROUND_ROWS = 8192, 128  # scored at a time; the keys should stay in the cache
_SETTLED_RIVALS = 256  # at a time, while their rows are in the cache
MAX_RIVALS = _SETTLED_RIVALS + ROUND_KEYS + ROUND_ROWS + LANES

# Batch.state. What to scan: the row and the record that the batch counts from, the table's
# positions FIRST to STOP, their group, whether the rows have no holder yet, and whether their
# records are out of the cache. Then the rivals listed so far, and the task's totals of tile
# distances, verified rivals, batches with a wild row, and relabelled rows.
BASE, RECORD, FIRST, STOP, GROUP, FRESH, COLD = range(7)
RIVALS, SCORED, VERIFIED, WILD_BATCHES, RELABELLED = range(7, 12)
_ALL_TERMS = 4 * LANES


class Labelling(Struct):
    source: Source
    frame: Frame
    centers: Doubles2
    labels: Ints
    table: Table  # all centres
    own_tables: bool  # scan each batch's table instead
    copy: Records  # of all rows, if `has_copy`; else each batch has its own, by slot
    has_copy: bool
    copy_by_row: bool  # rather than by slot
    group_of: Ints  # by label
    lower: Floats2  # [group, row] below the distance to the group's other centres; may be empty
    scan: int  # the addresses of kernels
    settle: int


class Batch(Clerk):
    """A worker's scratch. Its bounds are on squared distances in the frame."""

    rows: Ints  # by slot: the row, counted from BASE
    groups: Ints  # the group of its label so far
    holders: Ints
    upper: Floats
    holder_keys: Ints
    listed: Ints  # the slots to scan, with room for padding
    listed_rows: Ints
    limits: Ints  # by row of a round: the largest key of a rival
    rivals: Ints
    rival_slots: Ints
    rival_keys: Ints
    queue: Ints  # as long as `rivals`
    rival_rows: Ints  # by queued rival
    distances: Doubles  # likewise: to the holder and to the rival
    least: Doubles  # by slot
    state: Longs
    sheet: Sheet
    records: Records
    table: Table
    stage: Stage
    decoded: Doubles2  # the staged rows, if they cannot be read in place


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


@inline
def _limit(upper: Vector) -> Vector:
    return minimum(reinterpret(upper, np.int32) | RUN - 1, NO_KEY - 1)


@inline
def _distance_below(key: Vector) -> Vector:
    return root(lower_bound(key)) * DOWN


@pasted
def _contest(job: Labelling, batch: Batch, i: int, valid: Vector, fresh: bool) -> Vector:
    """Let the best keys of LANES rows challenge their holders. Returns which rows have a rival.

    `sheet.best` is left with the smallest key that is no holder.
    """
    table, sheet = _table(job, batch), batch.sheet
    at, first = sheet.state[PICKED] + i, sheet.state[RUN_START]
    slots, rest = load(batch.listed, at, LANES), load(sheet.best, i, LANES)
    held = splat(np.inf, np.float32, LANES) if fresh else gather(batch.upper, slots)
    if fresh or bits(rest <= _limit(held)):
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
        store(batch.limits, i, _limit(held))
    return (rest <= _limit(held)) & valid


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
            batch.rival_slots[r], batch.rivals[r], batch.rival_keys[r] = (
                slots[i],
                ids[key & RUN - 1],
                key,
            )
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
        lower, rows = (
            tail(job.lower[state[GROUP]], state[BASE]),
            load(batch.listed_rows, at + i, LANES),
        )
        bound = _distance_below(load(sheet.best, i, LANES))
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
            if state[RIVALS] >= _SETTLED_RIVALS:
                call(job.settle, job, batch, 0)


@pasted
def _measure(job: Labelling, batch: Batch, size: int) -> None:
    """The exact distances to holder and rival. No turn of this loop has to wait for another."""
    source, slots, queue, base = job.source, batch.rival_slots, batch.queue, batch.state[BASE]
    far = not 0 < source.span <= ROW_START  # else the rows were fetched when they were listed
    for q in range(size if far else 0):
        batch.rival_rows[q] = batch.rows[slots[queue[q]]]
    for q in range(size):
        if far:
            prefetch_listed(source, base, batch.rival_rows, q, size)
        slot, rival = slots[queue[q]], as_row(job.centers[batch.rivals[queue[q]]])
        row = read_row(source, batch.reader.values, base + batch.rows[slot])
        both = two_distances(row, as_row(job.centers[batch.holders[slot]]), rival)
        store(batch.distances, 2 * q, both)
        batch.least[slot] = np.inf


@pasted
def _decide(job: Labelling, batch: Batch, size: int) -> None:
    """The nearer one holds the slot, the lower label on a tie. The loser becomes the rival."""
    distances, scale = batch.distances, job.frame.scale
    for q in range(size):
        r = batch.queue[q]
        slot, rival = batch.rival_slots[r], int64(batch.rivals[r])
        holder, least = int64(batch.holders[slot]), load(batch.least, slot, 1)
        held, other = minimum(load(distances, 2 * q, 1), least), load(distances, 2 * q + 1, 1)
        change = (rival - holder) * (bits(other < held) | bits(other == held) & (rival < holder))
        batch.holders[slot], batch.rivals[r] = holder + change, rival - change
        store(batch.least, slot, minimum(held, other))
        store(distances, 2 * q, minimum(held, other))
        store(distances, 2 * q + 1, maximum(held, other))
    for q in range(size):
        both, r = load(distances, 2 * q, 2) * scale * scale, batch.queue[q]
        below = convert(minimum(maximum(both * DOWN - UNDERFLOW, 0), WILD * DOWN), np.float32)
        keys, slot = reinterpret(below, np.int32), batch.rival_slots[r]
        batch.holder_keys[slot], batch.rival_keys[r] = lane(keys, 0), lane(keys, 1)
        batch.upper[slot] = lane(both, 0) * UP + UNDERFLOW


@Kernel
def settle(job: Labelling, batch: Batch, _: int) -> None:
    """Dismiss every rival, or make it the holder; the loser joins its group's lower bound."""
    base, count, size, slots = batch.state[BASE], batch.state[RIVALS], 0, batch.rival_slots
    store(slots, count, splat(0, np.int32, LANES))
    for r in range(0, count, LANES):
        near = load(batch.rival_keys, r, LANES) <= _limit(
            gather(batch.upper, load(slots, r, LANES))
        )
        size = append_lanes(batch.queue, size, r, near & (iota(LANES) < count - r))
    _measure(job, batch, size)
    _decide(job, batch, size)
    for r in range(0, count if len(job.lower) else 0, LANES):
        bounds = _distance_below(load(batch.rival_keys, r, LANES))
        store(batch.rival_keys, r, reinterpret(bounds, np.int32))
    for r in range(count if len(job.lower) else 0):
        lower, i = job.lower[job.group_of[batch.rivals[r]]], base + batch.rows[slots[r]]
        bound = reinterpret(load(batch.rival_keys, r, 1), np.float32)
        store(lower, i, minimum(bound, load(lower, i, 1)))
    batch.state[RIVALS], batch.state[VERIFIED] = 0, batch.state[VERIFIED] + size
