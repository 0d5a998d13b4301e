"""The default start: k-means++ and a search on a sample, then a check against all rows."""

import numpy as np

from .._engines.base import MANY_PASSES, Engine, Sample, Totals
from .._engines.samples import covering_sample, engine_for, uniform_sample
from .lloyd import Run, begin, for_metric
from .nesting import is_diffuse, nested
from .progress import Progress
from .search import WIDE_ROW, Effort, Search
from .sweeps import begin_with_sweep

_LEAST_SAMPLE = 4096
_LEAST_NESTED = 512  # centres; with fewer, plain passes cost as little
_LEAST_MISSED = 0.25  # of a mean cluster's cost: what rows must add to be worth a second search


def sample_size(engine: Engine, k: int, effort: Effort) -> int:
    size = min(max(engine.n * effort.share, effort.least_rows * k), effort.most_rows * k)
    return engine.affordable_rows(max(size, min(_LEAST_SAMPLE, 2**20 / engine.row_cycles)), 2 * k)


def searched_start(
    engine: Engine, k: int, effort: Effort, rng: np.random.Generator, progress: Progress
) -> Run:
    """Centres near a good optimum, and the assignment of all rows to them."""
    size, budget = sample_size(engine, k, effort), effort.cycles(engine, k)
    passes = 1 if size >= 64 * k else 3
    if effort.finishes:  # few centres are soon at rest
        passes = min(max(k // 2, 5), MANY_PASSES)

    def search_on(sample: Sample) -> Search | None:
        local = engine_for(sample, engine.unit)
        return Search(local, effort, rng, progress) if local else None

    def resampled(search: Search, rows: float) -> Search:
        return search_on(uniform_sample(engine, engine.affordable_rows(rows, size), rng)) or search

    def improve(search: Search, centers: np.ndarray) -> np.ndarray:
        progress.phase("search")
        return for_metric(search.improve(centers, budget), engine)

    progress.phase("seeding")
    if engine.n <= 1.5 * size and (whole := engine.local()):
        only = Search(whole, effort, rng, progress)
        return begin(engine, improve(only, only.spread(only.seed(k, budget / 4))), passes)
    if not (search := search_on(uniform_sample(engine, size, rng))):
        return begin(engine, for_metric(np.zeros((k, engine.d)), engine), passes)
    centers, may_nest = search.seed(k, budget / 4), k >= _LEAST_NESTED and size >= 16 * k
    if not (may_nest and engine.row_cycles > WIDE_ROW and is_diffuse(search.engine, centers, rng)):
        centers = improve(search, search.spread(centers))
    elif effort.finishes:
        centers = improve(search, nested(search.engine, centers, rng))
    else:  # fresh rows gain more than further steps on the same ones
        rows = min(2 * size, engine.n / 3)
        centers = nested(resampled(search, rows).engine, centers, rng)
        search = resampled(search, rows)
        centers = search.descend(centers, 0).totals.means
    larger = engine.affordable_rows(min(2 * effort.share * engine.n, effort.most_rows * k), 0)
    if effort.finishes and larger >= 2 * size:  # steps on more rows save passes over all of them
        search = resampled(search, min(larger, 4 * size))
        centers = search.descend(centers, 3).totals.means
    seen, search = search.totals(centers), None  # frees the sample
    # A step on all rows gains about this share of J, which the sample's noise has cost.
    needs_steps = k / seen.sizes.sum() > 2 * effort.final_gain(engine, k) > 0
    run = (begin_with_sweep if needs_steps else begin)(engine, centers, passes)
    if _misses_rows(seen, run.totals):
        search = search_on(covering_sample(engine, size, run.totals, rng))
    return begin(engine, improve(search, search.rescue(run.centers)), passes) if search else run


def _misses_rows(seen: Totals, whole: Totals) -> bool:
    """Whether some cluster costs so much more in X than in the sample that rows must be missing.

    The centres fit the sample better than they fit X, so each cluster is allowed a margin, and a
    few more rows as far off as those of the widest.
    """
    expected = seen.costs * (whole.weights / np.maximum(seen.weights, 1e-200))
    widest = (seen.costs / np.maximum(seen.sizes, 4)).max()
    return (whole.costs - 1.3 * expected).max() > 4 * widest + _LEAST_MISSED * whole.costs.mean()
