"""The general labeller: panels of rows against groups of centres, pruned by bounds."""

import functools
from typing import NamedTuple

import numpy as np

from .._kernels import panels as kernels
from .._kernels import records
from .._kernels.batch import RELABELLED, SCORED, VERIFIED, WILD_BATCHES, Batch
from .._kernels.jit import Kernel
from .._kernels.machine import WIDE
from .._kernels.source import padded
from .._kernels.structs import aligned
from .._kernels.target import HAS_BYTE_DOT, LANES, PAIRS, PANEL, ROWS
from .._kernels.threads import Scratch, launch, thread_count
from .labeller import TiledLabeller, batch_buffers
from .ledger import Ledger
from .rows import MOST_AHEAD, Rows

_MAX_QUANTIZED_FEATURES = 32768  # so that sums of byte products fit an int32
_PROBE_ROWS = 1024
_WINDOW_VALUES = 2**27  # so that a memory map is still in the page cache when it is recorded
_TASK_CYCLES = 2e8  # Ctrl-C waits for a task
_NO_RECORDS, _NO_ROWS = records.Records(), np.zeros(0, np.uint8)
_NO_BOUNDS = np.zeros((0, 1), np.float32)
# Set on the workloads of `benchmarks.race`, like the other costs in cycles.
_GROUP_CYCLES = 90  # the least tile work per row that repays a group's bookkeeping
_GROUP_UNIT = LANES * (1 + PAIRS)  # centres
_GROUP_PASSES = 13  # in shorter runs the centres never slow down enough for groups to pay
_BATCH_BYTES, _GROUPED_BATCH_BYTES = 2**15, 2**18
_KEPT_BATCH_ROWS = 2000


class Plan(NamedTuple):
    n_groups: int  # 0 keeps no bounds
    quantized: bool
    keep_records: bool  # an int8 copy of all rows


def tile_cycles(d: int, quantized: bool) -> float:
    """The cost of one distance in the tile."""
    return (d / 4 + 5 if quantized else d + 2) / PANEL


def int8_saving(d: int) -> float:
    return tile_cycles(d, False) - tile_cycles(d, True)


@functools.lru_cache(64)
def choose_plan(n: int, d: int, k: int, passes: int, spare_bytes: float, row_bytes: float) -> Plan:
    """The quickest plan for about this many passes within the memory promise and `spare_bytes`.

    Reading a row of X costs as much as fetching `row_bytes`.
    """
    saving = padded(k, LANES) * int8_saving(d)
    quantized = HAS_BYTE_DOT and d <= _MAX_QUANTIZED_FEATURES and n * k * d > 2**22
    room = min(2 * d + 24 - d / 4, spare_bytes / n) - 5  # bytes a row, less `upper` and `pending`
    record_bytes = 4 * records.record_width(d, True)
    keep = quantized and passes > 1 and room >= record_bytes + 4 and n < 2**31
    keep = keep and saving + (row_bytes - record_bytes) / 8 > 6
    quantized = keep or (quantized and saving > 23 + d / 2 and n * saving > 1e6)
    if passes == 1 or room < 4:
        return Plan(0, quantized, False)
    group_size = padded(int(_GROUP_CYCLES / tile_cycles(d, quantized)) + 1, _GROUP_UNIT)
    n_groups = min(k / group_size, (room - keep * record_bytes) / 4, 128)
    grouped = n_groups >= 2 and n > 4 * k and passes > _GROUP_PASSES
    return Plan(int(n_groups) if grouped else 1, quantized, keep)


def group_centers(centers: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """Split the labels into spatially close groups, all but the last whole blocks."""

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
        cut = _GROUP_UNIT * round(-(-len(labels) // _GROUP_UNIT) * left / n_parts)
        return split(labels[:cut], left) + split(labels[cut:], n_parts - left)

    scaled = np.clip(centers, -1e6, 1e6).astype(np.float32)
    return split(np.arange(len(centers), dtype=np.int32), n_groups)


def _new_batch(size: int, d: int, quantized: bool, has_copy: bool) -> Batch:
    stage = records.new_stage(d, size + PANEL + MOST_AHEAD, quantized, False)
    return Batch(
        records=_NO_RECORDS if has_copy else records.new_records(size + PANEL, d, quantized),
        stage=stage,
        decoded=np.empty((len(stage.values), d + WIDE)),
        **batch_buffers(size, d),
    )


class Panels(TiledLabeller):
    job: kernels.Panels

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, kernels.Panels(counts=np.zeros(16, np.int64)))
        self._copy: records.Records | None = None
        self._int8_failed = False
        self._laid_out: tuple[int, Plan] | None = None

    def start(self, centers: np.ndarray, plan: Plan) -> None:
        if self._laid_out != (len(centers), plan) or plan.n_groups > 1:
            self._laid_out = len(centers), plan
            self._lay_out(centers, min(plan.n_groups, -(-len(centers) // _GROUP_UNIT)))
            quantized = plan.quantized and not self._int8_failed
            self._set_precision(quantized, quantized and plan.keep_records)
        self.job.pending, self.job.loosen = _NO_ROWS, 0
        self._packing.previous, self._share = centers[:0], 1.0

    def _lay_out(self, centers: np.ndarray, n_groups: int) -> None:
        """Group the centres, and make room for the bounds."""
        job, k = self.job, len(centers)
        ids, edges = np.arange(k, dtype=np.int32), np.array([0, k], np.int64)
        job.group_of = np.zeros(k, np.int32)
        if n_groups > 1:
            frame = self.rows.frame
            groups = group_centers((centers - frame.origin[: self.rows.d]) * frame.scale, n_groups)
            ids, sizes = np.concatenate(groups), [len(group) for group in groups]
            edges = np.cumsum([0, *sizes], dtype=np.int64)
            job.group_of[ids] = np.arange(n_groups).repeat(sizes)
            job.labels.fill(0)  # a row's label says which group it is scanned against first
        job.edges, job.lower, job.upper, self._ids = edges, _NO_BOUNDS, _NO_BOUNDS[:, 0], ids
        if n_groups:
            job.drift = self._packing.drift = np.zeros(k, np.float32)
            job.group_drift = np.zeros(n_groups, np.float32)
            make = (
                np.zeros if n_groups > 1 else np.empty
            )  # a first pass reads those of other groups
            bounds = aligned((n_groups + 1, padded(len(job.labels), 16)), make=make)
            job.upper, job.lower = bounds[0], bounds[1:]
            self._pending = np.empty(len(job.labels), np.uint8)

    def _set_precision(self, quantized: bool, keep: bool) -> None:
        job, n, d = self.job, self.rows.n, self.rows.d
        width = records.record_width(d, quantized)
        job.records_ready = keep and self._copy is not None
        self._copy = (self._copy or records.new_records(n, d, True)) if keep else None
        job.copy = self._copy or _NO_RECORDS
        job.has_copy = job.copy_by_row = keep
        self._new_table(self._ids, quantized)
        self._row_cycles = 20 + d + padded(len(self._ids), LANES) * tile_cycles(d, quantized)
        job.table.in_order = len(job.edges) == 2
        # A batch's records should stay in the cache while each group takes its rows from them.
        size = _KEPT_BATCH_ROWS if keep else _BATCH_BYTES / (4 * width)
        if not job.table.in_order:
            size = max(_GROUPED_BATCH_BYTES / (4 * width), 16 * len(job.edges))
        job.batch_rows = size = padded(int(min(size + 1, 2048)), PANEL)
        self._batches = Scratch(_new_batch, size, d, quantized, keep)

    def relabel(self, centers: np.ndarray, ledger: Ledger | None) -> None:
        job, needed, first_pass = self.job, None, not len(self._packing.previous)
        self._pack(centers)
        if not first_pass:
            np.maximum.reduceat(job.drift[self._ids], job.edges[:-1], out=job.group_drift)
            job.pending, job.loosen = self._pending, kernels.loosen.address
            if not self.rows.in_memory:  # find out beforehand which rows must be read
                self._launch(kernels.loosen_only, range(self.rows.n), 2**14, 2 + len(job.lower))
                job.loosen, needed = 0, self._pending
        longest = padded(_WINDOW_VALUES // self.rows.d, PANEL)
        step = _PROBE_ROWS * thread_count() if first_pass and job.table.quantized else longest
        for window in self.rows.windows(needed):
            while window:  # int8 is tried on few rows first
                part = window[: min(step, longest)]
                self._relabel_rows(part, ledger)
                window, step = window[len(part) :], min(32 * step, longest)
        job.records_ready = self._copy is not None
        if len(job.lower):
            self._packing.previous = centers

    def _launch(self, kernel: Kernel, rows: range, longest: float, row_cycles: float) -> None:
        job, n_tasks = self.job, padded(int(len(rows) / longest) + 1, thread_count())
        job.start, job.stop, job.origin, job.gap = rows.start, rows.stop, rows.start, 0
        job.task_rows = padded(-(-len(rows) // n_tasks), PANEL)
        launch(kernel, job, self._batches, -(-len(rows) // job.task_rows), len(rows) * row_cycles)

    def _relabel_rows(self, rows: range, ledger: Ledger | None) -> None:
        job, most = self.job, self._row_cycles
        fused = not (len(job.pending) or rows.start % ROWS)  # every row is read, in whole tiles
        stripes = min(ledger.n_stripes, len(rows) // ledger.block_rows) if ledger else 0
        even = stripes >= 4 * thread_count() or stripes % thread_count() == 0
        if ledger and fused and even and len(rows) * most < stripes * _TASK_CYCLES:
            job.start, job.stop, job.origin = rows.start, rows.stop, 0
            job.task_rows, job.gap = ledger.block_rows, (ledger.n_stripes - 1) * ledger.block_rows
            ledger.record_fused(rows, kernels.relabel, job, self._batches, 2 * len(rows) * most)
            self._review(len(rows))
            return
        longest = min((2 * job.batch_rows + 4096) / self._share, 2**16, _TASK_CYCLES / most)
        longest = min(longest, max(len(rows) / (4 * thread_count()), 1e6 / (self._share * most)))
        self._launch(kernels.relabel, rows, longest, 2 + len(job.lower) + self._share * most)
        self._review(len(rows))
        if ledger:
            ledger.record(rows, job.labels)

    def _review(self, n_rows: int) -> None:
        """Act on what the kernel counted."""
        job, d, quantized = self.job, self.rows.d, self.job.table.quantized
        counts = job.counts.tolist()
        job.counts.fill(0)
        self._share = max(counts[RELABELLED] / n_rows, 0.05)
        if counts[WILD_BATCHES]:
            self.rows.validate()
        verifying = (counts[VERIFIED] - counts[RELABELLED] / 2) * (40 + d) - 1e5
        if quantized and verifying > 1.5 * counts[SCORED] * int8_saving(d):
            self._int8_failed = True  # its bound is too loose for these centres
            self._set_precision(False, False)
            self._pack(job.centers)
