"""k-means++, and the sample that stands for X in it."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import fastkmeans as fk
from fastkmeans._driver.reduction import representative_sample
from fastkmeans._engines import pool
from fastkmeans._inputs import Data

from . import cases, naive
from .naive import blobs


@pytest.mark.parametrize("listed_from", [np.inf, 1])
def test_seeding_draws_by_weight_times_squared_distance(listed_from, monkeypatch):
    monkeypatch.setattr(pool, "_listed_from", lambda *_: listed_from)
    monkeypatch.setattr(pool, "_BATCH_CYCLES", 1e5 * (listed_from > 1))
    X, weights = np.array([[0.0], [1], [2.5], [4], [7], [8]]), np.array([1, 2, 1, 3, 1, 0.5])
    chances, table, draws = {}, naive.squared_distances(X, X), 6000
    for rows in itertools.permutations(range(6), 5):  # long enough for batches of stale draws
        odds = [weights * (table[list(rows[:i])].min(axis=0) if i else 1) for i in range(5)]
        chance = np.prod([odd[row] / odd.sum() for odd, row in zip(odds, rows, strict=True)])
        chances[rows[0], *rows[3:]] = chances.get((rows[0], *rows[3:]), 0) + chance
    seen, rng = dict.fromkeys(chances, 0), np.random.default_rng(0)
    for _ in range(draws):
        rows = fk.kmeans_plusplus(X, 5, n_local_trials=1, sample_weight=weights, random_state=rng)[
            1
        ]
        seen[rows[0], *rows[3:]] += 1
    assert stats.chisquare([*seen.values()], draws * np.array([*chances.values()])).pvalue > 0.001


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("rows_each", [10, 5000])
def test_seeds_are_rows_one_from_each_group(form, rows_each):
    X = form(blobs(100 * np.eye(12), rows_each, 1))
    centers, rows = fk.kmeans_plusplus(X, 12, random_state=0)
    assert np.array_equal(centers, naive.as_floats(X[rows]))
    assert sorted(rows // rows_each) == list(range(12))


@given(seed=st.integers(0, 2**32))
def test_the_nearer_pairs_equal_the_twin(seed):
    cases.check_nearer(seed)


@pytest.mark.parametrize("d", [2, 20, 200])
def test_pairs_choose_the_rows_that_a_table_does_on_any_threads(d, monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(3000, d)), rng.exponential(size=3000)
    monkeypatch.setattr(pool, "_TABLE_CELLS", 2**30)
    chosen = []
    for listed_from, n_threads in (np.inf, 1), (2, 1), (2, 2):
        monkeypatch.setattr(pool, "_listed_from", lambda *_, count=listed_from: count)
        options = {"sample_weight": weights, "random_state": 0, "n_threads": n_threads}
        chosen.append(fk.kmeans_plusplus(X, 60, **options)[1].tolist())
    assert chosen[0] == chosen[1] == chosen[2]


def _sample(X, k, seed, weights=None):
    with Data(X, "euclidean").opened(k, weights) as engine:
        return representative_sample(engine, k, 2048, np.random.default_rng(seed))


@pytest.mark.parametrize("form", [np.asarray, cases.Sliced, sparse.csr_array])
@pytest.mark.parametrize("apart", [0, 4, 1000], ids=["by the mean", "both ways", "by pilots"])
def test_a_sample_stands_for_all_rows(form, apart):
    X = blobs(apart * np.vstack([np.eye(4), -np.eye(4)]), 25_000, 0.5)
    weights = np.random.default_rng(0).uniform(0, 2, len(X))
    sample = _sample(form(X), 16, 0, weights)
    assert 1024 < len(sample.weights) < 4096
    assert np.array_equal(naive.as_floats(sample.points), X[sample.indices])
    assert np.array_equal(sample.own_weights, weights[sample.indices])
    squares = (X**2).sum(axis=1)
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.05)
    assert sample.weights @ squares[sample.indices] == pytest.approx(weights @ squares, rel=0.05)


@pytest.mark.parametrize(("apart", "rare"), [(0, 300), (5, 300), (300, 0)])
def test_a_rare_group_gets_a_seed_even_at_the_mean(apart, rare):
    X = np.vstack([blobs([[-apart] * 5, [apart] * 5], 100_000, 1), blobs([[rare] * 5], 20, 1)])
    for seed in range(60):  # in some, a row of the group is among the pilots
        assert fk.kmeans_plusplus(X, 4, random_state=seed)[1].max() >= 200_000


def test_a_few_rows_with_a_direction_are_found_among_many_without():
    X = np.zeros((300_000, 3))
    X[[7, 1000, 250_000]] = [[-1, 1, 0], [0, 1, 0], [0, 0, 1]]
    rows = fk.kmeans_plusplus(X, 3, metric="cosine", random_state=0)[1]
    assert sorted(rows) == [7, 1000, 250_000]


def test_rows_that_hold_nearly_all_the_weight_leave_room_for_others():
    X, weights = np.random.default_rng(0).normal(size=(50_000, 6)), np.ones(50_000)
    weights[:5] = 1e12
    rows = fk.kmeans_plusplus(X, 10, sample_weight=weights, random_state=0)[1]
    assert sorted(rows[:5]) == [0, 1, 2, 3, 4]
    assert len(set(rows)) == 10


@pytest.mark.parametrize("form", [np.asarray, cases.Sliced])
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (1e152, "too large")])
def test_a_bad_value_outside_the_sample_is_named(form, bad, word):
    X, weights = np.random.default_rng(0).normal(size=(50_000, 6)), np.ones(50_000)
    X[31_007, 4], weights[31_007] = bad, 0
    with pytest.raises(ValueError, match="row 31007, column 4") as caught:
        fk.kmeans_plusplus(form(X), 5, sample_weight=weights, random_state=0)
    assert word in str(caught.value)
