"""Filter, then verify: from the tile's keys to exact labels, for a batch of rows.

Each row of the batch has a slot. Its *holder* is the centre with the lowest upper bound so far.
Every other centre whose lower bound does not exceed that is listed as a *rival*, and `settle`
decides between them with the exact distance.
"""

import math

import numpy as np
from numba import int64

from .accumulate import Clerk
from .jit import Kernel, inline, pasted
from .machine import call, tail, transpose
from .records import WILD, Frame, Quantizer, Records
from .simd import (
    append_lanes,
    bits,
    convert,
    gather,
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
    swap,
    where,
)
from .source import (
    ROW_START,
    WHOLE_ROW,
    Source,
    as_row,
    prefetch_columns,
    prefetch_row,
    read_row,
    two_distances,
)
from .structs import Doubles2, Floats, Floats2, Ints, Ints2, Longs, Struct
from .target import PANEL
from .tile import (
    NO_KEY,
    RUN,
    UNDERFLOW,
    Table,
    Terms,
    Vector,
    lower_bound,
    row_terms,
    tile,
    upper_bound,
)

UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # round a bound outward across a few float32 operations
MAX_RIVALS = 2 * RUN * PANEL

# Batch.state. What to scan: the row and the record that the batch counts from, the table's records
# FIRST to STOP, their group, and whether the rows have no holder yet. The tile's `Ahead`. Then the
# rivals listed so far, and the task's totals of tile distances, verified rivals, panels with a wild
# row, and relabelled rows.
BASE, RECORD, FIRST, STOP, GROUP, FRESH, CURSOR, PACE = range(8)
RIVALS, SCORED, VERIFIED, WILD_PANELS, RELABELLED = range(8, 13)
_PREFETCHED_RIVALS = 3


class Labelling(Struct):
    source: Source
    frame: Frame
    centers: Doubles2
    labels: Ints
    table: Table  # all centres
    own_tables: bool  # scan each batch's table instead
    records: Records  # of all rows, if `shared_records`; else each batch has its own
    shared_records: bool
    records_by_row: bool  # rather than by slot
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
    lower: Floats
    listed: Ints  # the slots to scan, with room for two more panels
    listed_rows: Ints
    rivals: Ints2  # slot and label
    rival_bounds: Floats
    queue: Ints  # as long as `rivals`
    panel: Floats
    keys: Ints
    hits: Ints  # by centre of a run: the lanes that it is a rival in
    state: Longs
    records: Records
    table: Table
    quantizer: Quantizer


@inline
def _table(job: Labelling, batch: Batch) -> Table:
    return batch.table if job.own_tables else job.table


@inline
def records_of(job: Labelling, batch: Batch) -> Records:
    return job.records if job.shared_records else batch.records


@inline
def _take_over(batch: Batch, at: int, lanes: int) -> None:
    """List the holders in these lanes as rivals."""
    count = batch.state[RIVALS]
    while lanes:
        slot, lanes = batch.listed[at + lowest_bit(lanes)], lanes & lanes - 1
        batch.rivals[count, 0], batch.rivals[count, 1] = slot, batch.holders[slot]
        batch.rival_bounds[count] = batch.lower[slot]
        count += 1
    batch.state[RIVALS] = count


@inline
def _mark_hits(batch: Batch, count: int, limit: Vector, best: Vector, taken: Vector) -> Vector:
    """Mark the keys up to `limit`, but not `best` where it is `taken`; return the next above."""
    shift, keys, hits = limit + (1 - 2**31), batch.keys, batch.hits
    rest = splat(NO_KEY, np.int32, PANEL) - shift
    floor = minimum(best, limit + 1) - shift + convert(taken, np.int32) - 1
    for c in range(count):
        key = load(keys, c * PANEL, PANEL) - shift  # wraps the keys up to `limit` round to the top
        rest, hits[c] = minimum(rest, key), bits(key > floor)
    return rest + shift


@inline
def _list_hits(job: Labelling, batch: Batch, at: int, valid: int, ids: Ints, count: int) -> None:
    """List the marked keys as rivals. No branch depends on which they are."""
    hits, queue, done, size, n_rivals = batch.hits, batch.queue, 0, 0, batch.state[RIVALS]
    for c in range(0, count, 16):
        marked = (load(hits, c, 16) & valid != 0) & (iota(16) < count - c)
        size = append_lanes(queue, size, c, marked)
    while done < size:
        c = queue[done]
        lanes = hits[c] & valid
        i, others = lowest_bit(lanes), lanes & lanes - 1
        hits[c], queue[size], size, done = others, c, size + (others != 0), done + 1
        batch.rivals[n_rivals, 0], batch.rivals[n_rivals, 1] = batch.listed[at + i], ids[c]
        batch.rival_bounds[n_rivals] = lane(lower_bound(load(batch.keys, c * PANEL + i, 1)), 0)
        prefetch_row(job.source, batch.state[BASE] + batch.listed_rows[at + i], ROW_START)
        n_rivals += 1
    batch.state[RIVALS] = n_rivals


@inline
def _limit(upper: Vector) -> Vector:
    return minimum(reinterpret(upper, np.int32) | RUN - 1, NO_KEY - 1)


@pasted
def _contest(job: Labelling, batch: Batch, at: int, valid: int, first: int, terms: Terms) -> Vector:
    """Score one panel against one run. Returns the smallest key that is no holder and no rival."""
    table, state, slots = _table(job, batch), batch.state, load(batch.listed, at, PANEL)
    count, ids = min(RUN, state[STOP] - first), tail(table.ids, first)
    ahead, fresh = (state[CURSOR], state[PACE]), state[FRESH] and first == state[FIRST]
    best, second = tile(table, (first, count), batch.panel, terms, batch.keys, ahead)
    state[CURSOR] += (count + 3 >> 2) * table.depth * state[PACE]
    held = splat(np.inf, np.float32, PANEL) if fresh else gather(batch.upper, slots)
    if not (fresh or bits(best <= _limit(held))):
        return best
    upper, lower, labels = upper_bound(table, first, best, terms), lower_bound(best), best & RUN - 1
    labels = labels + first if table.in_order else gather(ids, labels)
    wins = (upper < held) | splat(fresh, np.bool_, PANEL)
    if bits(wins):
        if not fresh:
            _take_over(batch, at, bits(wins) & valid)
            labels = where(wins, labels, gather(batch.holders, slots))
            lower = where(wins, lower, gather(batch.lower, slots))
        scatter(batch.holders, slots, labels)
        scatter(batch.lower, slots, lower)
        scatter(batch.upper, slots, minimum(upper, held))
    rest, limit = where(wins, second, best), _limit(minimum(upper, held))
    if bits(rest <= limit):
        rest = _mark_hits(batch, count, limit, best, wins)
        _list_hits(job, batch, at, valid, ids, count)
    return rest


@Kernel
def scan(job: Labelling, batch: Batch, n_listed: int) -> None:
    """Run the listed slots against the records FIRST to STOP, and renew their group's bounds."""
    state, listed = batch.state, batch.listed
    records = tail(records_of(job, batch).words, state[RECORD])
    for at in range(n_listed, n_listed + 2 * PANEL, PANEL):
        store(listed, at, splat(listed[n_listed - 1], np.int32, PANEL))
    for at in range(0, n_listed + PANEL, PANEL):
        store(batch.listed_rows, at, gather(batch.rows, load(listed, at, PANEL)))
    state[SCORED] += n_listed * (state[STOP] - state[FIRST])
    for at in range(0, n_listed, PANEL):
        rows, valid = load(batch.listed_rows, at, PANEL), (1 << min(PANEL, n_listed - at)) - 1
        transpose(
            records, tail(batch.listed_rows if job.records_by_row else listed, at), batch.panel
        )
        terms = row_terms(_table(job, batch), batch.panel)
        state[WILD_PANELS] += bits(terms[0] >= WILD) != 0
        lower = tail(job.lower[state[GROUP]], state[BASE]) if len(job.lower) else batch.lower
        for first in range(state[FIRST], state[STOP], RUN):
            rest = _contest(job, batch, at, valid, first, terms)
            if len(job.lower):
                bound = root(lower_bound(rest)) * DOWN
                scatter(
                    lower,
                    rows,
                    bound if first == state[FIRST] else minimum(bound, gather(lower, rows)),
                )
            if state[RIVALS] >= MAX_RIVALS - (RUN + 1) * PANEL:
                call(job.settle, job, batch, 0)


@pasted
def _verify(job: Labelling, batch: Batch, r: int) -> None:
    """Decide between a rival and its slot's holder. The loser takes the rival's place."""
    slot, scale = batch.rivals[r, 0], job.frame.scale
    holder, rival = int64(batch.holders[slot]), int64(batch.rivals[r, 1])
    row = read_row(job.source, batch.reader, batch.state[BASE] + batch.rows[slot])
    held, other = two_distances(row, as_row(job.centers[holder]), as_row(job.centers[rival]))
    change = (rival - holder) * ((other < held) | ((other == held) & (rival < holder)))
    batch.holders[slot], batch.rivals[r, 1] = holder + change, rival - change
    both = where(iota(2) == 0, splat(held, np.float64, 2), other) * scale * scale
    both = where(iota(2) == 0, minimum(both, swap(both, 1)), maximum(both, swap(both, 1)))
    below = convert(minimum(maximum(both * DOWN - UNDERFLOW, 0), WILD * DOWN), np.float32)
    batch.lower[slot], batch.rival_bounds[r] = lane(below, 0), lane(below, 1)
    batch.upper[slot] = lane(both, 0) * UP + UNDERFLOW


@Kernel
def settle(job: Labelling, batch: Batch, _: int) -> None:
    """Dismiss every rival, or make it the holder; the loser joins its group's lower bound."""
    base, count = batch.state[BASE], batch.state[RIVALS]
    rivals, queue, size = batch.rivals, batch.queue, 0
    for r in range(count):
        queue[size] = r
        size += not batch.rival_bounds[r] > batch.upper[rivals[r, 0]]
    for q in range(size):
        if not 0 < job.source.span <= ROW_START:
            later = base + batch.rows[rivals[queue[min(q + _PREFETCHED_RIVALS, size - 1)], 0]]
            prefetch_row(job.source, later, WHOLE_ROW)
            prefetch_columns(job.source, later)
        _verify(job, batch, int64(queue[q]))
    for r in range(count if len(job.lower) else 0):
        lower, i = job.lower[job.group_of[rivals[r, 1]]], base + batch.rows[rivals[r, 0]]
        bound = math.sqrt(batch.rival_bounds[r]) * np.float32(DOWN)
        lower[i] = bound if bound < lower[i] else lower[i]
    batch.state[RIVALS], batch.state[VERIFIED] = 0, batch.state[VERIFIED] + size
