"""Stratified sampling: one draw in each unit of the rows' summed chances."""

from .jit import Kernel
from .structs import Doubles, Longs, Struct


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
    count, unit, edge, mark = 0, 0, 0.0, job.uniforms[0]
    for i in range(job.n_rows):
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
    job.count[0] = count
