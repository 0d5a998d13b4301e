"""Which rows a few points come near to. Where those are few, listing them beats a whole table."""

import numpy as np

from .._kernels import contest
from .._kernels import nearer as kernels
from .panels import Panels
from .plans import filter_plan
from .rows import Rows


def _new_pairs(size: int) -> kernels.Pairs:
    points, rows = np.empty((2, size), np.int32)
    count = np.zeros(1, np.int64)
    return kernels.Pairs(points=points, rows=rows, distances=np.empty(size), count=count)


class Nearer(Panels):
    job: kernels.Nearing

    def __init__(self, rows: Rows, k: int) -> None:
        """There will be batches of about k points."""
        super().__init__(rows, kernels.Nearing)
        job, plan = self.job, filter_plan(rows.n, rows.d, k, 10, np.inf, False)
        job.lists_only, job.scan_listed = True, contest.scan.address
        job.scan, job.settle = kernels.scan_to_limits.address, kernels.keep_nearer.address
        job.pairs, self._plan = _new_pairs(8 * rows.n), plan._replace(n_groups=0)

    def pairs(self, points: np.ndarray, limits: np.ndarray) -> kernels.Pairs:
        """Each row and point whose squared distance is under the row's limit."""
        job = self.job
        job.limits = limits
        self.start(points, self._plan)
        while True:
            job.pairs.count[0] = 0
            self.relabel(points, None)
            if job.pairs.count[0] <= len(job.pairs.rows):
                return job.pairs
            job.pairs = _new_pairs(2 * int(job.pairs.count[0]))
