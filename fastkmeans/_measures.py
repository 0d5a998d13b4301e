"""What can be said of rows, given centres: labels, distances and J."""

from typing import Any

import numpy as np

from ._driver.lloyd import begin
from ._inputs import Data
from ._kernels.direct import assign_few
from ._validation import center_array

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_FEW_CYCLES = 2**19  # what setting an engine up costs


def _is_plain(array: Any) -> bool:
    is_matrix = type(array) is np.ndarray and array.ndim == 2 and array.size > 0
    return is_matrix and array.dtype in _FLOATS and array.flags.c_contiguous and array.flags.aligned


def assign(
    X: Any,
    centers: Any,
    return_distances: bool = False,
    *,
    metric: str = "euclidean",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
) -> Any:
    """The int32 index of each row's nearest centre, the lowest on a tie.

    With `return_distances`, a pair: those labels, and the float64 squared distances.
    """
    if metric == "euclidean" and _is_plain(X) and _is_plain(centers):
        (n, d), (k, center_d) = X.shape, centers.shape
        few = n <= 4 or n * k * (d // 4 + 8) < _FEW_CYCLES
        if few and d == center_d and memory_limit is None and n_threads in (None, 1):
            labels, distances = np.empty(n, np.int32), np.empty(n)
            if assign_few(X.dtype, centers.dtype)(X, centers, labels, distances):
                return (labels, distances) if return_distances else labels
    data = Data(X, metric)
    centers = center_array(centers, "centers", data.d, data.unit)
    with data.opened(len(centers), None, n_threads, memory_limit) as engine:
        engine.assign(centers)
        return (engine.labels(), engine.distances()) if return_distances else engine.labels()


def cost(
    X: Any,
    centers: Any,
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
) -> float:
    """J of any centres: the weighted mean of each row's squared distance to the nearest one."""
    return totals(X, centers, sample_weight, metric, n_threads, memory_limit).cost


def totals(
    X: Any, centers: Any, sample_weight: Any, metric: str, n_threads: int | None, memory_limit: Any
) -> Any:
    data = Data(X, metric)
    centers = center_array(centers, "centers", data.d, data.unit)
    with data.opened(len(centers), sample_weight, n_threads, memory_limit) as engine:
        return begin(engine, centers, 1, rounded=False).totals


def transform(X: Any, centers: Any, metric: str, n_threads: int | None) -> Any:
    """The distance, not squared, from every row to every centre."""
    data = Data(X, metric)
    centers = center_array(centers, "centers", data.d, data.unit)
    with data.opened(len(centers), None, n_threads) as engine:
        return engine.transform(centers)
