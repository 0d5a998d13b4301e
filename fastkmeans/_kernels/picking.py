"""Greedy k-means++ over a batch of candidates that were drawn from stale distances.

The candidates' squared distances come as a table, or else as the pairs that beat `closest`.
"""

from numba import int64

from .jit import Kernel, pasted
from .nearer import Pairs
from .simd import fma, load_tile, maximum, minimum, store, total, zeros_like
from .structs import Doubles, Doubles2, Floats, Floats2, Ints, Longs, Struct

_WHOLE = 2.0**60


class Picking(Struct):
    candidates: Longs  # rows of the pool
    bars: Doubles  # a candidate is accepted if its distance still exceeds this
    discounts: Doubles  # by row: the part of its weight that stands for other rows
    n_trials: int
    lanes: int
    chosen: Longs  # out
    n_chosen: Longs  # in and out
    pairs: Pairs  # this and the next three only if `table` is empty
    cost: float  # of all rows
    edges: Longs  # zeros; then candidate c has the pairs order[edges[c] : edges[c + 1]]
    order: Ints


class Picking32(Picking):
    """Arrays by row are padded with zeros to a multiple of `lanes`."""

    table: Floats2  # [candidate, row]
    closest: Floats  # in and out: the squared distance to the nearest chosen row
    weights: Floats


class Picking64(Picking):
    table: Doubles2
    closest: Doubles
    weights: Doubles


@pasted
def _sort_pairs(job: Picking32) -> None:
    points, edges = job.pairs.points, job.edges
    for p in range(len(job.order)):
        edges[points[p]] += 1
    for c in range(1, len(edges)):
        edges[c] += edges[c - 1]
    for p in range(len(job.order)):
        edges[points[p]] -= 1
        job.order[edges[points[p]]] = p


@pasted
def _gain(job: Picking32, c: int) -> float:
    """Pairs are summed as whole parts of the cost, since their order depends on the threads."""
    closest, weights = job.closest, job.weights
    if len(job.table):
        gains, distances = zeros_like(load_tile(closest, 0)), job.table[c]
        for i in range(0, len(closest), job.lanes):
            saved = maximum(load_tile(closest, i) - load_tile(distances, i), 0)
            gains = fma(saved, load_tile(weights, i), gains)
        return total(gains)
    parts, pairs = int64(0), job.pairs
    for at in range(job.edges[c], job.edges[c + 1]):
        i, distance = pairs.rows[job.order[at]], pairs.distances[job.order[at]]
        parts += int64(max(closest[i] - distance, 0) * weights[i] / job.cost * _WHOLE)
    return parts / _WHOLE * job.cost


@pasted
def _choose(job: Picking32, c: int) -> None:
    closest = job.closest
    if len(job.table):
        for i in range(0, len(closest), job.lanes):
            store(closest, i, minimum(load_tile(job.table[c], i), load_tile(closest, i)))
    else:
        for at in range(job.edges[c], job.edges[c + 1]):
            i = job.pairs.rows[job.order[at]]
            closest[i] = min(closest[i], job.pairs.distances[job.order[at]])
    job.chosen[job.n_chosen[0]] = job.candidates[c]
    job.n_chosen[0] += 1


def _pick(job: Picking32, _: int, __: int) -> None:
    """Of every `n_trials` accepted candidates, choose the one that lowers the cost most."""
    closest, tried, best, best_gain = job.closest, 0, 0, 0.0
    if not len(job.table):
        _sort_pairs(job)
    for c in range(len(job.candidates)):
        row = job.candidates[c]
        if closest[row] <= job.bars[c] or job.n_chosen[0] == len(job.chosen):
            continue
        gain = _gain(job, c) - job.discounts[row] * closest[row] if job.n_trials > 1 else 0.0
        if tried == 0 or gain > best_gain:
            best, best_gain = c, gain
        tried += 1
        if tried == job.n_trials:
            _choose(job, best)
            tried = 0


pick32 = Kernel(_pick, Picking32, int, int)
pick64 = Kernel(_pick, Picking64, int, int)
