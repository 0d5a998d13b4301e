"""Help with choosing K."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _validation as check
from ._api import as_result
from ._driver.choosing import calinski_harabasz, growing_fits, suggest
from ._driver.lloyd import Rules, begin
from ._driver.progress import Progress
from ._driver.reduction import representative_sample
from ._driver.restarts import best_of
from ._inputs import Data
from ._result import KMeansResult


@dataclass(frozen=True, eq=False)
class KChoice:
    """The evidence for each K, and a suggestion. Printing it gives a table."""

    ks: np.ndarray
    costs: np.ndarray  # J; for a large X, estimated on a sample
    calinski_harabasz: np.ndarray  # higher is better; NaN for K = 1
    silhouette: np.ndarray  # the simplified one, from distances to centres; likewise
    k: int | None  # None if X shows no clusters
    reason: str
    model: KMeansResult | None = field(repr=False)  # a fit of all rows with `k` clusters

    def __str__(self) -> str:
        lines = [f"{'K':>5} {'J':>12} {'Calinski-Harabasz':>18} {'silhouette':>11}"]
        for row in zip(self.ks, self.costs, self.calinski_harabasz, self.silhouette, strict=True):
            line = "{:5} {:12.6g} {:18.6g} {:11.3f}".format(*row).replace("nan", "  -")
            lines.append(line + "  <- suggested" * int(row[0] == self.k))
        verdict = "No K is suggested" if self.k is None else f"Suggested K = {self.k}"
        return "\n".join([*lines, f"{verdict}: {self.reason}."])


def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    random_state: check.Seed = None,
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool = False,
) -> KChoice:
    """Fit each K in `ks`, such as `range(2, 30)`, and suggest one. Options are as for `kmeans`."""
    data, rng = Data(X, metric), check.generator(random_state)
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must be the values of K to try, such as range(2, 30), not {ks!r}")
    tried = sorted({check.cluster_count(k, data.n, "K") for k in ks})
    if not tried:
        raise ValueError("ks is empty: give the values of K to try, such as range(2, 30)")
    with (
        data.opened(tried[-1], sample_weight, n_threads, memory_limit, True) as engine,
        contextlib.closing(Progress(progress)) as bar,
    ):
        sample = representative_sample(engine, tried[-1], max(128 * tried[-1], 8192), rng)
        fits = list(growing_fits(sample, data.unit, tried, rng, bar))
        costs, unexplained, silhouette = np.array([fit[1:] for fit in fits]).T
        scores = calinski_harabasz(unexplained, np.array(tried), data.n)
        bar.phase("gap test")
        (k, reason), model = suggest(sample, data.unit, tried, scores, silhouette, rng), None
        if k is not None:
            run = begin(engine, fits[tried.index(k)].centers, 100)
            best = best_of(engine, lambda: run, 1, Rules(300, 1e-4, momentum=True), bar)
            model = as_result(data, engine, best)
    return KChoice(np.array(tried), costs, scores, silhouette, k, reason, model)
