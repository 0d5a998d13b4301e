"""The general labeller: panels of rows against groups of centres, pruned by bounds."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._kernels import panels as kernels
from .._kernels import records
from .._kernels.contest import SCORED, VERIFIED, WILD_PANELS, Batch
from .._kernels.source import padded
from .._kernels.target import HAS_BYTE_DOT, PANEL
from .._kernels.threads import Scratch, launch, thread_count
from .labeller import Labeller, batch_buffers, new_table
from .rows import Rows

_E = lambda n, v: float(os.environ.get(n, v))
_MAX_QUANTIZED_FEATURES = 32768  # so that sums of byte products fit an int32


class Plan(NamedTuple):
    n_groups: int  # 0 keeps no bounds
    quantized: bool
    keep_records: bool  # an int8 copy of all rows


def tile_cycles(d: int, quantized: bool) -> float:
    """The cost of one distance in the tile. Like all such constants, from `benchmarks.workloads`."""
    return (d / 4 + 6 if quantized else d + 4) / PANEL


def choose_plan(n: int, d: int, k: int, passes: int, spare_bytes: float) -> Plan:
    """The quickest plan for about this many passes within the memory promise and `spare_bytes`."""
    saving = k * (tile_cycles(d, False) - tile_cycles(d, True))
    quantized = HAS_BYTE_DOT and d <= _MAX_QUANTIZED_FEATURES and n * k * d > 2**22
    room = min(2 * d + 24 - d / 4, spare_bytes / n) - 5  # bytes a row, less `upper` and `pending`
    record_bytes = 4 * records.record_width(d, True, False)
    keep = (
        quantized
        and passes > 1
        and room >= record_bytes + 4
        and saving > _E("KEEP", 20)
        and d >= 12
    )
    quantized = keep or (quantized and d >= 16 and saving > _E("ONCE", 1) * (80 + 1.2 * d))
    if passes == 1 or room < 4:
        return Plan(0, quantized, False)
    group_size = max(_E("MINSIZE", 16), _E("GROUP", 48) / tile_cycles(d, quantized))
    n_groups = min(k / group_size, (room - keep * record_bytes) / 4, 128)
    return Plan(int(n_groups) if n_groups >= 2 and n > 4 * k else 1, quantized, keep)


def group_centers(centers: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """Split the labels into spatially close groups, all but the last a multiple of 4 in size."""

    def split(labels: np.ndarray, n_parts: int) -> list[np.ndarray]:
        if n_parts == 1:
            return [labels]
        points = scaled[labels]
        points -= points.sum(axis=0) / len(points)
        heights = np.einsum("ij,j->i", points, points[0])
        for _ in range(2):  # towards the direction of greatest spread
            direction = np.einsum("i,ij->j", np.sign(heights), points)
            heights = np.einsum("ij,j->i", points, direction)
        labels, left = labels[heights.argsort()], n_parts // 2
        cut = 4 * round(len(labels) * left / n_parts / 4)
        return split(labels[:cut], left) + split(labels[cut:], n_parts - left)

    scaled = np.clip(centers, -1e6, 1e6).astype(np.float32)
    return split(np.arange(len(centers), dtype=np.int32), n_groups)


class Panels(Labeller):
    job: kernels.Panels

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, kernels.Panels(n_rows=rows.n, ahead=rows.ahead))
        self._copy: records.Records | None = None
        self._int8_failed = False

    def start(self, centers: np.ndarray, plan: Plan) -> None:
        job, k, n_groups = self.job, len(centers), plan.n_groups
        ids, edges = np.arange(k, dtype=np.int32), np.array([0, k], np.int64)
        job.group_of = np.zeros(k, np.int32)
        if n_groups > 1:
            frame = self.rows.frame
            groups = group_centers((centers - frame.origin[: self.rows.d]) * frame.scale, n_groups)
            ids, sizes = np.concatenate(groups), [len(group) for group in groups]
            edges = np.cumsum([0, *sizes], dtype=np.int64)
            job.group_of[ids] = np.arange(n_groups).repeat(sizes)
        job.edges, job.drift = edges, np.zeros(k, np.float32)
        job.group_drift = np.zeros(len(edges) - 1, np.float32)
        size = len(job.labels) if n_groups else 0
        job.lower = np.zeros((0, 0), np.float32)  # free the old bounds first
        job.lower, job.upper = np.zeros((n_groups, size), np.float32), np.zeros(size, np.float32)
        job.pending = np.ones(size, np.uint8)
        job.n_pending = np.zeros(-(-self.rows.n // kernels.LOOSEN_ROWS), np.int64)
        job.labels.fill(0)
        self._previous, self._ids = centers[:0], ids
        quantized = plan.quantized and not self._int8_failed
        self._set_precision(quantized, quantized and plan.keep_records)

    def _set_precision(self, quantized: bool, keep: bool) -> None:
        job, n, d = self.job, self.rows.n, self.rows.d
        width = records.record_width(d, quantized, False)
        job.records_ready = keep and self._copy is not None
        self._copy = (self._copy or records.new_records(n, width)) if keep else None
        job.shared_records, job.quantize = keep, records.quantize.address if quantized else 0
        self._table = table = new_table(self._ids, d, quantized)
        # A batch's records should stay in the cache while each group takes its rows from them.
        cache = _E("CACHE", 2**18) if len(job.edges) > 2 else 2**15
        size = padded(
            int(min(max(cache / (4 * width), 4 * PANEL, 16 * len(job.edges)), 2048, n)), PANEL
        )
        job.batch_rows, copy = size, self._copy
        self.batches = Scratch(
            lambda: Batch(
                records=copy or records.new_records(size + PANEL, width),
                table=table,
                **batch_buffers(size, d, quantized),
            )
        )
        self._scored_per_row = float(len(self._ids))

    def relabel(self, centers: np.ndarray) -> Iterator[range]:
        job, n = self.job, self.rows.n
        self._pack(self._table, centers, self._previous, job.drift)
        first_pass = not (len(self._previous) and len(job.lower))
        share = 1.0 if first_pass else self._loosen() / n
        self._previous = centers
        for window in self.rows.windows(None if first_pass else lambda a, b: job.pending[a:b]):
            start, step = window.start, 1024 * thread_count()
            while share and start < window.stop:  # int8 is tried on few rows first
                probing = first_pass and self._table.quantized
                stop = min(start + step, window.stop) if probing else window.stop
                self._relabel_rows(range(start, stop), share)
                start, step = stop, 16 * step
            yield window
        job.records_ready = self._copy is not None

    def _loosen(self) -> int:
        job = self.job
        np.maximum.reduceat(job.drift[self._ids], job.edges[:-1], out=job.group_drift)
        launch(kernels.loosen, job, None, len(job.n_pending), self.rows.n * (2 + len(job.lower)))
        return int(job.n_pending.sum())

    def _relabel_rows(self, rows: range, share: float) -> None:
        job, d, quantized = self.job, self.rows.d, self._table.quantized
        per_row = 20 + d + self._scored_per_row * tile_cycles(d, quantized)
        longest = min(2 * job.batch_rows / share + 2048, 2**16, 2e8 / per_row / share)
        n_tasks = padded(int(len(rows) / longest) + 1, thread_count())
        job.start, job.stop = rows.start, rows.stop
        job.task_rows = padded(-(-len(rows) // n_tasks), PANEL)
        n_tasks = -(-len(rows) // job.task_rows)
        launch(kernels.relabel, job, self.batches, n_tasks, len(rows) * share * per_row)
        counts = sum(batch.state for batch in self.batches.made)
        for batch in self.batches.made:
            batch.state.fill(0)
        if os.environ.get("DBG"):
            print(
                len(rows),
                round(share, 3),
                counts[SCORED] / len(rows),
                counts[VERIFIED] / len(rows),
                len(job.lower),
                quantized,
            )
        if counts[WILD_PANELS]:
            self.rows.validate()
        saved = counts[SCORED] * (tile_cycles(d, False) - tile_cycles(d, True))
        if (
            quantized
            and counts[VERIFIED] * (30 + d / 2)
            > 1.5 * saved + 3 * share * len(rows) * (30 + d / 2) / 2 + 1e5
        ):
            self._int8_failed = True  # its bound is too loose for these centres
            self._set_precision(False, False)
            self._pack(self._table, job.centers, job.centers[:0], job.drift)
