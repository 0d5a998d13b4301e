"""The slow, obvious twin of the library, in float64 NumPy."""

import numpy as np


def as_floats(X, metric="euclidean"):
    X = np.array(X.toarray() if hasattr(X, "toarray") else X, np.float64)
    if metric == "cosine":
        for row in X:
            if row.any():
                row /= np.abs(row).max()
                row /= np.linalg.norm(row)
    return X


def squared_distances(X, centers):
    X, centers = as_floats(X), as_floats(centers)
    return np.stack([np.square(X - center).sum(axis=1) for center in centers], axis=1)


def nearest(X, centers):
    return squared_distances(X, centers).argmin(axis=1)


def inertia(X, centers, weights=1.0):
    return float((squared_distances(X, centers).min(axis=1) * weights).sum())


def means(X, labels, centers, weights=None, metric="euclidean"):
    """The next centres. A cluster without weight keeps its own."""
    weights = np.ones(len(X)) if weights is None else weights
    moved = as_floats(centers)
    for cluster in np.unique(labels[weights > 0]):
        own = labels == cluster
        moved[cluster] = np.average(X[own].astype(np.longdouble), axis=0, weights=weights[own])
    return as_floats(moved, metric)


def lloyd(X, centers, iterations, weights=None, metric="euclidean"):
    """The centres after each iteration. Empty clusters take the farthest rows."""
    X, centers, trail = as_floats(X, metric), as_floats(centers, metric), []
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(iterations):
        distances = squared_distances(X, centers)
        labels = distances.argmin(axis=1)
        centers = means(X, labels, centers, weights, metric)
        empty = np.flatnonzero(np.bincount(labels, weights, len(centers)) == 0)
        centers[empty] = X[np.argsort(-distances.min(axis=1) * (weights > 0))[: len(empty)]]
        trail.append(centers)
    return trail


def blobs(centers, rows_each, spread, dtype=np.float64, seed=0):
    X = np.repeat(as_floats(centers), rows_each, axis=0)
    return np.random.default_rng(seed).normal(X, spread).astype(dtype)


def assert_consistent(X, result, weights=1.0):
    """Labels, sizes and J belong to the returned centres."""
    distances = squared_distances(as_floats(X, result.metric), result.centers)
    labels = np.asarray(result.labels)
    own = distances[np.arange(len(labels)), labels]
    assert (own <= distances.min(axis=1) * (1 + 1e-13) + 1e-15 * (result.metric == "cosine")).all()
    assert np.array_equal(result.sizes, np.bincount(labels, minlength=len(result.centers)))
    np.testing.assert_allclose(result.inertia, (own * weights).sum(), rtol=1e-8, atol=1e-300)
