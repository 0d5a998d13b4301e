"""Pruning by length, for runs whose centres move too fast for the bounds.

In the frame, a centre c is at least |c| - |x| away from a row x. So the table is sorted by length
and cut into *rings*, and a row is scanned only against the rings that its upper bound reaches.
"""

import numpy as np

from .batch import BASE, FIRST, FRESH, GROUP, STOP, Batch
from .indexed import append_lanes, gather, scatter
from .jit import Kernel, pasted
from .keys import DOWN, UNDERFLOW, UP
from .machine import call, tail
from .panels import Panels
from .simd import fma, iota, load, minimum, root, splat, store, where
from .target import PANEL

_REACH = 1.1  # of the upper bound: the rings that are left out then give a useful lower bound


@pasted
def _find_rings(job: Panels, batch: Batch, count: int) -> None:
    """Each slot's last ring, and in `beyond` a lower bound for the rings after it."""
    base, width, radii = batch.state[BASE], job.table.width, job.radii
    squares, uppers = tail(job.copy.flat, (base + 1) * width - 1), tail(job.upper, base)
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        length = root(fma(gather(squares, rows * width), 1 + 2 * job.table.rounding, UNDERFLOW))
        reach = fma(gather(uppers, rows), _REACH, length) * UP
        last, radius = splat(len(radii), np.int32, PANEL), splat(np.inf, np.float32, PANEL)
        for ring in range(len(radii) - 1, -1, -1):
            short = reach < radii[ring]
            last, radius = where(short, ring, last), where(short, radii[ring], radius)
        store(batch.groups, at, last)
        store(batch.beyond, at, (radius - length) * DOWN)


@Kernel
def scan_rings(job: Panels, batch: Batch, count: int) -> None:
    """Scan the whole batch. There must be one group of bounds, and a copy of the records."""
    state, lower = batch.state, tail(job.lower[0], batch.state[BASE])
    _find_rings(job, batch, count)
    state[FIRST], state[GROUP], state[FRESH] = 0, 0, True
    for ring in range(len(job.radii) + 1):
        n_listed, state[STOP] = 0, min((ring + 1) * job.ring_size, len(job.centers))
        for at in range(0, count, PANEL):
            wanted = (load(batch.groups, at, PANEL) == ring) & (iota(PANEL) < count - at)
            n_listed = append_lanes(batch.listed, n_listed, at, wanted)
        if n_listed:
            call(job.scan, job, batch, n_listed)
    for at in range(0, count, PANEL):
        rows = load(batch.rows, at, PANEL)
        scatter(lower, rows, minimum(load(batch.beyond, at, PANEL), gather(lower, rows)))
