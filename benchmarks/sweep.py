"""Look for cliffs: time Lloyd's method beside scikit-learn over many shapes, and draw a heat map.

usage: python -m benchmarks.sweep [--d 2 50] [--k 5 300] [--kinds uniform] [--plot sweep.png]
"""

import argparse
import itertools
import warnings

import numpy as np
from sklearn.cluster import KMeans

import fastkmeans as fk

from . import data
from .timing import best_time

WIDTHS = [1, 2, 3, 4, 5, 8, 13, 24, 50, 100, 300, 1536]
CLUSTER_COUNTS = [2, 5, 17, 65, 300, 2000, 16384]
LENGTHS = {"3 iterations": 3, "to convergence": 300}


def row_count(d: int, k: int) -> int:
    """Fewer rows as a row costs more, so that the whole sweep takes minutes."""
    return int(max(min(1e8 / ((k + 40) * (d + 12)), 200_000), 20_000, 1.25 * k))


def speed_up(X: np.ndarray, start: np.ndarray, max_iter: int) -> float:
    """Per pass over the rows, as scikit-learn's float32 rounding changes the length of a run."""
    options = {"n_clusters": len(start), "init": start, "max_iter": max_iter}
    times: list[tuple[float, float]] = []
    while len(times) < 3 and np.sum(times) < 0.6:  # in turns, as the machine's speed drifts
        ours, result = best_time(lambda: fk.kmeans(X, **options), 0.03)
        theirs, model = best_time(lambda: KMeans(**options).fit(X), 0.03)
        times.append((ours, theirs))
    ours, theirs = np.min(times, axis=0)
    return theirs / (model.n_iter_ + 1) / (ours / (result.n_iter + 1))


def draw(ratios: np.ndarray, args: argparse.Namespace) -> None:
    from matplotlib import colors, pyplot

    figure, grid = pyplot.subplots(
        *ratios.shape[:2], figsize=(11, 11), sharex=True, sharey=True, squeeze=False
    )
    for (i, kind), (j, length) in itertools.product(enumerate(args.kinds), enumerate(LENGTHS)):
        ax, cells = grid[i, j], ratios[i, j].T
        ax.imshow(cells, "RdYlGn", colors.LogNorm(0.25, 16), aspect="auto", alpha=0.7)
        for (y, x), ratio in np.ndenumerate(cells):
            ax.text(x, y, f"{ratio:.{int(ratio < 10)}f}", ha="center", va="center", size=8)
        ax.set_xticks(range(len(args.d)), args.d)
        ax.set_yticks(range(len(args.k)), args.k)
        ax.set(title=f"{kind}, {length}", xlabel="columns", ylabel="K")
        ax.label_outer()
    figure.suptitle("Speed-up over scikit-learn from the same start")
    figure.tight_layout()
    figure.savefig(args.plot, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d", type=int, nargs="+", default=WIDTHS)
    parser.add_argument("--k", type=int, nargs="+", default=CLUSTER_COUNTS)
    parser.add_argument("--kinds", nargs="+", default=data.KINDS, choices=data.KINDS)
    parser.add_argument("--plot", default="sweep.png")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    fk.precompile()
    ratios = np.empty((len(args.kinds), len(LENGTHS), len(args.d), len(args.k)))
    for (i, kind), (x, d) in itertools.product(enumerate(args.kinds), enumerate(args.d)):
        for y, k in enumerate(args.k):
            X = data.points(kind, row_count(d, k), d, k)
            ratios[i, :, x, y] = [speed_up(X, data.start(X, k), n) for n in LENGTHS.values()]
        cells = (f"{short:5.1f} /{long:5.1f}" for short, long in ratios[i, :, x].T)
        print(f"{kind:12} d={d:<5}", *cells, flush=True)
    mean, low = np.exp(np.log(ratios).mean()), (ratios < 2).sum()
    print(f"worst {ratios.min():.2f}x, geometric mean {mean:.1f}x, {low} of {ratios.size} under 2x")
    draw(ratios, args)


if __name__ == "__main__":
    main()
