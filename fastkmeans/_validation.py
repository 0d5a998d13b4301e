"""Checks of everything that users pass, apart from X itself."""

import math
import numbers
import re
from typing import Any

import numpy as np

from ._engines.base import dense
from ._engines.rows import check_values, unit_rows

Seed = int | np.random.Generator | np.random.RandomState | None
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def non_negative(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return float(value)


def one_of(value: Any, name: str, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def is_cosine(metric: Any) -> bool:
    return one_of(metric, "metric", ("euclidean", "cosine")) == "cosine"


def cluster_count(value: Any, n_rows: int, name: str = "n_clusters") -> int:
    k = whole_number(value, name)
    if k > n_rows:
        raise ValueError(f"{name}={k} is more than the rows of X (n_samples={n_rows})")
    return k


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(int(random_state.random_sample() * 2**53))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(whole_number(random_state, "random_state", 0))


def byte_count(limit: Any) -> float:
    """A number of bytes, or text such as "2GB" or "1.5 GiB"."""
    if not isinstance(limit, str):
        return non_negative(limit, "memory_limit")
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", limit.strip().lower())
    if not parts:
        raise ValueError(f"memory_limit must be bytes, or text like '2GB', not {limit!r}")
    return float(parts[1]) * (1024 if parts[3] else 1000) ** _UNITS[parts[2] or ""]


def check_dtype(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds {dtype}")
    if dtype.kind not in "biuf":
        what = "text" if dtype.kind in "SUT" else dtype
        raise TypeError(f"{name} must hold real numbers, not {what}")


def real_array(values: Any, name: str) -> np.ndarray:
    """An array of real numbers; one that already is such is not copied."""
    if np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise ValueError(f"{name} has a masked cell in row {row}: fill it or drop the row")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the rows of {name} must all have the same length: {error}") from error
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers, not a {type(values).__name__}")
    if array.dtype == object:
        for position, value in enumerate(array.flat):
            if isinstance(value, str | bytes):
                row = position // (array.size // len(np.atleast_1d(array)))
                raise TypeError(f"{name} must hold real numbers, but row {row} has text: {value!r}")
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}") from error
    check_dtype(array.dtype, name)
    return array


def check_weight_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {shape}, but X has {n_rows} rows")


def row_weights(values: Any, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    if values is None:
        return None
    weights = real_array(values, "sample_weight")
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    check_weight_shape(weights.shape, n_rows)
    weights = np.require(weights, np.float64, ["C", "A"])
    if not 0 <= weights.min() <= weights.max() <= 1e100:
        row = np.argmin((weights >= 0) & (weights <= 1e100))
        fault = "negative" if weights[row] < 0 else "not a number up to 1e100"
        raise ValueError(f"sample_weight is {fault} in row {first_row + row}: {weights[row]}")
    return weights


def center_array(values: Any, name: str, d: int, unit: bool, k: int | None = None) -> np.ndarray:
    """Centres as the engines take them. Under the cosine metric, their lengths become 1."""
    centers = real_array(values.toarray() if hasattr(values, "toarray") else values, name)
    if centers.ndim != 2 or centers.shape != (k or len(centers) or 1, d):
        raise ValueError(
            f"{name} has shape {centers.shape}, but must be ({k or 'n_clusters'}, {d}): "
            f"a row for each cluster, and a column for each of the {d} columns of X"
        )
    check_values(centers, name, unit=unit)
    centers = dense(centers)
    if not unit:
        return centers
    if not centers.any(axis=1).all():
        raise ValueError(
            f"row {centers.any(axis=1).argmin()} of {name} is zero: it has no direction"
        )
    with np.errstate(over="ignore"):  # rescaling a fitted centre would change its last digit
        fitted = np.abs(np.einsum("ij,ij->i", centers, centers) - 1) < 3e-7
    return np.where(fitted[:, None], centers, unit_rows(centers))
