"""Assignment and accumulation for CSR rows. The centres are dense, and lie across the lanes."""

import math

import numpy as np

from .accumulate import finish_mean
from .jit import Kernel, inline
from .machine import WIDE, call, load_row, start_of, widen
from .simd import bits, fma, lane, load, lowest_bit, minimum, smallest, splat, store
from .source import as_row, normalize, squared_length
from .structs import Doubles, Doubles2, Floats, Floats2, Ints, Longs, Struct
from .tile import UNDERFLOW

ROWS_PER_TASK = 512
COLUMNS_PER_TASK = 512


class SparseJob(Struct):
    """The rows hold no column twice."""

    starts: Longs
    narrow_columns: Ints  # one of these two is empty
    wide_columns: Longs
    data: int  # the values' address, type and size
    dtype: int
    itemsize: int
    unit: bool
    narrow: bool
    read: int
    weights: Doubles  # 0 for a zero row if `unit`
    scale: float
    centers: Doubles2
    squares: Doubles  # by centre: its squared length
    nonzeros: Longs
    table: Floats2  # [column, centre padded to WIDE]: scaled
    scaled_squares: Floats  # padded with infinity
    labels: Ints
    distances: Doubles
    masses: Doubles  # by cluster
    means: Doubles2  # out; given as zeros
    shifts: Doubles
    n_tasks: int
    columns: Doubles2  # the centres like `table`, but unscaled
    all_distances: Doubles2


class SparseRow(Struct):
    values: Doubles  # room for the longest row, padded to WIDE
    columns: Longs
    scores: Floats
    spare: Doubles  # one centre, padded to WIDE


@Kernel
def read(job: SparseJob, row: SparseRow, i: int) -> None:
    start, count = job.starts[i], job.starts[i + 1] - job.starts[i]
    widen(job.dtype, job.data + start * job.itemsize, job.itemsize, count, start_of(row.values))
    for j in range(count):
        row.columns[j] = (
            job.wide_columns[start + j] if len(job.wide_columns) else job.narrow_columns[start + j]
        )
    if job.unit:
        normalize(row.values, count)


@Kernel
def pack_columns(job: SparseJob, _: SparseRow, task: int) -> None:
    first = task * COLUMNS_PER_TASK
    for c in range(len(job.centers)):
        for j in range(first, min(first + COLUMNS_PER_TASK, len(job.table))):
            job.table[j, c] = job.centers[c, j] * job.scale


@Kernel
def measure_centers(job: SparseJob, _: SparseRow, c: int) -> None:
    center, count = job.centers[c], 0
    for j in range(len(center)):
        count += center[j] != 0
    job.squares[c], job.nonzeros[c] = squared_length(as_row(center)), count
    job.scaled_squares[c] = job.squares[c] * job.scale * job.scale


@inline
def _distance(job: SparseJob, row: SparseRow, count: int, c: int) -> float:
    """Direct differences on the row's columns, plus the centre's squares on the others."""
    center, own, covered, n_covered = job.centers[c], 0.0, 0.0, 0
    for j in range(count):
        value = center[row.columns[j]]
        own += (row.values[j] - value) ** 2
        covered += value * value
        n_covered += value != 0
    if n_covered == job.nonzeros[c]:
        return own
    if own + (job.squares[c] - covered) > job.squares[c] / 256:
        return own + (job.squares[c] - covered)
    for j in range(len(center)):  # the subtraction would lose too many digits
        row.spare[j] = center[j]
    for j in range(count):
        row.spare[row.columns[j]] = 0
    return own + squared_length((start_of(row.spare), len(center), 0))


@inline
def _nearest(job: SparseJob, row: SparseRow, count: int) -> tuple[int, float]:
    """Filter in float32 with the tile's error bound, then verify."""
    scores, table = row.scores, job.table
    square = squared_length((start_of(row.values), count, 0)) * job.scale * job.scale
    rounding, upper = (2 * count + 16) * 2.0**-24, splat(np.inf, np.float32, WIDE)
    for c in range(0, len(scores), WIDE):
        dot = splat(0, np.float32, WIDE)
        for j in range(count):
            dot = fma(load(table[row.columns[j]], c, WIDE), row.values[j] * job.scale, dot)
        squares = load(job.scaled_squares, c, WIDE)
        upper = minimum(fma(dot, -2, squares * (1 + rounding)), upper)
        store(scores, c, fma(dot, -2, squares * (1 - rounding)))
    limit, best, least = smallest(upper) + 2 * rounding * square + UNDERFLOW, 0, np.inf
    for c in range(0, len(scores), WIDE):
        lanes = ~bits(load(scores, c, WIDE) > limit) & (1 << min(WIDE, len(job.centers) - c)) - 1
        while lanes:
            rival, lanes = c + lowest_bit(lanes), lanes & lanes - 1
            distance = _distance(job, row, count, rival)
            if distance < least:
                best, least = rival, distance
    return best, least


@Kernel
def relabel(job: SparseJob, row: SparseRow, task: int) -> None:
    for i in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(job.labels))):
        call(job.read, job, row, i)
        job.labels[i], job.distances[i] = _nearest(job, row, job.starts[i + 1] - job.starts[i])


@Kernel
def measure_all(job: SparseJob, row: SparseRow, task: int) -> None:
    """Write each row's distance to every centre, by dot products unless they would cancel."""
    for i in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(job.labels))):
        call(job.read, job, row, i)
        count, out = job.starts[i + 1] - job.starts[i], job.all_distances[i]
        square = squared_length((start_of(row.values), count, 0))
        for first in range(0, len(out), WIDE):
            dot = splat(0, np.float64, WIDE)
            for j in range(count):
                dot = fma(load(job.columns[row.columns[j]], first, WIDE), row.values[j], dot)
            for c in range(first, min(first + WIDE, len(out))):
                both = square + job.squares[c]
                distance = both - 2 * lane(dot, c - first)
                out[c] = math.sqrt(
                    distance if distance > both / 256 else _distance(job, row, count, c)
                )


@Kernel
def accumulate(job: SparseJob, row: SparseRow, task: int) -> None:
    """Sum every `n_tasks`-th cluster in the order of its rows, and finish its mean."""
    for i in range(len(job.labels)):
        if job.labels[i] % np.int32(job.n_tasks) == task and job.weights[i]:
            call(job.read, job, row, i)
            sums = job.means[job.labels[i]]
            for j in range(job.starts[i + 1] - job.starts[i]):
                sums[row.columns[j]] += job.weights[i] * row.values[j]
    for c in range(task, len(job.centers), job.n_tasks):
        mean, center = job.means[c], as_row(job.centers[c])
        for j in range(0, len(mean), WIDE):
            store(row.spare, j, load_row(as_row(mean), j) / job.masses[c])
        job.shifts[c] = finish_mean(row.spare, job.masses[c], center, job.unit, job.narrow, mean)
