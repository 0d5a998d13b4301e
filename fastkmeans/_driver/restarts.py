"""Several runs from different starts, of which the one with the lowest J is kept."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._engines.base import Engine
from .lloyd import Iteration, Rules, Run
from .progress import Progress
from .sweeps import converge


class Best(NamedTuple):
    run: Run
    labels: Any
    restart_costs: tuple[float, ...]


def best_of(
    engine: Engine, start: Callable[[], Run], n_init: int, rules: Rules, progress: Progress
) -> Best:
    def report(record: Iteration, centers: np.ndarray) -> bool | None:
        progress.step(record.cost)
        return rules.callback(record, centers.astype(engine.dtype)) if rules.callback else None

    best, labels, costs = None, None, []
    for number in range(1, n_init + 1):
        run = start()
        progress.phase("Lloyd" if n_init == 1 else f"Lloyd, run {number} of {n_init}")
        run = converge(engine, run, rules._replace(callback=report))
        costs.append(run.totals.cost)
        if best is None or run.totals.cost < best.totals.cost:
            best, labels = run, engine.labels()
    assert best is not None
    return Best(best, labels, tuple(costs))
