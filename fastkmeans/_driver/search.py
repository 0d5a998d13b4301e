"""A search that moves badly placed centres.

The search *breathes* (after Fritzke): it splits the costliest clusters, runs Lloyd, merges the
cheapest pairs, runs Lloyd again, and keeps the result if J fell. Small problems also get random
swaps (after Fränti) with single-row moves (Hartigan). Effort is counted in estimated processor
cycles, never by a clock, so a seed fixes the result.
"""

import math
from typing import NamedTuple

import numpy as np

from .._engines.base import Engine, LocalEngine, Sample, Totals
from .._engines.exchange import SWEEPS_PER_SWAP, exchange, sweep_cycles
from .._engines.samples import covering_sample, uniform_sample
from .lloyd import Rules, Run, begin, for_metric, lloyd
from .moves import merge, reach_out, recruit, split
from .progress import Progress
from .seeding import as_centers, default_trials, plusplus


class Effort(NamedTuple):
    """Set by `benchmarks.race` and by the published optima of small data sets."""

    share: float  # of the rows that the sample takes, within these limits per cluster:
    least_rows: int
    most_rows: int
    budget: float  # for the search, in units of `allowance`
    patience: int  # failed breaths of one cluster before the search ends
    search_gain: float  # `Rules.min_gain` within the search
    rehearses: bool  # few centres are searched for on `least_rows` rows each
    finishes: bool  # run to convergence on all rows

    def cycles(self, engine: Engine, k: int) -> float:
        """The search's budget. With many clusters the finish is long, and it gets more."""
        passes = min(k // 64, 6) * self.finishes
        return self.budget * allowance(engine, k) + passes * pass_cycles(engine, k)

    def final_gain(self, engine: Engine, k: int) -> float:
        """`Rules.min_gain` on all rows. It is higher for large clusters, which the sample serves
        well, and for many centres in wide rows, where a pass is dear."""
        wanted = max(1e-5 * engine.n / k, 1.4e-5 * k * (engine.row_cycles > WIDE_ROW))
        return 0 if self.finishes else min(max(wanted, 4e-3), 2e-2)


EFFORTS = {
    "quick": Effort(1 / 16, 32, 256, 0.25, 1, 1e-3, True, False),
    "normal": Effort(1 / 8, 64, 512, 1, 4, 3e-4, True, True),
    "thorough": Effort(1 / 2, 256, 4096, 12, 1000, 1e-4, False, True),
}
_PATIENCE_BEFORE_SWAPS = 8  # then swaps make better use of what is left of the budget
WIDE_ROW = 32  # cycles per distance
_PYTHON_CYCLES = 150_000  # what the driver spends on a pass, however few the rows


def pass_cycles(engine: Engine, k: int) -> float:
    per_row = 20 + engine.row_cycles * (0.5 + k / 96)
    return _PYTHON_CYCLES + engine.n * per_row + 8 * k * engine.d


def allowance(engine: Engine, k: int) -> float:
    """Up to two passes over all rows, and more per cluster, as more can then go wrong."""
    some_k, some_n = min(k, 200), min(engine.n, 6000)
    passes = min(k * engine.row_cycles / 500, 2) * (pass_cycles(engine, k) - _PYTHON_CYCLES)
    return passes + 20_000 * some_k * min(k, 10) + 80 * (some_k + 16) * some_n


class Search:
    """Improves centres on the rows of one local engine, until the budget is spent."""

    def __init__(
        self, engine: LocalEngine, effort: Effort, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.engine, self._effort, self._rng, self._progress = engine, effort, rng, progress
        self._budget = 0.0
        self._totals: Totals | None = None  # of the latest result, if known

    def seed(self, k: int, cycles: float) -> np.ndarray:
        """Greedy k-means++ on as many rows, and with as many trials, as `cycles` pay for.

        In many columns a single trial picks outliers, so trials then come before rows.
        """
        wide = self.engine.row_cycles > WIDE_ROW
        distances = cycles / ((k + 64) * (1 + self.engine.row_cycles / 12))
        n_trials = int(min(max(distances / (k * (3 if wide else 8)), 1 + wide), default_trials(k)))
        size = min(max(distances / n_trials, 2 * k, 256), max(32 * k, 2048))
        pool = uniform_sample(self.engine, size, self._rng)
        return as_centers(pool, plusplus(pool, k, n_trials, self._rng), k)

    def spread(self, centers: np.ndarray) -> np.ndarray:
        """Find work for centres that hold one row, if there are many.

        In many columns, a seed far from the middle attracts no other row. On a sample it still
        looks useful, since its one row stands for many, so no breath would remove it.
        """
        wanted = self.engine.row_cycles > WIDE_ROW and self.engine.n >= 16 * len(centers)
        for _ in range(2 * wanted):
            run = self.descend(centers, 0)
            idle, centers = np.flatnonzero(run.totals.sizes <= 1), run.totals.means
            if len(idle) <= len(centers) / 16:
                break
            centers = recruit(self.engine, run, idle, self._rng)
        return centers

    def rescue(self, centers: np.ndarray) -> np.ndarray:
        """Give distant groups a centre where that lowers J. A split may never reach them."""
        run = self.descend(centers, 0)
        count = min(len(centers) // 16 + 1, self.engine.n - len(centers))
        for _ in range(len(centers) if count > 0 else 0):
            grown = self.descend(reach_out(self.engine, run, count), 0)
            trial = self.descend(merge(grown, count), 0)
            if not trial.totals.cost_of_means < 0.99 * run.totals.cost_of_means:
                return min(run, trial, key=lambda each: each.totals.cost_of_means).totals.means
            run = trial
        return run.totals.means

    def descend(self, centers: np.ndarray, max_iter: int = 12) -> Run:
        rules = Rules(max_iter, min_gain=self._effort.search_gain, momentum=True)
        run = lloyd(self.engine, begin(self.engine, centers, max_iter + 1), rules)
        self._budget -= (len(run.history) + 3) * pass_cycles(self.engine, len(centers))
        self._totals = run.totals
        return run

    def improve(self, centers: np.ndarray, budget: float) -> np.ndarray:
        engine, k, self._totals = self.engine, len(centers), None
        if not 1 < k < engine.n:
            return centers
        few = self._effort.least_rows * k
        n_swaps = budget / 2 / (SWEEPS_PER_SWAP * sweep_cycles(few, engine.d, k))
        if self._effort.rehearses and n_swaps >= k and engine.n >= 4 * few:
            return self._rehearse(centers, few, int(min(n_swaps, k * self._effort.patience)))
        swap = SWEEPS_PER_SWAP * sweep_cycles(engine.n, engine.d, k)
        self._budget, swaps_pay = budget, budget > (8 if engine.n < 20_000 else 32) * swap
        if swap > 4 * _PYTHON_CYCLES:
            run = self.descend(centers, int(min(max(budget / pass_cycles(engine, k) - 2, 1), 12)))
            centers = self._breathe(run, reserve=swap * swaps_pay)
        if self._budget > 0 and swaps_pay:
            n_swaps = min(self._budget / swap, 4 * self._effort.patience * k)
            everything = engine.sample(math.inf, 0, self._rng)
            centers, self._totals = self._exchange(everything, centers, int(n_swaps)), None
        return centers

    def totals(self, centers: np.ndarray) -> Totals:
        """The totals that go with the latest result, `centers`."""
        return self._totals or begin(self.engine, centers, 1).totals

    def _rehearse(self, centers: np.ndarray, n_rows: int, n_swaps: int) -> np.ndarray:
        """Few centres are placed as well by swaps on few rows, which need no Python between."""
        run = self.descend(centers, 0)
        if not run.totals.inertia:
            return run.totals.means
        few = covering_sample(self.engine, n_rows, run.totals, self._rng)
        centers = self._exchange(few, run.totals.means, n_swaps)
        steps = min(2 * self._effort.patience, 12)
        run = self.descend(for_metric(centers, self.engine), steps)
        self._progress.step(run.totals.cost)
        return run.totals.means

    def _breathe(self, run: Run, reserve: float) -> np.ndarray:
        k, labels, failures = len(run.centers), self.engine.labels(), 0
        depth = min(k // 6 + 1, self.engine.n - k)
        patience = min(self._effort.patience, _PATIENCE_BEFORE_SWAPS if reserve else math.inf)
        while self._budget > 2 * reserve and failures < patience and run.totals.cost:
            grown = self.descend(split(self.engine, run, labels, depth, self._rng), 4)
            trial = self.descend(merge(grown, depth))
            self._budget -= 4 * k * k
            gain = 1 - trial.totals.cost_of_means / run.totals.cost_of_means
            if gain > 0:
                run, labels = trial, self.engine.labels()
            if gain < self._effort.search_gain:
                failures, depth = failures + (depth == 1), max(depth * 2 // 3, 1)
            self._progress.step(run.totals.cost)
        self._budget, self._totals = max(self._budget, reserve), run.totals
        return run.totals.means

    def _exchange(self, rows: Sample, centers: np.ndarray, n_swaps: int) -> np.ndarray:
        """Two chains of swaps at a time; both go on from the better one's result."""
        n_rounds = min(n_swaps // 33 + 1, 8)
        for _ in range(n_rounds if len(rows.weights) else 0):
            draws = self._rng.random((2 if n_swaps > 2 else 1, n_swaps // n_rounds // 2, 2))
            centers = exchange(rows, centers, draws)
        return centers
