"""The engine for dense rows, in memory or streamed: a labeller and a ledger."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from .._kernels.source import Measuring, measure
from .._kernels.threads import launch, thread_count
from .base import BLOCK_ROWS, MANY_PASSES, LocalEngine, Totals
from .boxes import BYTES_PER_ROW, Boxes, PassingBoxes, boxes_pay, passing_tree_rows
from .labeller import Direct, Labeller
from .ledger import Ledger, ledger_bytes
from .panels import Panels
from .plans import choose_plan
from .rows import LARGEST, Rows, unit_noise
from .tables import distance_table


def least_bytes(n: int, d: int, k: int) -> int:
    """The working memory of a run with no bounds and no copy: ledger, table and batches."""
    return ledger_bytes(n, d, k) + 5 * k * d + thread_count() * (2**20 + 1024 * d) + 2**22


def direct_pays(n: int, d: int, k: int, passes: int) -> bool:
    """Whether all exact distances take fewer cycles than the Python that drives the tile."""
    return n * k * (d // 4 + 6) < 70_000 + 300_000 / min(passes, 10)


class Dense(LocalEngine):
    def __init__(self, rows: Rows, memory: float = np.inf) -> None:
        self.rows, self.sample_bytes = rows, memory / 4
        self._memory = 0.75 * memory - rows.buffer_bytes
        self.noise = unit_noise(rows.dtype) if rows.unit else 0.0
        self.n, self.d, self.dtype, self.unit = rows.n, rows.d, rows.dtype, rows.unit
        self.weights, self.row_cycles = rows.weights, rows.d + 8
        self.total_weight = float(rows.n if rows.weights is None else rows.weights.sum())
        self._labeller: Labeller | None = None
        self._ledger: Ledger | None = None
        self._lent = False  # the labels have been handed out
        self._point: np.ndarray | None = None  # stands for the centres until the next run

    def start(self, centers: np.ndarray, passes: int = MANY_PASSES) -> None:
        if self._ledger and len(self._ledger.merged) == len(centers):
            self._ledger.clear()
        else:
            self._ledger = None
        self._start_labeller(centers, passes)

    def _start_labeller(self, centers: np.ndarray, passes: int) -> None:
        n, d, k, self._point = self.n, self.d, len(centers), None
        spare = self._memory - least_bytes(n, d, k)
        fits = self.rows.in_memory and spare >= BYTES_PER_ROW * n
        if isinstance(self._labeller, Boxes) or (
            fits and passes > 1 and boxes_pay(n, d, k, passes)
        ):
            self._labeller_of(Boxes).start(k)
        elif direct_pays(n, d, k, passes):
            self._labeller_of(Direct)
        elif passes == 1 and (tree_rows := passing_tree_rows(self.rows, k, spare)):
            self._labeller_of(PassingBoxes).start(k, tree_rows)
        else:
            plan = choose_plan(n, d, k, passes, spare, self.rows.direct_bytes)
            self._labeller_of(Panels).start(centers, plan)

    def _labeller_of[L: Labeller](self, kind: Callable[[Rows], L]) -> L:
        if type(self._labeller) is not kind:
            self._labeller, self._lent = None, False  # free the old one first
            self._labeller = kind(self.rows)
        return cast(L, self._reclaim_labels())

    def forget_rows(self) -> bool:
        """Get ready for new values in the same array, for runs of one pass; False if unable."""
        if self.unit:
            self.rows.source.blank.fill(0)
        return not (self.rows.validated or isinstance(self._labeller, Boxes))

    def _reclaim_labels(self) -> Labeller:
        assert self._labeller
        if self._lent:
            self._labeller.job.labels, self._lent = self._labeller.job.labels.copy(), False
        return self._labeller

    def relabel(self, centers: np.ndarray) -> Totals:
        self._ledger = self._ledger or Ledger(self.rows, len(centers))
        self._reclaim_labels().relabel(centers, self._ledger)
        return self._ledger.close(centers)

    def has_parts(self) -> bool:
        return self.rows.in_memory and isinstance(self._labeller, Panels)

    def relabel_part(self, centers: np.ndarray, part: int, n_parts: int) -> Totals:
        labeller = self._reclaim_labels()
        assert isinstance(labeller, Panels)
        self._ledger = self._ledger or Ledger(self.rows, len(centers))
        labeller.relabel_part(centers, self._ledger, part, n_parts)
        return self._ledger.close(centers, part == n_parts - 1)

    def assign(self, centers: np.ndarray) -> None:
        self._ledger = None
        self._start_labeller(centers, 1)
        self._reclaim_labels().relabel(centers, None)

    def measure_from(self, point: np.ndarray) -> None:
        self._point = point

    def labels(self) -> np.ndarray:
        assert self._labeller
        labels, self._lent = self._labeller.job.labels[: self.n], True
        blank = self._blank(0, self.n)
        return np.where(blank, np.int32(0), labels) if blank is not None and blank.any() else labels

    @property
    def cells(self) -> np.ndarray:
        assert self._ledger
        return self._ledger.merged

    def scatter(self) -> float:
        assert self._ledger
        return self._ledger.scatter()

    def local(self) -> LocalEngine | None:
        return self if self.rows.in_memory else None

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.rows.take(indices)

    def transform(self, centers: np.ndarray) -> np.ndarray:
        table = distance_table(self.rows, centers, self.dtype)
        if self.unit:
            table[self._blank(0, self.n)] = 1
        return table

    def _blank(self, start: int, stop: int) -> np.ndarray | None:
        return self.rows.source.blank[start:stop].view(bool) if self.unit else None

    def _distance_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        buffer, task_rows = np.empty(min(self.n, BLOCK_ROWS)), 2**17 // (self.d + 16) + 1
        job = Measuring(source=self.rows.source, task_rows=task_rows, distances=buffer)
        job.limit, job.exceeded = LARGEST, np.zeros(1, np.int64)
        if self._point is None:
            assert self._labeller
            job.centers, job.labels = self._labeller.job.centers, self._labeller.job.labels
        else:
            job.centers = self._point[None]
        for window in self.rows.windows():
            for start in window[::BLOCK_ROWS]:
                job.start, job.stop = start, min(start + BLOCK_ROWS, window.stop)
                block = buffer[: job.stop - start]
                n_tasks = -(-len(block) // job.task_rows)
                launch(measure, job, self.rows.readers, n_tasks, len(block) * (self.d + 16))
                if self._point is not None and job.exceeded[0]:
                    self.rows.validate()  # no labeller has read these rows
                if self.unit:
                    block[self._blank(start, job.stop)] = 1
                yield start, block
