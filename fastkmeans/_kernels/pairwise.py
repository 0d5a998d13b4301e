"""Tables of all distances from rows to a set of points, by direct differences.

They are accurate at any offset, and exactly 0 for equal rows. The points lie across the lanes.
"""

import numpy as np

from .jit import Kernel, inline
from .machine import WIDE, load_row
from .simd import Vector, bits, convert, fma, load_tile, root, store, zeros_like
from .source import Reader, Source, read_row
from .structs import Doubles, Doubles2, Floats, Floats2, Longs, Struct
from .target import PANEL

ROWS_AT_ONCE = 16


class Pairing(Struct):
    source: Source
    start: int  # the row that `out[0]` is for
    picks: Longs  # if not empty, `out[i]` is for row `picks[i]` instead
    task_rows: int
    task_panels: int
    scale: float  # a power of two that rows and points are multiplied by
    roots: bool  # give distances in the data's units, not squares in the scaled ones
    overflowed: Longs  # out: set if a distance is NaN or too large for its type
    ceiling: float


class Pairing32(Pairing):
    panels: Floats2  # [panel, column * lanes + lane], scaled
    out: Floats2  # [row, point]


class Pairing64(Pairing):
    panels: Doubles2
    out: Doubles2


class Stage32(Struct):
    reader: Reader
    rows: Floats2  # [ROWS_AT_ONCE, padded columns]
    rim: Floats  # one vector


class Stage64(Struct):
    reader: Reader
    rows: Doubles2
    rim: Doubles


def pack_points(points: np.ndarray, scale: float) -> np.ndarray:
    lanes, (n, d) = PANEL * 4 // points.itemsize, points.shape
    panels, whole = np.empty((-(-n // lanes), d, lanes), points.dtype), n // lanes
    panels[:whole] = points[: whole * lanes].reshape(whole, lanes, d).transpose(0, 2, 1)
    panels[whole:] = 0
    panels[whole:, :, : n % lanes] = points[whole * lanes :].T
    factor = scale if 2.0**-126 < scale < 2.0**127 else np.float64(scale)  # float32 is quicker
    with np.errstate(over="ignore"):
        np.multiply(panels, factor, out=panels, casting="same_kind")
    return panels.reshape(-1, d * lanes)


@inline
def _write(job: Pairing32, stage: Stage32, row: int, at: int, squares: Vector) -> None:
    values, out = root(squares) * (1 / job.scale) if job.roots else squares, job.out[row]
    if bits(squares < job.ceiling) != (1 << len(stage.rim)) - 1:
        job.overflowed[0] = 1
    if at + len(stage.rim) <= len(out):
        store(out, at, values)
    else:
        store(stage.rim, 0, values)
        for i in range(len(out) - at):
            out[at + i] = stage.rim[i]


def _pair(job: Pairing32, stage: Stage32, task: int) -> None:
    d, lanes, rows = job.source.n_features, len(stage.rim), stage.rows
    n_across = -(-len(job.panels) // job.task_panels)
    first, first_panel = task // n_across * job.task_rows, task % n_across * job.task_panels
    stop = min(first + job.task_rows, len(job.out))
    for top in range(first, stop, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, stop - top)
        for r in range(count):
            i = job.picks[top + r] if len(job.picks) else job.start + top + r
            row = read_row(job.source, stage.reader.values, i)
            for j in range(0, d, WIDE):
                store(rows[r], j, convert(load_row(row, j) * job.scale, rows))
        for p in range(first_panel, min(first_panel + job.task_panels, len(job.panels))):
            panel = job.panels[p]
            for r in range(0, count, 4):
                x0, x1, x2, x3 = rows[r], rows[r + 1], rows[r + 2], rows[r + 3]
                s0 = s1 = s2 = s3 = zeros_like(load_tile(panel, 0))
                for j in range(d):
                    points = load_tile(panel, j * lanes)
                    d0, d1, d2, d3 = points - x0[j], points - x1[j], points - x2[j], points - x3[j]
                    s0, s1 = fma(d0, d0, s0), fma(d1, d1, s1)
                    s2, s3 = fma(d2, d2, s2), fma(d3, d3, s3)
                for q in range(min(4, count - r)):
                    _write(job, stage, top + r + q, p * lanes, (s0, s1, s2, s3)[q])


pair32 = Kernel(_pair, Pairing32, Stage32, int)
pair64 = Kernel(_pair, Pairing64, Stage64, int)
