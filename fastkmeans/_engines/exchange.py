"""Runs the kernel for random swaps and single-row moves on a small, dense sample."""

import numpy as np

from .._kernels import exchange as kernels
from .._kernels.buffers import aligned, padded
from .._kernels.machine import WIDE
from .._kernels.threads import Scratch, launch
from .base import Sample, dense

SWEEPS_PER_SWAP = 5  # on average, on the published sets


def sweep_cycles(n: int, d: int, k: int) -> float:
    return n * (25 + 2 * d + padded(k, WIDE) / WIDE * (d + 5))


def _new_trial(n: int, d: int, width: int) -> kernels.Trial:
    return kernels.Trial(
        centers=aligned((d, width), np.float64),
        masses=np.empty(width + 16)[:width],
        counts=np.empty(width + 32, np.int32),
        scores=aligned((width,), np.float64),
        labels=np.empty(n, np.int32),
        errors=np.empty(n),
        kept_errors=np.empty(n),
    )


def exchange(sample: Sample, centers: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The best centres that any chain reaches; `draws` is [chain, swap, 2] uniform numbers."""
    (k, d), n, width = centers.shape, len(sample.weights), padded(len(centers), WIDE)
    origin = centers[0]  # running means lose fewer digits near it
    job = kernels.Exchange(
        points=dense(sample.points) - origin,
        weights=sample.weights,
        n_clusters=k,
        max_sweeps=50,
        draws=draws,
        centers=np.full((len(draws), d, width), np.inf),
        costs=np.empty(len(draws)),
    )
    job.centers[:, :, :k] = (centers - origin).T
    cycles = (draws.size / 2 + 1) * SWEEPS_PER_SWAP * sweep_cycles(n, d, k)
    launch(kernels.exchange, job, Scratch(_new_trial, n, d, width), len(draws), cycles)
    return np.add(job.centers[job.costs.argmin(), :, :k].T, origin, order="C")
