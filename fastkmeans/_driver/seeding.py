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
from .._engines.samples import uniform_sample

_ALL_ROWS = 4096  # up to here, a sample is not worth drawing


def as_centers(sample: Sample, rows: np.ndarray, k: int) -> np.ndarray:
    """These rows of the sample, repeated if fewer than k; Lloyd refills what then runs empty."""
    if not len(rows):
        return np.eye(1, sample.points.shape[1]).repeat(k, axis=0)
    return dense(sample.points[rows[np.arange(k) % len(rows)]])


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
    return max(
        min(each * k, engine.n / 4), min(2 * each * k, engine.n / 128), 4 * k, 512, 16 * each
    )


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
        pool.offer(candidates, draws[1], min(n_trials, count), edges[-1])
        chances, done = pool.costs(), len(pool.chosen)
        turns = min(max(done // 3 + 1, pool.free_candidates // n_trials), 2 * (k - done))
        turns = min(turns, pool.most_candidates // n_trials)
        count = n_trials * max(turns, 1)
    return pool.chosen
