"""Sweeps in a default fit. `cases.check_sweep` tests the labels of each part."""

from unittest import mock

import numpy as np
import pytest

import fastkmeans as fk
from fastkmeans._driver import start, sweeps
from fastkmeans._driver.lloyd import Rules, begin, lloyd
from fastkmeans._engines.base import Totals
from fastkmeans._engines.dense import Dense
from fastkmeans._engines.overshoot import overshoot
from fastkmeans._engines.rows import Rows
from fastkmeans._inputs import Data

from . import naive
from .naive import assert_consistent, blobs

X = np.random.default_rng(0).standard_normal((60_000, 10))


@pytest.fixture
def swept(monkeypatch):
    """Use 8 parts, although so few rows would not repay them."""
    monkeypatch.setattr(sweeps, "part_count", lambda *_: 8)
    with mock.patch.object(sweeps, "_sweep", wraps=sweeps._sweep) as spy:
        yield spy


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.float32, np.asfortranarray, lambda X: X[X[:, 0].argsort()]])
def test_a_swept_fit_ends_at_a_fixed_point_whatever_the_threads(swept, metric, form):
    rows, weights = form(X), np.random.default_rng(1).integers(0, 3, len(X))
    options = {"tol": 0, "metric": metric, "sample_weight": weights, "random_state": 0}
    result = fk.kmeans(rows, 12, max_iter=1000, **options)
    assert swept.called
    assert result.stop_reason == "labels"
    assert_consistent(rows, result, weights)
    costs = [record.cost for record in result.history]
    assert (np.diff(costs) <= 1e-12 * costs[0]).all()
    alone = fk.kmeans(rows, 12, max_iter=1000, n_threads=1, **options)
    assert np.array_equal(alone.centers, result.centers)


def test_sweeps_reach_a_lower_cost_in_as_many_passes(swept, monkeypatch):
    result = fk.kmeans(X, 24, max_iter=12, random_state=0)
    monkeypatch.setattr(sweeps, "part_count", lambda *_: 1)
    assert result.cost < fk.kmeans(X, 24, max_iter=12, random_state=0).cost


@pytest.mark.parametrize("last", [1, 2, 4])
@pytest.mark.parametrize("reason", ["max_iter", "callback"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sweeps_are_iterations_that_can_be_stopped(swept, last, reason, metric):
    seen, rows = [], naive.as_floats(X, metric)

    def callback(record, centers):
        assert naive.inertia(rows, centers) / len(X) <= record.cost * (1 + 1e-12)
        seen.append(record.number)
        return reason == "callback" and record.number == last

    max_iter = last if reason == "max_iter" else 300
    result = fk.kmeans(X, 12, max_iter=max_iter, metric=metric, callback=callback, random_state=0)
    assert (result.stop_reason, swept.called) == (reason, last > 1)
    assert seen == [record.number for record in result.history] == [*range(1, last + 1)]
    assert result.history[-1].cost == result.cost
    assert_consistent(X, result)


def test_sweeps_that_go_astray_do_no_harm(swept, monkeypatch):
    monkeypatch.setattr(sweeps, "overshoot", lambda *a: overshoot(*a[:3], 50 * a[3]))
    result = fk.kmeans(X, 12, max_iter=6, random_state=0)
    assert result.cost < result.history[0].cost
    assert_consistent(X, result)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_first_sweep_gains_more_than_a_plain_step(swept, metric):
    with Data(X, metric).opened(100) as engine:
        given = naive.as_floats(X[:100], metric)
        plain = lloyd(engine, begin(engine, given, 4), Rules(1))
        run = sweeps.begin_with_sweep(engine, given, 4)
        assert run.totals.cost < plain.totals.cost
        assert np.array_equal(engine.labels(), fk.assign(X, run.centers, metric=metric))


def test_a_quick_fit_with_a_first_sweep_keeps_a_distant_group(swept):
    rows = np.vstack([X, blobs([[500] * 10], 5, 1)])
    with mock.patch.object(start, "begin_with_sweep", wraps=sweeps.begin_with_sweep) as first:
        result = fk.kmeans(rows, 200, effort="quick", random_state=0)
    assert first.called
    assert result.sizes[result.labels[-1]] <= 5
    assert_consistent(rows, result)


def test_clear_clusters_and_other_starts_get_no_sweeps(swept):
    fk.kmeans(blobs(9 * np.eye(10), 6000, 1), 10, random_state=0)
    fk.kmeans(X, 12, init="random", n_init=1, max_iter=5, random_state=0)
    assert not swept.called


@pytest.mark.parametrize("unit", [False, True])
def test_overshooting_equals_its_formula(unit):
    means, earlier = np.random.default_rng(0).standard_normal((2, 3, 11)).astype(np.float32)
    means[2, 0], weights = 3e38, np.array([0.0, 1.0, 2.0])
    means[0] /= np.linalg.norm(means[0]) if unit else 1
    totals = Totals(means.astype(float), weights[None], [0.0] * 8)
    engine = Dense(Rows([means], None, unit))
    expected = np.minimum(totals.means + 4 * (totals.means - earlier), np.finfo(np.float32).max)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if unit else 1
    expected[0] = means[0]
    found = overshoot(engine, totals, earlier.astype(float), 4.0)
    np.testing.assert_allclose(found, expected, 2e-7, 1e-44)
    assert np.array_equal(found, found.astype(np.float32))
