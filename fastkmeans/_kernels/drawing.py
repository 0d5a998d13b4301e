"""Stratified sampling: one draw in each unit of the rows' summed chances."""

import numpy as np

from .jit import Kernel
from .simd import fma, load, splat, total
from .structs import Doubles, Longs, Struct

_STRIDE = 16


class Drawing(Struct):
    """A row's chance is weight * (rate + slope * distance). From 1 up, the row is certain."""

    n_rows: int
    distances: Doubles  # empty if `slope` is 0
    weights: Doubles  # empty if every weight is 1
    rate: float
    slope: float
    uniforms: Doubles  # where the draw falls in each unit; used round and round
    rows: Longs  # out
    factors: Doubles  # out: the times that the row was drawn, over its chance
    count: Longs  # out


@Kernel
def draw(job: Drawing, _: int, __: int) -> None:
    count, unit, edge, mark, i = 0, 0, 0.0, job.uniforms[0], 0
    while i < job.n_rows:
        if i % _STRIDE == 0 and i + _STRIDE <= job.n_rows:  # most stretches hold no draw
            chances = splat(job.rate, np.float64, _STRIDE)
            if job.slope:
                chances = fma(load(job.distances, i, _STRIDE), job.slope, chances)
            some = total(chances * load(job.weights, i, _STRIDE) if len(job.weights) else chances)
            if some < 1 and edge + some <= mark:
                edge, i = edge + some, i + _STRIDE
                continue
        chance = job.rate + job.slope * job.distances[i] if job.slope else job.rate
        chance, factor = chance * job.weights[i] if len(job.weights) else chance, 0.0
        if chance < 1:
            edge += chance
            while mark < edge:
                unit, factor = unit + 1, factor + 1 / chance
                mark = unit + job.uniforms[unit % len(job.uniforms)]
        elif chance >= 1:  # not NaN, which is what a weight of 0 makes of infinity
            factor = 1.0
        if factor:
            job.rows[count], job.factors[count] = i, factor
            count += 1
        i += 1
    job.count[0] = count
