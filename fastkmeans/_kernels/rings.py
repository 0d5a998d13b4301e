"""Pruning by length, for runs whose centres move too fast for the bounds.

In the frame, a centre c is at least ||c| - |x|| away from a row x. So the table is sorted by length
and cut into *rings*, and a row is scanned only against the rings that its upper bound reaches.
"""

import numpy as np
from numba import int64

from .batch import BASE, FIRST, FRESH, GROUP, STOP, Batch
from .indexed import gather, scatter
from .jit import Kernel, pasted
from .keys import DOWN, UNDERFLOW
from .machine import call, tail
from .panels import Panels
from .simd import fma, largest, load, maximum, minimum, root, smallest, splat, store, where
from .target import PANEL

RINGS = 16  # at most
_REACH = 1.02  # of the upper bound: the rings that are left out then give a useful lower bound


@pasted
def _find_spans(job: Panels, batch: Batch, count: int) -> None:
    """Each slot's first ring * RINGS + its last, and in `beyond` a lower bound for the others."""
    base, width, error = batch.state[BASE], job.table.width, 2 * job.table.rounding
    squares, uppers = tail(job.copy.flat, (base + 1) * width - 1), tail(job.upper, base)
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        square, reach = gather(squares, rows * width), gather(uppers, rows) * _REACH
        least = root(maximum(fma(square, 1 - error, -UNDERFLOW), 0))
        most = root(fma(square, 1 + error, UNDERFLOW))
        span, beyond = splat(len(job.radii), np.int32, PANEL), splat(np.inf, np.float32, PANEL)
        for edge in range(len(job.radii)):
            inward = least - job.radii[edge, 0]
            outward = splat(job.radii[edge, 1], np.float32, PANEL) - most
            span = where(inward > reach, span + RINGS, where(outward > reach, span - 1, span))
            gap = maximum(inward, outward)
            beyond = where(gap > reach, minimum(gap, beyond), beyond)
        store(batch.groups, at, span)
        store(batch.beyond, at, beyond * DOWN)


@pasted
def _sort_slots(batch: Batch, count: int) -> None:
    """By span, into `order`, so that the rows of a panel need much the same rings."""
    spans, starts, order, start = batch.groups, batch.queue, batch.order, 0
    for span in range(RINGS * RINGS):
        starts[span] = 0
    for slot in range(count):
        starts[spans[slot]] += 1
    for span in range(RINGS * RINGS):
        starts[span], start = start, start + starts[span]
    for slot in range(count):
        order[starts[spans[slot]]] = slot
        starts[spans[slot]] += 1
    store(order, count, splat(order[count - 1], np.int32, PANEL))


@Kernel
def scan_rings(job: Panels, batch: Batch, count: int) -> None:
    """Scan the whole batch. There must be one group of bounds, and a copy of the records."""
    state, lower, n_listed = batch.state, tail(job.lower[0], batch.state[BASE]), int64(0)
    _find_spans(job, batch, count)
    _sort_slots(batch, count)
    state[GROUP], state[FRESH] = 0, True
    for at in range(0, count, PANEL):
        slots = load(batch.order, at, PANEL)
        spans = gather(batch.groups, slots)
        first = smallest(spans) // RINGS * job.ring_size
        stop = min((largest(spans & RINGS - 1) + 1) * job.ring_size, len(job.centers))
        if n_listed and (first != state[FIRST] or stop != state[STOP]):
            call(job.scan, job, batch, n_listed)
            n_listed = 0
        store(batch.listed, n_listed, slots)
        state[FIRST], state[STOP], n_listed = first, stop, n_listed + min(PANEL, count - at)
    call(job.scan, job, batch, n_listed)
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        scatter(lower, rows, minimum(load(batch.beyond, at, PANEL), gather(lower, rows)))
