"""The error bounds hold, and none of them is idle. `tests.mutations` zeroes each in turn."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastkmeans as fk
from fastkmeans._engines import panels
from fastkmeans._kernels import records
from fastkmeans._kernels.target import HAS_BYTE_DOT

from . import cases, naive, stress


def assert_bounds_hold(case, engine, centers, labels):
    job = engine._labeller.job
    distances = np.sqrt(naive.squared_distances(case.values, centers)) * job.frame.scale
    rows = np.arange(len(labels))
    assert (job.upper[rows] >= distances[rows, labels]).all()
    distances[rows, labels] = np.inf
    for group, lower in enumerate(job.lower):
        assert (lower[rows] <= distances[:, job.group_of == group].min(axis=1)).all()


@pytest.mark.parametrize(
    "name", ["float32", "int16 kept", "int8 kept", "rings", "screen", "int16 screen"]
)
@given(seed=st.integers(0, 2**32))
def test_the_stored_bounds_enclose_the_true_distances(name, seed):
    case = cases.make_case(seed, name)
    case = case._replace(n_groups=max(case.n_groups, 1), metric="euclidean")
    with cases.opened(case) as engine:
        for centers, labels, _ in cases.passes(case, engine):
            assert_bounds_hold(case, engine, centers, labels)


def plain_case(X, k, engine, n_groups=1):
    return cases.Case(X, X, k, None, "euclidean", False, engine, n_groups, np.random.default_rng(0))


def test_bounds_survive_many_steps_too_small_for_float32():
    """In one column the triangle inequality is tight, so only outward rounding protects them."""
    case = plain_case(np.random.default_rng(0).uniform(-0.2, 0.2, (500, 1)), 2, "float32")
    with cases.opened(case) as engine:
        engine.start(np.array([[-1.0], [2.0]]))
        for step in range(8000):
            centers = np.array([[-1.0], [2.0]]) - step * 2e-8
            engine.relabel(centers)
        assert_bounds_hold(case, engine, centers, engine.labels())


@pytest.mark.parametrize("engine", ["float32", "sparse"])
@pytest.mark.parametrize("size", [1e-21, 1e-22, 1e-23, 1e-30])
def test_a_group_so_tight_that_its_squares_underflow_float32(engine, size):
    rng = np.random.default_rng(0)
    X = np.tile([[1.0, 1], [-1, -1]], (1440, 1))
    tiny = np.flatnonzero(np.arange(len(X)) % 15 > 9)  # rows that do not set the frame
    X[::60], X[30::60], X[tiny] = 1, -1, rng.normal(0, size, (len(tiny), 2))
    case = plain_case(X, 40, engine)
    case = case._replace(X=sparse.csr_array(X)) if engine == "sparse" else case
    with cases.opened(case) as running:
        running.assign(X[tiny[:40]])
        assert np.array_equal(running.labels()[tiny], naive.nearest(X[tiny], X[tiny[:40]]))


def labels_by(engine, X, centers):
    with cases.opened(plain_case(X, len(centers), engine)) as running:
        running.start(centers)
        running.relabel(centers)
        return running.labels()


def test_a_box_keeps_a_centre_that_ties_once_rounded():
    X = np.c_[np.full(4096, 0.5 - 1e-14), np.linspace(0, 20, 4096)]
    centers = np.array([[1.0, 0], [0, 0]])
    labels = labels_by("boxes", X, centers)
    assert np.array_equal(labels, naive.nearest(X, centers))
    assert set(labels) == {0, 1}


def test_a_box_keeps_a_centre_that_ties_once_its_squares_underflow():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[:10_000] *= 1e-161
    assert np.array_equal(labels_by("boxes", X, X[:40]), labels_by("direct", X, X[:40]))


@pytest.mark.parametrize("d", [2, 3, 4])
def test_boxes_round_distances_as_the_other_engines_do(d):
    rng = np.random.default_rng(0)
    centers, X = rng.normal(size=(2, d)), rng.normal(size=(5000, d))
    axis = (centers[1] - centers[0]) / np.linalg.norm(centers[1] - centers[0])
    X -= ((X - centers.mean(axis=0)) @ axis)[:, None] * axis
    assert np.array_equal(labels_by("boxes", X, centers), labels_by("direct", X, centers))


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
def test_the_int8_bound_holds_when_every_value_loses_half_a_step():
    signs = np.random.default_rng(0).choice([-1.0, 1], (20, 4))
    half = signs * [127, 126.48, 126.48, 126.48]
    half[10:] = signs[10:] * [127, 125.52, 125.52, 125.52]
    X = np.vstack([half, -half])
    case = plain_case(X, 2, "int8")
    for centers in X[[0, 20]] * 0.9, X[[10, 30]] * 0.9:
        with cases.opened(case) as engine:
            engine.start(centers)
            engine.relabel(centers)
            assert_bounds_hold(case, engine, centers, engine.labels())


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
@pytest.mark.parametrize("ends", [(0.3, 1), (0.01, 0.3)], ids=["outward", "inward"])
def test_rings_give_tight_bounds_along_a_line(ends):
    """There the difference of two lengths is the distance, so only outward rounding protects it."""
    case = plain_case(np.random.default_rng(0).uniform(-1, 1, (5001, 1)), 130, "rings")
    with cases.opened(case) as engine:
        engine.start(centers := np.linspace(*ends, 130)[:, None])
        for _ in range(2):
            engine.relabel(centers := centers * 0.9)
        assert engine._labeller.job.scan_rings
        assert_bounds_hold(case, engine, centers, engine.labels())


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
def test_rings_allow_for_the_rounding_of_a_long_rows_length():
    line = np.ones(8192)
    places = np.random.default_rng(0).uniform(0.55, 0.65, 100)
    case = plain_case(np.outer(np.r_[places, -places], line), 33, "rings")
    with cases.opened(case) as engine:
        engine.start(centers := np.outer(np.r_[np.linspace(0, 0.1, 15), 0.5, 0.9:2:17j], line))
        engine.relabel(centers)
        engine._labeller.job.lower.fill(0)
        engine.relabel(centers)
        assert engine._labeller.job.scan_rings
        assert_bounds_hold(case, engine, centers, engine.labels())


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
@pytest.mark.parametrize(
    ("d", "size", "offset"),
    [(8192, 1, 0), (20, 1e-22, 0), (20, 1e19, 0), (20, 1, 1e4)],
    ids=["long sums", "underflow", "overflow", "centres that float32 cannot hold"],
)
def test_rough_distances_give_true_bounds(d, size, offset):
    """Equal values all round the same way, and rows near the middle all have a rival."""
    line, places = np.full(d, size), np.r_[-1:1:301j, -1e-3:1e-3:200j]
    case = plain_case((np.outer(places, line) + offset).astype(np.float32), 2, "int8")
    centers = np.outer([-0.7004, 0.7004], line) + offset
    centers = centers if offset else centers.astype(np.float32).astype(float)
    with cases.opened(case) as engine:
        engine.start(centers)
        engine.relabel(centers)
        assert_bounds_hold(case, engine, centers, engine.labels())
        assert np.array_equal(engine.labels(), naive.nearest(case.values, centers))
        assert (len(engine._labeller.job.floats) > 0) == (d == 8192)


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
@pytest.mark.parametrize("length", [1, 0, 1e-22, 1e20])
def test_rough_distances_give_true_bounds_for_directions(length):
    """Rows lie so near to two centres that the rounding of their lengths outweighs the distance."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 40)).astype(np.float32)
    X[1::2] = (X[0] + 1e-6 * X[1::2]) * rng.uniform(1, 2, (300, 1)) * length
    directions = naive.as_floats(X, "cosine")
    centers = (directions[0] + rng.normal(0, 1e-7, (2, 40))).astype(np.float32).astype(float)
    case = plain_case(X, 2, "int8")._replace(metric="cosine")
    with cases.opened(case) as engine, mock.patch.object(panels, "is_loose", lambda *_: False):
        engine.start(centers)
        engine.relabel(centers)
        assert len(engine._labeller.job.floats)
        directions[~X.any(axis=1), 0] = 1
        labels = engine._labeller.job.labels[: len(X)]
        assert np.array_equal(labels, naive.nearest(directions, centers))
        assert_bounds_hold(case._replace(values=directions), engine, centers, labels)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_a_hair_from_the_middle_of_two_centres(form):
    rng = np.random.default_rng(0)
    centers, X = rng.normal(size=(2, 30)), rng.normal(size=(40_000, 30))
    axis = (centers[1] - centers[0]) / np.linalg.norm(centers[1] - centers[0])
    sides = rng.choice([-1e-10, 1e-10], len(X))
    X += (sides - (X - centers.mean(axis=0)) @ axis)[:, None] * axis
    assert np.array_equal(fk.assign(form(X), centers), sides > 0)


@pytest.mark.parametrize(
    ("name", "zero", "engine"),
    [
        ("rounding", 0.0, "float32"),
        ("quantization", {}, "int8"),
        ("short_slack", 0, "int16"),
    ],
)
def test_without_its_error_bound_an_engine_goes_wrong(name, zero, engine, monkeypatch):
    if engine.startswith("int") and not HAS_BYTE_DOT:
        pytest.skip("this processor has no byte dot product")
    monkeypatch.setattr(records, name, lambda *_: zero)
    seeds = range(cases.ENGINES.index(engine), 2000, len(cases.ENGINES))
    assert any(stress.failures([seed]) for seed in seeds)
