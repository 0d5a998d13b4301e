"""Bad input gets an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastkmeans as fk

from .cases import Sliced

X = np.arange(18.0).reshape(6, 3)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.ma.masked_equal(X, 7), "masked cell in row 2"),
        (X + 0j, "Complex"),
        (X.astype(str), "text"),
        ([[1, 2], [3, "four"]], "text"),
        (np.array([[1, 2], [3, "four"]], object), "row 1 has text: 'four'"),
        (pd.DataFrame({"a": [1, 2], "city": ["x", "y"]}), "column 'city'"),
        (pd.DataFrame({"a": pd.array([1, None])}), "NaN in row 1, column 0"),
        (pl.DataFrame({"vector": X}), "column 'vector' of X holds several values"),
        (pl.LazyFrame({"a": [1, 2]}), "not a LazyFrame"),
        (sparse.csr_array(X * 1e-170), "underflow"),
        ([[1, 2], [3]], "same length"),
        (X[:0], "no rows"),
        (X[:, :0], "no columns"),
        (X[0], r"reshape\(-1, 1\)"),
        (X[None], "2-D"),
        (X * 1e160, "overflow"),
        (X * 1e-170, "underflow"),
        (np.broadcast_to(0.0, (2, 2**22)), "up to 2097152"),
    ],
)
def test_bad_rows(rows, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        fk.kmeans(rows, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_clusters": 7}, "n_clusters=7 is more than the rows"),
        ({"n_clusters": 0}, "n_clusters must be at least 1"),
        ({"n_clusters": 2.0}, "n_clusters must be a whole number"),
        ({"init": np.zeros((2, 2))}, r"init has shape \(2, 2\)"),
        ({"init": X[:3]}, r"init has shape \(3, 3\)"),
        ({"init": X[:2] * np.nan}, "init contains NaN"),
        ({"init": "kmeans"}, "init must be"),
        ({"init": np.zeros((2, 3)), "metric": "cosine"}, "no direction"),
        ({"sample_weight": [1, 1, 1, 1, -2, 1]}, "negative in row 4: -2"),
        ({"sample_weight": [np.nan] * 6}, "sample_weight"),
        ({"sample_weight": [0] * 6}, "all zero"),
        ({"sample_weight": [1, 2]}, "shape"),
        ({"effort": "high"}, "effort"),
        ({"metric": "manhattan"}, "metric"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"n_init": 0}, "n_init"),
        ({"n_threads": 0}, "n_threads"),
        ({"random_state": "x"}, "random_state"),
        ({"memory_limit": "lots"}, "memory_limit"),
        ({"callback": 1}, "callback"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        fk.kmeans(X, **{"n_clusters": 2} | options)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    "form", [np.asarray, np.float32, np.asfortranarray, Sliced, sparse.csr_array]
)
@pytest.mark.parametrize(("n", "d"), [(50, 3), (70_001, 2), (9001, 70)])
def test_one_bad_value_is_found_by_every_call(value, word, form, n, d):
    rows = np.random.default_rng(0).integers(1, 30, (n, d)).astype(float)
    centers, rows[n - 2, 1] = rows[:40].copy(), value
    calls = [
        lambda X: fk.kmeans(X, 40),
        lambda X: fk.kmeans(X, 40, metric="cosine", effort="quick"),
        lambda X: fk.kmeans(X, 2, init="random", sample_weight=np.arange(n) < n - 2),
        lambda X: fk.kmeans_plusplus(X, 40),
        lambda X: fk.assign(X, centers),
        lambda X: fk.cost(X, centers),
        lambda X: fk.choose_k(X, [2, 3]),
        lambda X: fk.MiniBatchKMeans(3).fit(X),
        lambda X: fk.MiniBatchKMeans(3).partial_fit(X),
        lambda X: fk.KMeans(3).fit(centers).transform(X),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"{word} in row {n - 2}, column 1"):
            call(form(rows))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_without_a_direction(form):
    with pytest.raises(ValueError, match="all zeros"):
        fk.kmeans(form(0 * X), 2, metric="cosine")


def test_centres_of_another_width():
    with pytest.raises(ValueError, match=r"centers has shape \(2, 2\)"):
        fk.assign(X, np.eye(2))
