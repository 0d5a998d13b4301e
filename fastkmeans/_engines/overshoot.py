"""Centres beyond the means, for momentum and for sweeps."""

import numpy as np

from .._kernels.overshoot import Overshooting, go_beyond
from .._kernels.source import new_reader
from .._kernels.threads import Scratch, launch
from .base import Engine, Totals


def overshoot(
    engine: Engine, totals: Totals, earlier: np.ndarray, factor: float | np.ndarray
) -> np.ndarray:
    """means + factor * (means - earlier), in the precision and on the sphere that centres keep.

    The factor may differ by cluster. An empty cluster stays where it is.
    """
    job = Overshooting(
        means=totals.means,
        earlier=earlier,
        factors=np.where(totals.weights, factor, 0.0),
        narrow=engine.dtype == np.float32,
        unit=engine.unit,
        task_clusters=2**14 // engine.d + 1,
        centers=np.empty(earlier.shape),
    )
    n_tasks = -(-len(earlier) // job.task_clusters)
    launch(go_beyond, job, Scratch(new_reader, engine.d), n_tasks, 4 * earlier.size)
    return job.centers
