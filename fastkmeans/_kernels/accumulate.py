"""Accumulation: float64 totals per cluster, updated only for the rows that moved.

Blocks of rows are dealt in turn to a number of stripes that depends on the shape alone. Each stripe
keeps its own *cell* per cluster and takes its rows in order, so no sum depends on the threads.

A cell sums differences from an *anchor*, one of the rows that entered it. So offsets cost no
digits, and the sums of whole numbers and of equal rows are exact.
"""

import math

import numpy as np
from numba import int64

from .buffers import padded
from .indexed import append_lanes
from .jit import Kernel, inline, pasted
from .machine import WIDE, call, load_row, opaque, prefetch, start_of
from .simd import convert, fma, iota, load, splat, store, total, where
from .source import (
    Reader,
    Row,
    Source,
    as_row,
    next_stretch,
    prefetch_listed,
    read_row,
    squared_length,
)
from .structs import Bytes, Bytes2, Doubles, Doubles2, Doubles3, Ints, Longs, Struct
from .threads import is_last

BLOCK = 2048

# A cell: these fields, then the anchor and the weighted sum of (x - anchor), each padded to WIDE.
# SIZE counts rows and COUNT those of positive weight. The LEFT fields add up what has left.
WEIGHT, SQUARES, SIZE, COUNT, LEFT_WEIGHT, LEFT_SQUARES = range(6)
ANCHOR = 8
_MOST_CANCELLATION = 2.0**16

N_FIGURES = 5  # that are reported for each cluster; see `Totals`
WEIGHTS, SIZES, COSTS, SHIFTS, GAINS = range(N_FIGURES)
N_EMPTY, N_STALE, N_MOVED = range(N_FIGURES, N_FIGURES + 3)  # these follow their sums


def cell_width(n_features: int) -> int:
    return ANCHOR + 2 * padded(n_features, WIDE)


class Accumulation(Struct):
    source: Source
    start: int
    stop: int
    block: int  # rows, up to BLOCK
    labels: Ints  # padded to a multiple of 16
    counted: Ints  # likewise; 1 + the label under which a row is in the cells, or 0
    cells: Doubles3  # [stripe, cluster]
    touched: Bytes2  # [stripe, cluster], padded so that stripes share no cache line
    moved: Longs  # by stripe: adds up the rows of positive weight that moved
    label: int  # a kernel (labelling, clerk, block) that labels each block just before; or 0
    labelling: int
    fresh: bool  # no row of the range is in the cells, and `counted` says nothing yet
    empty: bool  # the same for all rows, and for the cells


class Clerk(Struct):
    reader: Reader
    movers: Ints
    spare: Doubles  # one cell


@inline
def _half(cell: Doubles) -> int:
    return (len(cell) - ANCHOR) >> 1


@inline
def _copy(cell: Doubles, out: Doubles) -> None:
    for j in range(0, len(cell), WIDE):
        store(out, j, load(cell, j, WIDE))


@inline
def _absorb(cell: Doubles, other: Doubles) -> None:
    """Add `other` to `cell`, which keeps its anchor."""
    half, weight = _half(cell), other[WEIGHT]
    squares = apart = splat(0, np.float64, WIDE)
    for j in range(ANCHOR, ANCHOR + half if weight else 0, WIDE):
        offset, sums = load(other, j, WIDE) - load(cell, j, WIDE), load(other, j + half, WIDE)
        moved = fma(offset, weight, sums)
        squares, apart = fma(offset, moved + sums, squares), fma(offset, offset, apart)
        store(cell, j + half, load(cell, j + half, WIDE) + moved)
    store(cell, 0, load(cell, 0, WIDE) + load(other, 0, WIDE))
    cell[SQUARES] += total(squares)
    # The change of anchor may cancel this much, and magnifies what rounding left in the weight.
    cell[LEFT_SQUARES] += other[SQUARES] + other[LEFT_WEIGHT] * total(apart)


@inline
def _add_offsets(cell: Doubles, row: Row, weight: float) -> float:
    """Add to the sums, and return the row's squared distance from the anchor."""
    half, squares, j = _half(cell), splat(0, np.float64, WIDE), int64(0)
    while j < row[1]:
        offset = load_row(row, j) - load(cell, ANCHOR + j, WIDE)
        store(cell, ANCHOR + half + j, fma(offset, weight, load(cell, ANCHOR + half + j, WIDE)))
        squares, j = fma(offset, offset, squares), opaque(j + WIDE)
    return total(squares)


@inline
def _add(cell: Doubles, row: Row, weight: float) -> float:
    squares = weight * _add_offsets(cell, row, weight)
    cell[WEIGHT] += weight
    cell[SQUARES] += squares
    return squares


@pasted
def _enter(cell: Doubles, row: Row, weight: float, spare: Doubles) -> None:
    if weight > cell[WEIGHT]:  # the anchor must not be a light row far from the mean
        _copy(cell, spare)
        store(cell, 0, splat(0, np.float64, WIDE))
        for j in range(0, _half(cell), WIDE):
            store(cell, ANCHOR + j, load_row(row, j))
            store(cell, ANCHOR + _half(cell) + j, splat(0, np.float64, WIDE))
        _absorb(cell, spare)
    _add(cell, row, weight)
    cell[COUNT] += 1


@inline
def _leave(cell: Doubles, row: Row, weight: float) -> None:
    cell[LEFT_SQUARES] -= _add(cell, row, -weight)
    cell[LEFT_WEIGHT] += weight
    cell[COUNT] -= 1
    if cell[COUNT] == 0:
        store(cell, 0, where(iota(WIDE) == SIZE, load(cell, 0, WIDE), 0))


@inline
def _enter_plain(job: Accumulation, cells: Doubles2, first: int, stop: int, narrow: int) -> int:
    """Enter fresh, direct rows of weight 1, and return the first whose cell has no anchor."""
    source, labels, counted = job.source, job.labels, job.counted
    for i in range(first, stop):
        cell = cells[labels[i]]
        if not cell[WEIGHT]:
            return i
        row = source.address + i * source.stride, source.n_features, narrow
        ones = where(iota(4) == SQUARES, splat(_add_offsets(cell, row, 1.0), np.float64, 4), 1)
        store(cell, 0, load(cell, 0, 4) + ones)
        counted[i] = labels[i] + 1
    return stop


@pasted
def _move_rows(job: Accumulation, clerk: Clerk, stripe: int, base: int, count: int) -> int:
    source, cells, touched, moved = job.source, job.cells[stripe], job.touched[stripe], 0
    plain = not (source.decoder or source.unit or len(source.weights) or len(source.copies))
    r = int64(0)
    while r < count:
        if plain and job.fresh and job.label:  # the rows are adjacent and in the cache
            if source.narrow:
                done = _enter_plain(job, cells, base + r, base + count, int64(1)) - base
            else:
                done = _enter_plain(job, cells, base + r, base + count, int64(0)) - base
            r, moved = done, moved + done - r
            if r == count:
                break
        if not job.label:
            prefetch_listed(source, base, clerk.movers, r, count)
        i = base + clerk.movers[r]
        row = read_row(source, clerk.reader.values, i)
        old, new = -1 if job.fresh else job.counted[i] - 1, job.labels[i]
        weight = source.weights[i] if len(source.weights) else 1.0
        copies = source.copies[i] if len(source.copies) else 1
        if source.unit and source.blank[i]:
            weight, new = 0.0, np.int32(0)
        if old >= 0:
            old = 0 if source.unit and source.blank[i] else old
            cells[old, SIZE], touched[old] = cells[old, SIZE] - copies, 1
            if weight:
                _leave(cells[old], row, weight)
        cells[new, SIZE], touched[new] = cells[new, SIZE] + copies, 1
        job.counted[i] = job.labels[i] + 1
        if weight:
            _enter(cells[new], row, weight, clerk.spare)
            moved += copies
        r += 1
    return moved


@Kernel
def accumulate(job: Accumulation, clerk: Clerk, stripe: int) -> None:
    """Move one stripe's rows, from `start` to `stop`, into the cells of their labels."""
    n_stripes, first, count = len(job.cells), job.start // job.block, int64(0)
    blocks = range(first + (stripe - first) % n_stripes, -(-job.stop // job.block), n_stripes)
    origin = count  # the row that the listed ones are counted from
    for cluster in range(len(job.cells[stripe]) if job.empty else 0):
        store(job.cells[stripe, cluster], 0, splat(0, np.float64, WIDE))
    for block in blocks:
        base = max(block * job.block, job.start)
        size, origin = min((block + 1) * job.block, job.stop) - base, origin if count else base
        if job.label:
            call(job.label, job.labelling, clerk, block)
        start, end = next_stretch(job.source, base)
        while start < base + size:
            for at in range(start, min(end, base + size), 16):
                prefetch(start_of(job.labels) + 4 * (at + n_stripes * job.block))
                prefetch(start_of(job.counted) + 4 * (at + n_stripes * job.block))
                wanted = iota(16) < base + size - at
                if not job.fresh:
                    wanted = wanted & (load(job.labels, at, 16) + 1 != load(job.counted, at, 16))
                count = append_lanes(clerk.movers, count, at - origin, wanted)
            start, end = next_stretch(job.source, end)
        last = (block + n_stripes) * job.block >= job.stop
        if job.label or last or count >= BLOCK // 2 or base - origin > 2**30:
            job.moved[stripe] += _move_rows(job, clerk, stripe, origin, count)
            count = 0


class Summary(Struct):
    cells: Doubles3
    touched: Bytes2
    merged: Doubles2  # by cluster: the sum of its cells; a single stripe can serve as it is
    centers: Doubles2
    task_clusters: int
    narrow: bool  # round the means to float32
    unit: bool  # scale the means to length 1
    means: Doubles2  # out; an empty cluster keeps its centre
    figures: Doubles2  # out: [figure, cluster]
    stale: Bytes  # out: the cluster has lost digits to cancellation and must be summed again
    moved: Longs  # of an `Accumulation`, or empty; it is added up and cleared
    done: Longs
    sums: Doubles  # out


@inline
def _merge(job: Summary, cluster: int) -> None:
    heaviest, touched, cell = 0, 0, job.merged[cluster]
    for stripe in range(len(job.cells)):
        touched |= job.touched[stripe, cluster]
        job.touched[stripe, cluster] = 0
    if touched:
        for stripe in range(len(job.cells)):
            if job.cells[stripe, cluster][WEIGHT] > job.cells[heaviest, cluster][WEIGHT]:
                heaviest = stripe
        _copy(job.cells[heaviest, cluster], cell)
        for stripe in range(len(job.cells)):
            if stripe != heaviest:
                _absorb(cell, job.cells[stripe, cluster])


@inline
def finish_mean(
    mean: Doubles, weight: float, center: Row, unit: bool, narrow: bool, out: Doubles
) -> tuple[float, float]:
    """Write the next centre, given the padded `mean`.

    Returns its squared distance from `center`, and the cost that it saves. That is less than weight
    times distance where it is not the mean itself, as on the sphere.
    """
    row, factor = (start_of(mean), len(out), 0), 1.0
    if unit and weight:
        factor = 1 / math.sqrt(squared_length(row))
    if not (weight and factor < 1e100):  # no rows, or rows that cancel and so give no direction
        row, factor = center, 1.0
    squares = saved = splat(0, np.float64, WIDE)
    for j in range(0, len(out), WIDE):
        exact, old = load_row(row, j), load_row(center, j)
        x = convert(convert(exact * factor, np.float32), np.float64) if narrow else exact * factor
        squares = fma(old - x, old - x, squares)
        saved = fma(old - x, (old - exact) + (x - exact), saved)
        store(mean, j, x)
    for j in range(len(out)):
        out[j] = mean[j]
    return total(squares), weight * max(total(saved), 0)


@inline
def report(
    out: Doubles2, c: int, weight: float, size: float, cost: float, move: tuple[float, float]
) -> None:
    out[WEIGHTS, c], out[SIZES, c], out[COSTS, c] = weight, size, max(cost, 0)
    out[SHIFTS, c], out[GAINS, c] = move


@inline
def _mean(cell: Doubles, out: Doubles) -> None:
    half, weight = _half(cell), cell[WEIGHT]
    for j in range(0, half, WIDE):
        anchor, sums = load(cell, ANCHOR + j, WIDE), load(cell, ANCHOR + half + j, WIDE)
        store(out, j, where(sums == 0, anchor, fma(anchor, weight, sums) / weight))


@inline
def _cost(cell: Doubles, center: Row) -> float:
    half, squares = _half(cell), splat(0, np.float64, WIDE)
    for j in range(0, half, WIDE):
        offset = load(cell, ANCHOR + j, WIDE) - load_row(center, j)
        sums = load(cell, ANCHOR + half + j, WIDE)
        squares = fma(offset, fma(offset, cell[WEIGHT], sums) + sums, squares)
    return cell[SQUARES] + total(squares)


@pasted
def _add_up(job: Summary) -> None:
    """Fill `sums`. NumPy would take longer, as a pass leaves none of its code in the cache."""
    for figure in range(len(job.sums)):
        job.sums[figure] = 0
    for cluster in range(len(job.centers)):
        for figure in range(N_FIGURES):
            job.sums[figure] += job.figures[figure, cluster]
        job.sums[N_EMPTY] += job.figures[WEIGHTS, cluster] == 0
        job.sums[N_STALE] += job.stale[cluster]
    for stripe in range(len(job.moved)):
        job.sums[N_MOVED] += job.moved[stripe]
        job.moved[stripe] = 0


@Kernel
def summarize(job: Summary, clerk: Clerk, task: int) -> None:
    first = task * job.task_clusters
    for cluster in range(first, min(first + job.task_clusters, len(job.centers))):
        _merge(job, cluster)
        cell, center = job.merged[cluster], as_row(job.centers[cluster])
        _mean(cell, clerk.spare)
        weight, cost = cell[WEIGHT], _cost(cell, center) if cell[COUNT] else 0.0
        move = finish_mean(clerk.spare, weight, center, job.unit, job.narrow, job.means[cluster])
        report(job.figures, cluster, weight, cell[SIZE], cost, move)
        churn = cell[LEFT_WEIGHT] / abs(weight) if cell[LEFT_WEIGHT] else 0.0
        cancelled = cell[SQUARES] * (1 + churn) + cell[LEFT_SQUARES]
        job.stale[cluster] = churn > _MOST_CANCELLATION or (
            churn > 0 and cancelled > _MOST_CANCELLATION * cost
        )
    if is_last(job.done, -(-len(job.centers) // job.task_clusters)):
        _add_up(job)
