"""Serial kernels to call from your own `@njit` code, inside `prange` or not, cached or not.

They release the GIL, and compile with the code that calls them. Arrays of points may have any real
type and layout. Distances are those of `fastkmeans.assign`, so labels agree with it exactly.
"""

import numba
import numpy as np

from ._kernels.direct import keep_alive, nearest_center, row_of
from ._kernels.jit import inline
from ._kernels.source import squared_distance

__all__ = ["assign", "nearest", "update"]

_kernel = numba.njit(nogil=True)
_NOT_FINITE = "a row or centre contains NaN, infinity, or a value whose square overflows"


@inline
def _check(X: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> None:
    if len(centers) == 0 or X.shape[1] != centers.shape[1] or len(labels) != len(X):
        raise ValueError("the shapes must be X (n, d), centers (k, d) with k > 0, and labels (n,)")


@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")
def _score(x: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> float:
    """All squared distances, with centres across the lanes; returns the least, or NaN."""
    scores[:] = 0
    for j in range(len(x)):
        for c in range(len(scores)):
            scores[c] += (columns[j, c] - x[j]) ** 2
    order, least, every = scores.view(np.int64), np.int64(2**63 - 1), 0.0
    for c in range(len(scores)):  # positive floats sort like their bits, and those vectorise
        least, every = min(least, order[c]), every + scores[c]
    return np.int64(least).view(np.float64) if every < np.inf else np.nan


@_kernel
def nearest(x: np.ndarray, centers: np.ndarray) -> tuple[int, float]:
    """The index of the centre nearest to the vector x, and its squared distance."""
    if len(centers) == 0 or len(x) != centers.shape[1]:
        raise ValueError("the shapes must be x (d,) and centers (k, d) with k > 0")
    point, rows = x.astype(np.float64), _as_floats(centers)
    label, distance, every = nearest_center(row_of(point), row_of(rows[0]), len(rows))
    keep_alive(point, rows)
    if not every < np.inf:
        raise ValueError(_NOT_FINITE)
    return label, distance


def _as_floats(centers: np.ndarray) -> np.ndarray:
    """C-contiguous float32 or float64, copied only if need be."""
    return np.ascontiguousarray(centers, np.float32 if centers.dtype == np.float32 else np.float64)


@numba.extending.overload(_as_floats)
def _compile_as_floats(centers):  # type: ignore[no-untyped-def]
    if centers.dtype in numba.types.real_domain:
        return lambda centers: np.ascontiguousarray(centers)
    return lambda centers: np.ascontiguousarray(centers.astype(np.float64))


@_kernel
def assign(X: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    """Write each row's nearest centre to `labels`; return the sum of the squared distances."""
    _check(X, centers, labels)
    rows, inertia = _as_floats(centers), 0.0
    columns = np.ascontiguousarray(rows.T).astype(np.float64)
    x, scores = np.empty(X.shape[1]), np.empty(len(rows))
    for i in range(len(X)):
        for j in range(len(x)):
            x[j] = X[i, j]
        limit, least = _score(x, columns, scores) * (1 + 1e-9), np.inf
        if not limit < np.inf:
            raise ValueError(_NOT_FINITE)
        for c in range(len(rows)):  # the scores are summed in another order than the distance
            if scores[c] <= limit:
                distance = squared_distance(row_of(x), row_of(rows[c]))
                if distance < least:
                    labels[i], least = c, distance
        inertia += least
    keep_alive(x, rows)
    return inertia


@_kernel
def update(X: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> float:
    """Move each of the floating-point `centers` to the mean of its rows, in place.

    A centre without rows stays. Returns the summed squared shift, which is 0 once Lloyd's method
    has converged.
    """
    _check(X, centers, labels)
    sums, sizes, shift = np.zeros(centers.shape), np.zeros(len(centers), np.int64), 0.0
    for i in range(len(X)):
        if not 0 <= labels[i] < len(centers):
            raise ValueError("a label is not the index of a centre")
        sizes[labels[i]] += 1
        for j in range(X.shape[1]):
            sums[labels[i], j] += X[i, j]
    for c in range(len(centers)):
        for j in range(X.shape[1] if sizes[c] else 0):
            before, centers[c, j] = np.float64(centers[c, j]), sums[c, j] / sizes[c]
            shift += (centers[c, j] - before) ** 2
    return shift
