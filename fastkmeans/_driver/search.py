"""The default start: k-means++ on a sample, then a search that moves badly placed centres.

The search *breathes* (after Fritzke): it splits the costliest clusters, runs Lloyd, merges the
cheapest pairs, runs Lloyd again, and keeps the result if J fell. Small problems also get random
swaps (after Fränti) with single-row moves (Hartigan). Effort is counted in estimated processor
cycles, never by a clock, so a seed fixes the result.
"""

import math
from typing import NamedTuple

import numpy as np

from .._engines.base import MANY_PASSES, Engine, LocalEngine
from .._engines.exchange import SWEEPS_PER_SWAP, exchange, sweep_cycles
from .._engines.samples import engine_for
from .lloyd import Rules, Run, begin, for_metric, lloyd
from .moves import merge, split
from .progress import Progress
from .seeding import as_centers, default_trials, distant_sample, plusplus, uniform_sample


class Effort(NamedTuple):
    """Set by `benchmarks.race` and by the published optima of small data sets."""

    share: float  # of the rows that the sample takes, within these limits per cluster:
    least_rows: int
    most_rows: int
    budget: float  # for the search, in units of `allowance`
    patience: int  # failed breaths of one cluster before the search ends
    search_gain: float  # `Rules.min_gain` within the search
    final_gain: float  # and on all rows


EFFORTS = {
    "quick": Effort(1 / 16, 16, 256, 0.15, 1, 1e-3, 6e-3),
    "normal": Effort(1 / 8, 32, 512, 1, 4, 3e-4, 0),
    "thorough": Effort(1 / 2, 256, 4096, 12, 1000, 1e-4, 0),
}
_LEAST_SAMPLE = 4096
_PYTHON_CYCLES = 150_000  # what the driver spends on a pass, however few the rows


def pass_cycles(engine: Engine, k: int) -> float:
    per_row = 20 + engine.row_cycles * (0.5 + k / 96)
    return _PYTHON_CYCLES + engine.n * per_row + 8 * k * engine.d


def allowance(engine: Engine, k: int) -> float:
    """A few passes over all rows, and more per cluster, as more can then go wrong."""
    return 4 * pass_cycles(engine, k) + min(k, 200) * (200_000 + 80 * min(engine.n, 6000))


class Search:
    """Improves centres on the rows of one local engine, until the budget is spent."""

    def __init__(
        self, engine: LocalEngine, effort: Effort, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.engine, self._effort, self._rng, self._progress = engine, effort, rng, progress
        self._budget = 0.0

    def seed(self, k: int, cycles: float) -> np.ndarray:
        """Greedy k-means++ on as many rows, and with as many trials, as `cycles` pay for."""
        distances = cycles / (k * self.engine.row_cycles / 16)
        n_trials = int(min(max(distances / (8 * k), 1), default_trials(k)))
        size = min(max(distances / n_trials, 2 * k, 256), max(32 * k, 2048))
        pool = uniform_sample(self.engine, size, self._rng)
        return as_centers(pool, plusplus(pool, k, n_trials, self._rng), k)

    def descend(self, centers: np.ndarray, max_iter: int = 12) -> Run:
        rules = Rules(max_iter, min_gain=self._effort.search_gain, momentum=True)
        run = lloyd(self.engine, begin(self.engine, centers, max_iter + 1), rules)
        self._budget -= (len(run.history) + 3) * pass_cycles(self.engine, len(centers))
        return run

    def improve(self, centers: np.ndarray, budget: float) -> np.ndarray:
        engine, k = self.engine, len(centers)
        if not 1 < k < engine.n:
            return centers
        swap = SWEEPS_PER_SWAP * sweep_cycles(engine.n, engine.d, k)
        self._budget = budget
        if swap > 4 * _PYTHON_CYCLES:
            centers = self._breathe(self.descend(centers), reserve=swap * (budget > 8 * swap))
        if self._budget > 0 and budget > 8 * swap:
            centers = self._exchange(centers, int(self._budget / swap))
        return centers

    def _breathe(self, run: Run, reserve: float) -> np.ndarray:
        k, labels, failures = len(run.centers), self.engine.labels(), 0
        depth = min(k // 6 + 1, self.engine.n - k)
        while self._budget > 2 * reserve and failures < self._effort.patience and run.totals.cost:
            grown = self.descend(split(self.engine, run, labels, depth, self._rng), 4)
            trial = self.descend(merge(grown, depth))
            self._budget -= 4 * k * k
            gain = 1 - trial.totals.cost_of_means / run.totals.cost_of_means
            if gain > 0:
                run, labels = trial, self.engine.labels()
            if gain < self._effort.search_gain:
                failures, depth = failures + (depth == 1), max(depth * 2 // 3, 1)
            self._progress.step(run.totals.cost)
        self._budget = max(self._budget, reserve)
        return run.totals.means

    def _exchange(self, centers: np.ndarray, n_swaps: int) -> np.ndarray:
        """Two chains of swaps at a time; both go on from the better one's result."""
        everything = self.engine.sample(math.inf, 0, self._rng)
        n_swaps = min(n_swaps, 4 * self._effort.patience * len(centers))
        n_rounds = min(n_swaps // 32 + 1, 8)
        for _ in range(n_rounds if len(everything.weights) else 0):
            draws = self._rng.random((2 if n_swaps > 2 else 1, n_swaps // n_rounds // 2, 2))
            centers = exchange(everything, centers, draws)
        return centers


def sample_size(engine: Engine, k: int, effort: Effort) -> int:
    size = min(max(engine.n * effort.share, effort.least_rows * k), effort.most_rows * k)
    return engine.affordable_rows(max(size, _LEAST_SAMPLE), 2 * k)


def searched_start(
    engine: Engine, k: int, effort: Effort, rng: np.random.Generator, progress: Progress
) -> Run:
    """Centres near a good optimum, and the assignment of all rows to them."""
    size, budget = sample_size(engine, k, effort), effort.budget * allowance(engine, k)
    passes = MANY_PASSES if not effort.final_gain else 1 if size >= 64 * k else 4
    whole = engine.local() if engine.n <= 1.5 * size else None
    progress.phase("seeding")
    local = whole or engine_for(sample := uniform_sample(engine, size, rng), engine.unit)
    if local is None:
        return begin(engine, as_centers(sample, sample.indices, k), passes)
    search = Search(local, effort, rng, progress)
    centers = search.seed(k, budget / 4)
    progress.phase("search")
    centers = for_metric(search.improve(centers, budget), engine)
    if whole:
        run = begin(engine, centers, passes)
    else:
        larger = engine.affordable_rows(min(4 * size, engine.n / 4, effort.most_rows * k), 0)
        if larger >= 2 * size:  # a few steps on more rows save as many passes over all of them
            search.engine = engine_for(uniform_sample(engine, larger, rng), engine.unit) or local
            centers = search.descend(centers, 3).totals.means
        run = begin(engine, centers, passes)
        if _misses_rows(search.engine, run):
            search.engine = (
                engine_for(distant_sample(engine, size, run.totals.inertia, rng), engine.unit)
                or local
            )
            run = begin(engine, for_metric(search.improve(centers, budget), engine), passes)
    return run


def _misses_rows(sampled: LocalEngine, run: Run) -> bool:
    """Whether rows that the sample lacks cost about as much as a whole cluster."""
    seen, costs = begin(sampled, run.centers, 1).totals.costs, run.totals.costs
    return bool((costs - 1.3 * seen).max() > 0.25 * costs.mean())
