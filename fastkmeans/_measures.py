"""What can be said of rows, given centres: labels, distances and J."""

from typing import Any

import numpy as np

from ._driver.lloyd import begin
from ._engines.base import Totals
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
    rows = X.given if type(X) is Data else X
    if metric == "euclidean" and _is_plain(rows) and _is_plain(centers):
        (n, d), (k, center_d) = rows.shape, centers.shape
        few = n <= 4 or n * k * (d // 4 + 8) < _FEW_CYCLES
        if few and d == center_d and memory_limit is None and n_threads in (None, 1):
            labels, distances = np.empty(n, np.int32), np.empty(n)
            if assign_few(rows.dtype, centers.dtype)(rows, centers, labels, distances):
                return (labels, distances) if return_distances else labels
    data = Data.of(X, metric)
    centers = center_array(centers, "centers", data.d, data.unit)
    with data.opened(len(centers), None, n_threads, memory_limit, lazy=True) as engine:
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
    return totals(Data(X, metric), centers, sample_weight, n_threads, memory_limit).cost


def totals(
    data: Data, centers: Any, sample_weight: Any, n_threads: int | None, memory_limit: Any
) -> Totals:
    centers = center_array(centers, "centers", data.d, data.unit)
    with data.opened(len(centers), sample_weight, n_threads, memory_limit) as engine:
        return begin(engine, centers, 1, rounded=False).totals


def transform(data: Data, centers: Any, n_threads: int | None, memory_limit: Any) -> Any:
    """The distance, not squared, from every row to every centre."""
    centers = center_array(centers, "centers", data.d, data.unit)
    with data.opened(len(centers), None, n_threads, memory_limit, lazy=True) as engine:
        return engine.transform(centers)
