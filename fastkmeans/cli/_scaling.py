"""Standardization, kept with the model so that new rows get the same treatment."""

from typing import NamedTuple

import numpy as np

from fastkmeans._inputs import Columns


class Scaling(NamedTuple):
    """Each column's mean and standard deviation, as lists so that they fit in JSON."""

    mean: list[float]
    scale: list[float]

    @classmethod
    def learn(cls, X: np.ndarray | Columns, weights: np.ndarray | None) -> Scaling:
        if weights is not None and (weights.min() < 0 or not weights.any()):
            raise ValueError("weights must not be negative, nor all zero")
        # Measured from the first row, a constant column has a variance of exactly 0.
        means, scales = [], []
        for column in X.T:
            offsets = column.astype(np.float64) - float(column[0])
            mean = np.average(offsets, weights=weights)
            variance = np.average(np.square(offsets - mean), weights=weights)
            if not np.isfinite(variance):
                raise ValueError("cannot standardize: some values are infinite or too large")
            means.append(float(mean) + float(column[0]))
            scales.append(float(np.sqrt(variance)) or 1.0)
        return cls(means, scales)

    def apply(self, X: np.ndarray | Columns) -> np.ndarray:
        scaled = np.array(X, np.float64)
        scaled -= self.mean
        scaled /= self.scale
        return scaled

    def undo(self, centers: np.ndarray) -> np.ndarray:
        return centers * np.array(self.scale) + self.mean
