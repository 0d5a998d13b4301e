"""The totals of each cluster, kept in step with the labels."""

import functools
from typing import Any

import numpy as np

from .._kernels import accumulate as kernels
from .._kernels.buffers import aligned, aligned_empty, padded, paged_empty
from .._kernels.jit import Kernel
from .._kernels.source import new_reader
from .._kernels.threads import Scratch, launch
from .base import Totals
from .rows import Rows


def _block_rows(d: int) -> int:
    return min(padded(2**16 // d + 1, 32), kernels.BLOCK)


def stripe_count(n: int, d: int, k: int) -> int:
    """Enough stripes to occupy many cores, in little memory. It must not depend on the threads.

    Every pass fetches every stripe's cells, so more than 8 take many rows to pay.
    """
    stripe_bytes, work = k * 8 * kernels.cell_width(d), n * (d + 16)
    affordable = max(n * (d + 8) // 8, 2**24) // stripe_bytes
    paying = min(max(min(n // stripe_bytes, work // 2**20), 8), 64)
    wanted = min(work // 2**17, n // (16 * k), n // _block_rows(d), affordable, paying)
    return 1 << max(wanted, 1).bit_length() - 1


@functools.lru_cache(64)
def ledger_bytes(n: int, d: int, k: int) -> int:
    return 4 * n + (stripe_count(n, d, k) + 3) * k * 8 * kernels.cell_width(d)


def clerk_buffers(d: int) -> dict[str, Any]:
    movers, spare = np.empty(2 * kernels.BLOCK, np.int32), aligned((kernels.cell_width(d),), float)
    return {"reader": new_reader(d), "movers": movers, "spare": spare}


def _new_clerk(d: int) -> kernels.Clerk:
    return kernels.Clerk(**clerk_buffers(d))


class Cells:
    """Partial sums, [stripe, cluster], and the step that merges them into totals."""

    def __init__(self, cells: np.ndarray, d: int, dtype: np.dtype, unit: bool) -> None:
        n_stripes, k, width = cells.shape
        self.d, self.merged = d, cells[0] if n_stripes == 1 else np.zeros((k, width))
        self.job = kernels.Summary(
            cells=cells,
            touched=np.ones((n_stripes, k + 128), np.uint8),
            merged=self.merged,
            narrow=dtype == np.float32,
            unit=unit,
            task_clusters=min(2**15 // (n_stripes * width) + 1, 32),
            stale=np.zeros(k, np.uint8),
            done=np.zeros(1, np.int64),
            sums=np.empty(kernels.N_MOVED + 1),
        )
        self.clerks = Scratch(_new_clerk, d)

    def totals(self, centers: np.ndarray) -> Totals:
        job, k = self.job, len(centers)
        job.centers, job.means = centers, np.empty(centers.shape)
        job.figures = np.empty((kernels.N_FIGURES, k))
        return self._summarize()

    def _summarize(self) -> Totals:
        job, n_tasks = self.job, -(-len(self.merged) // self.job.task_clusters)
        launch(kernels.summarize, job, self.clerks, n_tasks, job.cells.size + 3 * self.merged.size)
        return Totals(job.means, job.figures, job.sums.tolist())

    def scatter(self) -> float:
        """The weighted sum of the squared distances of all rows to their common mean."""
        # Taken as the stripes of one cluster, the clusters give their mean, and then its cost.
        whole = Cells(self.merged[:, None], self.d, np.dtype(np.float64), False)
        return whole.totals(whole.totals(np.zeros((1, self.d))).means).inertia


class Ledger(Cells):
    def __init__(self, rows: Rows, k: int) -> None:
        self.rows, self.block_rows = rows, _block_rows(rows.d)
        shape = stripe_count(rows.n, rows.d, k), k, kernels.cell_width(rows.d)
        self.n_stripes, cells = shape[0], aligned_empty(shape, np.float64)
        super().__init__(cells, rows.d, rows.dtype, rows.unit)
        self._moves = kernels.Accumulation(
            source=rows.source,
            block=self.block_rows,
            counted=paged_empty((rows.n + 64,), np.int32),
            cells=cells,
            touched=self.job.touched,
            moved=np.zeros(len(cells), np.int64),
        )
        self.job.moved = self._moves.moved
        self.clear()

    def clear(self) -> None:
        """Count no row, as at first."""
        job = self._moves
        job.fresh = job.empty = True
        job.moved.fill(0)
        job.touched.fill(1)
        self._last_moved = self.rows.n

    def record(self, window: range, labels: np.ndarray) -> None:
        """Count the rows of `window` under their present labels."""
        job = self._moves
        job.start, job.stop, job.labels, job.label = window.start, window.stop, labels, 0
        cycles = len(window) * (0.5 + (60 + 2 * self.d) * self._last_moved / self.rows.n)
        launch(kernels.accumulate, job, self.clerks, len(job.cells), cycles)
        job.empty = False

    def record_fused(
        self, window: range, kernel: Kernel, labelling: Any, scratch: Scratch, cycles: float
    ) -> None:
        """Let `kernel` label each block just before it is counted, so that it is fetched once."""
        job = self._moves
        job.start, job.stop, job.labels = window.start, window.stop, labelling.labels
        job.label, job.labelling = kernel.address, labelling.pointer
        launch(kernels.accumulate, job, scratch, self.n_stripes, cycles)
        job.empty = False

    def close(self, centers: np.ndarray, is_last_part: bool = True) -> Totals:
        """The totals, once every window is recorded."""
        self._moves.fresh &= not is_last_part
        totals = self.totals(centers)
        self._last_moved = totals.moved
        if totals.n_stale:
            self._recount(self.job.stale.view(bool))
            totals = self._summarize()
            totals.moved = self._last_moved
        return totals

    def _recount(self, stale: np.ndarray) -> None:
        job = self._moves
        job.cells[:, stale], job.touched[:, : len(stale)][:, stale] = 0, 1
        again = stale[job.labels]
        if self.rows.unit:
            again[: self.rows.n][self.rows.source.blank.view(bool)] = stale[0]
        job.counted[again] = 0
        for window in self.rows.windows(again):
            self.record(window, job.labels)
