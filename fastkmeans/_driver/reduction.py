"""X reduced to a weighted sample in which small, distant groups survive. It takes one pass.

Rows are drawn by their distance to k pilot centres. Where the mean is not much farther from the
rows than those are, a larger draw by the distance to the mean spares most rows that search.
"""

import math

import numpy as np

from .._engines.base import Engine, Sample, dense
from .._engines.samples import distant_sample, engine_for, joined, stand_ins, uniform_sample
from .lloyd import begin
from .seeding import plusplus

_MOST_FIRST_SHARE = 1 / 16  # of the rows; copying more costs as much as labelling all


def _pilots(sample: Sample, k: int, rng: np.random.Generator) -> Sample:
    return sample.rows(plusplus(sample, k, 1, rng))


def _by_pilots(
    engine: Engine, pilots: Sample, size: int, rng: np.random.Generator, of: Sample | None = None
) -> Sample:
    """The engine may be `of` a sample. A rare group that holds a pilot is not distant from it."""
    totals = begin(engine, dense(pilots.points), 1).totals
    drawn = distant_sample(engine, size, totals.inertia, rng)
    drawn = of.rows(drawn.indices)._replace(weights=drawn.weights) if of else drawn
    return joined(drawn, stand_ins(pilots, totals, size))


def representative_sample(
    engine: Engine, k: int, wanted: float, rng: np.random.Generator
) -> Sample:
    size = engine.affordable_rows(wanted, 2 * k)
    if engine.n <= 1.5 * size:
        return uniform_sample(engine, size, rng)
    # A third of these rows estimate the costs. Rows farther off than all of them, which are then
    # drawn too often, number about n over that third.
    count = 3 * max(k, 128, min(math.sqrt(engine.n), engine.n / size))
    some = uniform_sample(engine, count, rng)
    if not len(some.weights):  # nearly all rows are blank
        totals = begin(engine, np.eye(1, engine.d), 1).totals
        return distant_sample(engine, size, totals.inertia, rng)
    fresh = np.arange(len(some.weights)) % 3 == 1
    probe = engine_for(some.rows(fresh), engine.unit)
    if not probe or len(fresh) < 0.8 * min(count, engine.n):  # a few rows hold much of the weight
        return _by_pilots(engine, _pilots(some, k, rng), size, rng)
    pilots = _pilots(some.rows(~fresh), k, rng)
    totals = begin(probe, dense(pilots.points), 1).totals
    inertia, scatter = 3 * totals.inertia, 3 * max(probe.scatter(), totals.inertia)
    larger = size * max(scatter / inertia / 2, 1) if inertia else math.inf
    if larger > max(1.5 * size, engine.affordable_rows(_MOST_FIRST_SHARE * engine.n, 0)):
        return _by_pilots(engine, pilots, size, rng)
    engine.measure_from(np.einsum("i,ij->j", totals.weights / totals.weight, totals.means))
    first = distant_sample(engine, larger, scatter, rng)
    if len(first.weights) <= 1.5 * size or not (local := engine_for(first, engine.unit)):
        return first
    return _by_pilots(local, pilots, size, rng, of=first)
