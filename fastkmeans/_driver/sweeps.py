"""Sweeps, which spare a default fit most of the passes that data without clear clusters need.

A sweep labels the rows part by part, and moves the centres after each. The means then lag half a
sweep behind. What one part changed in them foretells what the others will, so the centres are put
that far ahead. This is the variance reduction of SAGA, and it acts as a momentum too.
"""

import math
import time

import numpy as np

from .._engines.base import Engine
from .._engines.overshoot import overshoot
from .lloyd import (
    LEAST_PUSHED_GAIN,
    Iteration,
    Rules,
    Run,
    as_stored,
    first_run,
    least_shift,
    lloyd,
    refilled,
)
from .search import pass_cycles

# Set on the workloads of `benchmarks.race`.
_FEWEST_PARTS, _MOST_PARTS = 4, 16
_LEAST_ROWS = 24  # per cluster in a part; fewer foretell mostly noise
_OVERHEAD = 0.3  # of a pass, for moving the centres after every part
_FIRST_GAIN = 2e-5  # of J, by the second plain step; with less the run is nearly over
_LAST_GAIN = 0.005  # of the best sweep's; with more, the plain steps that follow may crawl
_SETBACKS = 3
_TRUSTED_ROWS = 4  # what a given centre counts as, while rows are still to come


def part_count(engine: Engine, k: int) -> int:
    """A power of two, or 1. Each part keeps the centres it last met, in the room of the sample."""
    paying = _OVERHEAD * pass_cycles(engine, k) / (800_000 + 8 * k * engine.d)
    affordable = engine.sample_bytes / (8 * k * engine.d) - 3
    most = min(_MOST_PARTS, engine.n / (_LEAST_ROWS * k), paying, affordable)
    return 1 << int(math.log2(most)) if most >= _FEWEST_PARTS and engine.has_parts() else 1


def begin_with_sweep(engine: Engine, centers: np.ndarray, passes: int) -> Run:
    """`begin`, after a sweep if that pays. After a small sample it gains as two steps do."""
    centers = given = as_stored(centers, engine)
    engine.start(centers, passes)
    n_parts = part_count(engine, len(centers))
    for part in range(n_parts if n_parts > 1 else 0):
        totals = engine.relabel_part(centers, part, n_parts)
        pull = _TRUSTED_ROWS / (totals.sizes + _TRUSTED_ROWS) * (part < n_parts - 1)
        centers = overshoot(engine, totals, given, -pull)
    return first_run(engine, centers)


def converge(engine: Engine, run: Run, rules: Rules) -> Run:
    """`lloyd`, with sweeps after its first step if it may use momentum and they should pay."""
    n_parts = part_count(engine, len(run.centers)) if rules.momentum and not rules.min_gain else 1
    if n_parts == 1 or rules.max_iter == 1:
        return lloyd(engine, run, rules)
    run = lloyd(engine, run, rules._replace(max_iter=1))
    if run.stop_reason == "max_iter" and run.totals.gain > _FIRST_GAIN * run.totals.inertia:
        run = _sweep(engine, run, rules, n_parts)
    return lloyd(engine, run, rules) if run.stop_reason == "max_iter" else refilled(engine, run)


def _sweep(engine: Engine, run: Run, rules: Rules, n_parts: int) -> Run:
    """Labels that lag can only raise the cost of the means, so the best means are never worse."""
    totals = best = run.totals
    centers, history, enough = totals.means, [*run.history], least_shift(engine, totals, rules)
    factor, top_gain, setbacks, done, interrupted = n_parts / 2, 0.0, 0, False, False
    while not done:
        began, before, moved = time.perf_counter(), totals, 0
        for part in range(n_parts):
            earlier, totals = totals.means, engine.relabel_part(centers, part, n_parts)
            centers, moved = overshoot(engine, totals, earlier, factor), moved + totals.moved
        gain = 1 - totals.cost_of_means / before.cost_of_means
        shift, top_gain = float(np.square(totals.means - before.means).sum()), max(top_gain, gain)
        if not gain >= 0:
            factor, setbacks = 0.8 * factor, setbacks + 1
        best = min(best, totals, key=lambda each: each.cost_of_means)
        done = 0 <= gain <= max(_LAST_GAIN * top_gain, LEAST_PUSHED_GAIN) or setbacks == _SETBACKS
        done = done or shift <= enough or len(history) + 1 == rules.max_iter
        cost = (totals := engine.relabel(best.means)).cost if done else best.cost_of_means
        history.append(Iteration(len(history) + 1, cost, moved, shift, time.perf_counter() - began))
        interrupted = bool(rules.callback and rules.callback(history[-1], best.means))
        if interrupted and not done:
            totals, done = engine.relabel(best.means), True
            history[-1] = history[-1]._replace(cost=totals.cost)
    return Run(best.means, totals, tuple(history), "callback" if interrupted else "max_iter")
