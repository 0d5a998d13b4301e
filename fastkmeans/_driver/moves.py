"""Changes to a set of centres that Lloyd's method never makes: splitting and merging clusters."""

import numpy as np

from .._engines.base import LocalEngine, dense
from .._engines.tables import cheapest_partners
from .lloyd import Run

_OFFSET = 0.1  # of the way to a row: enough to part a cluster, too little to disturb the others


def _step_towards(engine: LocalEngine, rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    return _OFFSET * (dense(engine.take(rows)) - centers)


def split(
    engine: LocalEngine, run: Run, labels: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The means, with `count` more: about the costliest clusters are each cut towards a row."""
    means, costs = run.totals.means, run.totals.costs
    clusters = np.resize(np.argsort(costs * rng.uniform(-1, -0.6, len(costs))), count)
    members = rng.integers(len(labels), size=len(means))
    some = rng.integers(len(labels), size=8 * len(means) + 64)
    members[labels[some]] = some
    offsets = _step_towards(engine, members[clusters], means[clusters])
    grown = np.concatenate([means, means[clusters] + offsets])
    grown[clusters] -= offsets
    return grown


def recruit(
    engine: LocalEngine, run: Run, idle: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The means, with the `idle` ones moved into the clusters of random rows."""
    means, rows = run.totals.means.copy(), rng.integers(engine.n, size=len(idle))
    hosts = means[engine.labels()[rows]]
    means[idle] = hosts + _step_towards(engine, rows, hosts)
    return means


def reach_out(engine: LocalEngine, run: Run, count: int) -> np.ndarray:
    """The means, with `count` more: the farthest rows, each from another cluster."""
    engine.assign(run.totals.means)
    order = np.argsort(-engine.distances(), kind="stable")
    firsts = np.sort(np.unique(engine.labels()[order], return_index=True)[1])
    return np.concatenate([run.totals.means, dense(engine.take(order[np.resize(firsts, count)]))])


def merge(run: Run, count: int) -> np.ndarray:
    """The means, with `count` fewer: the pairs whose union adds least to J become one."""
    means, weights = run.totals.means.copy(), run.totals.weights + 1e-300
    while count:
        partners, losses = cheapest_partners(means, weights)
        free, kept = np.ones(len(means), bool), np.ones(len(means), bool)
        for a in np.argsort(losses)[: 4 * count].tolist():
            b = partners[a]
            if count and free[a] and free[b]:
                weights[b] += weights[a]
                means[b] += (means[a] - means[b]) * (weights[a] / weights[b])
                free[a] = free[b] = kept[a] = False
                count -= 1
        means, weights = means[kept], weights[kept]
    return means
