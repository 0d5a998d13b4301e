"""The engine for Dask arrays: one in-memory engine per chunk, whose totals are added in a tree.

A `Part` stays on its worker and keeps its engine there, bounds and all. That state is only a
cache: labels follow from the centres alone, so a part that is rebuilt after its worker died, or
is copied to another, gives the same answers.
"""

import functools
import threading
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._kernels.threads import thread_count, use_threads
from .._memory import check_enough, working_memory
from .._optional import require
from .._validation import check_weight_shape, real_array, row_weights
from .base import MANY_PASSES, Engine, Sample, Totals, largest_distinct
from .dense import Dense, least_bytes
from .ledger import Cells
from .rows import Rows, center_dtype, readable
from .samples import joined
from .streamed import StreamedRows, window_bytes

dask = require("dask", "dask")
da = require("dask.array", "dask")

_FAN_IN = 16
_MOST_COPIED_BYTES = 2**21
_call = functools.partial(dask.delayed, pure=False, traverse=False)  # hashes no arguments


def as_dask_array(X: Any) -> Any:
    """An array of whole rows, in chunks of known size."""
    if hasattr(X, "to_dask_array"):
        for name, dtype in X.dtypes.items() if X.ndim == 2 else ():
            if getattr(dtype, "kind", "O") not in "biuf":
                raise TypeError(f"column {name!r} of X must hold real numbers, not {dtype}")
        dtypes = [getattr(t, "numpy_dtype", t) for t in (X.dtypes if X.ndim == 2 else [X.dtype])]
        X = X.astype(center_dtype(dtypes)).to_dask_array()
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1}) if X.ndim == 2 and X.numblocks[1] > 1 else X


def _engine_on(block: Any, weights: Any, first_row: int, unit: bool, memory: float) -> Dense:
    values = readable(real_array(block, "X"))
    rows = Rows([values], row_weights(weights, len(values), first_row), unit)
    rows.first_row = first_row
    return Dense(rows, memory)


class Step(NamedTuple):
    """The centres that the rows are to be labelled by, and their place in a run."""

    run: str
    number: int
    passes: int
    centers: np.ndarray


class Tally(NamedTuple):
    cells: np.ndarray
    moved: int


class Question:
    """What to ask each part's engine and tally, once its rows are labelled as `step` says.

    Dask would take a tuple or a dataclass apart.
    """

    def __init__(self, answer: Callable[..., Any], step: Step | None, n_threads: int) -> None:
        self.answer, self.step, self.n_threads = answer, step, n_threads


class Part:
    def __init__(self, *description: Any) -> None:
        self._description, self._lock = description, threading.Lock()
        self._engine, self._at = _engine_on(*description), ("", 0)
        self._tally: Tally | None = None

    def __reduce__(self) -> Any:
        return Part, self._description

    def __sizeof__(self) -> int:  # so that the scheduler moves tasks to it, not it to tasks
        return int(self._description[0].nbytes)

    def ask(self, question: Question) -> Any:
        with self._lock, use_threads(question.n_threads):
            if question.step and self._at != question.step[:2]:
                self._relabel(question.step)
            return question.answer(self._engine, self._tally)

    def _relabel(self, step: Step) -> None:
        (run, number), self._at = self._at, ("", 0)
        if run != step.run:
            self._engine.start(step.centers, step.passes)
        moved = self._engine.relabel(step.centers).moved
        in_step = (run, number + 1) == step[:2] or step.number == 1
        self._tally = Tally(self._engine.cells.copy(), moved if in_step else self._engine.n)
        self._at = step[:2]


def _tally(_: Dense, tally: Tally) -> Tally:
    return tally


def _add_tallies(d: int, *tallies: Tally) -> Tally:
    cells = Cells(np.stack([tally.cells for tally in tallies]), d, np.dtype(np.float64), False)
    cells.totals(np.zeros((len(cells.merged), d)))
    return Tally(cells.merged, sum(tally.moved for tally in tallies))


def _weight(engine: Dense, _: Tally) -> float:
    return engine.total_weight


def _inertia(engine: Dense, _: Tally) -> float:
    return engine.inertia()


def _add(*numbers: float) -> float:
    return sum(numbers)


def _farthest(count: int, engine: Dense, _: Tally) -> tuple[np.ndarray, np.ndarray]:
    return engine.farthest(count)


def _keep_farthest(count: int, *found: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    distances, rows = map(np.concatenate, zip(*found, strict=True))
    keep = largest_distinct(distances, count)
    return distances[keep], rows[keep]


def _sample(rate: float, slope: float, seed: int, engine: Dense, _: Tally) -> Sample:
    first_row = engine.rows.first_row
    sample = engine.sample(rate, slope, np.random.default_rng([seed, first_row]))
    return sample._replace(indices=sample.indices + first_row)


def _measure(block: Any, first_row: int, what: str, centers: np.ndarray, unit: bool) -> np.ndarray:
    engine = _engine_on(block, None, first_row, unit, np.inf)
    if what == "transform":
        return engine.transform(centers)
    engine.assign(centers)
    return getattr(engine, what)()


def _chunks(X: Any) -> list[tuple[Any, int, int]]:
    """Each chunk that has rows, with its first row and the row after its last."""
    edges = np.cumsum([0, *X.chunks[0]]).tolist()
    spans = zip(X.to_delayed().ravel(), edges, edges[1:], strict=False)
    return [(block, start, stop) for block, start, stop in spans if stop > start]


def lazily(X: Any, what: str, centers: np.ndarray, unit: bool) -> Any:
    """A Dask array of "labels", "distances" or "transform". It holds nothing on the workers."""
    dtypes = {"labels": np.int32, "distances": np.float64, "transform": center_dtype([X.dtype])}
    dtype = dtypes[what]
    width, shared = (len(centers),) * (what == "transform"), _call(centers.copy())
    parts = [
        da.from_delayed(
            _call(_measure)(block, start, what, shared, unit), (stop - start, *width), dtype
        )
        for block, start, stop in _chunks(X)
    ]
    return da.concatenate(parts)


def _client() -> Any:
    """The `distributed` client that would run a computation, if any."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


class Distributed(Engine):
    def __init__(self, X: Any, weights: Any, unit: bool, memory: float) -> None:
        self._X, self._weights, self._memory, self.unit = X, weights, memory, unit
        self.n, self.d = X.shape
        self.dtype, self.row_cycles = center_dtype([X.dtype]), self.d + 8
        self.sample_bytes = memory / 4
        self._n_threads = 1 if _client() else max(1, thread_count() // X.numblocks[0])
        self._step: Step | None = None
        self._parts: list[Any] = []

    @functools.cached_property
    def total_weight(self) -> float:  # type: ignore[override]
        return float(self.n) if self._weights is None else self._reduce(_weight, _add, None)

    def _persist(self) -> list[Any]:
        chunks, weights = _chunks(self._X), [None] * self._X.numblocks[0]
        if self._weights is not None:
            weights = [block for block, _, _ in _chunks(self._weights)]
        parts = [
            _call(Part)(block, weight, start, self.unit, self._memory * (stop - start) / self.n)
            for (block, start, stop), weight in zip(chunks, weights, strict=False)
        ]
        return list(dask.persist(*parts))

    def _reduce(
        self, question: Callable[..., Any], join: Callable[..., Any], step: Step | None
    ) -> Any:
        self._parts = self._parts or self._persist()
        asked = Question(question, step, self._n_threads)
        if step and step.centers.nbytes * len(self._parts) > _MOST_COPIED_BYTES:
            asked = _call(asked)  # sent once to each worker, at the price of another round trip
        answers = [_call(Part.ask)(part, asked) for part in self._parts]
        while len(answers) > _FAN_IN:
            groups = (answers[i : i + _FAN_IN] for i in range(0, len(answers), _FAN_IN))
            answers = [_call(join)(*group) for group in groups]
        return join(*dask.compute(*answers, optimize_graph=False))

    def start(self, centers: np.ndarray, passes: int = MANY_PASSES) -> None:
        self._step = Step(uuid.uuid4().hex, 0, passes, centers)

    def relabel(self, centers: np.ndarray) -> Totals:
        assert self._step
        self._step = self._step._replace(number=self._step.number + 1, centers=centers)
        tally = self._reduce(_tally, functools.partial(_add_tallies, self.d), self._step)
        self._cells = Cells(np.array(tally.cells[None]), self.d, self.dtype, self.unit)
        self._cells.job.moved = np.array([tally.moved], np.int64)
        return self._cells.totals(centers)

    def assign(self, centers: np.ndarray) -> None:
        self._step = Step(uuid.uuid4().hex, 1, 1, centers)

    def labels(self) -> Any:
        assert self._step
        return lazily(self._X, "labels", self._step.centers, self.unit)

    def distances(self) -> Any:
        assert self._step
        return lazily(self._X, "distances", self._step.centers, self.unit)

    def transform(self, centers: np.ndarray) -> Any:
        return lazily(self._X, "transform", centers, self.unit)

    def scatter(self) -> float:
        return self._cells.scatter()

    def inertia(self) -> float:
        return self._reduce(_inertia, _add, self._step)

    def farthest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        question, join = (functools.partial(f, count) for f in (_farthest, _keep_farthest))
        return self._reduce(question, join, self._step)

    def sample(self, rate: float, slope: float, rng: np.random.Generator) -> Sample:
        question = functools.partial(_sample, rate, slope, int(rng.integers(2**62)))
        return self._reduce(question, joined, self._step if slope else None)

    def close(self) -> None:
        parts, self._parts = self._parts, []
        if parts and (client := _client()):
            client.cancel(parts)


class Spooled(Dense):
    """A Dask array on local threads that is too large to keep: each pass computes it again."""

    def __init__(self, X: Any, weights: np.ndarray | None, unit: bool, memory: float) -> None:
        super().__init__(StreamedRows(X, weights, unit, memory), memory)
        self._X = X

    def labels(self) -> Any:
        return da.from_array(super().labels(), chunks=self._X.chunks[:1], name=False)


def dask_engine(X: Any, weights: Any, unit: bool, memory_limit: Any, k: int, lazy: bool) -> Engine:
    """`lazy` says that the caller only wants Dask arrays back, so that no chunk is kept."""
    (n, d), on_cluster = X.shape, _client() is not None
    if dask.is_dask_collection(weights):
        weights = as_dask_array(weights)
        check_weight_shape(weights.shape, n)
    elif weights is not None:
        weights = da.from_array(row_weights(weights, n), name=False)
    wanted = X.nbytes + n * (2 * d + 48)
    memory = np.inf if on_cluster and memory_limit is None else working_memory(memory_limit, wanted)
    least = sum(least_bytes(size, d, k) for size in X.chunks[0] if size)
    if on_cluster or lazy or memory >= X.nbytes + least:
        weights = None if weights is None else weights.rechunk(X.chunks[:1])
        return Distributed(X, weights, unit, memory - X.nbytes * (not on_cluster))
    check_enough(memory_limit, least_bytes(n, d, k) * 4 / 3 + window_bytes(X, 0))
    return Spooled(X, row_weights(weights, n), unit, memory)
