"""The rows of X as the engines see them: read in place, with their weights and metric."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._kernels.buffers import address_of, padded
from .._kernels.framing import Survey, survey
from .._kernels.machine import DTYPES, WIDE
from .._kernels.records import Frame, new_frame
from .._kernels.source import WHOLE, Normalizing, Source, decode, new_reader, normalize_rows
from .._kernels.threads import Scratch, launch

LARGEST = 1e150  # beyond these, squares overflow or underflow float64
SMALLEST_SPREAD = 1e-140
MOST_AHEAD = 128  # rows that are prefetched, if they are short
_LEAST_STRETCH, _MOST_STRETCHES = 256, 2**15
_FRAME_ROWS = 64


def center_dtype(dtypes: list[np.dtype]) -> np.dtype:
    narrow = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)


def is_readable(dtype: np.dtype) -> bool:
    """Whether kernels can read this type where it lies."""
    return dtype in DTYPES or dtype == np.bool_


def readable(values: Any) -> Any:
    return values if is_readable(values.dtype) else values.astype(center_dtype([values.dtype]))


def dtype_code(dtype: np.dtype) -> int:
    return DTYPES.index(np.dtype(np.uint8) if dtype == np.bool_ else dtype)


def first_bad(values: np.ndarray, unit: bool) -> tuple[int, ...]:
    """The index of the first NaN, infinity or huge value, or ()."""
    if values.dtype.kind != "f" or values.size == 0:
        return ()
    limit = LARGEST if values.itemsize >= 8 and not unit else np.finfo(values.dtype).max
    if -limit <= np.minimum.reduce(values, None) and np.maximum.reduce(values, None) <= limit:
        return ()
    return tuple(np.argwhere(~(np.abs(values) <= limit))[0])


def check_values(values: np.ndarray, name: str, first_row: int = 0, unit: bool = False) -> None:
    if bad := first_bad(values, unit):
        raise bad_value(values[bad], name, first_row + bad[0], bad[1])


def bad_value(value: Any, name: str, row: int, column: int) -> ValueError:
    place = f"in row {row}, column {column}"
    if np.isfinite(value):
        return ValueError(
            f"{name} contains {value:g} {place}, too large: squares overflow float64 beyond "
            f"{LARGEST:g}, so rescale the data"
        )
    return ValueError(f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} {place}")


def too_close(spread: float) -> ValueError:
    return ValueError(
        f"the rows of X differ by about {spread:g}, too little: squares underflow float64 below "
        f"{SMALLEST_SPREAD:g}, so rescale the data"
    )


def unit_rows(values: np.ndarray) -> np.ndarray:
    """The rows scaled to length 1, in float64. A zero row stays zero."""
    job = Normalizing(rows=np.array(values, np.float64, order="C"))
    launch(normalize_rows, job, Scratch(new_reader, values.shape[1]), 1, 0)
    return job.rows


def unit_noise(dtype: np.dtype) -> float:
    """How far, squared, rounding can leave a unit vector from itself."""
    return (8 * float(np.finfo(dtype).eps)) ** 2


class Rows:
    """An array in memory or memory-mapped, given as one or more blocks of columns."""

    in_memory = True
    buffer_bytes = 0
    first_row = 0  # the number of row 0 in messages
    origin: Rows | None = None  # the rows that these were taken from, which messages speak of

    def __init__(
        self, blocks: list[np.ndarray], weights: np.ndarray | None, unit: bool, scaled: bool = False
    ) -> None:
        """`scaled` says that the rows have length 1 already."""
        self.blocks = blocks
        shape = len(blocks[0]), sum(block.shape[1] for block in blocks)
        self._describe(shape, center_dtype([block.dtype for block in blocks]), weights, unit)
        self.source.unit = unit and not scaled
        self._point_at(blocks, 0)

    def _describe(
        self, shape: tuple[int, int], dtype: np.dtype, weights: np.ndarray | None, unit: bool
    ) -> None:
        self.n, self.d = n, d = shape
        self.dtype, self.weights, self.unit = dtype, weights, unit
        self.source = Source(n_features=d, unit=unit, ahead=16 * MOST_AHEAD // (d + 16) + 1)
        self.source.part_rows, self.readers = WHOLE, Scratch(new_reader, d)
        self.validated = False
        # Long stretches keep a memory map's read-ahead from fetching the other parts as well.
        self.stretch_rows = max(1 << (n // _MOST_STRETCHES).bit_length(), _LEAST_STRETCH)
        if weights is not None:
            self.source.weights = weights
        if unit:
            self.source.blank = np.zeros(n, np.uint8)

    def _point_at(self, blocks: list[np.ndarray], first: int) -> None:
        """Make `blocks` the source's rows from `first` on; several blocks start from 0."""
        source, block = self.source, blocks[0]
        packed = len(blocks) == 1 and (self.d == 1 or block.strides[1] == block.itemsize)
        source.stride = block.strides[0]
        source.address = address_of(block) - first * source.stride
        source.span = padded(self.d, WIDE) * block.itemsize if packed else 0
        if packed and block.dtype in DTYPES[:2] and not source.unit:
            source.narrow, source.decoder = block.itemsize == 4, 0
            return
        runs: list[tuple[int, ...]] = []
        for kind, alike in itertools.groupby(blocks, lambda b: (dtype_code(b.dtype), b.strides[0])):
            runs.append((*kind, sum(runs[-1][2:]) if runs else 0, sum(b.shape[1] for b in alike)))
        offsets = [
            address_of(b)
            - address_of(block)
            + b.strides[1] * np.arange(0 if packed else b.shape[1])
            for b in blocks
        ]
        source.runs = np.array(runs, np.int64)
        source.offsets = np.concatenate(offsets, dtype=np.int64)
        source.decoder = decode.address

    @property
    def direct_bytes(self) -> int:
        """Those of a row; 0 if it has to be fetched or decoded before a kernel can read it."""
        return self.d * self.dtype.itemsize if self.in_memory and not self.source.decoder else 0

    @property
    def allows_screen(self) -> bool:
        """Whether direct rows can be put in the frame, and read four values at a time."""
        placed = self.dtype == np.float64 or len(self.frame.offsets) > 0
        return placed and (self.d >= 4 or self.source.stride >= self.dtype.itemsize)

    @property
    def is_packed_float32(self) -> bool:
        """Whether each row is a run of float32 values in memory, before any scaling."""
        return self.in_memory and self.source.span > 0 and self.blocks[0].dtype == np.float32

    def windows(self, needed: np.ndarray | None = None) -> Iterator[range]:
        """Ranges of rows that kernels may read until the next one is asked for.

        If only some rows will be read, `needed` is their mask.
        """
        yield range(self.n)

    @contextlib.contextmanager
    def confined(self, part: int, n_parts: int) -> Iterator[None]:
        """Make labelling and counting skip the rows of all other parts."""
        source, size = self.source, self.stretch_rows if n_parts > 1 else WHOLE
        source.part_start, source.part_rows = part * size, size
        source.part_mask = n_parts * size - 1
        try:
            yield
        finally:
            source.part_start, source.part_rows, source.part_mask = 0, WHOLE, 0

    def _values(self, index: Any) -> np.ndarray:
        parts = [  # `take` is the quicker, but would copy a strided block whole
            block.take(index, 0)
            if block.flags.c_contiguous and block.flags.aligned and not isinstance(index, slice)
            else block[index]
            for block in self.blocks
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts, dtype=self.dtype)

    def take(self, indices: np.ndarray) -> np.ndarray:
        """A copy of these rows in the centres' type; for cosine, of length 1."""
        values = self._values(indices)
        if first_bad(values, self.unit):
            self.validate()
        return np.ascontiguousarray(unit_rows(values) if self.unit else values, self.dtype)

    def validate(self) -> None:
        """Look at every value. Engines call this only once they have met a wild one."""
        if self.origin:
            return self.origin.validate()
        step = max(1, 2**20 // self.d)
        for start in range(0, 0 if self.validated else self.n, step):
            values = self._values(slice(start, start + step))
            check_values(values, "X", self.first_row + start, self.unit)
        self.validated = True

    def check_range(self) -> None:
        """Refuse values whose squares float64 cannot hold."""
        self.validate()
        _ = self.frame

    @functools.cached_property
    def frame(self) -> Frame:
        """A shift and scale that put typical rows near the origin, whatever a few others do."""
        rows = self.take(np.arange(0, self.n, -(-self.n // _FRAME_ROWS)))
        numbers = np.zeros(self.d + 11 + len(rows))
        job = Survey(
            address=address_of(rows),
            n_features=self.d,
            narrow=rows.itemsize == 4,
            origin=numbers[: self.d + 8],
            results=numbers[self.d + 8 : self.d + 11],
            sizes=numbers[self.d + 11 :],
        )
        launch(survey, job, None, 1, 0)
        spread, farthest, reach = job.results.tolist()
        spread = spread or reach or 1.0
        if spread > LARGEST * 2.0**-60 or reach > LARGEST / 2:
            self.validate()  # a value could be too large without being wild in this frame
        if max(spread, farthest) < SMALLEST_SPREAD and not self.unit:
            raise too_close(spread)
        scale = 2.0 ** -math.frexp(max(spread, SMALLEST_SPREAD))[1]
        moderate = 2.0**-100 < scale < 2.0**100 and reach * scale < 2.0**60
        origin = numbers[: self.d].astype(self.dtype)
        return new_frame(origin, scale, moderate and self.dtype == np.float32)
