"""Starts made of rows: distinct rows at random, and greedy k-means++.

k-means++ draws each centre with probability proportional to its squared distance D^2 from those
before it. Here a whole batch of candidates is drawn from the D^2 of the moment, and each is
accepted with probability (D^2 at its turn) / (D^2 when drawn). That is the same distribution, and
lets one tiled pass give the distances of the whole batch.
"""

import math

import numpy as np

from .._engines.base import Engine, Sample, dense
from .._engines.pool import Pool
from .._engines.samples import engine_for
from .lloyd import begin

_ALL_ROWS = 4096  # up to here, a sample is not worth drawing


def uniform_sample(engine: Engine, size: float, rng: np.random.Generator) -> Sample:
    """About `size` rows, drawn by weight; all rows if they are not many more."""
    return engine.sample(math.inf if engine.n <= 1.5 * size else size / engine.total_weight, 0, rng)


def distant_sample(engine: Engine, size: float, inertia: float, rng: np.random.Generator) -> Sample:
    """About `size` rows, half of them drawn by squared distance to the engine's present centres."""
    return engine.sample(size / 2 / engine.total_weight, inertia and size / 2 / inertia, rng)


def representative_sample(
    engine: Engine, k: int, wanted: float, rng: np.random.Generator
) -> Sample:
    """A weighted sample in which small, distant groups survive. It takes one pass.

    Rows are drawn by their distance to k pilot centres. Where the mean is not much farther from the
    rows than those are, a larger draw by the distance to the mean spares most rows that search.
    """
    size = engine.affordable_rows(wanted, 2 * k)
    if engine.n <= 1.5 * size:
        return uniform_sample(engine, size, rng)
    some = uniform_sample(engine, max(3 * k, 384, 3 * math.sqrt(engine.n)), rng)
    fresh = np.arange(len(some.weights)) % 3 == 1
    pilot, probe = some.rows(~fresh), engine_for(some.rows(fresh), engine.unit)
    centers = as_centers(pilot, plusplus(pilot, k, 1, rng), k)
    if not (probe and (inertia := 3 * (totals := begin(probe, centers, 1).totals).inertia)):
        engine.assign(centers)
        return distant_sample(engine, size, engine.inertia(), rng)
    scatter = 3 * probe.scatter()
    larger = size * max(scatter / inertia / 2, 1)
    if larger > max(1.5 * size, engine.affordable_rows(engine.n / 16, 0)):
        engine.assign(centers)
        return distant_sample(engine, size, inertia, rng)
    engine.measure_from(np.einsum("i,ij->j", totals.weights / totals.weight, totals.means))
    first = distant_sample(engine, larger, max(scatter, inertia), rng)
    if len(first.weights) <= 1.5 * size or not (local := engine_for(first, engine.unit)):
        return first
    local.assign(centers)
    second = distant_sample(local, size, local.inertia(), rng)
    return first.rows(second.indices)._replace(weights=second.weights)


def as_centers(sample: Sample, rows: np.ndarray, k: int) -> np.ndarray:
    """These rows of the sample, repeated if fewer than k; Lloyd refills what then runs empty."""
    if not len(rows):
        return np.eye(1, sample.points.shape[1]).repeat(k, axis=0)
    return dense(sample.points[np.resize(rows, k)])


def random_rows(engine: Engine, k: int, rng: np.random.Generator) -> np.ndarray:
    """k rows of distinct values, drawn by weight."""
    sample = uniform_sample(engine, max(4 * k, _ALL_ROWS // engine.row_cycles * 16), rng)
    order = np.argsort(-rng.gumbel(np.log(sample.weights)))
    distinct: dict[bytes, int] = {}
    for start in range(0, len(order), k):
        rows = order[start : start + k]
        for row, values in zip(rows, dense(sample.points[rows]) + 0.0, strict=True):
            distinct.setdefault(values.tobytes(), row)
        if len(distinct) >= k:
            break
    return as_centers(sample, np.array([*distinct.values()][:k], np.intp), k)


def pool_rows(engine: Engine, k: int) -> float:
    """A sample that seeds within about 1% of the J of all rows. Long rows differ less in cost."""
    each = min(max(4096 / engine.row_cycles, 16), 64)
    return max(min(each * k, engine.n / 4), min(4 * each * k, engine.n / 128), 4 * k, 32 * each)


def default_trials(k: int) -> int:
    return 2 + int(math.log(k))


def plusplus(sample: Sample, k: int, n_trials: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of k rows of the sample, or of all its distinct rows if they are fewer."""
    if not len(sample.weights):
        return np.empty(0, np.intp)
    pool, chances, count = Pool(sample, k, n_trials), sample.weights, 1
    while len(pool.chosen) < k and (edges := chances.cumsum())[-1] > 0:
        draws = rng.random((2, count))
        candidates = edges[:-1].searchsorted(draws[0] * edges[-1], "right")
        pool.offer(candidates, draws[1], min(n_trials, count))
        chances, done = pool.costs(), len(pool.chosen)
        turns = min(max(done // 3 + 1, pool.free_candidates // n_trials), 2 * (k - done))
        turns = min(turns, pool.most_candidates // n_trials)
        count = n_trials * max(turns, 1)
    return pool.chosen
