"""Assignment and accumulation for CSR rows. The centres are dense, and lie across the lanes."""

import math

import numpy as np
from numba import boolean

from .accumulate import finish_mean, report
from .indexed import append_lanes
from .jit import Kernel, inline
from .keys import UNDERFLOW
from .machine import WIDE, call, load_row, prefetch, start_of, widen
from .simd import (
    bits,
    convert,
    count_bits,
    fma,
    lane,
    load,
    lowest_bit,
    minimum,
    smallest,
    splat,
    store,
    total,
)
from .source import Row, as_row, normalize, squared_length
from .structs import Doubles, Doubles2, Floats, Floats2, Ints, Longs, Struct

LANES = 16  # centres that are scored at a time
ROWS_PER_TASK = 512
COLUMNS_PER_TASK = 256
MOST_MEMBERS = 8192
_MOST_CANCELLATION = 256  # beyond it, squared lengths and dot products give no distance


class SparseJob(Struct):
    """The rows hold no column twice."""

    starts: Longs
    columns: Ints  # of 64-bit indices, the low words are read
    column_step: int
    data: int  # the values' address, type and size
    dtype: int
    itemsize: int
    no_offsets: Longs
    unit: bool
    narrow: bool
    read: int
    weights: Doubles  # 0 for a zero row if `unit`
    scale: float
    centers: Doubles2
    squares: Doubles  # by centre: its squared length
    nonzeros: Longs
    table: Floats2  # [column, centre padded to LANES]: scaled
    scaled_squares: Floats  # padded with infinity
    labels: Ints  # padded with -1 to LANES
    means: Doubles2  # out
    figures: Doubles2  # out
    wide_table: Doubles2  # like `table`, but unscaled and padded to WIDE
    distances: Doubles2  # out: squared, to each row's own centre; or unsquared, to all


class SparseRow(Struct):
    values: Doubles  # room for the longest row, and WIDE more
    scaled: Floats
    scores: Floats
    members: Ints  # rows of one cluster
    sums: Doubles  # one centre, padded to WIDE
    masses: Doubles
    spare: Doubles


@Kernel
def read(job: SparseJob, row: SparseRow, i: int) -> None:
    start, count = job.starts[i], job.starts[i + 1] - job.starts[i]
    widen(job.dtype, job.data + start * job.itemsize, job.no_offsets, count, row.values)
    if job.unit:
        normalize(row.values, count)


@inline
def _read(job: SparseJob, row: SparseRow, i: int) -> Row:
    call(job.read, job, row, i)
    return start_of(row.values), job.starts[i + 1] - job.starts[i], 0


@inline
def _column(job: SparseJob, i: int, j: int) -> int:
    return job.columns[(job.starts[i] + j) * job.column_step]


@inline
def _prefetch_row(job: SparseJob, i: int) -> None:
    for j in range(job.starts[i], job.starts[i + 1], 8):
        prefetch(job.data + j * job.itemsize)
        prefetch(start_of(job.columns) + 4 * j * job.column_step)


@inline
def _task_rows(job: SparseJob, task: int) -> range:
    return range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(job.weights)))


@Kernel
def pack_columns(job: SparseJob, _: SparseRow, task: int) -> None:
    first = task * COLUMNS_PER_TASK
    for c in range(len(job.centers)):
        for j in range(first, min(first + COLUMNS_PER_TASK, len(job.table))):
            job.table[j, c] = job.centers[c, j] * job.scale


@Kernel
def measure_centers(job: SparseJob, _: SparseRow, c: int) -> None:
    center, count, squares = as_row(job.centers[c]), 0, splat(0, np.float64, WIDE)
    for j in range(0, center[1], WIDE):
        x = load_row(center, j)
        count, squares = count + count_bits(bits(x != 0)), fma(x, x, squares)
    job.squares[c], job.nonzeros[c] = total(squares), count
    job.scaled_squares[c] = job.squares[c] * job.scale * job.scale


@inline
def _distance(job: SparseJob, row: SparseRow, i: int, c: int) -> float:
    """Direct differences on the columns of row i, plus the centre's squares on the others."""
    center, count = job.centers[c], job.starts[i + 1] - job.starts[i]
    own, covered, n_covered = 0.0, 0.0, 0
    for j in range(count):
        value = center[_column(job, i, j)]
        own += (row.values[j] - value) ** 2
        covered += value * value
        n_covered += value != 0
    if n_covered == job.nonzeros[c]:
        return own
    if own + (job.squares[c] - covered) > job.squares[c] / _MOST_CANCELLATION:
        return own + (job.squares[c] - covered)
    for j in range(len(center)):
        row.spare[j] = center[j]
    for j in range(count):
        row.spare[_column(job, i, j)] = 0
    return own + squared_length((start_of(row.spare), len(center), 0))


@inline
def _score(job: SparseJob, row: SparseRow, i: int) -> float:
    """Fill `scores` in float32, with the tile's error bound. No centre above the result can win."""
    values, table = _read(job, row, i), job.table
    for j in range(0, values[1], WIDE):
        store(row.scaled, j, convert(load_row(values, j) * job.scale, np.float32))
    rounding, upper = (2 * values[1] + 16) * 2.0**-24, splat(np.inf, np.float32, LANES)
    for c in range(0, len(row.scores), LANES):
        even = odd = splat(0, np.float32, LANES)
        for j in range(values[1]):  # two sums in turn halve the wait for each
            even, odd = odd, fma(load(table[_column(job, i, j)], c, LANES), row.scaled[j], even)
        squares = load(job.scaled_squares, c, LANES)
        upper = minimum(fma(even + odd, -2, squares * (1 + rounding)), upper)
        store(row.scores, c, fma(even + odd, -2, squares * (1 - rounding)))
    square = squared_length(values) * job.scale * job.scale
    return smallest(upper) + 2 * rounding * square + UNDERFLOW


@Kernel
def relabel(job: SparseJob, row: SparseRow, task: int) -> None:
    """Filter, then verify if more than one centre is left."""
    for i in _task_rows(job, task):
        limit, best, least = _score(job, row, i), -1, np.nan
        for c in range(0, len(row.scores), LANES):
            lanes = ~bits(load(row.scores, c, LANES) > limit)
            lanes &= (1 << min(LANES, len(job.centers) - c)) - 1
            while lanes:
                rival, lanes = c + lowest_bit(lanes), lanes & lanes - 1
                if best < 0:
                    best = rival
                    continue
                least = least if least >= 0 else _distance(job, row, i, best)
                distance = _distance(job, row, i, rival)
                best, least = (rival, distance) if distance < least else (best, least)
        job.labels[i] = best


@Kernel
def measure(job: SparseJob, row: SparseRow, task: int) -> None:
    for i in _task_rows(job, task):
        _read(job, row, i)
        job.distances[i, 0] = _distance(job, row, i, job.labels[i])


@Kernel
def measure_all(job: SparseJob, row: SparseRow, task: int) -> None:
    """Write each row's distance to every centre, by dot products unless they would cancel."""
    for i in _task_rows(job, task):
        values, out = _read(job, row, i), job.distances[i]
        square = squared_length(values)
        for first in range(0, len(out), WIDE):
            dot = splat(0, np.float64, WIDE)
            for j in range(values[1]):
                dot = fma(load(job.wide_table[_column(job, i, j)], first, WIDE), row.values[j], dot)
            for c in range(first, min(first + WIDE, len(out))):
                both = square + job.squares[c]
                distance = both - 2 * lane(dot, c - first)
                sound = distance > both / _MOST_CANCELLATION
                out[c] = math.sqrt(distance if sound else _distance(job, row, i, c))


@inline
def _clear(values: Doubles) -> None:
    for j in range(0, len(values), WIDE):
        store(values, j, splat(0, np.float64, WIDE))


@inline
def _sum_cluster(job: SparseJob, row: SparseRow, c: int, exact: bool) -> tuple[float, int, float]:
    """Add its rows to `sums`; return its weight, its size and its rows' weighted squared lengths.

    If `exact`, rows are measured from the centre, and each column's weight goes to `masses`.
    """
    mass, size, squares, members = 0.0, 0, 0.0, row.members
    _clear(row.sums)
    for base in range(0, len(job.labels), MOST_MEMBERS):
        count = 0
        for at in range(0, min(MOST_MEMBERS, len(job.labels) - base), LANES):
            count = append_lanes(members, count, at, load(job.labels, base + at, LANES) == c)
        for m in range(count):
            _prefetch_row(job, base + members[min(m + 2, count - 1)])
            i = base + members[m]
            values, weight = _read(job, row, i), job.weights[i]
            mass, size = mass + weight, size + 1
            squares += weight * (_distance(job, row, i, c) if exact else squared_length(values))
            for j in range(values[1]):
                column, value = _column(job, i, j), row.values[j]
                if exact:
                    value -= job.centers[c, column]
                    row.masses[column] += weight
                row.sums[column] += weight * value
    return mass, size, squares


@Kernel
def accumulate(job: SparseJob, row: SparseRow, c: int) -> None:
    """Sum one cluster in the order of its rows, and finish its mean.

    One that is tight for its distance from the origin is summed again, from its centre.
    """
    sums, center, dot = row.sums, as_row(job.centers[c]), splat(0, np.float64, WIDE)
    mass, size, squares = _sum_cluster(job, row, c, boolean(False))
    for j in range(0, len(sums), WIDE):
        dot = fma(load(sums, j, WIDE), load_row(center, j), dot)
        store(sums, j, load(sums, j, WIDE) / mass)
    both = squares + mass * job.squares[c]
    cost = both - 2 * total(dot)
    if mass and not cost > both / _MOST_CANCELLATION:
        _clear(row.masses)
        cost = _sum_cluster(job, row, c, boolean(True))[2]
        for j in range(0, len(sums), WIDE):
            share = load(row.masses, j, WIDE) / mass
            store(sums, j, fma(share, load_row(center, j), load(sums, j, WIDE) / mass))
    move = finish_mean(sums, mass, center, job.unit, job.narrow, job.means[c])
    report(job.figures, c, mass, np.float64(size), cost, move)
