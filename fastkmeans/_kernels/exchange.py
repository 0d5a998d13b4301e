"""Local search for small problems: random swaps, each followed by single-row (Hartigan) moves.

A row moves if that lowers the cost once both means have followed it, which is stricter than
Lloyd's rule and escapes many of its fixed points. Centres lie across the lanes.
"""

import numpy as np
from numba import int64

from .jit import Kernel, inline, pasted
from .machine import WIDE
from .simd import bits, fma, iota, load, lowest_bit, minimum, smallest, splat, store, where
from .structs import Doubles, Doubles2, Doubles3, Ints, Struct

_TURNS = 6
_LEAST_CHANGE = 0.005  # of the cost; a smaller gain leaves the clusters much as they were


class Exchange(Struct):
    """Each task is a chain of swaps of its own."""

    points: Doubles2
    weights: Doubles  # positive
    n_clusters: int
    max_sweeps: int
    draws: Doubles3  # [chain, swap]: two uniform numbers
    centers: Doubles3  # in and out: [chain, column, cluster], padded with infinity to WIDE clusters
    costs: Doubles  # out, by chain


class Trial(Struct):
    centers: Doubles2
    masses: Doubles  # by cluster, padded
    counts: Ints
    scores: Doubles  # by cluster, for one row
    labels: Ints
    errors: Doubles  # by row: the running sum of weighted squared distances
    kept_errors: Doubles


@pasted
def _score(trial: Trial, point: Doubles, weight: float, own: int) -> tuple[int, float]:
    """The cheapest cluster for a row to join, other than `own`, and its distance to `own`."""
    centers, scores, distance = trial.centers, trial.scores, 0.0
    least = splat(np.inf, np.float64, WIDE)
    for j in range(len(point) if own >= 0 else 0):
        distance += (centers[j, own] - point[j]) ** 2
    for c in range(0, len(scores), WIDE):
        squares = splat(0, np.float64, WIDE)
        for j in range(len(point)):
            difference = load(centers[j], c, WIDE) - point[j]
            squares = fma(difference, difference, squares)
        if own >= 0:
            masses = load(trial.masses, c, WIDE)
            squares = where(iota(WIDE) == own - c, np.inf, squares * masses / (masses + weight))
        store(scores, c, squares)
        least = minimum(squares, least)
    cheapest = smallest(least)
    if own >= 0 and not cheapest * (trial.masses[own] - weight) < distance * trial.masses[own] * (
        1 - 1e-9
    ):
        return own, distance
    for c in range(0, len(scores), WIDE):
        found = bits(load(scores, c, WIDE) == cheapest)
        if found:
            return c + lowest_bit(found), distance
    return 0, distance


@inline
def _shift(trial: Trial, cluster: int, point: Doubles, weight: float) -> None:
    """Let a row join a cluster, or leave it if its weight is negative."""
    mass = trial.masses[cluster] + weight
    for j in range(len(point)):
        center = trial.centers[j, cluster]
        trial.centers[j, cluster] = (
            center + (point[j] - center) * (weight / mass) if trial.counts[cluster] else point[j]
        )
    trial.masses[cluster] = mass
    trial.counts[cluster] += 1 if weight > 0 else -1


@pasted
def _descend(job: Exchange, trial: Trial, to_beat: float) -> float:
    """Sweep from `trial.centers` until no row moves or `to_beat` is out of reach; give the cost."""
    points, labels, last = job.points, trial.labels, np.inf
    for sweep in range(job.max_sweeps + 1):  # sweep 0 only finds each row's nearest centre
        cost, moved = 0.0, False
        for i in range(len(points)):
            own, weight = labels[i] if sweep else -1, job.weights[i]
            best, distance = _score(trial, points[i], weight, own)
            cost += weight * distance
            trial.errors[i] = cost
            if not sweep:
                labels[i] = best
            elif best != own and trial.counts[own] > 1 and trial.masses[own] > weight * (1 + 1e-9):
                _shift(trial, own, points[i], -weight)
                _shift(trial, best, points[i], weight)
                labels[i], moved = best, True
        if not sweep:
            for c in range(len(trial.masses)):
                trial.masses[c], trial.counts[c] = c >= job.n_clusters, 0
            for i in range(len(points)):
                _shift(trial, int64(labels[i]), points[i], job.weights[i])
            continue
        if not moved or cost - to_beat > 4 * (last - cost) or last - cost < 1e-6 * cost:
            break
        last = cost
    return cost


@inline
def _copy(centers: Doubles2, out: Doubles2) -> None:
    for j in range(len(centers)):
        for c in range(0, len(centers[j]), WIDE):
            store(out[j], c, load(centers[j], c, WIDE))


@pasted
def _least_needed(job: Exchange, trial: Trial) -> int:
    """The lighter one of the two clusters whose union adds least to the cost."""
    centers, masses, found, least = trial.centers, trial.masses, 0, np.inf
    for a in range(job.n_clusters):
        for b in range(a):
            apart = 0.0
            for j in range(len(centers)):
                apart += (centers[j, a] - centers[j, b]) ** 2
            loss = apart / (1 / masses[a] + 1 / masses[b])
            if loss < least:
                found, least = a if masses[a] < masses[b] else b, loss
    return found


@Kernel
def exchange(job: Exchange, trial: Trial, chain: int) -> None:
    """Put a centre on a row drawn by squared distance, and keep the change if the cost falls.

    After each change the least needed centre has a few turns; then they are taken at random.
    """
    kept, cost, n, spare, turns = job.centers[chain], np.inf, len(job.points), 0, 0
    for swap in range(-1, len(job.draws[chain])):
        _copy(kept, trial.centers)
        if swap >= 0:
            draw, row = job.draws[chain, swap], 0
            while row < n - 1 and trial.kept_errors[row] <= draw[0] * cost:
                row += 1
            moved, turns = spare if turns > 0 else int(draw[1] * job.n_clusters), turns - 1
            for j in range(len(kept)):
                trial.centers[j, moved] = job.points[row, j]
        found = _descend(job, trial, cost)
        if found < cost or swap < 0:
            if not found > cost * (1 - _LEAST_CHANGE):
                spare, turns = _least_needed(job, trial), _TURNS
            cost = found
            _copy(trial.centers, kept)
            for i in range(n):
                trial.kept_errors[i] = trial.errors[i]
    job.costs[chain] = cost
