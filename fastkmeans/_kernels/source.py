"""Reading rows of X in place, whatever their type and layout, and the one exact distance."""

import math

import numpy as np
from numba import int64

from .buffers import aligned
from .jit import Kernel, inline
from .machine import WIDE, call, doubles_at, load_row, opaque, prefetch, start_of, tail, widen
from .rowwise import pair, row_totals
from .simd import Vector, fma, splat, store, total
from .structs import Bytes, Doubles, Doubles2, Ints, Longs, Longs2, Struct

Row = tuple[int, int, int]  # see `load_row`
WHOLE = 2**60
_WHOLE_ROW = 4096  # bytes to prefetch


class Source(Struct):
    """Where the rows are. Contiguous float rows are read directly, the rest through `decoder`."""

    n_features: int
    address: int  # of row 0
    stride: int  # bytes from one row to the next
    span: int  # bytes to prefetch for a row, up to a whole vector; 0 if its values lie apart
    ahead: int  # rows to prefetch
    narrow: bool  # direct rows hold float32
    decoder: int  # address of `decode`, or 0
    runs: Longs2  # adjacent columns that are alike: their dtype, row stride, first and count
    offsets: Longs  # by column: from `address` to its row 0; empty if `span` is not 0
    unit: bool  # scale each row to length 1
    blank: Bytes  # if `unit`: set for each row found to be all zeros
    weights: Doubles  # empty if every weight is 1
    copies: Longs  # how many equal rows each stands for; empty if 1
    # A pass may be confined to a *part*: some stretches of rows, which recur at a fixed period.
    part_start: int
    part_rows: int  # of a stretch: a multiple of PANEL, or WHOLE
    part_mask: int  # the period, a power of two, less 1


class Reader(Struct):
    """A worker's buffer for one decoded row, with WIDE values to spare."""

    values: Doubles


def new_reader(n_features: int) -> Reader:
    return Reader(values=aligned((n_features + WIDE,), np.float64))


@inline
def next_stretch(source: Source, row: int) -> tuple[int, int]:
    """The first row of the part from `row` on, and the end of its stretch."""
    behind = row - source.part_start & source.part_mask
    start = row - behind + (source.part_mask + 1) * (behind >= source.part_rows)
    return max(start, row), start + source.part_rows


@inline
def as_row(values: Doubles) -> Row:
    return start_of(values), len(values), 0


@inline
def squared_length(row: Row) -> float:
    squares = splat(0, np.float64, WIDE)
    for j in range(0, row[1], WIDE):
        x = load_row(row, j)
        squares = fma(x, x, squares)
    return total(squares)


@inline
def squared_distance(row: Row, center: Row) -> float:
    """The distance that defines every label: float64 direct differences, in a fixed order."""
    squares = splat(0, np.float64, WIDE)
    for j in range(0, row[1], WIDE):
        difference = load_row(row, j) - load_row(center, j)
        squares = fma(difference, difference, squares)
    return total(squares)


@inline
def two_distances(
    rows: tuple[Row, Row], centers: tuple[Row, Row], later: tuple[int, int]
) -> Vector:
    """`squared_distance` for two rows that are alike, while two more at `later` are prefetched."""
    to_a = to_b = splat(0, np.float64, WIDE)
    (x, d, narrow), j = rows[0], int64(0)
    while j < d:
        prefetch(later[0] + j * (4 if narrow else 8))
        prefetch(later[1] + j * (4 if narrow else 8))
        a = load_row((x, d, narrow), j) - load_row((centers[0][0], d, 0), j)
        b = load_row((rows[1][0], d, narrow), j) - load_row((centers[1][0], d, 0), j)
        to_a, to_b, j = fma(a, a, to_a), fma(b, b, to_b), opaque(j + WIDE)
    return row_totals(pair(to_a, to_b), 2)


@inline
def normalize(values: Doubles, count: int) -> bool:
    """Scale the first `count` values to length 1, unless all are zero; say which."""
    row = start_of(values), count, 0
    length = squared_length(row)
    if not 1e-280 < length < 1e280:
        peak = 0.0
        for j in range(count):
            peak += abs(values[j]) / 2**32 if length > 1 else abs(values[j])
        if peak == 0:
            return False
        for j in range(count):
            values[j] /= peak
        length = squared_length(row)
    factor = 1 / math.sqrt(length)
    for j in range(0, count, WIDE):
        store(values, j, load_row(row, j) * factor)
    return True


class Normalizing(Struct):
    rows: Doubles2  # in and out


@Kernel
def normalize_rows(job: Normalizing, reader: Reader, _: int) -> None:
    for i in range(len(job.rows)):
        row = job.rows[i]
        for j in range(0, len(row), WIDE):
            store(reader.values, j, load_row(as_row(row), j))
        normalize(reader.values, len(row))
        for j in range(len(row)):
            row[j] = reader.values[j]


@Kernel
def decode(source: Source, address: int, i: int) -> None:
    """Write row i as float64 to `address`, where there must be WIDE values to spare."""
    values = doubles_at(address, source.n_features + WIDE)
    for r in range(len(source.runs)):
        run = source.runs[r]
        offsets, out = tail(source.offsets, run[2]), tail(values, run[2])
        widen(run[0], source.address + i * run[1], offsets, run[3], out)
    if source.unit and not normalize(values, source.n_features):
        source.blank[i], values[0] = 1, 1  # any direction will do: the row gets no weight


@inline
def read_row(source: Source, buffer: Doubles, i: int) -> Row:
    """Row i. It is valid until the buffer's next use."""
    if source.decoder:
        call(source.decoder, source, start_of(buffer), i)
        return start_of(buffer), source.n_features, 0
    return source.address + i * source.stride, source.n_features, source.narrow


@inline
def prefetch_bytes(address: int, count: int) -> None:
    """The same number of steps wherever the bytes start, so that the branch is foreseen."""
    last = address + count - 1
    while address < last:
        prefetch(address)
        address = opaque(address + 64)
    prefetch(last)


@inline
def prefetch_listed(source: Source, base: int, rows: Ints, r: int, count: int) -> None:
    """Keep `ahead` of the listed rows on their way, as the r-th is about to be read."""
    at, stop = r + source.ahead if r else 0, min(r + source.ahead + 1, count)
    while at < stop:
        i, at = base + rows[at], opaque(at + 1)
        prefetch_bytes(source.address + i * source.stride, min(source.span, _WHOLE_ROW))
        # If the values lie apart. A long row of those keeps the memory busy by itself.
        for run in range(len(source.runs) if 0 < len(source.offsets) <= 32 else 0):
            stride, first = source.runs[run, 1], source.runs[run, 2]
            for j in range(first, first + source.runs[run, 3]):
                prefetch(source.address + i * stride + source.offsets[j])


class Measuring(Struct):
    source: Source
    start: int
    stop: int
    task_rows: int
    centers: Doubles2
    labels: Ints  # empty if there is one centre
    distances: Doubles  # out, for the rows from `start`
    limit: float
    exceeded: Longs  # out: set if a distance is not under `limit`


@inline
def _measure(job: Measuring, i: int, row: Row) -> None:
    center = start_of(job.centers[job.labels[i] if len(job.labels) else 0]), row[1], 0
    job.distances[i - job.start] = distance = squared_distance(row, center)
    if not distance < job.limit:
        job.exceeded[0] = 1


@Kernel
def measure(job: Measuring, reader: Reader, task: int) -> None:
    """Write each row's squared distance to its labelled centre. A loop per type saves branches."""
    source, first = job.source, job.start + task * job.task_rows
    stop, d = min(first + job.task_rows, job.stop), source.n_features
    ahead = source.ahead if d <= 32 else 0  # for longer rows it only upsets the processor's own
    for i in range(first, stop if source.decoder else 0):
        _measure(job, i, read_row(source, reader.values, i))
    for i in range(first, stop if source.narrow and not source.decoder else 0):
        prefetch(source.address + (i + ahead) * source.stride)
        _measure(job, i, (source.address + i * source.stride, d, 1))
    for i in range(first, 0 if source.narrow or source.decoder else stop):
        prefetch(source.address + (i + ahead) * source.stride)
        _measure(job, i, (source.address + i * source.stride, d, 0))
