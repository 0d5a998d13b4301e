"""Engines on samples."""

import numpy as np

from .base import LocalEngine, Sample
from .dense import Dense
from .rows import Rows
from .sparse import Sparse


def extended(sample: Sample, points: np.ndarray, weights: np.ndarray) -> Sample:
    """With further points, which are no rows of X."""
    points = points.astype(sample.points.dtype)
    if isinstance(sample.points, np.ndarray):
        points = np.vstack([sample.points, points])
    else:
        from scipy import sparse

        points = sparse.vstack([sample.points, sparse.csr_array(points)], "csr")
    further = weights, weights, np.full(len(weights), -1)
    return Sample(points, *map(np.concatenate, zip(sample[1:], further, strict=True)))


def engine_for(sample: Sample, unit: bool) -> LocalEngine | None:
    """An engine on the rows of a sample, if it has any."""
    if not len(sample.weights):
        return None
    if isinstance(sample.points, np.ndarray):
        return Dense(Rows([sample.points], sample.weights, unit, scaled=True))
    return Sparse(sample.points, sample.weights, unit)
