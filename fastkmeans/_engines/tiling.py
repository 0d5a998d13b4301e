"""The buffers that the tile works in: the centres' table, and each worker's scratch."""

import numpy as np

from .._kernels import batch, records, screen, tile
from .._kernels.blocks import FOURS, N_TERMS, Table
from .._kernels.buffers import aligned, padded
from .._kernels.centers import Packer
from .._kernels.keys import RUN
from .._kernels.machine import WIDE
from .._kernels.target import HAS_VNNI, LANES, PANEL
from .ledger import clerk_buffers
from .rows import MOST_AHEAD

NO_RECORDS = records.Records()
_RECORD = {8: records.record_bytes, 16: records.record_shorts, 32: records.record_floats}
_SCORE = {8: tile.score_bytes, 16: tile.score_shorts, 32: tile.score_floats}
SCORE_LONG = {8: tile.score_long_bytes, 16: tile.score_long_shorts}
SCREEN = {16: screen.screen_shorts, 32: screen.screen_floats}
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


def new_batch(size: int, d: int, bits: int, has_copy: bool) -> batch.Batch:
    names = "rows", "groups", "order", "holders", "holder_keys", "listed", "listed_rows"
    room = padded(size + 4 * PANEL + LANES, 16)
    by_slot = aligned((len(names), room), np.int32)
    rival_names = ["rivals", "rival_slots", "rival_keys", "queue"]
    rival_names += ["pair_rows", "pair_centers", "pair_keys"]
    by_rival = np.empty((len(rival_names), batch.MAX_RIVALS), np.int32)
    best, second, floors = aligned((3, batch.ROUND_ROWS), np.int32)
    longs = aligned((48 + room,), np.int64)
    sheet = tile.Sheet(
        picks=longs[48:],
        state=longs[16:32],
        places=_PLACES,
        words=aligned((padded(d if bits == 16 else _depth(d, bits), 4) * PANEL,)),
        terms=aligned((N_TERMS * batch.ROUND_ROWS,)),
        keys=aligned((batch.ROUND_KEYS + LANES * LANES,), np.int32),
        best=best,
        second=second,
    )
    stage = records.new_stage(d, size + PANEL + MOST_AHEAD, bits, False)
    return batch.Batch(
        **dict(zip([*names, *rival_names], [*by_slot, *by_rival], strict=True)),
        upper=aligned((room,)),
        beyond=aligned((room,)),
        last_rival=np.empty(room, np.int32),
        least=np.empty(room),
        distances=np.empty(batch.MAX_RIVALS),
        pair_uppers=np.empty(batch.MAX_RIVALS, np.float32),
        floors=floors,
        marks=np.empty(batch.ROUND_KEYS // FOURS + 1, np.int64),
        picks=longs[32:48],
        state=longs[:16],
        sheet=sheet,
        records=NO_RECORDS if has_copy else records.new_records(size + PANEL, d, bits),
        stage=stage,
        decoded=np.empty((len(stage.values), d + WIDE)),
        **clerk_buffers(d),
    )


def new_packer(d: int, bits: int) -> Packer:
    own = records.new_records(LANES, d, bits)
    return Packer(stage=records.new_stage(d, LANES, bits, True), records=own)
