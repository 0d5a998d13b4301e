"""The engine for few columns with many equal rows, such as pixels: each is clustered once."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels import duplicates as kernels
from .._kernels.buffers import paged_empty
from .._kernels.machine import WIDE
from .._kernels.threads import Scratch, launch
from .base import MANY_PASSES, Engine, Sample, Totals
from .dense import Dense
from .rows import Rows
from .tables import distance_table

BYTES_PER_ROW = 40
_CHUNK_ROWS = 2**18
_PROBE_ROWS = 4096


class Distinct(NamedTuple):
    numbers: np.ndarray  # by row: which of its chunk's distinct rows it is
    offsets: np.ndarray  # by chunk: where those start below
    firsts: np.ndarray  # the row at which each first appears
    copies: np.ndarray


def _new_hasher(most: int) -> kernels.Hasher:
    n_slots = 2 << most.bit_length()
    table = paged_empty((n_slots + kernels.KEY_WORDS * most,), np.int32)
    return kernels.Hasher(
        slots=table[:n_slots],
        keys=table[n_slots:],
        codes=np.empty(kernels.BATCH_ROWS, np.int64),
        decoded=np.empty(WIDE * (kernels.BATCH_ROWS + 1)),
    )


def find_distinct(rows: Rows, chunk_rows: int, most: int) -> Distinct | None:
    """The distinct rows of each chunk, unless one has more than `most`."""
    n_chunks = -(-rows.n // chunk_rows)
    all_firsts, all_copies = paged_empty((2, n_chunks, most), np.int32)
    job = kernels.Numbering(
        source=rows.source,
        n_rows=rows.n,
        chunk_rows=chunk_rows,
        numbers=paged_empty((rows.n,), np.int32),
        firsts=all_firsts,
        copies=all_copies,
        n_distinct=np.empty(n_chunks, np.int64),
        too_many=np.zeros(1, np.int64),
    )
    launch(kernels.number_rows, job, Scratch(_new_hasher, most), n_chunks, 20 * rows.n)
    if job.too_many[0]:
        return None
    sizes = list(enumerate(job.n_distinct))
    firsts = [job.firsts[chunk, :size] + np.int32(chunk * chunk_rows) for chunk, size in sizes]
    copies = [job.copies[chunk, :size] for chunk, size in sizes]
    offsets = job.n_distinct.cumsum() - job.n_distinct
    return Distinct(job.numbers, offsets, np.concatenate(firsts), np.concatenate(copies))


def merge_if_it_pays(rows: Rows) -> Merged | None:
    """An engine on the distinct rows, if they are under 40% of each chunk."""
    if rows.d > kernels.MAX_FEATURES or not 2**16 <= rows.n < 2**29 or rows.unit:
        return None
    probe = Rows([rows.take(np.arange(_PROBE_ROWS) * rows.n // _PROBE_ROWS)], None, False)
    if not find_distinct(probe, _PROBE_ROWS, _PROBE_ROWS - _PROBE_ROWS // 50):
        return None
    chunk_rows = -(-rows.n // -(-rows.n // _CHUNK_ROWS))
    by_chunk = find_distinct(rows, chunk_rows, chunk_rows * 2 // 5)
    return Merged(rows, by_chunk, chunk_rows) if by_chunk else None


class Merged(Engine):
    def __init__(self, rows: Rows, by_chunk: Distinct, chunk_rows: int) -> None:
        points = rows.take(by_chunk.firsts)
        overall = find_distinct(Rows([points], None, False), len(points), len(points))
        assert overall
        self._rows, self._numbers = rows, overall.numbers
        self._firsts = by_chunk.firsts[overall.firsts]
        self._expansion = kernels.Expansion(
            chunk_rows=chunk_rows, numbers=by_chunk.numbers, offsets=by_chunk.offsets
        )
        weights = copies = np.bincount(overall.numbers, by_chunk.copies)
        if rows.weights is not None:
            weights = np.bincount(
                self._expand(np.arange(len(copies), dtype=np.int32)), rows.weights
            )
        distinct = Rows([points.take(overall.firsts, 0)], weights, False)
        distinct.source.copies, distinct.origin = copies.astype(np.int64), rows
        self._inner = inner = Dense(distinct)
        self.n, self.d, self.dtype, self.unit = inner.n, inner.d, inner.dtype, False
        self.total_weight, self.row_cycles = inner.total_weight, inner.row_cycles

    def _expand(self, values: np.ndarray) -> np.ndarray:
        job, out = self._expansion, paged_empty((self._rows.n,), np.int32)
        job.values, job.out = values.take(self._numbers), out
        launch(kernels.expand, job, None, len(job.offsets), 3 * len(out))
        return out

    def start(self, centers: np.ndarray, passes: int = MANY_PASSES) -> None:
        self._inner.start(centers, passes)

    def relabel(self, centers: np.ndarray) -> Totals:
        return self._inner.relabel(centers)

    def assign(self, centers: np.ndarray) -> None:
        self._inner.assign(centers)

    def labels(self) -> np.ndarray:
        return self._expand(self._inner.labels())

    def distances(self) -> np.ndarray:
        return self._inner.distances()[self._expand(np.arange(self.n, dtype=np.int32))]

    def scatter(self) -> float:
        return self._inner.scatter()

    def inertia(self) -> float:
        return self._inner.inertia()

    def farthest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self._inner.farthest(count)

    def local(self) -> Dense:
        return self._inner

    def sample(self, rate: float, slope: float, rng: np.random.Generator) -> Sample:
        sample = self._inner.sample(rate, slope, rng)
        return sample._replace(indices=self._firsts[sample.indices])

    def transform(self, centers: np.ndarray) -> Any:
        return distance_table(self._rows, centers, self.dtype)
