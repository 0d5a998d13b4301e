"""Rows that are read a window at a time, from anything that is sliced like an array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .rows import Rows, center_dtype, is_readable

_WINDOW_BYTES = 2**26
_CACHED_WINDOW_BYTES = 2**22  # quicker where a read is a plain copy, since it stays in the cache
_GAP_BYTES = 2**17  # reading less than this through is quicker than another request


def window_bytes(array: Any, memory: float) -> int:
    """What a window takes: its buffer, and the slice that the array returns."""
    row_bytes, size = array.shape[1] * max(array.dtype.itemsize, 4), min(memory / 8, _WINDOW_BYTES)
    if size < array.shape[0] * row_bytes and _chunk_rows(array) == 1:
        size = min(size, _CACHED_WINDOW_BYTES)
    return 2 * int(max(size, 64 * row_bytes))


def _chunk_rows(array: Any) -> int:
    return (getattr(array, "chunksize", None) or getattr(array, "chunks", None) or (1,))[0]


class StreamedRows(Rows):
    in_memory = False

    def __init__(self, array: Any, weights: np.ndarray | None, unit: bool, memory: float) -> None:
        self._array, given = array, np.dtype(array.dtype)
        self._describe(array.shape, center_dtype([given]), weights, unit)
        self._stored = given if is_readable(given) else self.dtype
        row_bytes, self.buffer_bytes = self.d * self._stored.itemsize, window_bytes(array, memory)
        size = max(self.buffer_bytes // 2 // max(row_bytes, self.d * given.itemsize), 1)
        self._window_rows = self.n if size >= self.n else size - size % _chunk_rows(array) or size
        self._gap = max(_GAP_BYTES // row_bytes, _chunk_rows(array))
        self._buffer, self.blocks = np.empty((self._window_rows, self.d), self._stored), []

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

    def _spans(self, start: int, stop: int, needed: np.ndarray | None) -> list[tuple[int, int]]:
        """The stretches of a window that hold the needed rows."""
        if needed is None:
            return [(start, stop)]
        edges = np.arange(start, stop, self._gap)
        wanted = edges[np.maximum.reduceat(needed[:stop], edges) > 0]
        return [(int(run[0]), min(int(run[-1]) + self._gap, stop)) for run in self._runs(wanted)]

    def windows(self, needed: np.ndarray | None = None) -> Iterator[range]:
        if self._window_rows == self.n and self.blocks:
            yield range(self.n)  # the only window is still there
            return
        for start in range(0, self.n, self._window_rows):
            stop = min(start + self._window_rows, self.n)
            spans = self._spans(start, stop, needed)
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
