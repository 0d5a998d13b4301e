"""The check: holders and their rivals are compared by their distances to the rows of X.

A holder is measured first, since its true distance dismisses most rivals. Where float32 holds both
rows and centres, a round of `rough` distances leaves only near ties for the exact ones.
"""

import numpy as np
from numba import int64

from .batch import BASE, RIVALS, VERIFIED, Batch, Labelling
from .indexed import append_lanes, gather
from .jit import Kernel, pasted
from .keys import DOWN, UNDERFLOW, UP, distance_below, key_limit
from .machine import prefetch
from .records import WILD
from .rough import two_rough_distances
from .simd import convert, iota, load, maximum, minimum, reinterpret, splat, store
from .source import as_row, prefetch_listed, read_row, two_distances
from .target import LANES

_ROUGH_HOLDERS, _ROUGH_RIVALS, _EXACT_HOLDERS, _EXACT_RIVALS = range(4)


@pasted
def _queue_near(batch: Batch) -> int:
    """Queue the rivals that their holder's upper bound does not dismiss."""
    count, size = batch.state[RIVALS], int64(0)
    for r in range(0, count, LANES):
        upper = gather(batch.upper, load(batch.rival_slots, r, LANES))
        near = load(batch.rival_keys, r, LANES) <= key_limit(upper)
        size = append_lanes(batch.queue, size, r, near & (iota(LANES) < count - r))
    return size


@pasted
def _pair_holders(batch: Batch, count: int) -> int:
    """Replace the queued rivals with their slots, each once, and pair those with their holders."""
    queue, slots, size = batch.queue, batch.rival_slots, int64(0)
    for q in range(count):
        batch.last_rival[slots[queue[q]]] = q
    for q in range(count):
        slot = slots[queue[q]]
        queue[size], size = slot, size + (batch.last_rival[slot] == q)
    for q in range(size):
        batch.pair_rows[q], batch.pair_centers[q] = batch.rows[queue[q]], batch.holders[queue[q]]
    return size


@pasted
def _pair_rivals(batch: Batch, size: int) -> None:
    for q in range(size):
        batch.pair_rows[q] = batch.rows[batch.rival_slots[batch.queue[q]]]
        batch.pair_centers[q] = batch.rivals[batch.queue[q]]


@pasted
def _measure(job: Labelling, batch: Batch, size: int, rough: bool) -> None:
    """Two pairs at a time, to hide the latency of the sums."""
    source, rows, labels, base = job.source, batch.pair_rows, batch.pair_centers, batch.state[BASE]
    first, stride = source.address + base * source.stride, source.stride
    rows[size], labels[size] = rows[size - 1], labels[size - 1]
    prefetch_listed(source, base, rows, int64(0), size)
    for q in range(0, size, 2):
        ahead = min(q + source.ahead + 1, size - 1)
        later = first + rows[ahead] * stride, first + rows[ahead + 1] * stride
        prefetch(later[0] + source.span - 1)
        prefetch(later[1] + source.span - 1)
        if rough:
            now = first + rows[q] * stride, first + rows[q + 1] * stride
            a, b = job.floats[labels[q]], job.floats[labels[q + 1]]
            both = two_rough_distances(source, now, a, b, later)
        else:
            for r in range(q + 1, q + 3 if source.decoder else 0):
                prefetch_listed(source, base, rows, r, size)
            x = read_row(source, batch.decoded[0], base + rows[q])
            y = read_row(source, batch.decoded[1], base + rows[q + 1])
            centers = as_row(job.centers[labels[q]]), as_row(job.centers[labels[q + 1]])
            both = two_distances((x, y), centers, (x[0], y[0]) if source.decoder else later)
        store(batch.distances, q, both)


@pasted
def _bound(job: Labelling, batch: Batch, size: int, rough: bool) -> None:
    """A distance of NaN gets the bounds 0 and infinity."""
    scale, error = job.frame.scale, job.table.rounding * rough
    floor = UNDERFLOW + error * job.source.unit * scale * scale
    for q in range(0, size, LANES):
        distances = load(batch.distances, q, LANES)
        below = maximum(distances * scale * scale * (DOWN - error) - floor, 0)
        below = convert(minimum(below, WILD * DOWN), np.float32)
        distances = minimum(distances, np.inf)
        above = distances * scale * scale * (UP + error) + floor
        store(batch.distances, q, distances)
        store(batch.pair_keys, q, reinterpret(below, np.int32))
        store(batch.pair_uppers, q, convert(above, np.float32))


@pasted
def _note_holders(batch: Batch, size: int) -> None:
    for q in range(size):
        slot = batch.queue[q]
        batch.least[slot], batch.upper[slot] = batch.distances[q], batch.pair_uppers[q]
        batch.holder_keys[slot] = batch.pair_keys[q]


@pasted
def _decide(batch: Batch, size: int) -> None:
    """The nearer one holds the slot, the lower label on a tie. The loser becomes the rival."""
    for q in range(size):
        r = batch.queue[q]
        slot, distance, key = batch.rival_slots[r], batch.distances[q], batch.pair_keys[q]
        rival, holder, least = batch.rivals[r], batch.holders[slot], batch.least[slot]
        wins = (distance < least) | (distance == least) & (rival < holder)
        change, rekey = (rival - holder) * wins, (key - batch.holder_keys[slot]) * wins
        batch.holders[slot], batch.rivals[r] = holder + change, rival - change
        batch.holder_keys[slot], batch.rival_keys[r] = batch.holder_keys[slot] + rekey, key - rekey
        batch.least[slot] = min(distance, least)
        batch.upper[slot] = min(batch.pair_uppers[q], batch.upper[slot])


@Kernel
def settle(job: Labelling, batch: Batch, _: int) -> None:
    """Dismiss every rival, or make it the holder; the loser joins its group's lower bound."""
    base, count, slots = batch.state[BASE], batch.state[RIVALS], batch.rival_slots
    store(slots, count, splat(0, np.int32, LANES))
    for step in range(_ROUGH_HOLDERS if len(job.floats) else _EXACT_HOLDERS, _EXACT_RIVALS + 1):
        size, rough, holders = _queue_near(batch), step < _EXACT_HOLDERS, step % 2 == 0
        if not size:
            break
        if holders:
            size = _pair_holders(batch, size)
        else:
            _pair_rivals(batch, size)
        _measure(job, batch, size, rough)
        _bound(job, batch, size, rough)
        if holders:
            _note_holders(batch, size)
        else:
            _decide(batch, size)
        batch.state[VERIFIED] += size
    for r in range(0, count if len(job.lower) else 0, LANES):
        bounds = distance_below(load(batch.rival_keys, r, LANES))
        store(batch.rival_keys, r, reinterpret(bounds, np.int32))
    for r in range(count if len(job.lower) else 0):
        lower, i = job.lower[job.group_of[batch.rivals[r]]], base + batch.rows[slots[r]]
        bound = reinterpret(load(batch.rival_keys, r, 1), np.float32)
        store(lower, i, minimum(bound, load(lower, i, 1)))
    batch.state[RIVALS] = 0
