"""Assignment for any shape: bounds choose the rows, and the groups of centres, that are scanned.

A row keeps an upper bound on the distance to its own centre, and for each group a lower bound on
the distance to that group's other centres. When centres move, the triangle inequality loosens
both. One group is Hamerly's method, several are Yinyang.
"""

import numpy as np
from numba import int64

from .batch import (
    BASE,
    COLD,
    FIRST,
    FRESH,
    GROUP,
    RELABELLED,
    SCORED,
    SCREEN_FROM,
    STOP,
    Batch,
    Labelling,
)
from .contest import records_of
from .indexed import append_lanes, gather, scatter
from .jit import Kernel, inline, pasted
from .keys import DOWN, UP
from .machine import call, fetch_add, prefetch, start_of, tail
from .records import AHEAD, FIRST_RECORD, FIRST_ROW, N_ROWS, NARROW
from .simd import bits, convert, count_bits, iota, load, maximum, minimum, root, splat, store
from .source import next_stretch, prefetch_listed, read_row
from .structs import Bytes, Floats, Floats2, Longs
from .target import PANEL, ROWS
from .tile import CURSOR, FASTEST_PACE, PACE

LOOSEN_ROWS = 256


class Panels(Labelling):
    """Arrays by row are padded to a whole panel."""

    start: int  # the rows to relabel
    stop: int
    origin: int  # the row that tasks are counted from
    task_rows: int  # a multiple of PANEL
    gap: int  # rows between one task and the next of the same worker, if that is known
    batch_rows: int
    scanned: int  # about how many centres a row is scanned against
    edges: Longs  # group g is the table's positions edges[g] to edges[g + 1]
    upper: Floats  # by row; empty if `lower` is
    pending: Bytes  # by row: 1 if the bounds do not settle it; empty to relabel all
    drift: Floats  # by label
    group_drift: Floats
    records_ready: bool
    counts: Longs  # out: adds up the tasks' `Batch.state` from SCORED on
    loosen: int  # 0 if the bounds are loosened already
    screen: int  # the kernel that sees a stretch first, if `screened_share` is pending; or 0
    screened_share: float
    scan_rings: int  # 0 unless the table is cut into rings
    ring_size: int  # centres
    radii: Floats2  # between two rings: above every length before, and below every one after


@Kernel
def loosen(job: Panels, first: int, stop: int) -> None:
    """Allow for the centres' drift, and mark the rows that may now have a nearer centre."""
    labels, uppers, lowers, pending = job.labels, job.upper, job.lower, job.pending
    drift, group_drift = job.drift, job.group_drift
    ahead = max(4 * PANEL, job.source.part_mask + 1)
    for i in range(first, stop, PANEL):
        upper = (load(uppers, i, PANEL) + gather(drift, load(labels, i, PANEL))) * UP
        nearest = splat(np.inf, np.float32, PANEL)
        for group in range(len(lowers)):
            prefetch(start_of(lowers[group]) + 4 * (i + ahead))
            prefetch(start_of(lowers[group]) + 4 * (i + ahead) + 64)
            lower = maximum((load(lowers[group], i, PANEL) - group_drift[group]) * DOWN, 0)
            store(lowers[group], i, lower)
            nearest = minimum(nearest, lower)
        store(uppers, i, upper)
        store(pending, i, convert(upper >= nearest, np.uint8))


@inline
def _task_rows(job: Panels, task: int) -> tuple[int, int]:
    first = job.origin + task * job.task_rows
    return max(first, job.start), min(first + job.task_rows, job.stop)


@Kernel
def loosen_only(job: Panels, _: int, task: int) -> None:
    first, stop = _task_rows(job, task)
    call(job.loosen, job, first, stop)


@pasted
def _make_records(job: Panels, batch: Batch, count: int, following: int) -> None:
    """The copy is made only when all rows are pending, and so are adjacent."""
    source, stage, base, rows = job.source, batch.stage, batch.state[BASE], batch.rows
    addresses, size = stage.addresses, count + ROWS - 1 & -ROWS
    stage.state[NARROW], stage.state[AHEAD] = 0, 0
    if not source.decoder:
        stage.state[NARROW], stage.state[AHEAD] = source.narrow, source.ahead
        for slot in range(size):
            addresses[slot] = source.address + (base + rows[slot]) * source.stride
        for slot in range(source.ahead):
            addresses[size + slot] = source.address + (following + slot) * source.stride
        if rows[count - 1] - rows[0] >= count or not batch.state[RELABELLED]:
            prefetch_listed(source, base, rows, int64(0), count)
    for first in range(0, size, len(stage.values)):
        stop = min(first + len(stage.values), size)
        for slot in range(first, stop if source.decoder else 0):
            prefetch_listed(source, base, rows, slot, count if source.span else 0)
            addresses[slot] = read_row(source, batch.decoded[slot - first], base + rows[slot])[0]
        stage.state[FIRST_ROW], stage.state[N_ROWS] = first, stop - first
        stage.state[FIRST_RECORD] = base + rows[first] if job.has_copy else first
        call(job.table.record, job.frame, stage, records_of(job, batch))


@inline
def _aim_prefetch(job: Panels, batch: Batch, count: int, following: int) -> None:
    """If most rows are read, let the tile fetch those that follow this batch."""
    source, table, state = job.source, job.table, batch.sheet.state
    address, stride, span = source.address, source.stride, source.span
    if job.records_ready:
        address, stride = start_of(job.copy.flat), 4 * len(job.copy.words[0])
        span = stride
    spread, steps = batch.rows[count - 1] + 1 - batch.rows[0], job.scanned * table.depth
    pace = min(PANEL * ROWS * stride * spread // (count * steps) + 1, FASTEST_PACE)
    state[PACE] = pace if spread < 2 * count and 0 < stride <= 2 * span else 0
    state[CURSOR] = address + (following + source.ahead * (pace == FASTEST_PACE)) * stride


@inline
def _list_slots(job: Panels, batch: Batch, count: int, group: int, own: bool) -> int:
    """List the rows that belong to `group`, or else the others that it may still win."""
    n_listed, several = 0, len(job.edges) > 2
    for at in range(0, count, PANEL):
        wanted = iota(PANEL) < count - at
        if several:
            wanted = wanted & (
                (load(batch.groups, at, PANEL) == group) == splat(own, np.bool_, PANEL)
            )
            if not own and len(job.pending):
                lower = gather(
                    tail(job.lower[group], batch.state[BASE]), load(batch.rows, at, PANEL)
                )
                wanted = wanted & (lower * lower <= load(batch.upper, at, PANEL) * UP)
        n_listed = append_lanes(batch.listed, n_listed, at, wanted)
    return n_listed


@pasted
def _scan_groups(job: Panels, batch: Batch, count: int) -> None:
    """Scan each row's own group first, which gives it a tight upper bound for the others."""
    state, n_groups = batch.state, len(job.edges) - 1
    labels = tail(job.labels, state[BASE])
    for at in range(0, count if n_groups > 1 else 0, PANEL):
        store(batch.groups, at, gather(job.group_of, gather(labels, load(batch.rows, at, PANEL))))
    for step in range(2 * n_groups if n_groups > 1 else 1):
        group, own = step % n_groups, step < n_groups
        n_listed = _list_slots(job, batch, count, group, own)
        if n_listed:
            state[FIRST], state[STOP] = job.edges[group], job.edges[group + 1]
            state[GROUP], state[FRESH], state[COLD] = group, own, state[COLD] * own
            call(job.scan, job, batch, n_listed)


@pasted
def _relabel_batch(job: Panels, batch: Batch, count: int) -> None:
    state, labels = batch.state, tail(job.labels, batch.state[BASE])
    for at in range(count, count + 2 * PANEL, PANEL):
        store(batch.rows, at, splat(batch.rows[count - 1], np.int32, PANEL))
    end = batch.rows[count - 1] + 1
    following = state[BASE] + end + job.gap * (end == job.task_rows)
    _aim_prefetch(job, batch, count, following)
    if not job.records_ready:
        _make_records(job, batch, count, following)
    fetched = state[RELABELLED] and 0 < batch.sheet.state[PACE] < FASTEST_PACE  # by the last batch
    state[COLD] = job.records_ready and not (fetched or job.table.flipped)
    if job.scan_rings:
        call(job.scan_rings, job, batch, count)
    else:
        _scan_groups(job, batch, count)
    call(job.settle, job, batch, 0)
    store(batch.holders, count, splat(batch.holders[count - 1], np.int32, PANEL))
    store(batch.upper, count, splat(batch.upper[count - 1], np.float32, PANEL))
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        scatter(labels, rows, load(batch.holders, at, PANEL))
        if len(job.upper):
            scatter(tail(job.upper, state[BASE]), rows, root(load(batch.upper, at, PANEL)) * UP)


@inline
def _prefetch_stretch(job: Panels, first: int) -> None:
    """The processor cannot guess where a part goes on."""
    for i in range(4 * first, 4 * (first + min(job.source.part_rows, 64)), 64):
        prefetch(start_of(job.labels) + i)
        prefetch(start_of(job.upper) + i)


@inline
def _is_dense(job: Panels, first: int, stop: int) -> bool:
    count = int64(0)
    for i in range(first, stop, PANEL):
        count += count_bits(bits(load(job.pending, i, PANEL) != 0))
    return count >= job.screened_share * (stop - first)


@Kernel
def relabel(job: Panels, batch: Batch, task: int) -> None:
    """Give each pending row the label of its nearest centre, the lowest on a tie."""
    base, stop = _task_rows(job, task)
    (at, end), count = next_stretch(job.source, base), 0
    batch.state[BASE], marked = base, at
    while at < stop:
        if at >= marked:
            marked = min(at + LOOSEN_ROWS, end, stop)
            if job.loosen:
                call(job.loosen, job, at, marked)
            if job.screen and (not job.loosen or _is_dense(job, at, marked)):
                batch.state[SCREEN_FROM] = at
                call(job.screen, job, batch, marked - at)
        wanted = iota(PANEL) < stop - at
        if len(job.pending):
            wanted = wanted & (load(job.pending, at, PANEL) != 0)
        count, at = append_lanes(batch.rows, count, at - base, wanted), at + PANEL
        breaks = at == end and job.has_copy and not job.records_ready  # see `_make_records`
        if at == end:
            at, end = next_stretch(job.source, at)
            _prefetch_stretch(job, at + job.source.part_mask + 1)
        if count >= job.batch_rows or (count and (breaks or at >= stop)):
            _relabel_batch(job, batch, count)
            batch.state[RELABELLED], count = batch.state[RELABELLED] + count, 0
    for i in range(SCORED, RELABELLED + 1):
        if batch.state[i]:
            fetch_add(start_of(job.counts) + 8 * i, batch.state[i])
            batch.state[i] = 0
