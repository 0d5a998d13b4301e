"""Many small fits in parallel, inside your own Numba code: a codebook for every 4 columns."""

import numba
import numpy as np

from fastkmeans import njit


@numba.njit(parallel=True)
def train(X: np.ndarray, codebooks: np.ndarray, codes: np.ndarray) -> float:
    """Improve `codebooks`, [part, centre, column], and fill `codes`. Returns the inertia."""
    width, inertia = codebooks.shape[2], 0.0
    for part in numba.prange(len(codebooks)):
        rows, centers = X[:, part * width : (part + 1) * width], codebooks[part]
        for _ in range(15):
            njit.assign(rows, centers, codes[part])
            if njit.update(rows, codes[part], centers) == 0:
                break
        inertia += njit.assign(rows, centers, codes[part])
    return inertia


X = np.random.default_rng(0).standard_normal((10_000, 32), np.float32)
codebooks = X[:256].reshape(256, 8, 4).transpose(1, 0, 2).copy()
codes = np.empty((8, len(X)), np.uint8)
lost = train(X, codebooks, codes) / np.square(X).sum()
print(f"{X[0].nbytes} bytes a row became {len(codes)}, and {lost:.1%} of the variance was lost")
