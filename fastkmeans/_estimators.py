"""scikit-learn estimators, thin over the functions."""

import math
from typing import Any, Self

import numpy as np

from . import _measures
from . import _validation as check
from ._api import best_fit, kmeans, warn_if_empty
from ._batches import HeldBatch, hold
from ._driver import minibatch
from ._driver.lloyd import Iteration, Rules
from ._driver.progress import Progress
from ._engines.base import Engine, dense
from ._engines.samples import engine_for
from ._inputs import Data
from ._optional import require

require("sklearn", "sklearn")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data  # noqa: E402

_BY_BATCH = "labels_", "inertia_"


class _Base(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    cluster_centers_: np.ndarray
    labels_: Any
    metric: str
    n_threads: int | None
    memory_limit: int | str | None
    random_state: check.Seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _seed(self) -> Any:
        """None stands for NumPy's global state, as everywhere in scikit-learn."""
        return check_random_state(None) if self.random_state is None else self.random_state

    def _limits(self) -> dict[str, Any]:
        return {"n_threads": self.n_threads, "memory_limit": self.memory_limit}

    def _checked(self, X: Any, reset: bool = False) -> Data:
        if not (reset or hasattr(self, "cluster_centers_")):
            check_is_fitted(self, "cluster_centers_")
        data = Data(X, self.metric)
        self._check_columns(data, reset)
        return data

    def _check_columns(self, data: Data, reset: bool) -> None:
        """Record or compare the columns' count and names. scikit-learn is slow to find none."""
        named = hasattr(data.given, "columns") or hasattr(self, "feature_names_in_")
        if named or (not reset and data.d != getattr(self, "n_features_in_", data.d)):
            validate_data(self, data.header, reset=reset, skip_check_array=True)
        elif reset:
            self.n_features_in_ = data.d

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the labels."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if getattr(self, "compute_labels", True) else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to every centre."""
        return self.fit(X, sample_weight=sample_weight)._transform(X)

    def predict(self, X: Any) -> Any:
        """The index of each row's nearest centre."""
        data, limits = self._checked(X), self._limits()
        return _measures.assign(data, self.cluster_centers_, metric=self.metric, **limits)

    def transform(self, X: Any) -> Any:
        """The distance, not squared, from each row to every centre."""
        return self._transform(X)

    def _transform(self, X: Any) -> Any:
        data = self._checked(X)
        return _measures.transform(data, self.cluster_centers_, **self._limits())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X."""
        data, limits = self._checked(X), self._limits()
        return -_measures.totals(data, self.cluster_centers_, sample_weight, **limits).inertia


def _print_iteration(record: Iteration, _: np.ndarray) -> None:
    print(f"Iteration {record.number}: J = {record.cost:.6g}, {record.moved} rows moved")


class KMeans(_Base):
    """`fastkmeans.kmeans` with the parameters, methods and attributes of scikit-learn's KMeans.

    `algorithm` and `copy_x` change nothing: every engine gives Lloyd's result, and none writes X.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: check.Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        effort: str = "normal",
        metric: str = "euclidean",
        n_threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.copy_x, self.algorithm = random_state, copy_x, algorithm
        self.effort, self.metric = effort, metric
        self.n_threads, self.memory_limit = n_threads, memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X. `y` is ignored."""
        check.one_of(self.algorithm, "algorithm", ("lloyd", "elkan"))
        data = Data(X, self.metric)
        result = kmeans(
            data,
            self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            effort=self.effort,
            sample_weight=sample_weight,
            random_state=self._seed(),
            callback=_print_iteration if self.verbose else None,
            **self._limits(),
        )
        self._check_columns(data, reset=True)
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self.inertia_, self.n_iter_ = result.inertia, result.n_iter
        return self


class MiniBatchKMeans(_Base):
    """k-means from small batches, with the interface of scikit-learn's MiniBatchKMeans.

    Any positive `reassignment_ratio` lets a stream that reaches new ground join two close clusters
    to free a centre; 0 forbids that.
    """

    _held: HeldBatch | None = None
    _spare: HeldBatch | None = None  # the one before, so that a refused batch overwrites nothing
    _unlabelled: np.ndarray | None = None  # the centres for which `labels_` is still to be found

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: check.Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        n_threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters, self.init, self.max_iter = n_clusters, init, max_iter
        self.batch_size, self.verbose, self.compute_labels = batch_size, verbose, compute_labels
        self.random_state, self.tol, self.max_no_improvement = random_state, tol, max_no_improvement
        self.init_size, self.n_init, self.reassignment_ratio = init_size, n_init, reassignment_ratio
        self.metric, self.n_threads, self.memory_limit = metric, n_threads, memory_limit

    def _first_stream(
        self, data: Data, engine: Engine, k: int, rng: np.random.Generator
    ) -> minibatch.Stream:
        """Centres fitted to the first rows, or given ones as they are."""
        joins = check.non_negative(self.reassignment_ratio, "reassignment_ratio") > 0
        rules = Rules(10 if isinstance(self.init, str) else 0, min_gain=5e-3)
        best = best_fit(
            data, engine, k, self.init, self.n_init, "quick", rules, rng, Progress(False)
        )
        return minibatch.Stream(
            best.run.centers.astype(engine.dtype), np.zeros(k), 0 if joins else math.inf
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from random batches of X until J stops falling, then label all rows."""
        data, rng = Data(X, self.metric), check.generator(self._seed())
        k = check.cluster_count(self.n_clusters, data.n)
        size = min(check.whole_number(self.batch_size, "batch_size"), data.n)
        first_size = max(3 * size, 32 * k)
        if self.init_size is not None:
            first_size = max(check.whole_number(self.init_size, "init_size"), 3 * k)
        patience = math.inf
        if self.max_no_improvement is not None:
            patience = max(check.whole_number(self.max_no_improvement, "max_no_improvement", 0), 1)
        rules = Rules(
            check.whole_number(self.max_iter, "max_iter"), check.non_negative(self.tol, "tol"), 2e-3
        )
        with data.opened(k, sample_weight, **self._limits()) as engine:
            first = engine_for(minibatch.draw(engine, first_size, rng), data.unit) or engine
            stream = minibatch.step(first, self._first_stream(data, first, k, rng))[0]
            stream, n_steps = minibatch.learn(engine, stream, size, rules, patience, rng)
            run = minibatch.finish(engine, stream.centers)
            self._check_columns(data, reset=True)
            self._masses, self._cheapest_merge = stream[1:]
            self._held = self._spare = self._unlabelled = None
            self.cluster_centers_ = run.centers.astype(engine.dtype)
            self.n_steps_, self.n_iter_ = n_steps, -(-n_steps * size // data.n)
            self.inertia_ = run.totals.inertia
            if self.compute_labels:
                self.labels_ = engine.labels()
        warn_if_empty(run.totals)
        if self.verbose:
            print(f"{n_steps} batches of {size} rows: J = {run.totals.cost:.6g}")
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch. The first must have at least `n_clusters` rows."""
        fitted = hasattr(self, "cluster_centers_")
        data = self._checked(X, reset=not fitted)
        k = len(self.cluster_centers_) if fitted else check.cluster_count(self.n_clusters, data.n)
        held = None
        if fitted and sample_weight is None and self.memory_limit is None:
            held = hold(data, self.metric, self._spare)
        with (held or data).opened(k, sample_weight, **self._limits()) as engine:
            if fitted:
                stream = minibatch.Stream(self.cluster_centers_, self._masses, self._cheapest_merge)
            else:
                stream = self._first_stream(data, engine, k, check.generator(self._seed()))
            stream = minibatch.step(engine, stream, 1 + bool(self.compute_labels and not held))[0]
            self.cluster_centers_, self._masses, self._cheapest_merge = stream
            self.n_steps_ = self.n_steps_ + 1 if fitted else 1
            self._held, self._spare, self._unlabelled = held, self._held, None
            if self.compute_labels and held:
                self._unlabelled = stream.centers.astype(np.float64)
                for name in _BY_BATCH:
                    self.__dict__.pop(name, None)
            elif self.compute_labels:
                self._label(engine, dense(stream.centers))
        return self

    def _label(self, engine: Engine, centers: np.ndarray) -> None:
        self.inertia_, self.labels_ = engine.relabel(centers).inertia, engine.labels()

    def __getattr__(self, name: str) -> Any:
        """Few streams read each batch's labels, so a held batch gets them only on request."""
        if name not in _BY_BATCH or self._held is None or self._unlabelled is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        with (
            self._held.lock,
            self._held.opened(len(self._unlabelled), None, self.n_threads) as engine,
        ):
            self._label(engine, self._unlabelled)
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        getattr(self, "labels_", None)
        return {**super().__getstate__(), "_held": None, "_spare": None, "_unlabelled": None}
