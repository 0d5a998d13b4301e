"""Labellers of dense rows: the plain one, and what the two that use the tile share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._kernels import contest, records, tile
from .._kernels.centers import CENTERS_PER_TASK, Packing, pack
from .._kernels.direct import Comparing, compare_all
from .._kernels.source import padded
from .._kernels.structs import aligned
from .._kernels.target import PANEL
from .._kernels.threads import Scratch, launch
from .ledger import Ledger, clerk_buffers
from .rows import Rows


def new_table(ids: np.ndarray, d: int, quantized: bool) -> tile.Table:
    packed = records.new_records(len(ids) + 3, records.record_width(d, quantized, True))
    packed.words[len(ids) :, records.SQUARE] = tile.NEVER
    return tile.Table(
        records=packed,
        ids=ids,
        depth=-(-d // 4) if quantized else d,
        quantized=quantized,
        rounding=tile.rounding(d, quantized),
    )


def batch_buffers(size: int, d: int, quantized: bool) -> dict[str, Any]:
    """The fields of a `Batch` of up to `size` rows, apart from its records and table."""
    rows, groups, holders, listed, listed_rows = np.empty((5, size + 5 * PANEL + 32), np.int32)
    upper, lower = np.zeros((2, size + 2 * PANEL), np.float32)
    return {
        "rows": rows,
        "groups": groups,
        "holders": holders,
        "listed": listed,
        "listed_rows": listed_rows,
        "upper": upper,
        "lower": lower,
        "queue": np.empty(contest.MAX_RIVALS, np.int32),
        "rivals": np.empty((contest.MAX_RIVALS, 2), np.int32),
        "rival_bounds": np.empty(contest.MAX_RIVALS, np.float32),
        "panel": aligned((padded(records.record_width(d, quantized, False), 4) * PANEL,)),
        "keys": aligned((tile.RUN * PANEL,), np.int32),
        "hits": np.empty(tile.RUN, np.int32),
        "state": aligned((16,), np.int64),
        "quantizer": records.new_quantizer(d, records.staged_rows(d) if quantized else 1, False),
        **clerk_buffers(d),
    }


class Labeller(ABC):
    """Keeps `labels` equal to the nearest centres, from one set of centres to the next."""

    def __init__(self, rows: Rows, job: contest.Labelling) -> None:
        self.rows, self.job = rows, job
        job.source, job.labels = rows.source, aligned((rows.n + 64,), np.int32)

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


class TiledLabeller(Labeller):
    """One that filters with the tile, and verifies."""

    def __init__(self, rows: Rows, job: contest.Labelling) -> None:
        super().__init__(rows, job)
        job.frame, job.scan, job.settle = rows.frame, contest.scan.address, contest.settle.address
        self._packing = Packing(frame=rows.frame)
        self._packers = Scratch(records.new_quantizer, rows.d, 1, True)

    def _pack(self, centers: np.ndarray, previous: np.ndarray, drift: np.ndarray) -> None:
        job, table = self._packing, self.job.table
        job.table, job.previous, job.drift = table, previous, drift
        job.centers = self.job.centers = centers
        if table.quantized:
            job.quantize = records.quantize.address
        n_tasks = -(-len(centers) // CENTERS_PER_TASK)
        launch(pack, job, self._packers, n_tasks, len(centers) * (50 + 3 * self.rows.d))
        if table.quantized:
            words = table.records.words[: len(centers)]
            table.longest, table.most_lost = tile.quantization(words, table.rounding)
