"""The evidence for choosing K: one growing fit on a sample, and a test against shapeless data."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._engines.base import LocalEngine, Sample, dense
from .._engines.rows import unit_rows
from .._engines.samples import engine_for
from .lloyd import Run, for_metric
from .moves import split
from .progress import Progress
from .search import EFFORTS, Search, allowance

_EFFORT = EFFORTS["normal"]
_SILHOUETTE_CELLS = 2**18
_GAP_ROWS = 2000
_LEAST_GAP = 0.05  # in the logarithm of J; fits of shapeless data differ by less
_CLEARLY_WIDER, _DECISIVE = 0.1, 1.0


class Fit(NamedTuple):
    centers: np.ndarray
    cost: float
    unexplained: float  # J as a share of the J of one cluster
    silhouette: float


def _few(sample: Sample, size: int, rng: np.random.Generator) -> Sample:
    if len(sample.weights) <= size:
        return sample
    return sample.rows(rng.choice(len(sample.weights), size, replace=False))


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
            centers = split(engine, run, engine.labels(), k - len(run.centers), rng)
            budget /= 4
        run = search.descend(for_metric(search.improve(centers, budget), engine))
        silhouette = _silhouette(few, run.centers, unit)
        yield Fit(run.centers, run.totals.cost, _unexplained(engine, run), silhouette)


def calinski_harabasz(unexplained: np.ndarray, ks: np.ndarray, n: int) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(ks > 1, (1 / unexplained - 1) * (n - ks) / (ks - 1), np.nan)


def _shapeless(sample: Sample, rng: np.random.Generator) -> Iterator[list[Any]]:
    """Again and again, rows like the sample's but without clusters: two boxes and a Gaussian."""
    while not isinstance(sample.points, np.ndarray):  # deal the entries out to other rows
        entries = sample.points.tocoo()
        place = rng.integers(entries.shape[0], size=entries.nnz), entries.col
        yield [type(entries)((entries.data, place), shape=entries.shape).tocsr()]
    points, shares = dense(sample.points), sample.weights[:, None] / sample.weights.sum()
    mean = (shares * points).sum(axis=0)
    _, spreads, axes = np.linalg.svd((points - mean) * np.sqrt(shares), full_matrices=False)
    # Turn onto the principal axes, and one more for the rest of the mean: no angle changes.
    along = axes @ mean
    middle = np.append(along, math.sqrt(max(np.square(mean).sum() - np.square(along).sum(), 0)))
    spreads = np.append(spreads, 0)
    turned = middle + np.pad((points - mean) @ axes.T, [(0, 0), (0, 1)])
    while True:
        boxes = [p.min(axis=0) + np.ptp(p, axis=0) * rng.random(p.shape) for p in (points, turned)]
        yield [*boxes, middle + spreads * rng.standard_normal(turned.shape)]


class GapTest:
    """Tibshirani's gap: how much more scatter K clusters explain than in any shapeless data."""

    def __init__(self, sample: Sample, unit: bool, most_k: int, rng: np.random.Generator) -> None:
        self._few, self._unit, self._rng = _few(sample, max(_GAP_ROWS, 20 * most_k), rng), unit, rng
        self._shapeless = _shapeless(self._few, rng)

    def _log_unexplained(self, points: Any, k: int) -> float:
        if self._unit and isinstance(points, np.ndarray):
            points = unit_rows(points)
        engine = engine_for(self._few._replace(points=points), self._unit)
        assert engine
        search = Search(engine, _EFFORT, self._rng, Progress(False))
        budget = allowance(engine, k) / 2
        centers = for_metric(search.improve(search.seed(k, budget / 4), budget), engine)
        return math.log(max(_unexplained(engine, search.descend(centers)), 1e-300))

    def gap(self, k: int) -> tuple[float, float]:
        """The gap, and the value that chance could give. Only a close call takes three draws."""
        weights, own, draws = self._few.weights, self._log_unexplained(self._few.points, k), []
        n_rows = weights.sum() ** 2 / np.square(weights).sum()
        for count in 1, 2, 3:
            draws.append([self._log_unexplained(rows, k) for rows in next(self._shapeless)])
            best = np.min(draws)  # not their mean: a fit may stick in a poor optimum
            spread = math.sqrt(np.var(draws, axis=0, ddof=1).mean()) if count > 1 else 0
            least = _LEAST_GAP * min(1, -4 * best)  # in many columns, any K explains little
            chance = max(least, 3 * spread, -0.75 * best / math.sqrt(n_rows))
            if not 0 < best - own < 3 * chance:
                break
        return float(best - own), chance


def suggest(
    sample: Sample,
    unit: bool,
    ks: list[int],
    scores: np.ndarray,
    silhouettes: np.ndarray,
    rng: np.random.Generator,
) -> tuple[int | None, str]:
    """The K at the top of Calinski-Harabasz, unless its gap is narrow and another's is wider.

    The others are its lower peaks and the top of the silhouette, which sees overlapping groups.
    """
    edged = np.pad(np.nan_to_num(scores, nan=-1, posinf=np.inf), 1, constant_values=-1)
    peaks = np.flatnonzero((scores > edged[:-2]) & (scores >= edged[2:]) & (scores > 0))
    if not len(peaks):
        return None, "no K in the range parts the rows into groups"
    top, *lower = (ks[peak] for peak in peaks[np.argsort(-scores[peaks], kind="stable")][:3])
    evidence = {ks[np.nanargmax(silhouettes)]: "the silhouette is highest"}
    evidence |= dict.fromkeys(lower, "Calinski-Harabasz peaks")
    evidence[top] = "Calinski-Harabasz is highest"
    test = GapTest(sample, unit, max(evidence), rng)
    gaps = {top: test.gap(top)}
    gaps |= {k: test.gap(k) for k in evidence if k != top and gaps[top][0] < _DECISIVE}
    widest = max(gaps, key=lambda k: gaps[k][0] - gaps[k][1])
    k = widest if gaps[widest][0] > gaps[top][0] + _CLEARLY_WIDER else top
    width, chance = gaps[k]
    if width <= chance:
        return None, (
            f"no clusters stand out: {evidence[k]} at K = {k}, but there J falls no further than "
            "it does on data without clusters"
        )
    saving = -math.expm1(-width)
    reason = (
        f"{evidence[k]} at K = {k}, where J is {saving:.0%} lower than on data without clusters"
    )
    return k, reason + "; that is the largest K tried, so try larger ones" * (k == ks[-1])
