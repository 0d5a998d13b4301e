"""The estimators behave as scikit-learn's do."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import cluster
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastkmeans as fk

from . import naive

X = naive.blobs(np.random.default_rng(0).normal(0, 2, (8, 6)), 400, 1)
LIKE_ITS_OWN = {
    f"check_sample_weight_equivalence_on_{kind}_data": "random draws differ, as in scikit-learn"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [fk.KMeans(2), fk.MiniBatchKMeans(2)], expected_failed_checks=lambda _: LIKE_ITS_OWN
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans"])
def test_every_parameter_has_scikit_learns_default(name):
    assert getattr(cluster, name)().get_params().items() <= getattr(fk, name)().get_params().items()


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0.01}, {"max_iter": 3}])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_from_the_same_start_all_agrees_with_scikit_learn(options, form):
    rows = form(X)
    ours, theirs = (m.KMeans(11, init=X[::300], **options).fit(rows) for m in (fk, cluster))
    assert np.array_equal(ours.labels_, theirs.labels_) and ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(rows[:99]) == pytest.approx(theirs.score(rows[:99]))
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows))
    assert np.array_equal(ours.predict(X.astype("i1")), theirs.predict(np.trunc(X)))


@pytest.mark.parametrize(("offset", "scale"), [(1e5, 1), (0, 1e30), (0, 1e-30)])
def test_transform_is_accurate_at_any_offset_and_scale(offset, scale):
    rows = (X * scale + offset).astype("f4")
    model = fk.KMeans(37, random_state=0).fit(rows)
    expected = np.sqrt(naive.squared_distances(rows, model.cluster_centers_))
    np.testing.assert_allclose(model.transform(rows), expected, rtol=1e-6)


def test_pipelines_searches_routing_names_and_pickle():
    frame, weights = pd.DataFrame(X, columns=list("abcdef")), np.arange(len(X)) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        model = fk.KMeans(random_state=0).set_fit_request(sample_weight=True)
        steps = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            model.set_score_request(sample_weight=True),
        ).set_output(transform="pandas")
        search = GridSearchCV(steps, {"kmeans__n_clusters": [2, 3]}, cv=2, n_jobs=2)
        best = pickle.loads(pickle.dumps(search.fit(frame, sample_weight=weights).best_estimator_))
    assert list(best.transform(frame)) == ["kmeans0", "kmeans1", "kmeans2"]
    scaled = best[0].transform(frame)
    assert best[1].inertia_ == pytest.approx(
        naive.inertia(scaled, best[1].cluster_centers_, weights)
    )
    with pytest.raises(ValueError, match="feature names"):
        best[1].predict(scaled[list("fedcba")])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_mini_batches_come_near_the_full_fit(form, metric):
    rows = form(np.random.default_rng(0).permutation(naive.blobs(9 * np.eye(8), 400, 1)))
    fitted, streamed = (fk.MiniBatchKMeans(8, metric=metric, random_state=0) for _ in range(2))
    for start in range(0, 3200, 200):
        streamed.partial_fit(rows[start : start + 200])
    best = fk.kmeans(rows, 8, metric=metric, random_state=0).inertia
    assert -fitted.fit(rows).score(rows) == pytest.approx(fitted.inertia_)
    assert max(fitted.inertia_, -streamed.score(rows)) < 1.005 * best


def test_on_overlapping_groups_mini_batches_end_no_higher_than_scikit_learns():
    def mean_cost(module):
        return np.mean([module.MiniBatchKMeans(random_state=s).fit(X).inertia_ for s in range(10)])

    assert mean_cost(fk) <= mean_cost(cluster)


def test_partial_fit_keeps_the_running_means():
    model = fk.MiniBatchKMeans(2, init=[[0], [10]]).partial_fit([[1], [9]])
    model.partial_fit([[3], [12]], sample_weight=[3, 2])
    assert model.cluster_centers_.tolist() == [[2.5], [11]]
    assert (model.labels_.tolist(), model.inertia_) == ([0, 1], 2.75)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("shape", "k"), [((40, 3), 4), ((1500, 20), 40), ((2500, 2), 260)])
def test_small_batches_give_the_same_stream_as_weighted_ones(shape, k, metric):
    """Only batches without weights are held, and labelled on request."""
    rng, buffer = np.random.default_rng(0), np.empty(shape)
    held, plain = (fk.MiniBatchKMeans(k, metric=metric, random_state=0) for _ in range(2))
    for step in range(8):
        buffer[:] = rng.normal(step, 1 + step, shape)
        buffer[step] = 0
        held.partial_fit(buffer, sample_weight=None if step else 1)
        plain.partial_fit(buffer, sample_weight=1)
        buffer.fill(np.nan)
        assert np.array_equal(held.cluster_centers_, plain.cluster_centers_)
        if step % 3 == 1:
            with pytest.raises(ValueError, match="NaN"):
                held.partial_fit(buffer)
            held = pickle.loads(pickle.dumps(held)) if step == 4 else held
            assert np.array_equal(held.labels_, plain.labels_)
            assert held.inertia_ == pytest.approx(plain.inertia_, rel=1e-12)


def test_a_stream_without_labels_has_none():
    model = fk.MiniBatchKMeans(3, compute_labels=False).partial_fit(X).partial_fit(X)
    assert not hasattr(model, "labels_")


def test_a_sorted_stream_frees_centres_for_new_ground():
    rows, model = naive.blobs(30 * np.eye(6), 500, 1), fk.MiniBatchKMeans(6, random_state=0)
    for batch in np.split(rows, 30):
        model.partial_fit(batch)
    assert list(np.bincount(model.predict(rows))) == [500] * 6


def test_mini_batches_use_every_cluster():
    rows = np.vstack([np.zeros((50_000, 4)), np.eye(4)])
    assert len(set(fk.MiniBatchKMeans(5, random_state=0).fit(rows).labels_)) == 5
    stream = fk.MiniBatchKMeans(5, random_state=0).partial_fit(rows[:100]).partial_fit(rows[-4:])
    assert len(set(stream.predict(rows))) == 5


def test_a_float32_batch_does_not_round_a_float64_model():
    model = fk.MiniBatchKMeans(2, init=[[1e9], [1e9 + 5]]).partial_fit([[1e9 + 1], [1e9 + 5]])
    model.partial_fit(np.float32([[1e9]]))
    assert model.cluster_centers_.tolist() == [[1e9 + 0.5], [1e9 + 5]]
