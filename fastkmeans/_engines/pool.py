"""The rows that k-means++ chooses from, each with its distance to the nearest chosen one."""

from typing import Any

import numpy as np

from .._kernels import picking
from .._kernels.buffers import padded
from .._kernels.target import PANEL
from .._kernels.threads import launch
from .base import Sample, dense
from .nearer import Nearer
from .rows import Rows
from .sparse import row_squares
from .tables import Points

_TABLE_CELLS = 2**20  # a batch's table should stay in the cache
_BATCH_CYCLES = 1e5  # what Python spends on a batch; candidates that cost less are as good as free
_LISTING_CYCLES = 3e6  # what setting the tile up costs, over all batches


def _table_cycles(d: int) -> float:
    """Of one distance. It is the same on every processor, since it shapes the draws."""
    return 1 + d / 8


def _listed_from(n_distances: int, d: int) -> float:
    """The number of chosen rows from which pairs are quicker than a table.

    A candidate is then nearest to about one row in that many, and each costs an exact distance.
    """
    saved = 0.75 * _table_cycles(d)
    return (32 + d / 2) / saved if n_distances * saved > _LISTING_CYCLES else np.inf


class Pool:
    def __init__(self, sample: Sample, k: int, n_trials: int) -> None:
        self._rows: Any = sample.points
        self._size = size = len(sample.weights)
        self.most_candidates = max(_TABLE_CELLS // size, 16)
        each = size * _table_cycles(sample.points.shape[1])
        self.free_candidates = max(int(_BATCH_CYCLES / each), 4)  # the table takes four at a time
        self._weights = sample.weights / sample.weights.max()
        self._chosen, self._count = np.empty(k, np.int64), np.zeros(1, np.int64)
        self._discounts = self._weights * (1 - np.minimum(sample.own_weights / sample.weights, 1))
        self._scale, self._listed_from = 1.0, np.inf
        self._nearer: Nearer | None = None
        if isinstance(self._rows, np.ndarray):
            self._source = Rows([self._rows], None, False)
            self._listed_from = _listed_from(size * k * n_trials, self._source.d)
            if self._rows.dtype == np.float32:
                self._scale = self._source.frame.scale
            self._prepare(self._rows.dtype, np.full(size, np.inf))
        else:
            self._rows = self._rows.astype(np.float64)
            self._columns, self._squares = self._rows.T.tocsr(), row_squares(self._rows)
            self._prepare(np.dtype(np.float64), np.full(size, np.inf))

    def _prepare(self, dtype: np.dtype, closest: np.ndarray) -> None:
        narrow, lanes = dtype == np.float32, PANEL * 4 // dtype.itemsize
        by_row = np.zeros((2, padded(self._size, PANEL)), dtype)
        by_row[:, : self._size] = closest, self._weights
        self._table = by_row[:0]
        self._kernel = picking.pick32 if narrow else picking.pick64
        self._job = (picking.Picking32 if narrow else picking.Picking64)(
            closest=by_row[0],
            weights=by_row[1],
            discounts=self._discounts,
            lanes=lanes,
            chosen=self._chosen,
            n_chosen=self._count,
        )
        if isinstance(self._rows, np.ndarray) and not self._nearer:
            self._points = Points(self._rows.astype(dtype, copy=False), self._scale, False)

    @property
    def chosen(self) -> np.ndarray:
        return self._chosen[: self._count[0]]

    def costs(self) -> np.ndarray:
        """Each row's weight times its squared distance to the nearest chosen row, to scale."""
        return self._job.closest[: self._size] * self._weights

    def offer(self, candidates: np.ndarray, draws: np.ndarray, n_trials: int, cost: float) -> None:
        """Choose among candidates that were drawn by `costs`, whose sum is `cost`.

        `draws` has a uniform number for each.
        """
        if self._nearer:
            self._list(self._nearer, candidates, cost)
        elif not self._measure(candidates) and self._table.dtype == np.float32:
            self._prepare(np.dtype(np.float64), self._job.closest[: self._size])
            self._measure(candidates)
        job = self._job
        job.candidates, job.n_trials = candidates, n_trials
        job.bars = job.closest[candidates] * draws if self._count[0] else draws
        launch(self._kernel, job, None, 1, 0)
        if not self._nearer and self._listed_from <= len(self.chosen) < len(self._chosen):
            self._nearer, self.most_candidates = Nearer(self._source, len(self._chosen)), 1024
            closest = job.closest[: self._size].astype(np.float64)
            self._prepare(closest.dtype, closest / self._scale / self._scale)

    def _list(self, nearer: Nearer, candidates: np.ndarray, cost: float) -> None:
        job = self._job
        job.pairs = nearer.pairs(dense(self._rows[candidates]), job.closest)
        job.cost, job.edges = cost, np.zeros(len(candidates) + 1, np.int64)
        job.order = np.empty(job.pairs.count[0], np.int32)

    def _measure(self, candidates: np.ndarray) -> bool:
        """Fill the table with the candidates' distances; False if float32 cannot hold them."""
        if len(self._table) < len(candidates):
            shape = 2 * len(candidates), self._table.shape[1]
            self._table = np.empty(shape, self._table.dtype)
            self._table[:, self._size :] = 0
        self._job.table = table = self._table[: len(candidates)]
        if isinstance(self._rows, np.ndarray):
            return self._points.fill(self._source, candidates, table)
        both = self._squares[candidates, None] + self._squares
        distances = both - 2 * (self._rows[candidates] @ self._columns).toarray()
        table[:, : self._size] = np.where(distances > 1e-13 * both, distances, 0)
        return True
