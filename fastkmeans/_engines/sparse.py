"""The engine for SciPy sparse rows, which are never made dense."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._kernels import sparse as kernels
from .._kernels.accumulate import N_FIGURES, WEIGHTS
from .._kernels.buffers import aligned, padded
from .._kernels.jit import Kernel
from .._kernels.machine import WIDE
from .._kernels.threads import Scratch, launch, thread_count
from .base import BLOCK_ROWS, MANY_PASSES, LocalEngine, Totals
from .rows import (
    SMALLEST_SPREAD,
    bad_value,
    center_dtype,
    dtype_code,
    first_bad,
    is_readable,
    too_close,
    unit_noise,
)


def least_bytes(matrix: Any, k: int) -> int:
    """Arrays by row, by entry (a copy, unless it is plain CSR) and by centre, and a few tables."""
    (n, d), plain = matrix.shape, matrix.format == "csr" and matrix.has_canonical_format
    by_column = 24 * k + 4 * padded(k, kernels.LANES) + 24 * thread_count()
    return 48 * n + (1 if plain else 32) * matrix.nnz + by_column * d + 2**24


def _as_csr(matrix: Any, unit: bool) -> Any:
    """CSR with sound indices, no column twice in a row, and finite values."""
    csr = matrix.tocsr()
    if csr.nnz and not 0 <= csr.indices.min() <= csr.indices.max() < csr.shape[1]:
        raise ValueError(f"X has a column index outside 0..{csr.shape[1] - 1}")
    if not (csr.has_canonical_format and is_readable(csr.dtype)):
        csr = csr.astype(csr.dtype if is_readable(csr.dtype) else center_dtype([csr.dtype]))
        csr.sum_duplicates()
    if bad := first_bad(csr.data[: csr.nnz], unit):
        row = csr.indptr.searchsorted(bad[0], "right") - 1
        raise bad_value(csr.data[bad], "X", row, csr.indices[bad])
    return csr


def _reduce_rows(function: np.ufunc, csr: Any, values: np.ndarray) -> np.ndarray:
    out, filled = np.zeros(csr.shape[0]), np.flatnonzero(np.diff(csr.indptr))
    out[filled] = function.reduceat(values[: csr.nnz], csr.indptr[filled]) if len(filled) else 0
    return out


def row_squares(csr: Any) -> np.ndarray:
    return _reduce_rows(np.add, csr, np.square(csr.data, dtype=np.float64))


def _new_row(longest: int, d: int, width: int) -> kernels.SparseRow:
    sums, masses, spare = aligned((3, padded(d, WIDE)), np.float64)
    return kernels.SparseRow(
        values=aligned((longest + WIDE,), np.float64),
        scaled=aligned((longest + WIDE,)),
        scores=aligned((width,)),
        members=np.empty(kernels.MOST_MEMBERS + 8, np.int32),
        sums=sums,
        masses=masses,
        spare=spare,
    )


class Sparse(LocalEngine):
    def __init__(
        self, matrix: Any, weights: np.ndarray | None, unit: bool, memory: float = np.inf
    ) -> None:
        self._csr = csr = _as_csr(matrix, unit)
        (self.n, self.d), self.sample_bytes = csr.shape, memory / 4
        self.dtype, self.unit = center_dtype([csr.dtype]), unit
        self.weights = np.ones(self.n) if weights is None else weights
        self._zero_rows = np.empty(0, np.intp)
        if unit:
            directed = _reduce_rows(np.logical_or, csr, csr.data != 0)
            self._zero_rows, self.weights = np.flatnonzero(directed == 0), self.weights * directed
        self.total_weight, self.row_cycles = float(self.weights.sum()), 4 * csr.nnz / self.n + 8
        self._data = data = np.ascontiguousarray(csr.data)
        peak = max(abs(float(data.max())), abs(float(data.min()))) if csr.nnz and not unit else 1
        self.noise = unit_noise(self.dtype) if unit else 0.0
        if 0 < peak < SMALLEST_SPREAD:
            raise too_close(peak)
        columns = np.ascontiguousarray(csr.indices)
        self._job = kernels.SparseJob(
            starts=csr.indptr.astype(np.int64),
            columns=columns.view(np.int32),
            column_step=columns.itemsize // 4,
            data=data.ctypes.data,
            dtype=dtype_code(data.dtype),
            itemsize=data.itemsize,
            unit=unit,
            narrow=self.dtype == np.float32,
            read=kernels.read.address,
            weights=self.weights,
            scale=2.0 ** -max(np.frexp(peak)[1], -400),
        )
        self._longest = int(np.diff(csr.indptr).max())

    def start(self, centers: np.ndarray, passes: int = MANY_PASSES) -> None:
        job, k, width = self._job, len(centers), padded(len(centers), kernels.LANES)
        job.table, job.labels = aligned((self.d, width)), np.full(self.n, -1, np.int32)
        job.scaled_squares = np.full(width, np.inf, np.float32)
        job.squares, job.nonzeros = np.empty(k), np.empty(k, np.int64)
        self._rows = Scratch(_new_row, self._longest, self.d, width)

    def _measure_centers(self, centers: np.ndarray) -> None:
        self._job.centers = centers
        launch(kernels.measure_centers, self._job, None, len(centers), centers.size)

    def _launch_on_rows(self, kernel: Kernel, n_centers: int) -> None:
        cycles = self.n * self.row_cycles * (1 + n_centers / 32)
        launch(kernel, self._job, self._rows, -(-self.n // kernels.ROWS_PER_TASK), cycles)

    def _label(self, centers: np.ndarray) -> None:
        job, n_tasks = self._job, -(-self.d // kernels.COLUMNS_PER_TASK)
        self._measure_centers(centers)
        launch(kernels.pack_columns, job, None, n_tasks, 3 * centers.size)
        job.labels = np.full(padded(self.n, kernels.LANES), -1, np.int32)
        self._launch_on_rows(kernels.relabel, len(centers))
        job.labels[self._zero_rows] = 0

    def assign(self, centers: np.ndarray) -> None:
        self.start(centers)
        self._label(centers)

    def relabel(self, centers: np.ndarray) -> Totals:
        job, k, before = self._job, len(centers), self.labels()
        self._label(centers)
        job.means, job.figures = np.empty(centers.shape), np.empty((N_FIGURES, k))
        launch(kernels.accumulate, job, self._rows, k, self.n * self.row_cycles + 4 * centers.size)
        moved = np.count_nonzero((self.labels() != before) & (job.weights > 0))
        counts = np.array([k - np.count_nonzero(job.figures[WEIGHTS]), 0, moved])
        return Totals(job.means, job.figures, np.append(job.figures.sum(axis=1), counts).tolist())

    def labels(self) -> np.ndarray:
        return self._job.labels[: self.n]

    def scatter(self) -> float:
        whole, origin = Sparse(self._csr, self.weights, self.unit), np.zeros((1, self.d))
        whole.start(origin)
        inertia = whole.relabel(whole.relabel(origin).means).inertia
        # Under the cosine metric that is measured from the mean scaled to length 1.
        return inertia * (1 - self.unit * inertia / (4 * self.total_weight))

    @staticmethod
    def _unit(csr: Any) -> Any:
        csr = csr.astype(np.float64)
        peaks = _reduce_rows(np.maximum, csr, np.abs(csr.data))
        csr.data /= np.where(peaks > 0, peaks, 1).repeat(np.diff(csr.indptr))
        csr.data /= np.maximum(np.sqrt(row_squares(csr)), 0.5).repeat(np.diff(csr.indptr))
        return csr

    def take(self, indices: np.ndarray) -> Any:
        rows = self._csr[indices]
        return (self._unit(rows) if self.unit else rows).astype(self.dtype, copy=False)

    def transform(self, centers: np.ndarray) -> np.ndarray:
        job, k = self._job, len(centers)
        self.start(centers)
        self._measure_centers(centers)
        job.distances, job.wide_table = np.empty((self.n, k)), np.zeros((self.d, padded(k, WIDE)))
        job.wide_table[:, :k] = centers.T
        self._launch_on_rows(kernels.measure_all, 4 * k)
        return job.distances.astype(self.dtype, copy=False)

    def _distance_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        self._job.distances = distances = np.empty((self.n, 1))
        self._launch_on_rows(kernels.measure, 1)
        distances[self._zero_rows] = 1
        for start in range(0, self.n, BLOCK_ROWS):
            yield start, distances[start : start + BLOCK_ROWS, 0]
