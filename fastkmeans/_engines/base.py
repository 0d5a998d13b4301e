"""The interface between the driver and a pass over the data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._kernels.accumulate import (
    COSTS,
    N_EMPTY,
    N_FIGURES,
    N_MOVED,
    N_STALE,
    SHIFTS,
    SIZES,
    WEIGHTS,
)
from .._kernels.drawing import Drawing, draw
from .._kernels.threads import launch

MANY_PASSES = 100
BLOCK_ROWS = 2**16


class Totals:
    """What the rows add up to, labelled by some centres. Arrays are by cluster."""

    def __init__(self, means: np.ndarray, figures: np.ndarray, sums: list[float]) -> None:
        self.means = means  # the next centres; an empty cluster keeps its own
        self._figures = figures
        # The gain is what moving the centres to the means saves, with labels unchanged.
        self.weight, _, self.inertia, self.shift, self.gain = sums[:N_FIGURES]
        self.n_empty, self.n_stale = sums[N_EMPTY], sums[N_STALE]  # of the clusters
        self.moved = int(sums[N_MOVED])  # rows of positive weight whose label changed

    @property
    def weights(self) -> np.ndarray:
        return self._figures[WEIGHTS]

    @property
    def sizes(self) -> np.ndarray:
        return self._figures[SIZES].astype(np.int64)

    @property
    def costs(self) -> np.ndarray:
        """Weighted sums of squared distances."""
        return self._figures[COSTS]

    @property
    def shifts(self) -> np.ndarray:
        """Squared distances from centre to mean."""
        return self._figures[SHIFTS]

    @property
    def cost(self) -> float:
        return self.inertia / self.weight

    @property
    def cost_of_means(self) -> float:
        return max((self.inertia - self.gain) / self.weight, 1e-300)


class Sample(NamedTuple):
    points: Any  # dense or sparse, like X; for cosine, of length 1
    weights: np.ndarray  # positive; they add up to about the weight of all rows
    own_weights: np.ndarray  # the part of that which is known to lie there: a row's weight in X
    indices: np.ndarray

    def rows(self, index: Any) -> Sample:
        return Sample(*(part[index] for part in self))


class Engine(ABC):
    """Centres are C-contiguous float64 arrays that nobody changes once they are handed over."""

    n: int
    d: int
    dtype: np.dtype  # of the centres that users see
    unit: bool  # the cosine metric
    total_weight: float
    row_cycles: float  # about the cost of one distance, which the search budgets by
    sample_bytes: float = np.inf  # the memory that a sample may take

    @abstractmethod
    def start(self, centers: np.ndarray, passes: int = MANY_PASSES) -> None:
        """Begin a run that will take about this many passes."""

    @abstractmethod
    def relabel(self, centers: np.ndarray) -> Totals:
        """Give every row the label of its nearest centre, and add the clusters up."""

    def has_parts(self) -> bool:
        """Whether the present run offers `relabel_part`."""
        return False

    def relabel_part(self, centers: np.ndarray, part: int, n_parts: int) -> Totals:
        """`relabel` for one of some interleaved parts of the rows; the others keep their labels.

        `n_parts` is a power of two. Parts are taken in order, and each as often as the others.
        In the first round of a run, the totals cover the parts so far.
        """
        raise NotImplementedError

    @abstractmethod
    def assign(self, centers: np.ndarray) -> None:
        """A run of one pass, without the totals."""

    def measure_from(self, point: np.ndarray) -> None:
        """Make `distances`, `inertia` and `sample` go by this point, until the next run."""
        self.assign(point[None])

    @abstractmethod
    def labels(self) -> Any:
        """The present labels, which later passes leave alone."""

    @abstractmethod
    def distances(self) -> Any:
        """Each row's squared distance to its present centre."""

    @abstractmethod
    def scatter(self) -> float:
        """After `relabel`: the weighted sum of squared distances to the mean of all rows."""

    @abstractmethod
    def inertia(self) -> float:
        """The weighted sum of `distances`."""

    @abstractmethod
    def farthest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` of the largest distinct distances above 0, and the first row with each."""

    @abstractmethod
    def sample(self, rate: float, slope: float, rng: np.random.Generator) -> Sample:
        """Rows drawn with probability weight * (rate + slope * distance), or 1 if that is more."""

    @abstractmethod
    def transform(self, centers: np.ndarray) -> Any:
        """The distance from every row to every centre."""

    def local(self) -> LocalEngine | None:
        """An engine on all rows, if they are in this process's memory."""
        return None

    def affordable_rows(self, wanted: float, least: int) -> int:
        """The size of a sample, with room for the copies that seeding and search make of it."""
        return int(max(min(wanted, self.sample_bytes / (24 * self.row_cycles)), least))

    def close(self) -> None:  # noqa: B027
        """Release what lives outside this process."""


def largest_distinct(distances: np.ndarray, count: int) -> np.ndarray:
    """The positions of the first of each of the `count` largest values, largest first."""
    least = np.unique(distances)[-count:].min(initial=np.inf)  # far quicker without positions
    large = np.flatnonzero(distances >= least)
    return large[np.unique(distances[large], return_index=True)[1][::-1]]


def dense(points: Any) -> np.ndarray:
    """Rows in the form that centres take."""
    points = points.toarray() if hasattr(points, "toarray") else points
    return np.ascontiguousarray(points, np.float64)


class LocalEngine(Engine):
    """An engine whose rows this process can read."""

    weights: np.ndarray | None
    noise: float  # a squared distance that rounding alone can leave between a row and its centre

    def local(self) -> LocalEngine | None:
        return self

    @abstractmethod
    def take(self, indices: np.ndarray) -> Any:
        """These rows, in the centres' type."""

    @abstractmethod
    def _distance_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each block's first row and its squared distances, in a buffer that may be overwritten."""

    def _blank(self, start: int, stop: int) -> np.ndarray | None:
        """The zero rows under the cosine metric, unless `weights` leaves them out."""
        return None

    def distances(self) -> np.ndarray:
        out = np.empty(self.n)
        for start, block in self._distance_blocks():
            out[start : start + len(block)] = block
        return out

    def inertia(self) -> float:
        total = 0.0
        for start, block in self._distance_blocks():
            if self.weights is not None:
                block *= self.weights[start : start + len(block)]
            total += block.sum()
        return total

    def farthest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        best, rows = np.empty(0), np.empty(0, np.intp)
        for start, block in self._distance_blocks():
            stop = start + len(block)
            wanted = block > (best[-1] if len(best) == count else self.noise)
            if self.weights is not None:
                wanted &= self.weights[start:stop] > 0
            if (blank := self._blank(start, stop)) is not None:
                wanted &= ~blank
            found = np.flatnonzero(wanted)
            best, rows = np.concatenate([best, block[found]]), np.concatenate([rows, start + found])
            keep = largest_distinct(best, count)
            best, rows = best[keep], rows[keep]
        return best, dense(self.take(rows))

    def sample(self, rate: float, slope: float, rng: np.random.Generator) -> Sample:
        return self.part(*self._draw(rate, slope, rng))

    def part(self, rows: np.ndarray, factors: np.ndarray | float = 1.0) -> Sample:
        """These rows, with their weights, which must be positive, times `factors`."""
        own = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        sample = Sample(self.take(rows), own * factors, own, rows)
        if self.unit and not (directed := np.ravel((sample.points != 0).sum(axis=1))).all():
            return sample.rows(np.flatnonzero(directed))
        return sample

    def _draw(
        self, rate: float, slope: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.weights is None and rate >= 1:
            return np.arange(self.n), np.ones(self.n)
        if self.weights is None and not slope:  # no need to visit the rows
            count = int(self.n * rate) + 1
            edges = np.arange(count + 1) * self.n // count
            widths = np.diff(edges)
            return edges[:-1] + (rng.random(count) * widths).astype(np.intp), widths.astype(float)
        size, drawn = min(self.n, BLOCK_ROWS), []
        job = Drawing(
            rate=rate,
            slope=slope,
            rows=np.empty(size, np.int64),
            factors=np.empty(size),
            count=np.zeros(1, np.int64),
        )
        spans = ((start, job.factors[: self.n - start]) for start in range(0, self.n, size))
        for start, job.distances in self._distance_blocks() if slope else spans:
            job.n_rows = len(job.distances)
            job.uniforms = rng.random(job.n_rows // 64 + 16)
            if self.weights is not None:
                job.weights = self.weights[start : start + job.n_rows]
            launch(draw, job, None, 1, 0)
            drawn.append((start + job.rows[: job.count[0]], job.factors[: job.count[0]].copy()))
        return np.concatenate([d[0] for d in drawn]), np.concatenate([d[1] for d in drawn])
