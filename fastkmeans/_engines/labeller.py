"""Labellers of dense rows: the plain one, and what the two that use the tile share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._kernels import batch, contest, records, tile, verify
from .._kernels.blocks import FOURS, N_TERMS, Table
from .._kernels.buffers import aligned, padded, paged_empty
from .._kernels.centers import Packer, Packing, pack
from .._kernels.direct import Comparing, compare_all
from .._kernels.keys import RUN
from .._kernels.target import HAS_VNNI, LANES, PANEL
from .._kernels.threads import Scratch, launch
from .ledger import Ledger, clerk_buffers
from .rows import Rows

_RECORD = {8: records.record_bytes, 16: records.record_shorts, 32: records.record_floats}
_SCORE = {8: tile.score_bytes, 16: tile.score_shorts, 32: tile.score_floats}
SCORE_LONG = {8: tile.score_long_bytes, 16: tile.score_long_shorts}
_PLACES = np.arange(RUN, dtype=np.int32)


def _depth(d: int, bits: int) -> int:
    return -(-d * bits // 32)


def new_table(ids: np.ndarray, d: int, bits: int) -> Table:
    depth = _depth(d, bits)
    offsets = -(-depth // records.CHUNK) if bits == 8 and not HAS_VNNI else 0
    blocks = aligned((-(-len(ids) // LANES), N_TERMS + padded(depth + offsets, 4), LANES))
    return Table(
        blocks=blocks,
        flat=blocks.ravel(),
        ids=ids,
        terms=np.empty(4 * len(ids), np.float32),
        bits=bits,
        depth=depth,
        width=records.record_width(d, bits),
        rounding=records.rounding(d, bits),
        short_slack=records.short_slack(d),
        record=_RECORD[bits].address,
        score=_SCORE[bits].address,
    )


def batch_buffers(size: int, d: int, bits: int) -> dict[str, Any]:
    """The fields of a `Batch` of up to `size` rows that every scan needs."""
    names = "rows", "groups", "order", "holders", "holder_keys", "listed", "listed_rows"
    room = padded(size + 4 * PANEL + LANES, 16)
    by_slot = aligned((len(names), room), np.int32)
    rival_names = "rivals", "rival_slots", "rival_keys", "rival_rows", "queue"
    by_rival = np.empty((len(rival_names), batch.MAX_RIVALS), np.int32)
    best, second, floors = aligned((3, batch.ROUND_ROWS), np.int32)
    longs = aligned((48 + room,), np.int64)
    sheet = tile.Sheet(
        picks=longs[48:],
        state=longs[16:32],
        places=_PLACES,
        words=aligned((padded(_depth(d, bits), 4) * PANEL,)),
        terms=aligned((N_TERMS * batch.ROUND_ROWS,)),
        keys=aligned((batch.ROUND_KEYS + LANES * LANES,), np.int32),
        best=best,
        second=second,
    )
    return {
        **dict(zip(names + rival_names, [*by_slot, *by_rival], strict=True)),
        "upper": aligned((room,)),
        "beyond": aligned((room,)),
        "least": np.empty(room),
        "distances": np.empty(2 * batch.MAX_RIVALS),
        "floors": floors,
        "marks": np.empty(batch.ROUND_KEYS // FOURS + 1, np.int64),
        "picks": longs[32:48],
        "state": longs[:16],
        "sheet": sheet,
        **clerk_buffers(d),
    }


def _new_packer(d: int, bits: int) -> Packer:
    own = records.new_records(LANES, d, bits)
    return Packer(stage=records.new_stage(d, LANES, bits, True), records=own)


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


class TiledLabeller(Labeller):
    """One that filters with the tile, and verifies."""

    def __init__(self, rows: Rows, job: batch.Labelling) -> None:
        super().__init__(rows, job)
        job.frame, job.scan, job.settle = rows.frame, contest.scan.address, verify.settle.address
        self._packing = Packing(frame=rows.frame)

    def _new_table(self, ids: np.ndarray, bits: int) -> None:
        job, packing = self.job, self._packing
        job.table = packing.table = new_table(ids, self.rows.d, bits)
        self._packers = Scratch(_new_packer, self.rows.d, bits)

    def _pack(self, centers: np.ndarray) -> None:
        self._packing.centers = self.job.centers = centers
        cycles = len(centers) * (30 + 2 * self.rows.d)
        launch(pack, self._packing, self._packers, len(self.job.table.blocks), cycles)
