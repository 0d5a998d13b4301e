"""Assignment for any shape: bounds choose the rows, and the groups of centres, that are scanned.

A row keeps an upper bound on the distance to its own centre, and for each group a lower bound on
the distance to that group's other centres. When centres move, the triangle inequality loosens
both. One group is Hamerly's method, several are Yinyang.
"""

import numpy as np

from .contest import BASE, DOWN, FIRST, FRESH, GROUP, STOP, UP, Batch, Labelling
from .jit import Kernel, inline
from .machine import call, tail
from .records import place_row
from .simd import (
    append_lanes,
    bits,
    convert,
    count_bits,
    gather,
    iota,
    load,
    maximum,
    minimum,
    root,
    scatter,
    splat,
    store,
)
from .source import prefetch_row, read_row
from .structs import Bytes, Floats, Longs
from .target import PANEL

LOOSEN_ROWS = 8192


class Panels(Labelling):
    """Arrays by row are padded to a whole panel."""

    n_rows: int
    start: int  # the rows to relabel; a multiple of PANEL
    stop: int
    task_rows: int  # a multiple of PANEL
    batch_rows: int
    ahead: int  # rows to prefetch
    edges: Longs  # group g is the table's records edges[g] to edges[g + 1]
    upper: Floats  # by row; empty if `lower` is
    pending: Bytes  # by row: 1 if the bounds do not settle it; empty if `lower` is
    n_pending: Longs  # by task of `loosen`
    drift: Floats  # by label
    group_drift: Floats
    records_ready: bool
    quantize: int


@Kernel
def loosen(job: Panels, _: int, task: int) -> None:
    """Allow for the centres' drift, and mark the rows that may now have a nearer centre."""
    labels, uppers, lowers, pending = job.labels, job.upper, job.lower, job.pending
    drift, group_drift, count = job.drift, job.group_drift, 0
    for i in range(task * LOOSEN_ROWS, min((task + 1) * LOOSEN_ROWS, job.n_rows), PANEL):
        upper = (load(uppers, i, PANEL) + gather(drift, load(labels, i, PANEL))) * UP
        nearest = splat(np.inf, np.float32, PANEL)
        for group in range(len(lowers)):
            lower = maximum((load(lowers[group], i, PANEL) - group_drift[group]) * DOWN, 0)
            store(lowers[group], i, lower)
            nearest = minimum(nearest, lower)
        store(uppers, i, upper)
        store(pending, i, convert(upper >= nearest, np.uint8))
        count += count_bits(bits(upper >= nearest))
    job.n_pending[task] = count


@inline
def _make_records(job: Panels, batch: Batch, count: int) -> None:
    source, rows, base, records = job.source, batch.rows, batch.state[BASE], batch.records
    width, quantized = len(records.words[0]), batch.table.quantized
    for slot in range(count):
        prefetch_row(source, base + rows[min(slot + job.ahead, count - 1)])
        i = base + rows[slot]
        out = batch.quantizer.values if quantized else tail(records.flat, slot * width)
        place_row(job.frame, read_row(source, batch.reader, i), out)
        if quantized:
            call(job.quantize, batch.quantizer, records, i if job.shared_records else slot)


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
            if not own:
                lower = gather(
                    tail(job.lower[group], batch.state[BASE]), load(batch.rows, at, PANEL)
                )
                wanted = wanted & (lower * lower <= load(batch.upper, at, PANEL) * UP)
        n_listed = append_lanes(batch.listed, n_listed, at, wanted)
    return n_listed


@inline
def _relabel_batch(job: Panels, batch: Batch, count: int) -> None:
    """Scan each row's own group first, which gives it a tight upper bound for the others."""
    state, n_groups = batch.state, len(job.edges) - 1
    labels = tail(job.labels, state[BASE])
    store(batch.rows, count, splat(batch.rows[count - 1], np.int32, PANEL))
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        store(batch.places, at, rows if job.shared_records else iota(PANEL) + at)
        store(batch.exact, at, splat(-1, np.float64, PANEL))
        if n_groups > 1:
            store(batch.groups, at, gather(job.group_of, gather(labels, rows)))
    if not job.records_ready:
        _make_records(job, batch, count)
    for step in range(2 * n_groups if n_groups > 1 else 1):
        group, own = step % n_groups, step < n_groups
        n_listed = _list_slots(job, batch, count, group, own)
        if n_listed:
            state[FIRST], state[STOP] = job.edges[group], job.edges[group + 1]
            state[GROUP], state[FRESH] = group, own
            call(job.scan, job, batch, n_listed)
    call(job.settle, job, batch, 0)
    store(batch.holders, count, splat(batch.holders[count - 1], np.int32, PANEL))
    store(batch.upper, count, splat(batch.upper[count - 1], np.float32, PANEL))
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        scatter(labels, rows, load(batch.holders, at, PANEL))
        if len(job.upper):
            scatter(tail(job.upper, state[BASE]), rows, root(load(batch.upper, at, PANEL)) * UP)


@Kernel
def relabel(job: Panels, batch: Batch, task: int) -> None:
    """Give each pending row the label of its nearest centre, the lowest on a tie."""
    base = batch.state[BASE] = job.start + task * job.task_rows
    size, count = min(job.task_rows, job.stop - base), 0
    for at in range(0, size, PANEL):
        wanted = iota(PANEL) < size - at
        if len(job.pending):
            wanted = wanted & (load(job.pending, base + at, PANEL) != 0)
        count = append_lanes(batch.rows, count, at, wanted)
        if count >= job.batch_rows or (count and at + PANEL >= size):
            _relabel_batch(job, batch, count)
            count = 0
