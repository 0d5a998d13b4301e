"""The labellers for few columns: k-d trees, which last for one pass or are kept across runs.

The sizes were set on photographs, `cities` and `benchmarks.sweep`.
"""

import numpy as np

from .._kernels import boxes as kernels
from .._kernels.buffers import aligned, aligned_empty, padded
from .._kernels.machine import WIDE
from .._kernels.points import MAX_FEATURES, Centers
from .._kernels.source import new_reader
from .._kernels.target import PANEL
from .._kernels.threads import Scratch, launch, thread_count
from .labeller import Labeller
from .ledger import Ledger
from .rows import Rows

BYTES_PER_ROW = 40
_TREE_ROWS = 2**18  # larger trees have tighter boxes, but leave the cache
_STRIP_ROWS = 64  # a tree of one box
_FEW_CENTERS, _MANY_CENTERS = 10, 250


def boxes_pay(n: int, d: int, k: int, passes: int) -> bool:
    """Whether trees, which cost about as much as 200 distances a row, repay themselves."""
    enough = k * min(passes, 20) >= _MANY_CENTERS and max(2048, 8 * k) <= n < 2**31
    return d <= MAX_FEATURES and enough


def _neighbours_are_alike(rows: Rows) -> bool:
    """As in images, tracks and sorted tables."""
    if rows.n < 2**17 or not rows.in_memory:
        return False
    places = np.arange(32) * (rows.n // 32)
    here, ahead = rows.take(np.concatenate([places, places + 24])).astype(float).reshape(2, 32, -1)
    near, far = np.abs(here - ahead).sum(axis=1), np.abs(here - np.roll(here, 9, 0)).sum(axis=1)
    return bool(np.count_nonzero(4 * near <= far) > 16)


def passing_tree_rows(rows: Rows, k: int, spare_bytes: float) -> int:
    """The size of the trees for a single pass, or 0 if the tile is quicker."""
    if rows.d > MAX_FEATURES:
        return 0
    if boxes_pay(rows.n, rows.d, k, 1):
        affordable = min(spare_bytes / (BYTES_PER_ROW * thread_count()), _TREE_ROWS)
        rows_per_center = 8 if _neighbours_are_alike(rows) else 128  # a small tree is tight enough
        return int(max(min(k * rows_per_center, affordable), 4096))
    if k <= _FEW_CENTERS * (1 if rows.direct_bytes else 2):  # every distance is cheap: no split
        return 256
    return _STRIP_ROWS if k < _MANY_CENTERS and _neighbours_are_alike(rows) else 0


def _new_trees(count: int, rows: int) -> kernels.Trees:
    n_nodes = rows // 20 + 1
    return kernels.Trees(
        points=aligned_empty((count, 4 * padded(rows + PANEL, PANEL)), np.float64),
        order=aligned_empty((count, rows + PANEL), np.int32),
        nodes=aligned_empty((count, n_nodes, 4), np.int32),
        boxes=aligned_empty((count, n_nodes, 8), np.float64),
        sizes=aligned((count,), np.int64),
    )


def _new_walker(d: int, k: int, tree_rows: int) -> kernels.Walker:
    reach = aligned((kernels.MAX_DEPTH + 2, k + WIDE), np.int32)
    reach[0, :k] = np.arange(k)
    stack = aligned((kernels.MAX_DEPTH + 2, 3), np.int32)
    trees = _new_trees(1, tree_rows)
    return kernels.Walker(reader=new_reader(d), trees=trees, reach=reach, stack=stack)


def _task_rows(n: int, most: int) -> int:
    return -(-n // padded(-(-n // most), thread_count() if n > 8192 else 1))


class PassingBoxes(Labeller):
    """Each worker builds a tree, walks it and goes on to the next rows."""

    job: kernels.Forest

    def __init__(self, rows: Rows) -> None:
        job = kernels.Forest(leaf_centers=32, kept=False, suspect=np.zeros(1, np.int64))
        super().__init__(rows, job)
        _ = rows.frame  # finding it refuses rows that differ by too little

    def start(self, k: int, tree_rows: int = 0) -> None:
        """Without `tree_rows`, workers have no trees of their own."""
        job, self._points = self.job, aligned((k, 4), np.float64)
        job.listed = Centers(points=self._points.ravel(), columns=np.zeros((4, padded(k, WIDE))))
        job.listed.columns[0] = np.inf
        if tree_rows:
            job.task_rows = _task_rows(self.rows.n, max(tree_rows, 2**13))
            job.tree_rows = tree_rows = min(tree_rows, job.task_rows)
        self._walkers = Scratch(_new_walker, self.rows.d, k, tree_rows)

    def relabel(self, centers: np.ndarray, ledger: Ledger | None) -> None:
        job, (k, d) = self.job, centers.shape
        self._points[:, :d] = job.centers = centers
        job.listed.columns[:d, :k] = centers.T
        for window in self.rows.windows():
            job.start, job.stop = window.start, window.stop
            n_tasks, cycles = -(-len(window) // job.task_rows), 10 * len(window) + 200 * k
            launch(kernels.walk, job, self._walkers, n_tasks, cycles)
            if job.suspect[0]:
                self.rows.validate()
            if ledger:
                ledger.record(window, job.labels)


class Boxes(PassingBoxes):
    """The trees are kept. The rows must be in memory."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        job = self.job
        job.kept, job.leaf_centers = True, 1
        job.tree_rows = job.task_rows = _task_rows(rows.n, _TREE_ROWS)
        job.trees = _new_trees(-(-rows.n // job.tree_rows), job.tree_rows)
