"""The labeller for few columns: a forest of k-d trees, built once and kept across runs."""

import numpy as np

from .._kernels import boxes as kernels
from .._kernels.buffers import padded, paged_empty
from .._kernels.records import CLAMP, Records
from .._kernels.threads import Scratch, launch, thread_count
from .labeller import TiledLabeller, batch_buffers, new_table
from .ledger import Ledger
from .rows import Rows

BYTES_PER_ROW = 28
_LEAF_ROWS, _ONE_PASS_LEAF_ROWS = 96, 768  # the best on `pixels` and `cities`
_TREE_ROWS = 2**18  # larger trees have tighter boxes, but leave the cache


def _new_walker(d: int, k: int) -> kernels.Walker:
    return kernels.Walker(
        table=new_table(np.empty(k, np.int32), d, 32),
        reach=np.empty((kernels.MAX_DEPTH + 1, k), np.int32),
        stack=np.empty((kernels.MAX_DEPTH + 2, 3), np.int32),
        **batch_buffers(kernels.BATCH_ROWS, d, 32),
    )


class Boxes(TiledLabeller):
    job: kernels.Forest

    def __init__(self, rows: Rows, passes: int) -> None:
        n = rows.n
        n_threads = thread_count() if n > 8192 else 1
        tree_rows = -(-n // padded(-(-n // _TREE_ROWS), n_threads))
        self._n_trees = n_trees = -(-n // tree_rows)
        n_nodes = tree_rows // 24 + 1
        points = paged_empty((n + 32, 4))
        job = kernels.Forest(
            n_rows=n,
            tree_rows=tree_rows,
            leaf_rows=_LEAF_ROWS if passes > 1 else _ONE_PASS_LEAF_ROWS,
            copy=Records(words=points, flat=points.ravel()),
            has_copy=True,
            own_tables=True,
            order=np.empty(n + 32, np.int32),
            nodes=np.empty((n_trees, n_nodes, 4), np.int32),
            corners=np.empty((n_trees, n_nodes, 8), np.float32),
        )
        super().__init__(rows, job)
        launch(kernels.plant, job, rows.readers, n_trees, 80 * n)
        if np.abs(job.corners[:, 0]).max() >= CLAMP:
            rows.validate()

    def start(self, centers: np.ndarray) -> None:
        k, d = len(centers), self.rows.d
        self._new_table(np.arange(k, dtype=np.int32), 32)
        self.job.slopes = self._packing.slopes = np.empty(4 * k, np.float32)
        self._walkers = Scratch(_new_walker, d, k)

    def relabel(self, centers: np.ndarray, ledger: Ledger | None) -> None:
        job = self.job
        self._pack(centers)
        launch(
            kernels.walk, job, self._walkers, self._n_trees, 10 * job.n_rows + 200 * len(centers)
        )
        if ledger:
            ledger.record(range(job.n_rows), job.labels)
