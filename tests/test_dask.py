"""Dask arrays and data frames, on local threads and on a cluster of two processes."""

import gc
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import fastkmeans as fk

from . import naive

X = naive.blobs(np.random.default_rng(0).normal(0, 2, (10, 6)), 2000, 1)
WEIGHTS = np.random.default_rng(0).exponential(size=len(X))
START = np.vstack([X[::2500], X[:1] + 99])  # the last runs empty
FORMS = {
    "ragged": lambda: da.from_array(X, ((1, 0, 12_000, 7999), (2, 4))),
    "many chunks": lambda: da.from_array(X, (1100, 6)),
    "unknown sizes": lambda: (rows := da.from_array(X, (7000, 6)))[rows[:, 0] < 99],
    "data frame": lambda: dd.from_pandas(pd.DataFrame(X), npartitions=3),
}


def assert_like_memory(rows, weights=None, **options):
    plain = None if weights is None else np.asarray(weights)
    expected = fk.kmeans(X, 9, init=START, sample_weight=plain, max_iter=6)
    result = fk.kmeans(rows, 9, init=START, sample_weight=weights, max_iter=6, **options)
    assert isinstance(result.labels, da.Array)
    assert np.array_equal(result.labels.compute(), expected.labels)
    np.testing.assert_allclose(result.centers, expected.centers, atol=1e-12)
    assert (result.n_iter, result.cost) == (expected.n_iter, pytest.approx(expected.cost))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("weights", [None, WEIGHTS, da.from_array(WEIGHTS, 3333)])
def test_threads_give_the_result_of_memory(form, weights):
    assert_like_memory(FORMS[form](), weights)


def test_an_array_too_large_to_keep_is_computed_again():
    assert_like_memory(FORMS["many chunks"](), da.from_array(WEIGHTS), memory_limit="12MB")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_other_calls_take_dask_input(metric):
    rows, best = FORMS["ragged"](), fk.kmeans(X, 10, metric=metric, random_state=0)
    model = fk.KMeans(10, metric=metric, random_state=0).fit(rows)
    assert model.inertia_ == pytest.approx(best.inertia, rel=0.005)
    np.testing.assert_allclose(model.transform(rows).compute(), model.transform(X))
    assert np.array_equal(model.predict(rows).compute(), model.predict(X))
    assert fk.cost(rows, best.centers, metric=metric) == pytest.approx(best.cost)
    assert fk.choose_k(rows, [10], metric=metric, random_state=0).k == 10
    assert fk.MiniBatchKMeans(10, metric=metric).fit(rows).inertia_ < 1.2 * best.inertia


def test_lazy_labels_keep_the_centres_that_they_were_given():
    centers = START.copy()
    labels = fk.assign(FORMS["ragged"](), centers)
    centers[:] = 0
    assert np.array_equal(labels.compute(), naive.nearest(X, START))


@pytest.fixture(scope="module")
def cluster():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster:
        yield cluster


class TestCluster:
    @pytest.fixture(autouse=True)
    def client(self, cluster):
        """Fails the test if it leaves anything on the workers."""
        with Client(cluster) as client:
            client.wait_for_workers(2)
            yield client
            for _ in range(600):
                if not any(client.has_what().values()):
                    break
                gc.collect()
                time.sleep(0.05)
            assert not any(client.has_what().values())

    @pytest.mark.parametrize("form", ["ragged", "data frame"])
    def test_it_gives_the_result_of_memory(self, form):
        assert_like_memory(FORMS[form](), WEIGHTS)

    def test_the_default_fit(self):
        result = fk.kmeans(FORMS["many chunks"](), 10, random_state=0)
        assert result.cost == pytest.approx(fk.kmeans(X, 10, random_state=0).cost, rel=0.005)

    def test_a_nan_is_named_by_its_row_in_the_whole(self):
        rows = X.copy()
        rows[15_001, 4] = np.nan
        with pytest.raises(ValueError, match="NaN in row 15001, column 4"):
            fk.kmeans(da.from_array(rows, (7000, 6)), 3)

    def test_ctrl_c_leaves_nothing_behind(self, client):
        def interrupt(*_):
            assert any(client.has_what().values())
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            fk.kmeans(FORMS["ragged"](), 9, init=START, callback=interrupt)

    def test_a_killed_worker_changes_no_label(self, client):
        def kill(record, _):
            if record.number == 2:
                held = client.has_what()
                busiest = max(held, key=lambda worker: len(held[worker]))
                psutil.Process(client.run(lambda: psutil.Process().pid)[busiest]).kill()

        assert_like_memory(FORMS["many chunks"](), callback=kill)
