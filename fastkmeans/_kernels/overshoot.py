"""Centres beyond the means, along their last move."""

import numpy as np

from .accumulate import finish_mean
from .jit import Kernel
from .machine import WIDE, load_row
from .simd import fma, maximum, minimum, store
from .source import Reader, as_row
from .structs import Doubles, Doubles2, Struct

FLOAT32_MAX = float(np.finfo(np.float32).max)


class Overshooting(Struct):
    means: Doubles2
    earlier: Doubles2
    factors: Doubles  # by cluster
    narrow: bool  # round to float32
    unit: bool  # scale to length 1
    task_clusters: int
    centers: Doubles2  # out


@Kernel
def go_beyond(job: Overshooting, reader: Reader, task: int) -> None:
    first, limit = task * job.task_clusters, FLOAT32_MAX if job.narrow else np.inf
    for c in range(first, min(first + job.task_clusters, len(job.means))):
        mean, earlier = as_row(job.means[c]), as_row(job.earlier[c])
        for j in range(0, mean[1], WIDE):
            x = load_row(mean, j)
            x = fma(x - load_row(earlier, j), job.factors[c], x)
            store(reader.values, j, maximum(minimum(x, limit), -limit))
        finish_mean(reader.values, 1.0, mean, job.unit, job.narrow, job.centers[c])
