"""Seeded synthetic data."""

from typing import Any

import numpy as np

KINDS = "clustered", "uniform", "heavy-tailed", "sorted"


def points(kind: str, n: int, d: int, n_groups: int, seed: int = 0) -> np.ndarray:
    """float32 rows. Groups differ in size and spread, and overlap."""
    rng = np.random.default_rng(seed)
    if kind == "uniform":
        return rng.random((n, d), np.float32)
    X = rng.standard_normal((n, d), np.float32)
    if kind == "heavy-tailed":
        return X * rng.lognormal(0, 1, (n, 1)).astype(np.float32)
    groups = rng.choice(n_groups, n, p=rng.dirichlet(np.full(n_groups, 3.0)))
    X *= rng.uniform(0.5, 1.5, (n_groups, 1)).astype(np.float32)[groups]
    X += rng.normal(0, 1 + 2 * n_groups ** (1 / d) / d, (n_groups, d)).astype(np.float32)[groups]
    return X[X[:, 0].argsort()] if kind == "sorted" else X


def documents(n: int, n_words: int, n_topics: int, length: int = 60) -> Any:
    """A sparse TF-IDF matrix of texts whose words follow Zipf's law, shifted by topic."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    ranks = (n_words ** rng.random((n, length))).astype(np.int32) - 1
    shifts = rng.integers(n_words, size=n_topics, dtype=np.int32)[rng.integers(n_topics, size=n)]
    words = (ranks + shifts[:, None] * (rng.random((n, length)) < 0.4)) % n_words
    starts = np.arange(0, words.size + 1, length)
    counts = sparse.csr_matrix((np.ones(words.size), words.ravel(), starts), (n, n_words))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts)


def start(X: Any, k: int) -> np.ndarray:
    """k random rows as centres."""
    rows = X[np.random.default_rng(1).choice(X.shape[0], k, replace=False)]
    return rows.toarray() if hasattr(rows, "toarray") else rows
