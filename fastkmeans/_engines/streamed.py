"""Rows that are read a window at a time, from anything that is sliced like an array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .rows import Rows, center_dtype, is_readable

_WINDOW_BYTES = 2**26
_GAP_BYTES = 2**17  # reading less than this through is quicker than another request


def window_bytes(array: Any, memory: float) -> int:
    """What a window takes: its buffer, and the slice that the array returns."""
    row_bytes = array.shape[1] * max(array.dtype.itemsize, 4)
    return 2 * int(max(min(memory / 8, _WINDOW_BYTES), 64 * row_bytes))


class StreamedRows(Rows):
    in_memory = False

    def __init__(self, array: Any, weights: np.ndarray | None, unit: bool, memory: float) -> None:
        self._array, given = array, np.dtype(array.dtype)
        self._describe(array.shape, center_dtype([given]), weights, unit)
        self._stored = given if is_readable(given) else self.dtype
        row_bytes, self.buffer_bytes = self.d * self._stored.itemsize, window_bytes(array, memory)
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None) or (1,)
        size = max(self.buffer_bytes // 2 // max(row_bytes, self.d * given.itemsize), 1)
        self._window_rows = min(size - size % chunks[0] or size, self.n)
        self._gap = max(_GAP_BYTES // row_bytes, chunks[0])
        self.blocks = []
        self._buffer = np.empty((self._window_rows, self.d), self._stored)

    def _read(self, start: int, stop: int) -> np.ndarray:
        values = self._array[start:stop]
        if np.ma.is_masked(values):
            row = start + np.ma.getmaskarray(values).any(axis=1).argmax()
            raise ValueError(f"X has a masked cell in row {row}: fill it or drop the row")
        return np.asarray(values)

    def _runs(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Split sorted row numbers into runs that are each worth one read."""
        breaks = (np.diff(rows) > self._gap) | (np.diff(rows // self._window_rows) > 0)
        yield from np.split(rows, np.flatnonzero(breaks) + 1) if len(rows) else ()

    def windows(self, needed: np.ndarray | None = None) -> Iterator[range]:
        for start in range(0, self.n, self._window_rows):
            stop = min(start + self._window_rows, self.n)
            spans = [(start, stop)]
            if stop - start == self.n and self.blocks:
                yield range(self.n)  # the only window is still there
                return
            if needed is not None:
                runs = self._runs(start + np.flatnonzero(needed[start:stop].view(bool)))
                spans = [(int(run[0]), int(run[-1]) + 1) for run in runs]
            for first, last in spans:
                values = self._read(first, last)
                if len(spans) > 1 or values.dtype != self._stored:
                    self._buffer[first - start : last - start] = values
                    values, first = self._buffer, start
                self.blocks = [values]
                self._point_at(self.blocks, first)
            if spans:
                yield range(start, stop)

    def _values(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            return self._read(index.start, min(index.stop, self.n))
        order, done = np.argsort(index), 0
        out = np.empty((len(index), self.d), self._array.dtype)
        for run in self._runs(index[order]):
            values = self._read(int(run[0]), int(run[-1]) + 1)
            out[order[done : done + len(run)]] = values[run - run[0]]
            done += len(run)
        return out
