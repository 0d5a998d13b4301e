"""Labellers of dense rows: the plain one, and what the two that use the tile share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._kernels import batch, contest, records, tile, verify
from .._kernels.centers import Packer, Packing, pack
from .._kernels.direct import Comparing, compare_all
from .._kernels.source import padded
from .._kernels.structs import aligned
from .._kernels.target import HAS_VNNI, LANES, PANEL
from .._kernels.threads import Scratch, launch
from .ledger import Ledger, clerk_buffers
from .rows import Rows


def new_table(ids: np.ndarray, d: int, quantized: bool) -> tile.Table:
    depth = -(-d // 4) if quantized else d
    offsets = -(-depth // records.CHUNK) if quantized and not HAS_VNNI else 0
    blocks = aligned((-(-len(ids) // LANES), tile.HEADER + depth + offsets, LANES))
    return tile.Table(
        blocks=blocks,
        flat=blocks.ravel(),
        ids=ids,
        terms=np.empty(4 * len(ids), np.float32),
        depth=depth,
        quantized=quantized,
        record=(records.record_bytes if quantized else records.record_floats).address,
        score=(tile.score_bytes if quantized else tile.score_floats).address,
    )


def batch_buffers(size: int, d: int) -> dict[str, Any]:
    """The fields of a `Batch` of up to `size` rows that every scan needs."""
    names = "rows", "groups", "holders", "holder_keys", "listed", "listed_rows"
    picks, *by_slot = aligned((len(names) + 1, padded(size + 4 * PANEL + LANES, 16)), np.int32)
    rival_names = "rivals", "rival_slots", "rival_keys", "rival_rows", "queue"
    by_rival = np.empty((len(rival_names), batch.MAX_RIVALS), np.int32)
    best, second, limits = aligned((3, batch.ROUND_ROWS), np.int32)
    keys, state = aligned((batch.ROUND_KEYS,), np.int32), aligned((24,), np.int64)
    terms = aligned((4 * batch.ROUND_ROWS,))
    sheet = tile.Sheet(
        picks=picks, state=state[16:], terms=terms, keys=keys, best=best, second=second
    )
    return {
        **dict(zip(names + rival_names, [*by_slot, *by_rival], strict=True)),
        "upper": aligned(picks.shape),
        "least": np.empty(len(picks)),
        "distances": np.empty(2 * batch.MAX_RIVALS),
        "limits": limits,
        "state": state[:16],
        "sheet": sheet,
        **clerk_buffers(d),
    }


def _new_packer(d: int, quantized: bool) -> Packer:
    own = records.new_records(LANES, d, quantized)
    return Packer(stage=records.new_stage(d, LANES, quantized, True), records=own)


class Labeller(ABC):
    """Keeps `labels` equal to the nearest centres, from one set of centres to the next."""

    def __init__(self, rows: Rows, job: batch.Labelling) -> None:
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

    def __init__(self, rows: Rows, job: batch.Labelling) -> None:
        super().__init__(rows, job)
        job.frame, job.scan, job.settle = rows.frame, contest.scan.address, verify.settle.address
        self._packing = Packing(frame=rows.frame)

    def _new_table(self, ids: np.ndarray, quantized: bool) -> None:
        job, packing = self.job, self._packing
        job.table = packing.table = new_table(ids, self.rows.d, quantized)
        self._packers = Scratch(_new_packer, self.rows.d, quantized)

    def _pack(self, centers: np.ndarray) -> None:
        self._packing.centers = self.job.centers = centers
        cycles = len(centers) * (30 + 2 * self.rows.d)
        launch(pack, self._packing, self._packers, len(self.job.table.blocks), cycles)
