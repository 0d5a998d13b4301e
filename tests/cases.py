"""Random problems, one per seed, and a check of any engine against the twin at every pass."""

import contextlib
import ctypes
import mmap
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse

from fastkmeans._driver.lloyd import as_stored, for_metric
from fastkmeans._engines import dense, merged, panels, plans
from fastkmeans._engines.nearer import Nearer
from fastkmeans._engines.plans import Plan
from fastkmeans._engines.rows import Rows
from fastkmeans._inputs import Data
from fastkmeans._kernels.target import HAS_BYTE_DOT

from . import naive

ENGINES = (
    "chosen",
    "direct",
    "float32",
    "int16",
    "int16 kept",
    "int8",
    "int8 kept",
    "rings",
    "boxes",
    "merged",
    "streamed",
    "sparse",
    "passing boxes",
    "screen",
    "int16 screen",
)
_EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 255, 256, 257, 515]
_DTYPES = ["f4"] * 4 + ["f8"] * 4 + ["f2", "u1", "i1", "i2", "u2", "i4", "u4", "i8", "?", ">f4"]


class Case(NamedTuple):
    X: Any  # as the library gets it
    values: np.ndarray
    k: int
    weights: np.ndarray | None
    metric: str
    on_grid: bool  # every distance is exact in float64, so ties are real
    engine: str
    n_groups: int
    rng: np.random.Generator


class Sliced:
    """Like an HDF5 data set. It counts the rows that are read."""

    def __init__(self, array):
        self._array, self.shape, self.dtype, self.rows_read = array, array.shape, array.dtype, 0

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        self.rows_read += len(self._array[rows])
        return self._array[rows].copy()


def guarded(array, at_end=True):
    """A read-only copy that ends, or starts, at a page that cannot be read."""
    page, size = mmap.PAGESIZE, -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    first = page + (size - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, memory, first, order="CF"[np.isfortran(array)])
    copy[...] = array
    for offset, length, access in (0, page, 0), (page, size, 1), (page + size, page, 0):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(length), access) == 0
    copy.flags.writeable = False
    return copy


def _values(rng, n, d, dtype, may_shift):
    """Rows, and whether they are small whole numbers."""
    kind = rng.choice(["normal", "blobs", "grid", "tails", "near ties"])
    X = rng.standard_normal((n, d))
    if kind == "blobs":
        X = X * 10.0 ** rng.integers(-5, 1) + rng.normal(0, 3, (6, d))[rng.integers(6, size=n)]
    elif kind == "tails":
        X *= rng.lognormal(0, 2, (n, 1)) * rng.lognormal(0, 2, d)
    elif kind == "near ties":
        X = np.round(X) + X * 10.0 ** rng.integers(-12, -4)
    if rng.random() < 0.3:
        X = X[rng.integers(rng.integers(1, n + 1), size=n)]
    if dtype.kind == "b":
        return X > 0.5, True
    if dtype.kind != "f":
        return np.clip(2 * X + 60 * may_shift, 0 if dtype.kind == "u" else -99, 127).astype(
            dtype
        ), True
    if kind == "grid":
        return np.round(X).astype(dtype), True
    if dtype.itemsize == 2:
        return X.clip(-6e4, 6e4).astype(dtype), False
    reach = 20 if dtype.itemsize == 4 else 100
    if may_shift and rng.random() < 0.3:
        X += rng.standard_normal(d) * 10.0 ** rng.integers(dtype.itemsize * 3 // 2)
    if rng.random() < 0.3:
        X *= 10.0 ** rng.integers(-reach, reach)
    if rng.random() < 0.2:
        X[rng.integers(n, size=3), rng.integers(d, size=3)] = rng.choice([1e8, -1e15, 1e36], 3)
    return X.astype(dtype), False


def _laid_out(rng, values, engine):
    if engine == "streamed" or (engine == "passing boxes" and len(values) % 4 == 0):
        return Sliced(values)
    if engine == "sparse":
        X = sparse.csr_array(values)
        index = rng.choice([np.int32, np.int64])
        X.indices, X.indptr = guarded(X.indices.astype(index)), X.indptr.astype(index)
        X.data = guarded(X.data)
        return X
    layout = rng.choice([2, 4, 5]) if engine.endswith("screen") else rng.integers(7)
    if layout == 0:
        return guarded(np.asfortranarray(values))
    if layout == 1:
        return guarded(values.repeat(2, axis=0).repeat(3, axis=1))[1::2, 2::3]
    if layout == 2:
        return guarded(values[::-1].copy(), at_end=False)[::-1]
    if layout == 3 and values.dtype.isnative:
        return pd.DataFrame(
            {j: guarded(column.copy()) for j, column in enumerate(values.T)}, copy=False
        )
    return guarded(values, at_end=layout != 4)


def make_case(seed, engine):
    rng = np.random.default_rng(seed)
    few = engine.endswith(("boxes", "merged"))
    d, k = int(rng.integers(1, 5) if few else rng.choice(_EDGES)), int(rng.choice(_EDGES))
    n = int(min(rng.choice([*_EDGES, *rng.integers(300, 9000, 20)]), 3e6 // (k * d) + 40))
    dtype = np.dtype(rng.choice(_DTYPES))
    if engine in ("sparse", "merged") and not (dtype.isnative and dtype != "f2"):
        dtype = np.dtype("f4")
    if engine.endswith("screen"):
        dtype = np.dtype(rng.choice(["f4", "f8"]))
    cosine = rng.random() < 0.2 and not engine.endswith(("merged", "screen"))
    metric = "cosine" if cosine else "euclidean"
    values, on_grid = _values(rng, n, d, dtype, engine != "sparse")
    if engine == "sparse":
        values *= rng.random((n, d)) < rng.choice([0.05, 0.3, 1])
    if metric == "cosine":
        values[0, 0] = 1  # some row must have a direction
    weights = [None, None, rng.integers(0, 4, n) + 0.0, rng.lognormal(0, 5, n)][rng.integers(4)]
    if weights is not None:
        weights[0] = 1
    X, n_groups = _laid_out(rng, values, engine), min(rng.choice([0, 1, 2, 3, 8]), max(k // 8, 1))
    on_grid &= metric == "euclidean"
    return Case(X, values, min(k, n), weights, metric, on_grid, engine, int(n_groups), rng)


@contextlib.contextmanager
def opened(case):
    """The case's engine, whether or not the library would choose it for so few rows."""
    bits = {"int8": 8, "streamed": 8, "int16": 16, "rings": 8 << case.k % 2}.get(
        case.engine.split()[0], 32
    )
    bits = bits if HAS_BYTE_DOT else 32
    n_groups = 1 if case.engine == "rings" else min(case.n_groups, max(case.k // 8, 1))
    plan = Plan(n_groups, bits, np.inf if case.engine.endswith(("kept", "rings")) else 0)
    passing = case.engine == "passing boxes"
    with contextlib.ExitStack() as stack:
        if case.engine != "chosen":
            forced = {
                "choose_plan": lambda *_: plan,
                "boxes_pay": lambda *_: case.engine == "boxes",
                "passing_tree_rows": lambda *_: 64 << case.k % 7 if passing else 0,
            }
            forced["direct_pays"] = lambda *_: case.engine == "direct"
            if case.engine.endswith("screen"):
                forced["choose_plan"] = lambda n, d, k, _, __, row_bytes: Plan(
                    min(n_groups, 1), bits, 0, row_bytes > 0
                )
            stack.enter_context(mock.patch.multiple(dense, **forced))
        if case.engine == "rings":
            stack.enter_context(mock.patch.object(panels, "rings_may_pay", lambda *_: True))
            stack.enter_context(mock.patch.object(plans, "_RING_SPREAD", 0))
        if case.engine.startswith(("int", "rings")) and len(case.values) % 2:
            stack.enter_context(mock.patch.object(panels, "is_loose", lambda *_: False))
        stack.enter_context(mock.patch("fastkmeans._engines.streamed._WINDOW_BYTES", 2**14))
        engine = stack.enter_context(Data(case.X, case.metric).opened(case.k, case.weights))
        if case.engine == "merged":
            size = -(-engine.n // 3)
            engine = merged.Merged(engine.rows, merged.find_distinct(engine.rows, size, size), size)
        yield engine


def passes(case, engine, count=5):
    """Yield centres, labels and totals, as centres move to the means, stand still or jump."""
    rng, X = case.rng, naive.as_floats(case.values, case.metric)
    centers = X[rng.choice(len(X), case.k, replace=rng.random() < 0.2)]
    for number in range(count):
        if case.on_grid:
            centers = np.round(centers * 2) / 2
        centers = as_stored(for_metric(centers, engine), engine)
        if number == 0 or rng.random() < 0.1:
            engine.start(centers, 1 if case.engine == "passing boxes" else 100)
        totals = engine.relabel(centers)
        yield centers, engine.labels(), totals
        centers = np.where(rng.random((case.k, 1)) < 0.9, totals.means, centers)
        if rng.random() < 0.2:
            centers[rng.integers(case.k)] = X[rng.integers(len(X))]


def check_pass(case, centers, labels, totals, lagging=False):
    """`lagging` marks the rows that need not have their nearest centre."""
    X, k, cosine = naive.as_floats(case.values, case.metric), case.k, case.metric == "cosine"
    blank = ~X.any(axis=1) & cosine
    weights = np.where(blank, 0, 1.0 if case.weights is None else case.weights)
    distances = naive.squared_distances(X, centers)
    own, least = distances[np.arange(len(X)), labels], distances.min(axis=1)
    slack = 1e-15 * np.sqrt(least) + 1e-30 if cosine else 0  # rows are rounded to length 1
    slack += least * (1e-11 if case.engine == "sparse" else 1e-14)
    assert ((own <= least + slack) | blank | lagging).all(), "a label is not the nearest centre"
    assert not labels[blank].any()
    if case.on_grid:
        assert ((labels == distances.argmin(axis=1)) | lagging).all(), (
            "a tie went to a higher index"
        )
    assert np.array_equal(totals.sizes, np.bincount(labels, minlength=k))
    np.testing.assert_allclose(totals.weights, np.bincount(labels, weights, k), rtol=1e-9)
    floor = (1e-14 * np.sqrt(own.max()) + 1e-28) * weights.sum() * cosine
    np.testing.assert_allclose(
        totals.costs, np.bincount(labels, weights * own, k), 1e-8, floor + 1e-300
    )
    after = weights @ np.square(X - totals.means[labels]).sum(axis=1)
    margin = 1e-7 * totals.inertia + (1e-12 * totals.weight if cosine else 1e-300)
    margin += 1e-15 * totals.weights @ np.abs((centers - totals.means) * totals.means).sum(axis=1)
    assert abs(totals.inertia - totals.gain - after) <= margin, "the means gain something else"
    expected = naive.means(X, labels, centers, weights)
    spread = np.sqrt(np.bincount(labels, weights * own, k) / np.maximum(totals.weights, 1e-300))
    narrow = case.values.dtype.kind == "f" and case.values.itemsize <= 4
    error = (
        1e-10 * spread[:, None] + np.abs(expected) * (1.2e-7 if narrow else 1e-13) + 1e-44 * narrow
    )
    if cosine:
        lengths = np.maximum(np.linalg.norm(expected, axis=1, keepdims=True), 1e-30)
        expected, error = expected / lengths, (error + 1e-14) / lengths + 2e-7 * narrow
    assert (np.abs(totals.means - expected) <= error).all(), "a centre is not its cluster's mean"


def check_nearer(seed):
    """The pairs that k-means++ lists, at any precision, with limits that some distances touch."""
    case = make_case(seed, "screen")
    X, rng, n = case.values, case.rng, len(case.values)
    nearer = Nearer(Rows([guarded(X)], None, False), case.k)
    bits = int(rng.choice([8, 16, 32])) if HAS_BYTE_DOT else 32
    nearer._plan = Plan(0, bits, float(rng.choice([0, np.inf])))
    for count in case.k, 3:
        points = X[rng.integers(n, size=count)].astype(float)
        table, limits = naive.squared_distances(X, points), np.zeros(n + 64)
        limits[:n] = table[np.arange(n), rng.integers(count, size=n)] * rng.choice([1, 1 + 1e-9], n)
        pairs, found = nearer.pairs(points, limits), np.zeros(table.shape, int)
        places = pairs.rows[: pairs.count[0]], pairs.points[: pairs.count[0]]
        np.add.at(found, places, 1)
        np.testing.assert_allclose(pairs.distances[: pairs.count[0]], table[places], 1e-13)
        assert (found >= (table < limits[:n, None] * (1 - 1e-13))).all(), "a pair is missing"
        assert (found <= (table < limits[:n, None] * (1 + 1e-13))).all(), "a pair is too far"


def check_sweep(case, engine, centers, rng):
    """Each part gets its nearest centres and no other row moves, even if the precision changes."""
    n_parts, labels = 2 << rng.integers(2), engine.labels()
    engine.rows.stretch_rows = stretch = 32 << int(rng.integers(7))
    parts = np.arange(len(labels)) // stretch % n_parts
    if rng.random() < 0.3:  # a run may begin with a sweep
        engine.start(centers, 100)
        for part in range(n_parts):
            totals = engine.relabel_part(centers, part, int(n_parts))
            assert totals.sizes.sum() == np.count_nonzero(parts <= part)
        check_pass(case, centers, labels := engine.labels(), totals)
    for part in [*range(n_parts)] * rng.integers(1, 3):
        with mock.patch.object(panels, "is_loose", lambda *_: rng.random() < 0.1):
            totals = engine.relabel_part(centers, part, int(n_parts))
        before, labels = labels, engine.labels()
        assert np.array_equal(labels[parts != part], before[parts != part])
        check_pass(case, centers, labels, totals, parts != part)
        centers = np.round(totals.means * 2) / 2 if case.on_grid else totals.means


def check(seed, engine):
    case, rng = make_case(seed, engine), np.random.default_rng([seed, 1])
    with opened(case) as running:
        for centers, labels, totals in passes(case, running):
            check_pass(case, centers, labels, totals)
            if running.has_parts() and rng.random() < 0.15:
                check_sweep(case, running, centers, rng)
