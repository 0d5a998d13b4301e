"""The one convergence loop: assign each row, move each centre, repeat."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._engines.base import Engine, Totals, dense
from .._engines.overshoot import overshoot
from .._engines.rows import unit_rows
from .._kernels.overshoot import FLOAT32_MAX

LEAST_PUSHED_GAIN = 2e-6  # of J; below it momentum only keeps rows moving, and the run from ending


class Iteration(NamedTuple):
    """One assignment of the rows, and the move of the centres that followed it."""

    number: int  # from 1
    cost: float  # J of the moved centres
    moved: int  # rows whose label changed
    shift: float  # the summed squared distance that the centres moved
    seconds: float


Callback = Callable[[Iteration, np.ndarray], bool | None]


class Rules(NamedTuple):
    """When a run stops, apart from when nothing changes."""

    max_iter: int
    tol: float = 0.0  # of the shift, relative to the mean variance of the columns
    min_gain: float = 0.0  # the share of J that moving the centres must save
    callback: Callback | None = None
    momentum: bool = False  # for the default start only: overshoot the means while that lowers J


class Run(NamedTuple):
    """Centres, and the totals of the rows that are labelled by them."""

    centers: np.ndarray
    totals: Totals
    history: tuple[Iteration, ...] = ()
    stop_reason: str = "max_iter"


def begin(engine: Engine, centers: np.ndarray, passes: int, rounded: bool = True) -> Run:
    """The first assignment of a run of about this many passes, to centres in X's precision."""
    centers = as_stored(centers, engine) if rounded else centers
    engine.start(centers, passes)
    return first_run(engine, centers)


def first_run(engine: Engine, centers: np.ndarray) -> Run:
    """`begin`, for an engine that has been started."""
    totals = engine.relabel(centers)
    if not totals.weight:
        raise ValueError("every row of X has weight 0, or is all zeros and so has no direction")
    if not math.isfinite(totals.inertia):
        raise ValueError("the sum of squared distances overflows float64, so rescale the data")
    return Run(centers, totals)


def least_shift(engine: Engine, totals: Totals, rules: Rules) -> float:
    return rules.tol and rules.tol * engine.scatter() / totals.weight / engine.d


def lloyd(engine: Engine, run: Run, rules: Rules) -> Run:
    """Go on from `run`, which must be what the engine last did."""
    centers, totals, history, stop_reason = run.centers, run.totals, [*run.history], "max_iter"
    enough, momentum = least_shift(engine, totals, rules), _Momentum(engine)
    for number in range(len(history) + 1, rules.max_iter + 1):
        if rules.min_gain and totals.gain < rules.min_gain * totals.inertia:
            stop_reason = "gain"
            break
        began, before = time.perf_counter(), totals
        centers, refill_shift = totals.means, 0.0
        if totals.n_empty:
            centers, refill_shift = refill(engine, centers, totals.weights)
        moved, shift = totals.moved, totals.shift + refill_shift
        last = shift <= enough or number == rules.max_iter
        pushed = momentum.push(totals) if rules.momentum and not (last or refill_shift) else None
        if pushed is not None and (totals := engine.relabel(pushed)).inertia < before.inertia:
            centers = pushed
        elif shift:
            totals = engine.relabel(centers)
            momentum.rest(pushed is not None)
        history.append(Iteration(number, totals.cost, moved, shift, time.perf_counter() - began))
        interrupted = rules.callback and rules.callback(history[-1], centers)
        if not shift or not (moved or refill_shift or totals.moved):
            stop_reason = "labels"
            break
        if interrupted or shift <= enough:
            stop_reason = "tol" if shift <= enough else "callback"
            break
    return refilled(engine, Run(centers, totals, tuple(history), stop_reason))


def refilled(engine: Engine, run: Run) -> Run:
    """The run with no empty cluster, as far as there are distinct rows."""
    while (moved := refill(engine, run.centers, run.totals.weights))[1]:
        run = run._replace(centers=moved[0], totals=engine.relabel(moved[0]))
    return run


class _Momentum:
    """Nesterov's scheme. Without clear clusters it halves the passes, and ends at a lower J."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._steps, self._cost, self._means = engine, 0, 0.0, np.empty(0)

    def push(self, totals: Totals) -> np.ndarray | None:
        """Centres beyond the means, along their last move; None at first, after a setback and
        near the end."""
        cost, means, earlier = totals.cost_of_means, totals.means, self._means
        gaining = cost < self._cost and totals.gain > LEAST_PUSHED_GAIN * totals.inertia
        self._steps = self._steps + 1 if gaining and totals.moved else 0
        self._cost, self._means = cost, means
        if not self._steps:
            return None
        factor = min((self._steps + 1) / (self._steps + 4), 0.98)
        return overshoot(self._engine, totals, earlier, factor)

    def rest(self, failed: bool) -> None:
        self._steps = 0 if failed else self._steps


def as_stored(centers: np.ndarray, engine: Engine) -> np.ndarray:
    """Centres rounded to the precision in which users get them."""
    if engine.dtype == np.float32:
        centers = np.maximum(np.minimum(centers, FLOAT32_MAX), -FLOAT32_MAX).astype(np.float32)
    return dense(centers)


def for_metric(centers: np.ndarray, engine: Engine) -> np.ndarray:
    """Under the cosine metric, centres have length 1."""
    if not engine.unit:
        return centers
    centers = unit_rows(centers)
    centers[~centers.any(axis=1), 0] = 1
    return centers


def refill(engine: Engine, centers: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Put the centres of empty clusters on the farthest rows; say how far that moved them."""
    if np.count_nonzero(weights) == len(weights):
        return centers, 0.0
    empty = np.flatnonzero(weights == 0)
    rows = engine.farthest(len(empty))[1]
    empty, refilled = empty[: len(rows)], centers.copy()
    refilled[empty] = rows
    return refilled, float(np.square(rows - centers[empty]).sum())
