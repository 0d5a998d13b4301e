"""The check: holders and their rivals are compared by the exact distance, on the rows of X."""

import numpy as np
from numba import int64

from .batch import BASE, RIVALS, VERIFIED, Batch, Labelling
from .indexed import append_lanes, gather
from .jit import Kernel, pasted
from .keys import DOWN, UNDERFLOW, UP, distance_below, key_limit
from .records import WILD
from .simd import (
    bits,
    convert,
    iota,
    lane,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
)
from .source import (
    as_row,
    prefetch_listed,
    read_row,
    two_distances,
)
from .target import LANES


@pasted
def _measure(job: Labelling, batch: Batch, size: int) -> None:
    """The exact distances to holder and rival. No turn of this loop has to wait for another."""
    source, slots, queue, base = job.source, batch.rival_slots, batch.queue, batch.state[BASE]
    for q in range(size):
        slot = slots[queue[q]]
        batch.rival_rows[q], batch.least[slot] = batch.rows[slot], np.inf
    for q in range(size):
        prefetch_listed(source, base, batch.rival_rows, q, size)
        slot, rival = slots[queue[q]], as_row(job.centers[batch.rivals[queue[q]]])
        row = read_row(source, batch.reader.values, base + batch.rival_rows[q])
        both = two_distances(row, as_row(job.centers[batch.holders[slot]]), rival)
        store(batch.distances, 2 * q, both)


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
        upper = gather(batch.upper, load(slots, r, LANES))
        near = load(batch.rival_keys, r, LANES) <= key_limit(upper)
        size = append_lanes(batch.queue, size, r, near & (iota(LANES) < count - r))
    _measure(job, batch, size)
    _decide(job, batch, size)
    for r in range(0, count if len(job.lower) else 0, LANES):
        bounds = distance_below(load(batch.rival_keys, r, LANES))
        store(batch.rival_keys, r, reinterpret(bounds, np.int32))
    for r in range(count if len(job.lower) else 0):
        lower, i = job.lower[job.group_of[batch.rivals[r]]], base + batch.rows[slots[r]]
        bound = reinterpret(load(batch.rival_keys, r, 1), np.float32)
        store(lower, i, minimum(bound, load(lower, i, 1)))
    batch.state[RIVALS], batch.state[VERIFIED] = 0, batch.state[VERIFIED] + size
