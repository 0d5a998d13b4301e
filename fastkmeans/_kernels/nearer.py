"""The pairs of a row and a point that are nearer than the row's limit, by filter and check."""

import numpy as np
from numba import int64

from .batch import BASE, FRESH, RIVALS, VERIFIED, Batch
from .jit import Kernel
from .keys import UNDERFLOW, UP
from .machine import call, fetch_add, start_of, tail
from .panels import Panels
from .simd import convert, load, store
from .source import as_row, read_row, squared_distance
from .structs import Doubles, Ints, Longs, Struct
from .target import LANES

_FREE_MISSES = 4  # per pair found: rivals that do not count against the precision


class Pairs(Struct):
    points: Ints
    rows: Ints
    distances: Doubles
    count: Longs  # it goes on counting when the arrays are full


class Nearing(Panels):
    """Every row is pending and has no holder, so each point within its limit is a rival."""

    limits: Doubles  # by row: a squared distance; padded to a whole panel
    pairs: Pairs  # out, in any order
    scan_listed: int  # the address of `contest.scan`


@Kernel
def scan_to_limits(job: Nearing, batch: Batch, count: int) -> None:
    limits, scale = tail(job.limits, batch.state[BASE] + batch.rows[0]), job.frame.scale
    for at in range(0, count, LANES):
        scaled = load(limits, at, LANES) * scale * scale
        store(batch.upper, at, convert(scaled * UP + UNDERFLOW, np.float32))
    batch.state[FRESH] = False
    call(job.scan_listed, job, batch, count)


@Kernel
def keep_nearer(job: Nearing, batch: Batch, _: int) -> None:
    count, size, pairs = batch.state[RIVALS], int64(0), job.pairs
    for r in range(count):
        i, point = batch.state[BASE] + batch.rows[batch.rival_slots[r]], batch.rivals[r]
        row = read_row(job.source, batch.reader.values, i)
        distance = squared_distance(row, as_row(job.centers[point]))
        batch.queue[size], batch.pair_rows[size], batch.distances[size] = point, i, distance
        size += distance < job.limits[i]
    at = fetch_add(start_of(pairs.count), size)
    for q in range(min(size, len(pairs.rows) - at)):
        pairs.points[at + q], pairs.rows[at + q] = batch.queue[q], batch.pair_rows[q]
        pairs.distances[at + q] = batch.distances[q]
    batch.state[RIVALS] = 0
    batch.state[VERIFIED] += max(count - size * (1 + _FREE_MISSES), 0)
