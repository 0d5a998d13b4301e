"""From whatever users pass as X to the engine that reads it in place."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._engines import dense, sparse
from ._engines.base import Engine
from ._engines.merged import BYTES_PER_ROW, merge_if_it_pays
from ._engines.rows import Rows, center_dtype, is_readable, readable
from ._engines.streamed import StreamedRows, window_bytes
from ._kernels.threads import use_threads
from ._memory import check_enough, working_memory
from ._validation import check_dtype, is_cosine, real_array, row_weights, whole_number

MAX_FEATURES = 2**21  # for dense rows; beyond it, float32 sums bound nothing
MAX_SPARSE_FEATURES = 2**31 - 1
_SMALL_CELLS = 2**17  # gathering this many values in one array is quicker than reading them apart


class Columns:
    """A matrix whose columns are separate arrays, such as a table reader returns."""

    def __init__(self, columns: list[np.ndarray]) -> None:
        self.T = columns
        self.shape = len(columns[0]), len(columns)

    @property
    def blocks(self) -> list[np.ndarray]:
        return [column[:, None] for column in self.T]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Columns:
        return Columns([column[rows] for column in self.T])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.stack(self.T, axis=1, dtype=dtype)


def _library(X: Any) -> str:
    return type(X).__module__.partition(".")[0]


def column_names(X: Any) -> list[str] | None:
    """Those of a data frame, if they are all text."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 1:
        raise ValueError(
            f"X must be 2-D, not 1-D of shape {shape}. Reshape your data with X.reshape(-1, 1) "
            "if it is one column, or X.reshape(1, -1) if it is one row"
        )
    if len(shape) != 2:
        raise ValueError(f"X must be 2-D (rows, columns), not of shape {shape}")
    if 0 in shape:
        what = "rows: 0 sample(s)" if shape[0] == 0 else "columns: 0 feature(s)"
        raise ValueError(f"X has no {what} (shape={shape}) while a minimum of 1 is required.")


def _column(series: Any, name: Any) -> np.ndarray:
    """One column of a data frame. Missing cells become NaN, which the engines report."""
    nullable = (
        not isinstance(series.dtype, np.dtype) and getattr(series.dtype, "kind", "O") in "biuf"
    )
    values = series.to_numpy(np.float64, na_value=np.nan) if nullable else series.to_numpy()
    values = real_array(values, f"column {name!r} of X")
    if values.ndim > 1:
        raise TypeError(
            f"column {name!r} of X holds several values in a cell: spread them over columns, "
            f"or pass X[{name!r}].to_numpy()"
        )
    return readable(values)[:, None]


def _is_frame(X: Any) -> bool:
    return (hasattr(X, "iloc") or hasattr(X, "get_columns")) and hasattr(X, "columns")


def _frame_blocks(frame: Any) -> list[np.ndarray]:
    if isinstance(frame, Columns):
        return frame.blocks
    if _library(frame) == "polars":
        return [_column(series, series.name) for series in frame.get_columns()]
    corner = frame.iloc[:1].to_numpy()
    if is_readable(corner.dtype) and np.may_share_memory(corner, frame.iloc[:1].to_numpy()):
        return [frame.to_numpy()]  # a view, as the frame is one block
    return [_column(series, name) for name, series in frame.items()]


class Data:
    """X with its shape and type checked. Its values are checked as the engine meets them."""

    def __init__(self, X: Any, metric: str) -> None:
        self.unit, self.kind = is_cosine(metric), "blocks"
        self.given = X
        self.values: Any = X
        if _library(X) in ("dask", "dask_expr"):
            from ._engines.dask import as_dask_array

            self.kind, self.values = "dask", as_dask_array(X)
        elif hasattr(X, "tocsr"):
            self.kind = "sparse"
        elif isinstance(X, Columns) or _is_frame(X):
            _check_shape(X.shape)
            self.values = blocks = _frame_blocks(X)
            if math.prod(X.shape) <= _SMALL_CELLS:
                dtype = center_dtype([block.dtype for block in blocks])
                self.values = [np.ascontiguousarray(np.hstack(blocks, dtype=dtype))]
        elif self._is_sliced(X):
            self.kind = "streamed"
        else:
            self.values = X = real_array(X, "X")
            self.kind, self.values = ("blocks", [X]) if is_readable(X.dtype) else ("streamed", X)
        shape = tuple(X.shape if self.kind == "blocks" else self.values.shape)
        _check_shape(shape)
        if self.kind != "blocks":
            check_dtype(self.values.dtype, "X")
        self.n, self.d = map(int, shape)
        if self.d > (most := MAX_SPARSE_FEATURES if self.kind == "sparse" else MAX_FEATURES):
            raise ValueError(f"X has {self.d} columns; such rows may have up to {most}")

    @classmethod
    def of(cls, X: Any, metric: str) -> Data:
        return X if isinstance(X, cls) else cls(X, metric)

    @property
    def header(self) -> Any:
        """Something with the columns of X, from which scikit-learn can take names and count."""
        if not hasattr(self.given, "columns"):
            return np.empty((1, self.d), bool)
        return self.given._meta_nonempty if self.kind == "dask" else self.given

    @property
    def array(self) -> Any:
        """X for a user's function. Lists and frames in memory become an array."""
        if self.kind != "blocks":
            return self.values
        return self.values[0] if len(self.values) == 1 else np.hstack(self.values)

    @staticmethod
    def _is_sliced(X: Any) -> bool:
        has_type = isinstance(getattr(X, "dtype", None), np.dtype) and X.dtype != object
        return (
            has_type
            and not isinstance(X, np.ndarray)
            and hasattr(X, "shape")
            and hasattr(X, "__getitem__")
        )

    def engine(
        self, sample_weight: Any, memory_limit: Any, k: int, many_passes: bool, lazy: bool
    ) -> Engine:
        n, d, unit = self.n, self.d, self.unit
        if self.kind == "dask":
            from ._engines.dask import dask_engine

            return dask_engine(self.values, sample_weight, unit, memory_limit, k, lazy)
        weights = row_weights(sample_weight, n)
        if self.kind == "sparse":
            check_enough(memory_limit, least := sparse.least_bytes(self.values, k))
            return sparse.Sparse(self.values, weights, unit, working_memory(memory_limit, least))
        wanted = 0 if lazy and self.kind == "blocks" else n * (2 * d + 48)  # one pass keeps nothing
        memory, least = working_memory(memory_limit, wanted), dense.least_bytes(n, d, k)
        if self.kind == "streamed":
            check_enough(memory_limit, max(least * 4 / 3, least + window_bytes(self.values, 0)))
            return dense.Dense(StreamedRows(self.values, weights, unit, memory), memory)
        check_enough(memory_limit, least)
        rows = Rows(self.values, weights, unit)
        merged = many_passes and memory > least + n * BYTES_PER_ROW and merge_if_it_pays(rows)
        return merged or dense.Dense(rows, memory)

    @contextlib.contextmanager
    def opened(
        self,
        k: int,
        sample_weight: Any = None,
        n_threads: int | None = None,
        memory_limit: Any = None,
        many_passes: bool = False,
        lazy: bool = False,
    ) -> Iterator[Engine]:
        """An engine on X for up to k clusters, and the threads that it may use.

        A `lazy` caller asks only for results by row, which Dask can leave uncomputed.
        """
        with use_threads(None if n_threads is None else whole_number(n_threads, "n_threads")):
            engine = self.engine(sample_weight, memory_limit, k, many_passes, lazy)
            try:
                if not engine.total_weight > 1e-100:
                    raise ValueError(
                        "the weights are all zero, or sum to under 1e-100"
                        + ", leaving out rows that are all zeros" * self.unit
                    )
                yield engine
            finally:
                engine.close()
