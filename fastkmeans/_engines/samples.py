"""Engines on samples."""

import numpy as np

from .base import LocalEngine, Sample
from .dense import Dense
from .rows import Rows
from .sparse import Sparse


def engine_for(sample: Sample, unit: bool) -> LocalEngine | None:
    """An engine on the rows of a sample, if it has any."""
    if not len(sample.weights):
        return None
    if isinstance(sample.points, np.ndarray):
        return Dense(Rows([sample.points], sample.weights, unit, scaled=True))
    return Sparse(sample.points, sample.weights, unit)
