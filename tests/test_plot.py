"""The pictures show the data that they claim to."""

import io
from dataclasses import replace

import numpy as np
import pytest

import fastkmeans as fk
from fastkmeans import plot

pytest.importorskip("matplotlib").use("Agg")
plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def blobs(d=2):
    rng = np.random.default_rng(0)
    return np.repeat(rng.normal(size=(3, d)) * 50, 100, axis=0) + rng.normal(size=(300, d))


def drawn(ax, layer):
    return np.asarray(ax.collections[layer].get_offsets())


def test_two_columns_are_drawn_as_they_are_on_the_given_axes():
    X, ax = blobs(), plt.subplots()[1]
    result = fk.kmeans(X, 3, random_state=0)
    assert plot.clusters(X, result, ax=ax) is ax
    np.testing.assert_array_equal(drawn(ax, 0), X)
    np.testing.assert_array_equal(drawn(ax, 1), result.centers)
    colors = ax.collections[0].get_facecolors()
    assert (
        len(np.unique(colors, axis=0)) == len(np.unique(np.c_[colors, result.labels], axis=0)) == 3
    )


def test_projection_keeps_the_distances_between_centers():
    X = blobs(d=40) + 1e6
    result = fk.kmeans(X, 3, random_state=0)
    flat = drawn(plot.clusters(X, result), 1)
    np.testing.assert_allclose(
        np.linalg.norm(flat - flat[0], axis=1),
        np.linalg.norm(result.centers - result.centers[0], axis=1),
        rtol=1e-3,
    )


def test_one_column_is_drawn_against_the_cluster():
    X = blobs(d=1)
    result = fk.kmeans(X, 3, random_state=0)
    np.testing.assert_array_equal(drawn(plot.clusters(X, result), 0)[:, 1].round(), result.labels)


def test_a_sample_keeps_a_cluster_of_one_row():
    X = np.vstack([blobs(), [[1e4, 1e4]]])
    points = drawn(plot.clusters(X, fk.kmeans(X, 2, init=X[[0, -1]]), max_points=20), 0)
    assert len(points) <= 21 and points.max() == 1e4


def test_column_names_are_not_read_as_mathematics():
    frame = pytest.importorskip("pandas").DataFrame(blobs(), columns=[r"$\oops{$", "k$ to M$"])
    ax = plot.clusters(frame, fk.kmeans(frame, 3, random_state=0))
    ax.figure.savefig(io.BytesIO())
    assert [ax.get_xlabel(), ax.get_ylabel()] == list(frame.columns)


def test_steps_show_each_move_to_the_means():
    X = np.random.default_rng(0).random((200, 2))
    centers, axes = X[:3], plot.steps(X, X[:3], n_steps=2)
    assert axes.shape == (2, 2)
    for assigning, moving in axes.T:
        np.testing.assert_allclose(drawn(assigning, -1), centers)
        labels = fk.assign(X, centers)
        centers = np.array([X[labels == label].mean(axis=0) for label in range(3)])
        np.testing.assert_allclose(drawn(moving, -1), centers)


def test_steps_hide_the_axes_left_after_convergence():
    X = blobs()
    axes = plot.steps(X, X[::100], n_steps=4, axes=plt.subplots(2, 4)[1])
    assert axes[1, 0].get_visible() and not axes[1, 3].get_visible()


def test_history_and_restarts_draw_the_costs():
    result = fk.kmeans(blobs(), 5, init="random", n_init=4, random_state=0)
    assert list(plot.history(result).lines[0].get_ydata()) == [s.cost for s in result.history]
    every, kept = plot.restarts(result).lines
    assert tuple(every.get_ydata()) == result.restart_costs
    assert list(kept.get_ydata()) == [min(result.restart_costs)]


def test_k_choice_marks_the_suggestion_if_there_is_one():
    choice = fk.choose_k(blobs(), range(2, 7), random_state=0)
    curve, mark = plot.k_choice(choice)[0].lines
    np.testing.assert_array_equal(curve.get_ydata(), choice.costs)
    assert mark.get_xdata()[0] == choice.k
    assert len(plot.k_choice(replace(choice, k=None))[0].lines) == 1


def test_mismatched_input_is_refused():
    X = blobs(d=3)
    result = fk.kmeans(X, 3, random_state=0)
    with pytest.raises(ValueError, match="shape"):
        plot.clusters(X[:10], result)
    with pytest.raises(ValueError, match="2 columns"):
        plot.steps(X, X[:3])
    with pytest.raises(ValueError, match="no history"):
        plot.history(replace(result, history=()))
