"""The general labeller: panels of rows against groups of centres, pruned by bounds."""

import numpy as np

from .._kernels import contest, records, rings, verify
from .._kernels import panels as kernels
from .._kernels.batch import RELABELLED, SCORED, SCREENED, WILD_BLOCKS
from .._kernels.buffers import aligned, padded, paged_empty
from .._kernels.centers import Packing, pack
from .._kernels.jit import Kernel
from .._kernels.keys import RUN
from .._kernels.machine import LINE
from .._kernels.rough import allows_rough
from .._kernels.target import LANES, PANEL, ROWS
from .._kernels.threads import Scratch, launch, thread_count
from .labeller import Labeller
from .ledger import Ledger
from .plans import (
    GROUP_UNIT,
    Plan,
    center_lengths,
    find_rings,
    group_centers,
    is_loose,
    origin_shift,
    retry_may_pay,
    rings_may_pay,
    screened_share,
    tile_cycles,
)
from .rows import Rows
from .tiling import NO_RECORDS, SCORE_LONG, SCREEN, new_batch, new_packer, new_table

_PROBE_ROWS, _PROBED_DISTANCES = 1024, 2**20  # integers are tried on few rows of a larger job
_WINDOW_VALUES = 2**27  # so that a memory map is still in the page cache when it is recorded
_TASK_CYCLES = 2e8  # Ctrl-C waits for a task
_NO_ROWS = np.zeros(0, np.uint8)
_NO_BOUNDS = _NO_FLOATS = np.zeros((0, 1), np.float32)
# Set on the workloads of `benchmarks.race`.
_BATCH_BYTES, _GROUPED_BATCH_BYTES = 2**15, 2**19
_KEPT_BATCH_ROWS, _CACHED_TABLE_BYTES = 2000, 2**23
_REGROUPED_PASS = 4
_LONG_ROW = 48  # bits of a record per centre of a run, from which the tile is flipped


class Panels(Labeller):
    job: kernels.Panels

    def __init__(self, rows: Rows, kind: type[kernels.Panels] = kernels.Panels) -> None:
        job = kind(counts=np.zeros(16, np.int64), lower=_NO_BOUNDS, upper=_NO_BOUNDS[:, 0])
        job.records_ready = False
        super().__init__(rows, job)
        job.frame, job.scan, job.settle = rows.frame, contest.scan.address, verify.settle.address
        done, inexact = np.zeros((2, 1), np.int64)
        self._packing = Packing(frame=rows.frame, done=done, inexact=inexact)
        self._least_bits, self._may_retry = 8, True
        self._pending = np.empty(len(job.labels), np.uint8)
        self._laid_out: tuple[int, Plan] | None = None

    def start(self, centers: np.ndarray, plan: Plan) -> None:
        if self._laid_out != (len(centers), plan) or plan.n_groups > 1:
            self._laid_out, self._plan = None, plan
            self._lay_out(centers, min(plan.n_groups, -(-len(centers) // GROUP_UNIT)))
            self._set_precision(max(plan.bits, self._least_bits), True)
            self._laid_out = len(centers), plan
        self.job.pending, self.job.loosen, self.job.screen = _NO_ROWS, 0, 0
        if plan.screens and self.rows.allows_screen:
            self.job.pending = self._pending
            self.job.screened_share = screened_share(self.rows.d, len(centers), self.job.table.bits)
            self.job.screen = SCREEN[self.job.table.bits].address
        self._seen = [centers[:0]]  # by part: the centres that its bounds refer to
        self._share, self._passes = 1.0, 0
        self.job.scanned = padded(len(centers), ROWS)

    def _in_frame(self, centers: np.ndarray) -> np.ndarray:
        return (centers - self.job.frame.origin[: self.rows.d]) * self.job.frame.scale

    def _lay_out(self, centers: np.ndarray, n_groups: int) -> None:
        """Group the centres, and make room for the bounds."""
        job, k = self.job, len(centers)
        ids, edges = np.arange(k, dtype=np.int32), np.array([0, k], np.int64)
        job.group_of = np.zeros(k, np.int32)
        if n_groups > 1:
            groups = group_centers(self._in_frame(centers), n_groups)
            ids, sizes = np.concatenate(groups), [len(group) for group in groups]
            edges = np.cumsum([0, *sizes], dtype=np.int64)
            job.group_of[ids] = np.arange(n_groups).repeat(sizes)
            job.labels.fill(0)  # a row's label says which group it is scanned against first
        job.edges, self._packing.edges, self._ids = edges, edges, ids
        if n_groups:
            job.drift = self._packing.drift = np.empty(k, np.float32)
        if n_groups != len(job.lower):
            job.lower, job.upper = _NO_BOUNDS, _NO_BOUNDS[:, 0]  # free the old ones first
            if n_groups:
                bounds = paged_empty((n_groups + 1, padded(len(job.labels), 16)))
                job.upper, job.lower = bounds[0], bounds[1:]
                job.group_drift = self._packing.group_drift = np.empty(n_groups, np.float32)

    def _set_precision(self, bits: int, may_copy: bool) -> None:
        job, n, d = self.job, self.rows.n, self.rows.d
        width, keep = records.record_width(d, bits), may_copy and self._plan.keeps(d, bits)
        job.records_ready = keep and job.records_ready and job.table.bits == bits
        if not job.records_ready:
            job.copy = NO_RECORDS  # free the old one first
            job.copy = records.new_records(n, d, bits) if keep else NO_RECORDS
        job.has_copy = keep
        job.table = self._packing.table = new_table(self._ids, d, bits)
        rough = bits == 8 and self.rows.is_packed_float32 and allows_rough(job.frame.scale)
        self._packing.floats = aligned((len(self._ids), padded(d, LINE))) if rough else _NO_FLOATS
        self._packers = Scratch(new_packer, d, bits)
        self._row_cycles = 20 + d + padded(len(self._ids), ROWS) * tile_cycles(d, bits)
        run = min(len(self._ids) // (len(job.edges) - 1), RUN)
        if bits < 32 and d * bits > _LONG_ROW * padded(run, LANES):
            job.table.score, job.table.flipped = SCORE_LONG[bits].address, True
        job.scan_rings, job.table.in_order = 0, len(job.edges) == 2
        if job.table.in_order:
            self._ids.sort()  # rings may have changed it
        # A batch's records should stay in the cache while each group takes its rows from them. A
        # table that leaves the cache is fetched once per batch.
        size = _KEPT_BATCH_ROWS if keep else _BATCH_BYTES / (4 * width)
        if not job.table.in_order or (not keep and job.table.blocks.nbytes > _CACHED_TABLE_BYTES):
            size = max(_GROUPED_BATCH_BYTES / (4 * width), 16 * len(job.edges))
        job.batch_rows = size = padded(int(min(size + 1, 2048)), PANEL)
        self._batches = Scratch(new_batch, size, d, bits, keep)

    def relabel(self, centers: np.ndarray, ledger: Ledger | None) -> None:
        for part in range(len(self._seen)):
            self.relabel_part(centers, ledger, part, len(self._seen))
        del self._seen[1:]

    def relabel_part(
        self, centers: np.ndarray, ledger: Ledger | None, part: int, n_parts: int
    ) -> None:
        """Parts come in order and in whole rounds. Their number may change after a `relabel`."""
        self._seen *= n_parts // len(self._seen)
        self._packing.previous = self._seen[part]
        first_pass = not len(self._seen[part])
        if not part:
            self._prepare_pass(centers)
        if self.job.has_copy and len(self.job.lower) == 1:
            self._cut_rings(centers, first_pass)
        with self.rows.confined(part, n_parts):
            self._pass(centers, ledger, first_pass)
        if part == n_parts - 1:
            self.job.records_ready = self.job.has_copy
        if len(self.job.lower):
            self._seen[part] = centers

    def _prepare_pass(self, centers: np.ndarray) -> None:
        job, bits = self.job, self.job.table.bits
        self._passes += 1
        self._probes = self._passes == 1
        retries = self._may_retry and self._passes > 1 and self._plan.bits == 8 < bits
        if retries and retry_may_pay(self.rows.d, len(centers)):
            self._may_retry, self._probes = False, True
            self._least_bits = bits = 8
        if bits != job.table.bits or (not job.has_copy and self._plan.keeps(self.rows.d, bits)):
            if self._passes > 1:
                self._recenter(centers)
            self._set_precision(bits, True)
            if job.has_copy:
                job.lower[:1].fill(0)  # so that every row is read
        if self._passes == _REGROUPED_PASS and len(job.lower) > 1:
            self._regroup(centers)

    def _pass(self, centers: np.ndarray, ledger: Ledger | None, first_pass: bool) -> None:
        job, needed = self.job, None
        self._pack(centers)
        if not first_pass:
            job.pending, job.loosen = self._pending, kernels.loosen.address
            if not self.rows.in_memory:  # find out beforehand which rows must be read
                self._launch(kernels.loosen_only, range(self.rows.n), 2**14, 2 + len(job.lower))
                job.loosen, needed = 0, self._pending
        probed = self._probes and job.table.bits < 32
        probed = probed and self.rows.n * (len(centers) + self.rows.d / 4) > _PROBED_DISTANCES
        longest = padded(_WINDOW_VALUES // self.rows.d, PANEL)
        few = min(_PROBE_ROWS, padded(self.rows.n // 64 + 1, PANEL)) * thread_count()
        step = min(few, longest) if probed else longest
        for window in self.rows.windows(needed):
            while window:
                self._relabel_rows(window[:step], ledger)
                window, step = window[step:], min(64 * step, longest)

    def _pack(self, centers: np.ndarray) -> None:
        self._packing.centers = self.job.centers = centers
        cycles = len(centers) * (30 + 2 * self.rows.d)
        self._packing.inexact[0] = 0
        launch(pack, self._packing, self._packers, len(self.job.table.blocks), cycles)
        self.job.floats = _NO_FLOATS if self._packing.inexact[0] else self._packing.floats

    def _recenter(self, centers: np.ndarray) -> None:
        """Move the origin among the centres, before new records are made. Bounds stay valid."""
        old, labels = self.job.frame, self.job.labels[: self.rows.n]
        if (shift := origin_shift(self._in_frame(centers), labels)) is not None:
            origin = (old.origin[: self.rows.d] + shift / old.scale).astype(self.rows.dtype)
            frame = records.new_frame(origin, old.scale, len(old.offsets) > 0)
            self.job.frame = self._packing.frame = frame

    def _regroup(self, centers: np.ndarray) -> None:
        """If close groups prune little, group by length: long centres have few rows, and go on
        moving when the others have slowed down. That gains most if the lengths differ widely."""
        job = self.job
        scanned = self._share * job.scanned / len(centers)
        if scanned <= 0.8:
            return
        placed = self._in_frame(centers)
        if scanned > 0.95 or find_rings(placed):
            groups = job.group_of[self._ids]
            self._ids[:] = center_lengths(placed).argsort()
            job.group_of[self._ids] = groups
            job.lower.fill(0)

    def _cut_rings(self, centers: np.ndarray, first_pass: bool) -> None:
        """Sort the table by length if that should save much, or else undo it."""
        job = self.job
        wanted = not first_pass and rings_may_pay(
            self.rows.d, len(centers), job.table.bits, self._share
        )
        if wanted and (found := find_rings(self._in_frame(centers))):
            self._ids[:], job.ring_size, job.radii = found
            job.scan_rings, job.table.in_order = rings.scan_rings.address, False
        elif job.scan_rings:
            self._ids.sort()
            job.scan_rings, job.table.in_order = 0, True

    def _launch(self, kernel: Kernel, rows: range, longest: float, row_cycles: float) -> None:
        job, n_tasks = self.job, padded(int(len(rows) / longest) + 1, thread_count())
        job.start, job.stop, job.origin, job.gap = rows.start, rows.stop, rows.start, 0
        job.task_rows = padded(-(-len(rows) // n_tasks), PANEL)
        launch(kernel, job, self._batches, -(-len(rows) // job.task_rows), len(rows) * row_cycles)

    def _fuses(self, rows: range, ledger: Ledger) -> bool:
        """Whether most rows are read, in whole tiles, and the stripes make good tasks."""
        skips = len(self.job.pending) and not (self.job.screen and self._share > 0.4)
        if skips or len(self._seen) > 1 or rows.start % ROWS:
            return False
        stripes = min(ledger.n_stripes, len(rows) // ledger.block_rows)
        even = stripes >= 4 * thread_count() or stripes % thread_count() == 0
        return even and len(rows) * self._row_cycles < stripes * _TASK_CYCLES

    def _relabel_rows(self, rows: range, ledger: Ledger | None) -> None:
        job, n_parts = self.job, len(self._seen)
        most = self._row_cycles / n_parts
        if ledger and self._fuses(rows, ledger):
            job.start, job.stop, job.origin = rows.start, rows.stop, 0
            job.task_rows, job.gap = ledger.block_rows, (ledger.n_stripes - 1) * ledger.block_rows
            ledger.record_fused(rows, kernels.relabel, job, self._batches, 2 * len(rows) * most)
        else:
            # Short tasks leave less time idle at the end, but should hold several whole batches.
            fair = len(rows) / (8 * thread_count())
            longest = max(min(fair, 4 * job.batch_rows * n_parts / self._share), fair / 4)
            longest = max(longest, 1e6 / (self._share * most))
            longest = min(longest, 2**16 * n_parts, _TASK_CYCLES / most)
            self._launch(kernels.relabel, rows, longest, 2 + len(job.lower) + self._share * most)
            if ledger:
                ledger.record(rows, job.labels)
        self._review(len(rows) / n_parts)

    def _review(self, n_rows: float) -> None:
        """Act on what the kernel counted."""
        job, bits = self.job, self.job.table.bits
        counts = job.counts.tolist()
        job.counts.fill(0)
        self._share = max((counts[RELABELLED] + counts[SCREENED]) / n_rows, 0.05)
        if counts[RELABELLED]:
            job.scanned = max(counts[SCORED] // counts[RELABELLED], ROWS)
        if counts[WILD_BLOCKS]:
            self.rows.validate()
        if bits < 32 and is_loose(job, self._plan, counts, n_rows):
            self._least_bits = 2 * bits
            self._set_precision(2 * bits, False)  # a copy is made by a whole pass
            self._pack(job.centers)
            job.screen = job.screen and SCREEN[2 * bits].address
