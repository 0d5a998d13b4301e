"""The engine for SciPy sparse rows, which are never made dense."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._kernels import sparse as kernels
from .._kernels.machine import WIDE
from .._kernels.source import padded
from .._kernels.structs import aligned
from .._kernels.threads import Scratch, launch, thread_count
from .base import BLOCK_ROWS, MANY_PASSES, LocalEngine, Totals
from .rows import bad_value, center_dtype, dtype_code, first_bad, is_readable, unit_noise


def least_bytes(n: int, d: int, k: int) -> int:
    return 48 * n + 28 * padded(k, WIDE) * d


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


class Sparse(LocalEngine):
    def __init__(self, matrix: Any, weights: np.ndarray | None, unit: bool) -> None:
        self._csr = csr = _as_csr(matrix, unit)
        self.n, self.d = csr.shape
        self.dtype, self.unit = center_dtype([csr.dtype]), unit
        self.weights = np.ones(self.n) if weights is None else weights
        self._zero_rows = np.zeros(self.n, bool)
        if unit:
            self._zero_rows = _reduce_rows(np.logical_or, csr, csr.data != 0) == 0
            self.weights = np.where(self._zero_rows, 0, self.weights)
        self.total_weight, self.row_cycles = float(self.weights.sum()), 4 * csr.nnz / self.n + 8
        self._data = data = np.ascontiguousarray(csr.data)
        peak = max(abs(float(data.max())), abs(float(data.min()))) if csr.nnz and not unit else 1
        self.noise = unit_noise(self.dtype) if unit else (1e-12 * peak) ** 2
        self._job = job = kernels.SparseJob(
            starts=csr.indptr.astype(np.int64),
            data=data.ctypes.data,
            dtype=dtype_code(data.dtype),
            itemsize=data.itemsize,
            unit=unit,
            narrow=self.dtype == np.float32,
            read=kernels.read.address,
            weights=self.weights,
            scale=2.0 ** -max(np.frexp(peak)[1], -400),
            distances=np.empty(self.n),
        )
        columns = np.ascontiguousarray(csr.indices)
        setattr(job, "narrow_columns" if columns.itemsize == 4 else "wide_columns", columns)

    def start(self, centers: np.ndarray, passes: int = MANY_PASSES) -> None:
        job, k, d = self._job, len(centers), self.d
        job.table, job.labels = aligned((d, padded(k, WIDE))), np.full(self.n, -1, np.int32)
        job.scaled_squares = np.full(padded(k, WIDE), np.inf, np.float32)
        job.squares, job.nonzeros, job.shifts = np.empty(k), np.empty(k, np.int64), np.empty(k)
        longest = padded(int(np.diff(job.starts).max()) + 1, WIDE)
        self._rows = Scratch(
            lambda: kernels.SparseRow(
                values=aligned((longest,), np.float64),
                columns=aligned((longest,), np.int64),
                scores=aligned((padded(k, WIDE),)),
                spare=aligned((padded(d, WIDE),), np.float64),
            )
        )

    def _label(self, centers: np.ndarray) -> None:
        job, rows = self._job, self._rows
        job.centers, job.labels = centers, np.empty(self.n, np.int32)
        launch(kernels.measure_centers, job, rows, len(centers), centers.size)
        launch(
            kernels.pack_columns,
            job,
            rows,
            -(-self.d // kernels.COLUMNS_PER_TASK),
            3 * centers.size,
        )
        cycles = self.n * self.row_cycles * (3 + len(centers) / 16)
        launch(kernels.relabel, job, rows, -(-self.n // kernels.ROWS_PER_TASK), cycles)
        job.labels[self._zero_rows], job.distances[self._zero_rows] = 0, 1

    def assign(self, centers: np.ndarray) -> None:
        self.start(centers)
        self._label(centers)

    def relabel(self, centers: np.ndarray) -> Totals:
        job, k, before = self._job, len(centers), self._job.labels
        self._label(centers)
        job.masses, job.means = np.bincount(job.labels, job.weights, k), np.zeros(centers.shape)
        job.n_tasks = min(k, 4 * thread_count())
        cycles = self.n * self.row_cycles + 4 * centers.size
        launch(kernels.accumulate, job, self._rows, job.n_tasks, cycles)
        costs = np.bincount(job.labels, job.weights * job.distances, k)
        moved = int(np.count_nonzero((job.labels != before) & (job.weights > 0)))
        sizes = np.bincount(job.labels, minlength=k)
        return Totals(job.means, job.masses, sizes, costs, job.shifts.copy(), moved)

    def labels(self) -> np.ndarray:
        return self._job.labels

    def scatter(self) -> float:
        csr, weights = self._unit(self._csr) if self.unit else self._csr, self._job.weights
        sums = csr.T @ weights
        return max(float(row_squares(csr) @ weights - sums @ sums / self.total_weight), 0.0)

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
        job = self._job
        self.start(centers)
        job.centers, job.all_distances = centers, np.empty((self.n, len(centers)))
        launch(kernels.measure_centers, job, self._rows, len(centers), centers.size)
        job.columns = np.zeros((self.d, padded(len(centers), WIDE)))
        job.columns[:, : len(centers)] = centers.T
        cycles = self.n * self.row_cycles * len(centers) / 8
        launch(kernels.measure_all, job, self._rows, -(-self.n // kernels.ROWS_PER_TASK), cycles)
        return job.all_distances.astype(self.dtype, copy=False)

    def _distance_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, self.n, BLOCK_ROWS):
            yield start, self._job.distances[start : start + BLOCK_ROWS].copy()
