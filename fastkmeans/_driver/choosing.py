"""The evidence for choosing K: one growing fit on a sample, and a test against shapeless data."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._engines.base import LocalEngine, Sample, dense
from .._engines.samples import engine_for
from .lloyd import Run, begin, for_metric
from .moves import split
from .progress import Progress
from .search import EFFORTS, Search, allowance

_EFFORT = EFFORTS["normal"]
_SILHOUETTE_CELLS = 2**18
_GAP_ROWS = 2000
_LEAST_GAP = 0.05  # in the logarithm of J; fits of shapeless data differ by less
_CLEARLY_WIDER = 0.1


class Fit(NamedTuple):
    centers: np.ndarray
    cost: float
    unexplained: float  # J as a share of the J of one cluster
    silhouette: float


def _few(sample: Sample, size: int, rng: np.random.Generator) -> Sample:
    if len(sample.weights) <= size:
        return sample
    rows = rng.choice(len(sample.weights), size, replace=False)
    return Sample(*(part[rows] for part in sample))


def _silhouette(sample: Sample, centers: np.ndarray, unit: bool) -> float:
    """The mean of 1 - (distance to the nearest centre) / (distance to the second nearest)."""
    if len(centers) == 1:
        return math.nan
    engine = engine_for(sample, unit)
    assert engine
    own, other = np.partition(engine.transform(centers), 1, axis=1)[:, :2].T
    ratios = np.divide(own, other, out=np.ones(len(own)), where=other > 0)
    return 1 - float(np.average(ratios, weights=sample.weights))


def _unexplained(engine: LocalEngine, run: Run) -> float:
    return min(run.totals.inertia / scatter, 1.0) if (scatter := engine.scatter()) > 0 else 1.0


def growing_fits(
    sample: Sample, unit: bool, ks: list[int], rng: np.random.Generator, progress: Progress
) -> Iterator[Fit]:
    """A fit for each of the ascending `ks`, each started by splitting clusters of the last."""
    engine, run = engine_for(sample, unit), None
    if engine is None:
        raise ValueError("every row of X has weight 0, or is all zeros and so has no direction")
    search = Search(engine, _EFFORT._replace(patience=2), rng, progress)
    few = _few(sample, max(_SILHOUETTE_CELLS // ks[-1], 1000), rng)
    for k in ks:
        progress.phase(f"K = {k}")
        budget = allowance(engine, k)
        if run is None or k > 2 * len(run.centers):
            centers = search.seed(k, budget / 4)
        else:
            centers, budget = (
                split(engine, run, engine.labels(), k - len(run.centers), rng),
                budget / 4,
            )
        run = search.descend(for_metric(search.improve(centers, budget), engine))
        yield Fit(
            run.centers,
            run.totals.cost,
            _unexplained(engine, run),
            _silhouette(few, run.centers, unit),
        )


def calinski_harabasz(unexplained: np.ndarray, ks: np.ndarray, n: int) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(ks > 1, (1 / unexplained - 1) * (n - ks) / (ks - 1), np.nan)


def _shapeless(sample: Sample, rng: np.random.Generator) -> list[Any]:
    """Rows like the sample's but without clusters: two uniform boxes and a Gaussian."""
    if not isinstance(sample.points, np.ndarray):  # deal the entries out to other rows
        entries = sample.points.tocoo()
        place = rng.permutation(entries.row), entries.col
        return [type(entries)((entries.data, place), shape=entries.shape).tocsr()]
    points, shares = dense(sample.points), sample.weights / sample.weights.sum()
    mean = shares @ points
    spreads, axes = np.linalg.svd((points - mean) * np.sqrt(shares)[:, None], full_matrices=False)[
        1:
    ]
    turned = (points - mean) @ axes.T
    return [
        rng.uniform(points.min(axis=0), points.max(axis=0), points.shape),
        mean + rng.uniform(turned.min(axis=0), turned.max(axis=0), turned.shape) @ axes,
        mean + (rng.standard_normal(turned.shape) * spreads) @ axes,
    ]


def gap(sample: Sample, unit: bool, k: int, rng: np.random.Generator) -> tuple[float, float]:
    """How much more of the scatter K clusters explain in the sample than in any shapeless data.

    This is Tibshirani's gap statistic. Returns it, and the value that chance could give.
    """

    def log_unexplained(points: Any) -> float:
        engine = engine_for(few._replace(points=points), unit)
        assert engine
        search, budget = Search(engine, _EFFORT, rng, Progress(False)), allowance(engine, k) / 2
        centers = for_metric(search.improve(search.seed(k, budget / 4), budget), engine)
        return math.log(
            max(_unexplained(engine, begin(engine, search.descend(centers).centers, 1)), 1e-300)
        )

    few = _few(sample, max(_GAP_ROWS, 20 * k), rng)
    draws = np.array([[log_unexplained(p) for p in _shapeless(few, rng)] for _ in range(3)])
    rows = few.weights.sum() ** 2 / np.square(few.weights).sum()
    means = draws.mean(axis=0)
    noise = max(math.sqrt(draws.var(axis=0, ddof=1).mean()), -means.min() / math.sqrt(rows) / 4)
    least = _LEAST_GAP * min(1, -4 * means.min())  # in many columns, any K explains little
    return float(means.min() - log_unexplained(few.points)), max(least, 3 * noise)


def suggest(
    sample: Sample, unit: bool, ks: list[int], scores: np.ndarray, rng: np.random.Generator
) -> tuple[int | None, str]:
    """The K at the top of Calinski-Harabasz, or at a lower peak whose gap is clearly wider."""
    scores = np.nan_to_num(scores, nan=-1, posinf=np.inf)
    edged = np.concatenate([[-1], scores, [-1]])
    peaks = np.flatnonzero((scores > edged[:-2]) & (scores >= edged[2:]) & (scores > 0))
    peaks = peaks[np.argsort(-scores[peaks], kind="stable")][:4]
    if not len(peaks):
        return None, "no K in the range parts the rows into groups"
    gaps = [gap(sample, unit, ks[peak], rng) for peak in peaks]
    widest = int(np.argmax([width - chance for width, chance in gaps]))
    pick = widest if gaps[widest][0] > gaps[0][0] + _CLEARLY_WIDER else 0
    k, (width, chance) = ks[peaks[pick]], gaps[pick]
    if width <= chance:
        return None, (
            f"no clusters stand out: Calinski-Harabasz is highest at K = {k}, but there J falls "
            "no further than it does on data without clusters"
        )
    reason = (
        f"Calinski-Harabasz {'peaks' if pick else 'is highest'} at K = {k}, where J is "
        f"{-math.expm1(-width):.0%} lower than on data without clusters"
    )
    return k, reason + "; that is the largest K tried, so try larger ones" * (k == ks[-1])
