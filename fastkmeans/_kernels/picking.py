"""Greedy k-means++ over a batch of candidates that were drawn from stale distances."""

from .jit import Kernel
from .simd import fma, load_tile, maximum, minimum, store, total, zeros_like
from .structs import Doubles, Doubles2, Floats, Floats2, Longs, Struct


class Picking(Struct):
    candidates: Longs  # rows of the pool
    bars: Doubles  # a candidate is accepted if its distance still exceeds this
    discounts: Doubles  # by row: the part of its weight that stands for other rows
    n_trials: int
    lanes: int
    chosen: Longs  # out
    n_chosen: Longs  # in and out


class Picking32(Picking):
    """Arrays by row are padded with zeros to a multiple of `lanes`."""

    table: Floats2  # [candidate, row]: squared distances
    closest: Floats  # in and out: the squared distance to the nearest chosen row
    weights: Floats


class Picking64(Picking):
    table: Doubles2
    closest: Doubles
    weights: Doubles


def _pick(job: Picking32, _: int, __: int) -> None:
    """Of every `n_trials` accepted candidates, choose the one that lowers the cost most."""
    closest, weights, tried, best, best_gain = job.closest, job.weights, 0, 0, 0.0
    for c in range(len(job.candidates)):
        row, distances = job.candidates[c], job.table[c]
        if closest[row] <= job.bars[c] or job.n_chosen[0] == len(job.chosen):
            continue
        gains = zeros_like(load_tile(closest, 0))
        for i in range(0, len(closest) if job.n_trials > 1 else 0, job.lanes):
            saved = maximum(load_tile(closest, i) - load_tile(distances, i), 0)
            gains = fma(saved, load_tile(weights, i), gains)
        gain = total(gains) - job.discounts[row] * closest[row]
        if tried == 0 or gain > best_gain:
            best, best_gain = c, gain
        tried += 1
        if tried == job.n_trials:
            for i in range(0, len(closest), job.lanes):
                store(closest, i, minimum(load_tile(job.table[best], i), load_tile(closest, i)))
            job.chosen[job.n_chosen[0]], tried = job.candidates[best], 0
            job.n_chosen[0] += 1


pick32 = Kernel(_pick, Picking32, int, int)
pick64 = Kernel(_pick, Picking64, int, int)
