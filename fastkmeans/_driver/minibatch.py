"""Mini-batch k-means: each centre is the mean of all the rows that were ever assigned to it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._engines.base import Engine, LocalEngine, Sample, dense
from .._engines.samples import engine_for, uniform_sample
from .._engines.tables import cheapest_partners
from .lloyd import Rules, Run, begin, for_metric, lloyd, refill

_BATCHES_PER_DRAW = 16


class Stream(NamedTuple):
    centers: np.ndarray  # float32 only while every batch has been
    masses: np.ndarray  # the weight behind each centre; 0 if no row has come to it yet
    cheapest_merge: float = 0.0  # what joining two clusters last cost; infinite to never join any


def step(engine: Engine, stream: Stream, passes: int = 1) -> tuple[Stream, Run]:
    """Learn from the engine's rows. The run is their assignment to the centres before the move."""
    centers, totals = (run := begin(engine, dense(stream.centers), passes, rounded=False))[:2]
    while (refilled := refill(engine, centers, masses := stream.masses + totals.weights))[1]:
        centers, totals = refilled[0], engine.relabel(refilled[0])
    shares, cheapest = totals.weights / np.maximum(masses, 1e-300), stream.cheapest_merge
    moved = centers + shares[:, None] * (totals.means - centers)
    strains = stream.masses * shares * totals.shifts  # what joining old and new rows adds
    while len(moved) > 2 and strains[worst := strains.argmax()] > cheapest:
        # The stream has reached new ground. Free a centre for it, if two others are close enough.
        partners, losses = cheapest_partners(moved, masses + 1e-300)
        losses[(partners == worst) | (np.arange(len(losses)) == worst)] = np.inf
        a, cheapest = losses.argmin(), float(losses.min())
        if strains[worst] > cheapest:
            b = partners[a]
            masses[b] += masses[a]
            moved[b] += (moved[a] - moved[b]) * (masses[a] / max(masses[b], 1e-300))
            moved[a], masses[a] = totals.means[worst], totals.weights[worst]
            moved[worst], masses[worst] = centers[worst], stream.masses[worst]
            strains[[a, b, worst]] = 0
    moved = for_metric(moved, engine).astype(np.promote_types(stream.centers.dtype, engine.dtype))
    return Stream(moved, masses, cheapest), run


def draw(engine: Engine, size: int, rng: np.random.Generator) -> Sample:
    """About `size` rows in random order, with weights that are 1 on average."""
    sample = uniform_sample(engine, size, rng)
    order = rng.permutation(len(sample.weights))
    sample = sample.rows(order)
    return sample._replace(weights=sample.weights * len(order) / (sample.weights.sum() or 1))


def _batches(engine: Engine, size: int, rng: np.random.Generator) -> Iterator[LocalEngine]:
    while len((sample := draw(engine, _BATCHES_PER_DRAW * size, rng)).weights):
        for start in range(0, max(len(sample.weights) - size // 2, 1), size):
            batch = engine_for(sample.rows(slice(start, start + size)), engine.unit)
            assert batch
            yield batch


def learn(
    engine: Engine,
    stream: Stream,
    size: int,
    rules: Rules,
    patience: float,
    rng: np.random.Generator,
) -> tuple[Stream, int]:
    """Step through random batches until J stops falling or `rules` end it; count the steps.

    Each batch is judged by its own J under the new centres, over that under the centres of
    `patience` steps ago: unlike J itself, that ratio does not depend on the luck of the draw.
    """
    n_steps, most, earlier = 0, -(-rules.max_iter * engine.n // size), stream.centers
    for n_steps, batch in enumerate(_batches(engine, size, rng), 1):
        before, (stream, run) = stream.centers, step(batch, stream)
        least_shift = rules.tol and rules.tol * batch.scatter() / batch.total_weight / batch.d
        if n_steps >= most or np.square(stream.centers - before).sum() <= least_shift:
            break
        if patience < math.inf and n_steps % patience == 0:
            if run.totals.cost >= (1 - rules.min_gain) * batch.relabel(dense(earlier)).cost:
                break
            earlier = stream.centers
    return stream, n_steps


def finish(engine: Engine, centers: np.ndarray) -> Run:
    """Label all rows, and refill any cluster that is empty."""
    return lloyd(engine, begin(engine, centers, 1), Rules(0))
