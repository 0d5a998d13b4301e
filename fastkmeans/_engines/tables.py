"""Tables of the distances between rows and a fixed set of points."""

import numpy as np

from .._kernels import pairwise
from .._kernels.buffers import aligned, padded
from .._kernels.machine import WIDE
from .._kernels.source import new_reader
from .._kernels.structs import Struct
from .._kernels.target import PANEL
from .._kernels.threads import Scratch, launch
from .rows import Rows

_CACHED_BYTES = 2**17  # of points per task


def _new_stage(d: int, narrow: bool) -> Struct:
    stage, dtype = (pairwise.Stage32, np.float32) if narrow else (pairwise.Stage64, np.float64)
    rows = aligned((pairwise.ROWS_AT_ONCE, padded(d, WIDE)), dtype)
    return stage(reader=new_reader(d), rows=rows, rim=aligned((PANEL * 4 // rows.itemsize,), dtype))


class Points:
    """Points packed for the kernel. In float32, `scale` should bring their distances near 1."""

    def __init__(self, points: np.ndarray, scale: float, roots: bool) -> None:
        narrow, d = points.dtype == np.float32, points.shape[1]
        self.lanes, self.dtype = PANEL * 4 // points.itemsize, points.dtype
        self._kernel = pairwise.pair32 if narrow else pairwise.pair64
        panels = pairwise.pack_points(points, scale)
        self._job = (pairwise.Pairing32 if narrow else pairwise.Pairing64)(
            panels=panels,
            task_panels=max(1, _CACHED_BYTES // panels[0].nbytes),
            scale=scale,
            roots=roots,
            overflowed=np.zeros(1, np.int64),
            ceiling=1e36 if narrow else np.inf,
        )
        self._stages = Scratch(_new_stage, d, narrow)

    def fill(self, rows: Rows, which: int | np.ndarray, out: np.ndarray) -> bool:
        """Fill `out`, [row, point], for the listed rows or for those from this one on.

        Returns False if a distance was out of range.
        """
        job = self._job
        job.source, job.out = rows.source, out
        setattr(job, "start" if isinstance(which, int) else "picks", which)
        job.task_rows = min(max(len(out) // 64, 64), 2048)
        n_tasks = -(-len(out) // job.task_rows) * -(-len(job.panels) // job.task_panels)
        launch(self._kernel, job, self._stages, n_tasks, out.size * (rows.d + 16) / self.lanes)
        return not job.overflowed[0]


def distance_table(rows: Rows, centers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The distance from every row to every centre."""
    points = Points(centers.astype(dtype), rows.frame.scale if dtype == np.float32 else 1, True)
    out = np.empty((rows.n, len(centers)), dtype)
    if not all(points.fill(rows, w.start, out[w.start : w.stop]) for w in rows.windows()):
        rows.validate()
        if dtype == np.float32:  # its squares cannot hold these distances, though it may
            out[:] = distance_table(rows, centers, np.dtype(np.float64))
    return out


def cheapest_partners(means: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cluster, the other whose union with it adds least to the inertia, and how much."""
    k, points, rows = len(means), Points(means, 1, False), Rows([means], None, False)
    partners, losses, inverses = np.empty(k, np.intp), np.empty(k), 1 / weights
    buffer = np.empty((min(k, 2**16 // k + 16), k))
    for start in range(0, k, len(buffer)):
        table = buffer[: k - start]
        block, own = slice(start, start + len(table)), np.arange(len(table))
        points.fill(rows, start, table)
        table /= inverses[block, None] + inverses
        table[own, start + own] = np.inf
        partners[block] = table.argmin(axis=1)
        losses[block] = table[own, partners[block]]
    return partners, losses
