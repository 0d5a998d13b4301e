"""Fitting: `kmeans` and `kmeans_plusplus`."""

import contextlib
import sys
import warnings
from typing import Any

import numpy as np

from . import _validation as check
from ._driver import seeding
from ._driver.lloyd import Callback, Rules, Run, begin
from ._driver.progress import Progress
from ._driver.reduction import representative_sample
from ._driver.restarts import Best, best_of
from ._driver.search import EFFORTS
from ._driver.start import searched_start
from ._engines.base import Engine, Totals
from ._inputs import Data, column_names
from ._result import KMeansResult


def kmeans(
    X: Any,
    n_clusters: int,
    *,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    effort: str = "normal",
    sample_weight: Any = None,
    metric: str = "euclidean",
    random_state: check.Seed = None,
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool = False,
    callback: Callback | None = None,
) -> KMeansResult:
    """Cluster the rows of X so that J, the mean squared distance to the own centre, is low.

    Args:
        X: Rows of real numbers: an array, list, data frame, SciPy sparse matrix, memory map, HDF5
            or Zarr array, or Dask array or data frame. It is never written.
        n_clusters: K, from 1 to the number of rows.
        init: "k-means++" seeds and then searches for better centres. "random" (distinct rows), an
            array of centres, or a function `(X, n_clusters, random_state)` runs plain Lloyd.
        n_init: Runs, of which the lowest J is kept. "auto" is 10 for "random" or a function,
            else 1. An array always runs once.
        max_iter: The most Lloyd iterations on all rows, per run.
        tol: Stop once the summed squared shift of the centres is at most this times the mean
            variance of the columns. 0 runs until no label changes.
        effort: "quick", "normal" or "thorough"; it shapes `init="k-means++"` only.
        sample_weight: One weight per row, not negative.
        metric: "euclidean", or "cosine" to cluster the rows' directions.
        random_state: A seed, `Generator` or `RandomState`. None draws a fresh seed.
        n_threads: By default, as many as this process is allowed. It never changes the result.
        memory_limit: Working memory beyond X and the labels, in bytes or like "2GB".
        progress: Show a progress bar on stderr.
        callback: Gets each `Iteration` and its moved centres. Returning True stops that run.
    """
    data, rng = Data.of(X, metric), check.generator(random_state)
    k = check.cluster_count(n_clusters, data.n)
    check.one_of(effort, "effort", EFFORTS)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function, not {callback!r}")
    rules = Rules(
        max_iter=check.whole_number(max_iter, "max_iter"),
        tol=check.non_negative(tol, "tol"),
        callback=callback,
    )
    with (
        data.opened(k, sample_weight, n_threads, memory_limit, max_iter >= 3) as engine,
        contextlib.closing(Progress(progress)) as bar,
    ):
        best = best_fit(data, engine, k, init, n_init, effort, rules, rng, bar)
        return as_result(data, engine, best)


def best_fit(
    data: Data,
    engine: Engine,
    k: int,
    init: Any,
    n_init: Any,
    effort: str,
    rules: Rules,
    rng: np.random.Generator,
    progress: Progress,
) -> Best:
    searched, n_runs = _is_searched(init), _run_count(n_init, init)
    passes = n_runs * (rules.max_iter + 1)

    def start() -> Run:
        if searched:
            return searched_start(engine, k, EFFORTS[effort], rng, progress)
        return begin(engine, _plain_start(data, engine, k, init, rng), passes)

    if searched:
        min_gain = rules.min_gain or EFFORTS[effort].final_gain(engine, k)
        rules = rules._replace(min_gain=min_gain, momentum=True)
    return best_of(engine, start, n_runs, rules, progress)


def _is_searched(init: Any) -> bool:
    return isinstance(init, str) and check.one_of(init, "init", ("k-means++", "random")) != "random"


def _run_count(n_init: Any, init: Any) -> int:
    is_random = callable(init) or (isinstance(init, str) and init == "random")
    if isinstance(n_init, str):
        check.one_of(n_init, "n_init, unless a whole number,", ["auto"])
        return 10 if is_random else 1
    count = check.whole_number(n_init, "n_init")
    return count if is_random or isinstance(init, str) else 1


def _plain_start(
    data: Data, engine: Engine, k: int, init: Any, rng: np.random.Generator
) -> np.ndarray:
    """The centres of "random", of a function or of an array."""
    if isinstance(init, str):
        return seeding.random_rows(engine, k, rng)
    if callable(init):
        init = init(data.array, k, random_state=np.random.RandomState(rng.integers(2**32)))
    centers = check.center_array(init, "init", engine.d, engine.unit, k)
    if np.abs(centers).max() > np.finfo(engine.dtype).max:
        raise ValueError(f"init has a value too large for {engine.dtype}, the type of X's centres")
    return centers


def warn_if_empty(totals: Totals, stacklevel: int = 3) -> None:
    if not totals.weights.all():
        # Programs that use scikit-learn filter its kind of UserWarning.
        kind = getattr(sys.modules.get("sklearn.exceptions"), "ConvergenceWarning", UserWarning)
        message = (
            f"X has only {np.count_nonzero(totals.weights)} distinct rows of positive weight, "
            f"fewer than n_clusters={len(totals.weights)}, so the other clusters are empty"
        )
        warnings.warn(message, kind, stacklevel=stacklevel)


def as_result(data: Data, engine: Engine, best: Best) -> KMeansResult:
    run, totals = best.run, best.run.totals
    warn_if_empty(totals, 4)
    return KMeansResult(
        centers=run.centers.astype(engine.dtype),
        labels=best.labels,
        cost=totals.cost,
        inertia=totals.inertia,
        sizes=totals.sizes,
        stop_reason=run.stop_reason,
        history=run.history,
        restart_costs=best.restart_costs,
        metric="cosine" if engine.unit else "euclidean",
        metadata={"feature_names": names} if (names := column_names(data.given)) else {},
    )


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    n_local_trials: int | None = None,
    sample_weight: Any = None,
    metric: str = "euclidean",
    random_state: check.Seed = None,
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Greedy k-means++: K rows of X as starting centres, and their row numbers.

    Each is the best of `n_local_trials` draws by squared distance (default: 2 + ln K, but at least
    8; 1 is the original method). A large X is first reduced to a weighted sample, in one pass.
    """
    data, rng = Data(X, metric), check.generator(random_state)
    k = check.cluster_count(n_clusters, data.n)
    n_trials = max(seeding.default_trials(k), 8)
    if n_local_trials is not None:
        n_trials = check.whole_number(n_local_trials, "n_local_trials")
    with data.opened(k, sample_weight, n_threads, memory_limit) as engine:
        sample = representative_sample(engine, k, seeding.pool_rows(engine, k), rng)
        rows = seeding.plusplus(sample, k, n_trials, rng)
        if not len(rows):
            raise ValueError("every row of X has weight 0, or is all zeros and so has no direction")
        if len(rows) < k:
            warnings.warn(
                f"found only {len(rows)} distinct rows, so some centres repeat", stacklevel=2
            )
            rows = np.resize(rows, k)
        return seeding.as_centers(sample, rows, k).astype(engine.dtype), sample.indices[rows]
