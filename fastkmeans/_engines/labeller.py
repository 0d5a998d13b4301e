"""What labels dense rows, and the plainest way to do it."""

from abc import ABC, abstractmethod

import numpy as np

from .._kernels import batch
from .._kernels.buffers import paged_empty
from .._kernels.direct import Comparing, compare_all
from .._kernels.threads import launch
from .ledger import Ledger
from .rows import Rows


class Labeller(ABC):
    """Keeps `labels` equal to the nearest centres, from one set of centres to the next."""

    def __init__(self, rows: Rows, job: batch.Labelling) -> None:
        self.rows, self.job = rows, job
        job.source, job.labels = rows.source, paged_empty((rows.n + 64,), np.int32)
        job.labels[rows.n :] = 0

    @abstractmethod
    def relabel(self, centers: np.ndarray, ledger: Ledger | None) -> None:
        """Renew the labels, and record each window of rows while it can still be read."""


class Direct(Labeller):
    """For problems so small that setting the tile up would cost more than every exact distance."""

    job: Comparing

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, Comparing(suspect=np.zeros(1, np.int64)))

    def relabel(self, centers: np.ndarray, ledger: Ledger | None) -> None:
        job = self.job
        for window in self.rows.windows():
            job.centers, job.start, job.stop = centers, window.start, window.stop
            launch(compare_all, job, self.rows.readers, 1, 0)
            if job.suspect[0]:
                self.rows.check_range()
            if ledger:
                ledger.record(window, job.labels)
