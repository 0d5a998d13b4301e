"""The search, and choosing K."""

import itertools
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import calinski_harabasz_score

import fastkmeans as fk
from fastkmeans import _api
from fastkmeans._driver import start

from . import naive
from .naive import assert_consistent, blobs

EFFORTS = ["quick", "normal", "thorough"]


@pytest.mark.parametrize("seed", range(5))
def test_every_blob_of_a_lattice_gets_one_centre(seed):
    lattice = list(itertools.product(range(5), repeat=3))
    X = blobs(lattice, 60, 0.1)
    assert fk.kmeans(X, 125, random_state=seed).inertia <= naive.inertia(X, lattice)


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("seed", range(3))
def test_sampling_keeps_a_small_distant_group(effort, seed):
    X = np.vstack([blobs(9 * np.eye(3), 80_000, 1), blobs([[2000] * 3], 6, 1)])
    result = fk.kmeans(X, 4, effort=effort, random_state=seed)
    assert result.sizes.min() == 6
    assert_consistent(X, result)


@pytest.mark.parametrize("n_groups", [1, 3, 10])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_quick_fit_finds_distant_groups_and_keeps_those_it_has(form, n_groups, seed):
    X = np.vstack([blobs([[0] * 10], 200_000, 1), blobs(3000 * np.eye(n_groups, 10), 6, 1)])
    result = fk.kmeans(form(X), 1 + n_groups, effort="quick", random_state=seed)
    assert sorted(result.sizes) == [6] * n_groups + [200_000]


@pytest.mark.parametrize("effort", ["quick", "normal"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.float32, sparse.csr_array])
def test_a_nested_start_serves_diffuse_rows_and_keeps_a_far_group(
    effort, metric, form, monkeypatch
):
    monkeypatch.setattr(start, "_LEAST_NESTED", 128)
    rng = np.random.default_rng(0)
    X = np.vstack([rng.standard_normal((15_000, 60)), blobs([[15] * 60], 5, 1)])
    weights = rng.uniform(0.5, 1.5, len(X))
    options = {"effort": effort, "metric": metric, "sample_weight": weights, "random_state": 0}
    with mock.patch.object(start, "nested", wraps=start.nested) as nested:
        result = fk.kmeans(form(X), 128, max_iter=5, **options)
    assert nested.called
    assert_consistent(form(X), result, weights)
    with mock.patch.object(start, "is_diffuse", lambda *_: False):
        assert result.cost < 1.01 * fk.kmeans(form(X), 128, max_iter=5, **options).cost
    assert metric == "cosine" or result.sizes[result.labels[-1]] <= 5


def test_a_stream_starts_with_its_own_least_gain():
    with mock.patch.object(_api, "best_of", wraps=_api.best_of) as best_of:
        fk.MiniBatchKMeans(3, random_state=0).partial_fit(blobs(9 * np.eye(3), 100, 1))
    assert best_of.call_args.args[3].min_gain == 5e-3


def test_tight_groups_get_no_nested_start(monkeypatch):
    monkeypatch.setattr(start, "_LEAST_NESTED", 128)
    X = blobs(np.random.default_rng(0).normal(size=(128, 60)), 150, 0.1)
    with mock.patch.object(start, "nested") as nested:
        assert set(fk.kmeans(X, 128, random_state=0).sizes) == {150}
    assert not nested.called


@pytest.mark.parametrize("effort", EFFORTS)
def test_as_many_distinct_rows_as_centres_cost_nothing(effort):
    assert fk.kmeans(np.tile(np.eye(5), (2000, 1)), 5, effort=effort, random_state=0).cost == 0


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.float32, sparse.csr_array])
def test_at_every_effort_the_result_is_exact_and_cost_never_rises(effort, metric, form):
    rng = np.random.default_rng(0)
    X, weights = form(rng.standard_normal((20_000, 9))), rng.exponential(size=20_000)
    result = fk.kmeans(X, 20, effort=effort, metric=metric, sample_weight=weights, random_state=0)
    assert_consistent(X, result, weights)
    assert (np.diff([record.cost for record in result.history]) <= 1e-12).all()


def test_without_a_tolerance_the_default_fit_ends_at_a_fixed_point():
    X = np.random.default_rng(0).random((9000, 6))
    result = fk.kmeans(X, 15, tol=0, random_state=0)
    np.testing.assert_allclose(result.centers, naive.lloyd(X, result.centers, 1)[0], atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_thorough_finds_the_optimum_of_a_small_problem(seed):
    X = np.random.default_rng(seed).standard_normal((10, 4))
    members = np.array(list(itertools.product(range(3), repeat=10)))[:, None] == np.c_[:3]
    explained = np.square(members @ X).sum(axis=2) / np.maximum(members.sum(axis=2), 1)
    optimum = np.square(X).sum() - explained.sum(axis=1).max()
    assert fk.kmeans(X, 3, effort="thorough", random_state=0).inertia == pytest.approx(optimum)


@pytest.mark.parametrize("k", [1, 39, 40])
@pytest.mark.parametrize("effort", EFFORTS)
def test_the_ends_of_the_range_of_k(k, effort):
    X = np.random.default_rng(0).random((40, 2))
    result = fk.kmeans(X, k, effort=effort, random_state=0)
    assert_consistent(X, result)
    assert result.sizes.all()


def test_the_progress_bar_shows_phase_and_cost_on_stderr(capsys):
    fk.kmeans(blobs(np.eye(3), 100, 1), 3, init="random", n_init=2, progress=True)
    out, err = capsys.readouterr()
    assert not out and "run 2 of 2: iteration" in err and "J = " in err


@pytest.mark.parametrize(("k", "d", "rows_each"), [(3, 2, 50), (7, 10, 300), (16, 4, 4000)])
def test_choose_k_finds_the_planted_number(k, d, rows_each):
    X = blobs(np.random.default_rng(k).normal(0, 20, (k, d)), rows_each, 1)
    choice = fk.choose_k(X, range(1, 21), random_state=0)
    assert choice.k == len(choice.model.centers) == k
    assert_consistent(X, choice.model)
    assert choice.costs[k - 1] == pytest.approx(choice.model.cost, rel=0.05)
    score = calinski_harabasz_score(X, choice.model.labels)
    assert choice.calinski_harabasz[k - 1] == pytest.approx(score, rel=0.05)
    own, other = np.sqrt(np.sort(naive.squared_distances(X, choice.model.centers))[:, :2]).T
    assert choice.silhouette[k - 1] == pytest.approx(np.mean(1 - own / other), abs=0.01)
    assert f"Suggested K = {k}" in str(choice)


@pytest.mark.parametrize("kind", ["uniform", "normal"])
@pytest.mark.parametrize(("n", "d"), [(200, 2), (5000, 1), (5000, 2), (30_000, 12)])
def test_choose_k_suggests_nothing_for_noise(kind, n, d):
    X = getattr(np.random.default_rng(0), kind)(size=(n, d))
    choice = fk.choose_k(X, range(2, 15), random_state=0)
    assert choice.k is choice.model is None and "no clusters" in choice.reason


@pytest.mark.parametrize("seed", [37, 44, 54])
def test_choose_k_is_not_misled_by_a_poor_fit_of_shapeless_data(seed):
    X = np.random.default_rng(seed).uniform(size=(100, 2))
    assert fk.choose_k(X, range(2, 12), random_state=seed).k is None


def test_choose_k_on_equal_rows():
    assert fk.choose_k(np.ones((50, 2)), range(1, 5)).k is None


def test_choose_k_on_sparse_rows_of_one_entry():
    rows = sparse.csr_array(np.eye(5).repeat(50, axis=0))
    assert fk.choose_k(rows, range(2, 10), random_state=0).k == 5
