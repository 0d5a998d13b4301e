"""Finding the middle and the spread of a few rows, whatever some wild ones among them do."""

from .jit import Kernel, inline
from .machine import WIDE, load_row
from .simd import Vector, largest, load, magnitude, maximum, minimum, store, zeros_like
from .source import Row
from .structs import Doubles, Struct

SPREAD, FARTHEST, REACH = range(3)  # Survey.results


class Survey(Struct):
    address: int  # of the rows, which lie one after another
    n_features: int
    narrow: bool  # they hold float32
    sizes: Doubles  # scratch by row: how far it is from the median, in its farthest column
    origin: Doubles  # out, padded to WIDE: the mean of the rows that are not far off
    results: Doubles  # out: the median size above 0; the largest; the origin's largest magnitude


@inline
def _row(job: Survey, i: int) -> Row:
    return job.address + i * job.n_features * (4 if job.narrow else 8), job.n_features, job.narrow


@inline
def _middle(a: Vector, b: Vector, c: Vector) -> Vector:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@Kernel
def survey(job: Survey, _: int, __: int) -> None:
    sizes, origin, results, n = job.sizes, job.origin, job.results, len(job.sizes)
    for j in range(0, job.n_features, WIDE):  # the median of three medians of three
        a = b = c = p = q = r = load(origin, j, WIDE)
        for i in range(9):
            a, b, c = b, c, load_row(_row(job, i * n // 9), j)
            if i % 3 == 2:
                p, q, r = q, r, _middle(a, b, c)
        store(origin, j, _middle(p, q, r))
    n_apart = 0
    for i in range(n):
        size = zeros_like(load(origin, 0, WIDE))
        for j in range(0, job.n_features, WIDE):
            size = maximum(size, magnitude(load_row(_row(job, i), j) - load(origin, j, WIDE)))
        sizes[i] = largest(size)
        n_apart, results[FARTHEST] = n_apart + (sizes[i] > 0), max(results[FARTHEST], sizes[i])
    for i in range(n):
        n_above = 0
        for other in range(n):
            n_above += sizes[other] >= sizes[i]
        results[SPREAD] = max(results[SPREAD], sizes[i] * (2 * n_above >= n_apart))
    for j in range(0, job.n_features, WIDE):
        sums, count = zeros_like(load(origin, 0, WIDE)), 0
        for i in range(n):
            if sizes[i] <= 8 * results[SPREAD]:
                sums, count = sums + load_row(_row(job, i), j), count + 1
        store(origin, j, sums / count)
        results[REACH] = max(results[REACH], largest(magnitude(sums / count)))
