"""`kmeans` from a plain start is the textbook algorithm, on inputs that trip other libraries."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastkmeans as fk

from . import naive
from .naive import assert_consistent, blobs

UNIFORM = np.random.default_rng(0).random((3000, 5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(60, 3, 4), (9001, 2, 70), (5003, 17, 33), (3001, 130, 65), (1501, 515, 12)]
)
def test_every_iteration_is_plain_lloyd(n, d, k, metric):
    rng, seen = np.random.default_rng(n), []
    X, weights = rng.standard_normal((n, d)), rng.exponential(size=n)
    options = {"max_iter": 15, "tol": 0, "sample_weight": weights, "metric": metric}
    result = fk.kmeans(X, k, init=X[:k], callback=lambda _, c: seen.append(c), **options)
    expected = naive.lloyd(X, X[:k], result.n_iter, weights, metric)
    np.testing.assert_allclose(seen, expected, atol=1e-11)
    costs = [naive.inertia(naive.as_floats(X, metric), c, weights) for c in expected]
    np.testing.assert_allclose([r.cost * weights.sum() for r in result.history], costs)
    assert_consistent(X, result, weights)


def test_cost_is_the_mean_and_inertia_the_sum():
    result = fk.kmeans([[1], [3], [20], [26]], 2, init=[[1], [3]])
    assert (result.cost, result.inertia, result.converged) == (5, 20, True)
    assert [record.moved for record in result.history] == [4, 1, 0]
    assert fk.cost([[1], [3]], [[0]], sample_weight=[3, 1]) == 3


def test_each_way_of_stopping_is_reported():
    def stop(**options):
        result = fk.kmeans(UNIFORM, 9, init=UNIFORM[:9], **options)
        assert_consistent(UNIFORM, result)
        return result.stop_reason, result.converged

    assert stop(tol=0) == ("labels", True)
    assert stop(tol=0.01) == ("tol", True)
    assert stop(max_iter=2) == ("max_iter", False)
    assert stop(callback=lambda record, _: record.number == 3) == ("callback", False)


@pytest.mark.parametrize("init", ["random", lambda X, k, random_state: random_state.rand(k, 5)])
def test_the_best_of_ten_restarts_is_kept(init):
    result = fk.kmeans(UNIFORM, 12, init=init, random_state=0)
    assert len(set(result.restart_costs)) == 10
    assert result.cost == min(result.restart_costs)
    assert_consistent(UNIFORM, result)


@pytest.mark.parametrize("d", [1, 2, 16, 200])
@pytest.mark.parametrize(("offset", "dtype"), [(3e4, "f4"), (1.7e12, "f8")])
def test_data_far_from_the_origin(d, offset, dtype):
    centers = offset + np.arange(4)[:, None] * np.full(d, 4)
    X = blobs(centers, 3000, 0.2, dtype)
    result = fk.kmeans(X, 4, init=centers, tol=0)
    assert_consistent(X, result)
    assert list(result.sizes) == [3000] * 4


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e-30, "f4"), (1e30, "f4"), (1e-120, "f8"), (1e140, "f8")]
)
def test_units_do_not_matter(scale, dtype):
    X = (blobs(7 * np.eye(3), 30, 0.3) * scale).astype(dtype)
    assert list(fk.kmeans(X, 3, random_state=0).sizes) == [30] * 3


@pytest.mark.parametrize("rows", [100, 20_000])
@pytest.mark.parametrize("fill", [1e8, 1e36])
def test_a_fill_value_gets_a_cluster_of_its_own(fill, rows):
    X = np.vstack([blobs(7 * np.eye(3), rows, 0.3), [[fill] * 3]]).astype("f4")
    result = fk.kmeans(X, 4, random_state=0)
    assert_consistent(X, result)
    assert sorted(result.sizes) == [1, rows, rows, rows]


def test_millions_of_float32_rows_lose_no_digits():
    X = blobs([[77.7], [333.3]], 1_500_000, 0.01, "f4")
    result = fk.kmeans(X, 2, init=[[0], [400]])
    assert np.array_equal(result.centers.ravel(), X.reshape(2, -1).mean(1, "f8").astype("f4"))
    assert_consistent(X, result)


def test_empty_clusters_take_the_farthest_rows_of_positive_weight():
    weights = np.r_[0, np.ones(2999)]
    X, start = np.vstack([[[50] * 5], UNIFORM[1:]]), np.vstack([UNIFORM[1:4], -9 - np.eye(2, 5)])
    result = fk.kmeans(X, 5, init=start, max_iter=1, sample_weight=weights)
    np.testing.assert_allclose(result.centers, naive.lloyd(X, start, 1, weights)[0])
    assert_consistent(X, result, weights)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("copies", [300, 100_000])
def test_duplicates_do_not_hide_distinct_rows(init, copies):
    X = np.vstack([np.ones((copies, 3)), np.eye(3)])
    assert fk.kmeans(X, 4, init=init, n_init=1, random_state=0).inertia == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_fewer_distinct_rows_than_clusters_warns_and_stops(form, metric):
    with pytest.warns(UserWarning, match="only 3 distinct"):
        result = fk.kmeans(form(UNIFORM[:3].repeat(20, axis=0)), 5, tol=0, metric=metric)
    assert result.cost < 1e-13 and result.n_iter < 5


def test_whole_weights_equal_repeated_rows():
    weights = np.random.default_rng(1).integers(0, 4, len(UNIFORM))
    weighted = fk.kmeans(UNIFORM, 6, init=UNIFORM[:6], sample_weight=weights)
    repeated = fk.kmeans(UNIFORM.repeat(weights, axis=0), 6, init=UNIFORM[:6])
    np.testing.assert_allclose(weighted.centers, repeated.centers, atol=1e-12)
    assert (weighted.cost, weighted.n_iter) == (pytest.approx(repeated.cost), repeated.n_iter)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.masked_array,
        np.uint8,
        np.longdouble,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "f4", 2: "u1"}),
        lambda X: pl.DataFrame(X, orient="row"),
        sparse.coo_matrix,
        sparse.csc_array,
    ],
)
@pytest.mark.parametrize("n", [100, 30_000])
def test_the_form_of_the_input_does_not_matter(form, n):
    X = np.random.default_rng(0).integers(0, 256, (n, 5))
    plain, other = (fk.kmeans(rows, 7, init=X[:7], max_iter=9) for rows in (X, form(X)))
    assert np.array_equal(plain.labels, other.labels)
    np.testing.assert_allclose(plain.centers, other.centers, rtol=1e-12)


@pytest.mark.parametrize(("given", "kept"), [("f2", "f4"), ("f4", "f4"), ("u1", "f8"), ("?", "f8")])
def test_the_type_of_the_centres(given, kept):
    result = fk.kmeans(np.eye(4, dtype=given), 2)
    assert (result.centers.dtype, result.labels.dtype) == (kept, "i4")


@pytest.mark.parametrize(("d", "k"), [(2, 50), (24, 40), (200, 80)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_thread_count_changes_no_bit(d, k, form):
    X = form(np.random.default_rng(d).random((30_000, d)))
    one, two = (fk.kmeans(X, k, max_iter=9, random_state=3, n_threads=t) for t in (1, 2))
    assert (one.centers.tobytes(), one.inertia) == (two.centers.tobytes(), two.inertia)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
class TestCosine:
    def test_lengths_do_not_matter(self, form):
        X, lengths = UNIFORM - 0.5, 10.0 ** np.random.default_rng(0).integers(-200, 200, (3000, 1))
        a, b = (fk.kmeans(form(rows), 6, init=X[:6], metric="cosine") for rows in (X, X * lengths))
        assert np.array_equal(a.labels, b.labels)
        np.testing.assert_allclose(np.linalg.norm(b.centers, axis=1), 1)
        assert np.array_equal(b.predict(form(X)), b.labels)

    def test_a_zero_row_gets_label_0_and_no_weight(self, form):
        X = np.vstack([UNIFORM, np.zeros((2, 5))])
        a, b = (fk.kmeans(form(rows), 6, init=X[:6], metric="cosine") for rows in (UNIFORM, X))
        assert list(b.labels) == [*a.labels, 0, 0] and b.cost == pytest.approx(a.cost)
        labels, distances = fk.assign(form(X), b.centers, True, metric="cosine")
        assert (labels[-1], distances[-1]) == (0, 1)


def test_sparse_rows_are_never_made_dense():
    rng = np.random.default_rng(0)
    topics = np.arange(30_000) % 4
    words = np.c_[topics, rng.integers(4, 1_000_000, (len(topics), 3))]
    entries = np.tile([3.0, 1, 1, 1], len(topics)), words.ravel(), np.arange(0, words.size + 1, 4)
    result = fk.kmeans(sparse.csr_array(entries), 4, random_state=0)
    assert np.array_equal(result.labels, result.labels[topics]) and result.sizes.min() == 7500


@pytest.mark.parametrize("n", [1, 5, 3000])
def test_assign_gives_squared_distances(n):
    labels, distances = fk.assign(UNIFORM[:n], UNIFORM[-40:], return_distances=True)
    assert np.array_equal(labels, naive.nearest(UNIFORM[:n], UNIFORM[-40:]))
    np.testing.assert_allclose(
        distances, naive.squared_distances(UNIFORM[:n], UNIFORM[-40:]).min(1)
    )


def test_sparse_rows_with_an_offset_or_a_fill_value_run_like_dense_ones():
    filled = np.array([[0.0], [1], [2], [1e13]])
    for X, start in (UNIFORM + 1.6e9, UNIFORM[:5] + 1.6e9), (filled, [[0], [-5], [-6], [1e13]]):
        plain, other = (fk.kmeans(A, len(start), init=start) for A in (X, sparse.csr_array(X)))
        assert np.array_equal(plain.labels, other.labels) and plain.n_iter == other.n_iter


@pytest.mark.filterwarnings("error")
def test_weights_near_the_smallest_float():
    X, weights = blobs(9 * np.eye(4), 100, 1), np.r_[5e-324, np.ones(399)]
    assert_consistent(X, fk.kmeans(X, 4, init="random", sample_weight=weights), weights)
    assert fk.choose_k(X, range(2, 8), sample_weight=weights, random_state=0).k == 4


def test_a_frame_reaches_init_as_an_array_and_must_keep_its_columns():
    frame = pd.DataFrame(UNIFORM, columns=list("abcde"))
    result = fk.kmeans(frame, 3, init=lambda X, k, random_state: X[np.arange(k)], n_init=1)
    assert np.array_equal(result.predict(frame), fk.kmeans(UNIFORM, 3, init=UNIFORM[:3]).labels)
    with pytest.raises(ValueError, match="has the columns"):
        result.predict(frame[list("edcba")])
