"""Samples of rows, and engines on them."""

import math

import numpy as np

from .base import Engine, LocalEngine, Sample, Totals
from .dense import Dense
from .rows import Rows
from .sparse import Sparse


def uniform_sample(engine: Engine, size: float, rng: np.random.Generator) -> Sample:
    """About `size` rows, drawn by weight; all rows if they are not many more."""
    return engine.sample(math.inf if engine.n <= 1.5 * size else size / engine.total_weight, 0, rng)


def distant_sample(engine: Engine, size: float, inertia: float, rng: np.random.Generator) -> Sample:
    """About `size` rows, half of them drawn by squared distance to the engine's present centres."""
    return engine.sample(size / 2 / engine.total_weight, inertia and size / 2 / inertia, rng)


def joined(*samples: Sample) -> Sample:
    """One sample, with points in the form of the first one's."""
    points, *others = zip(*samples, strict=True)
    if isinstance(points[0], np.ndarray):
        stacked = np.vstack(points, dtype=points[0].dtype)
    else:
        from scipy import sparse

        stacked = sparse.vstack([sparse.csr_array(part) for part in points], "csr", points[0].dtype)
    return Sample(stacked, *map(np.concatenate, others))


def stand_ins(centers: Sample, totals: Totals, size: int) -> Sample:
    """One point for each cluster that a `distant_sample` of this size may miss."""
    shares = totals.weights / totals.weight + totals.costs / (totals.inertia or 1)
    small = np.flatnonzero((totals.weights > 0) & (shares * size < 8))
    weights = totals.weights[small] / 2  # the sample may hold some of their rows as well
    return centers.rows(small)._replace(weights=weights, own_weights=weights)


def covering_sample(engine: Engine, size: int, totals: Totals, rng: np.random.Generator) -> Sample:
    """Rows drawn by distance, and means, which are no rows of X, for the clusters they may miss."""
    means = Sample(totals.means, totals.weights, totals.weights, np.full(len(totals.means), -1))
    return joined(distant_sample(engine, size, totals.inertia, rng), stand_ins(means, totals, size))


def engine_for(sample: Sample, unit: bool) -> LocalEngine | None:
    """An engine on the rows of a sample, if it has any."""
    if not len(sample.weights):
        return None
    if isinstance(sample.points, np.ndarray):
        return Dense(Rows([sample.points], sample.weights, unit, scaled=True))
    return Sparse(sample.points, sample.weights, unit)
