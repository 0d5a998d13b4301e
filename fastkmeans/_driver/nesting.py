"""A two-level start for many centres in *diffuse* data, such as embeddings.

There two rows lie farther from each other than from the mean, so k-means++ seeds are poor centres
that take many passes to improve. Those passes are cheap within coarse groups of rows.
"""

import math

import numpy as np

from .._engines.base import LocalEngine
from .._engines.dense import Dense
from .._engines.rows import Rows
from .._engines.samples import engine_for, uniform_sample
from .lloyd import Rules, begin, for_metric, lloyd

_PULL = 0.1  # of a seed's distance from the mean is left, so that each one attracts rows
_STEPS = 5
_PROBE_ROWS, _COARSE_ROWS = 512, 256  # the latter per group


def is_diffuse(engine: LocalEngine, seeds: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the mean of all rows, alone, has a lower J than the seeds."""
    probe = engine_for(uniform_sample(engine, _PROBE_ROWS, rng), engine.unit)
    return bool(probe and begin(probe, seeds, 1).totals.inertia > probe.scatter())


def _settle(engine: LocalEngine | None, seeds: np.ndarray) -> np.ndarray:
    if not engine:
        return seeds
    mean = begin(engine, seeds[:1], 1).totals.means
    run = begin(engine, for_metric(mean + _PULL * (seeds - mean), engine), _STEPS + 1)
    return lloyd(engine, run, Rules(_STEPS, momentum=True)).totals.means


def nested(engine: LocalEngine, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The seeds, each improved on the rows of its own group."""
    n_groups, centers = math.isqrt(len(seeds) // 4), seeds.copy()
    some = uniform_sample(engine, _COARSE_ROWS * n_groups, rng)
    coarse = _settle(engine_for(some, engine.unit), seeds[:n_groups])
    seeded = Dense(Rows([seeds], None, False))
    seeded.assign(coarse)
    engine.assign(coarse)
    homes, labels = seeded.labels(), engine.labels()
    for group in np.unique(homes):
        own = engine.part(np.flatnonzero(labels == group))
        centers[homes == group] = _settle(engine_for(own, engine.unit), seeds[homes == group])
    return centers
