"""Pictures of a clustering. Each function draws on the axes it is given, or on new ones, and
returns them. Needs the `plot` extra."""

from __future__ import annotations  # so that `inspect.signature` needs no matplotlib

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import fastkmeans as fk
from fastkmeans._optional import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["clusters", "history", "k_choice", "restarts", "steps"]

_MOST_NUMBERED_CENTERS = 30
_FEWEST_POINTS_PER_CLUSTER = 10
_COST_LABEL = "J (mean squared distance)"


def clusters(
    X: Any,
    result: fk.KMeansResult,
    *,
    feature_names: Sequence[str] | None = None,
    max_points: int = 30_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows that `result` was fitted to, coloured by cluster, and the centres.

    Beyond `max_points` rows a sample is drawn, topped up so that small clusters stay visible.
    More than two columns are projected on the first two principal components.
    """
    X = _as_matrix(X)
    k, d = result.centers.shape
    if X.shape != (len(result.labels), d):
        raise ValueError(f"X has shape {X.shape}, but the fit was to {(len(result.labels), d)}")
    if feature_names is None:
        feature_names = getattr(X, "columns", [f"column {index}" for index in range(d)])
    rows = _with_small_clusters(_sample(X.shape[0], max_points), result.labels, k)
    points, labels, centers = _take(X, rows), result.labels[rows], result.centers.astype(float)
    if result.metric == "cosine":
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    points, centers, names = _flatten(points, labels, centers, feature_names)

    ax = _new_axes() if ax is None else ax
    colors = _colors(centers)
    _draw_points(ax, points, colors[labels])
    _draw_centers(ax, centers, colors, numbered=k <= _MOST_NUMBERED_CENTERS)
    ax.set_xlabel(names[0], parse_math=False, usetex=False)
    ax.set_ylabel(names[1], parse_math=False, usetex=False)
    shown = f" ({len(rows):,} shown)" if len(rows) < X.shape[0] else ""
    ax.set_title(f"K = {k}, J = {result.cost:.4g}, {X.shape[0]:,} rows{shown}")
    if d == 1:
        _whole_ticks(ax.yaxis)
    return ax


def steps(
    X: Any, start: Any, *, n_steps: int = 4, max_points: int = 5_000, axes: Any = None
) -> np.ndarray:
    """Run k-means on two-column `X` from the centres `start`, and draw its first iterations.

    `axes` has shape (2, n_steps): assignments above, moves of the centres below. Columns that the
    run does not need, because it converged, are hidden.
    """
    X, path = _as_matrix(X), [np.array(start, dtype=float)]
    if X.shape[1] != 2:
        raise ValueError(f"steps draws data with 2 columns, but X has {X.shape[1]}")
    if axes is not None:
        axes = _grid(axes, (2, n_steps))
    fk.kmeans(
        X,
        len(path[0]),
        init=path[0].copy(),
        max_iter=n_steps,
        tol=0,
        callback=lambda _, centers: path.append(np.array(centers, dtype=float)),
    )
    if axes is None:
        axes = _new_axes(2, len(path) - 1, size=(3.2 * (len(path) - 1), 6.4), squeeze=False)
    points, colors = _take(X, _sample(X.shape[0], max_points)), _colors(path[-1])
    for number, column in enumerate(axes.T, start=1):
        for ax in column:
            ax.set(xticks=[], yticks=[], visible=number < len(path))
            ax.update_datalim(np.vstack(path))
        if number < len(path):
            _draw_step(column, number, points, path[number - 1 : number + 1], colors)
    return axes


def history(result: fk.KMeansResult, *, ax: Axes | None = None) -> Axes:
    """Draw J at each iteration of the restart that was kept."""
    if not result.history:
        raise ValueError("this result has no history of iterations to draw")
    ax = _new_axes() if ax is None else ax
    numbers, costs = zip(*((step.number, step.cost) for step in result.history), strict=True)
    _draw_curve(ax, numbers, costs, "iteration", _COST_LABEL)
    return ax


def restarts(result: fk.KMeansResult, *, ax: Axes | None = None) -> Axes:
    """Draw the final J of each restart, and mark the lowest."""
    costs = np.array(result.restart_costs)
    if not costs.size:
        raise ValueError("this result has no restarts to draw")
    ax = _new_axes() if ax is None else ax
    _draw_curve(ax, np.arange(1, len(costs) + 1), costs, "restart", _COST_LABEL, line="none")
    ax.plot(costs.argmin() + 1, costs.min(), "*", color="C3", markersize=14, label="kept")
    ax.legend()
    return ax


def k_choice(choice: fk.KChoice, *, axes: Any = None) -> np.ndarray:
    """Draw J and the two criteria of `choose_k` against K on three axes, with the suggestion."""
    axes = _new_axes(1, 3, size=(12, 3.8)) if axes is None else _grid(axes, (3,))
    curves = {
        _COST_LABEL: choice.costs,
        "Calinski-Harabasz (higher is better)": choice.calinski_harabasz,
        "silhouette (higher is better)": choice.silhouette,
    }
    for ax, (name, values) in zip(axes, curves.items(), strict=True):
        _draw_curve(ax, choice.ks, values, "K", name)
        if choice.k is not None:
            ax.axvline(choice.k, color="C3", linestyle="--", linewidth=1)
    axes[1].set_title("No K is suggested" if choice.k is None else f"Suggested: K = {choice.k}")
    return axes


def _new_axes(*shape: int, size: tuple[float, float] = (7, 5), squeeze: bool = True) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(*shape, figsize=size, squeeze=squeeze, layout="constrained")[1]


def _grid(axes: Any, shape: tuple[int, ...]) -> np.ndarray:
    grid = np.asarray(axes, dtype=object)
    if grid.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"axes must have shape {shape}, got {grid.shape}")
    return grid.reshape(shape)


def _as_matrix(X: Any) -> Any:
    X = X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(f"X must have rows and columns, got shape {X.shape}")
    return X


def _take(X: Any, rows: np.ndarray) -> np.ndarray:
    """A float64 copy of some rows of an array, a data frame or a sparse matrix."""
    if hasattr(X, "tocsr"):
        return X.tocsr()[rows].toarray().astype(float)
    return np.array(X.iloc[rows] if hasattr(X, "iloc") else X[rows], dtype=float)


def _sample(n_rows: int, most: int) -> np.ndarray:
    """Sorted row numbers; the same on every call, so that a picture can be drawn again."""
    if most < 1:
        raise ValueError(f"max_points must be at least 1, got {most}")
    return np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))


def _with_small_clusters(rows: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Add the first few rows of each cluster that the sample `rows` nearly or wholly missed."""
    scarce = np.bincount(labels[rows], minlength=k) < _FEWEST_POINTS_PER_CLUSTER
    members = np.flatnonzero(scarce[labels])
    members = members[np.argsort(labels[members], kind="stable")]
    rank = np.arange(len(members)) - np.searchsorted(labels[members], labels[members])
    return np.union1d(rows, members[rank < _FEWEST_POINTS_PER_CLUSTER])


def _flatten(
    points: np.ndarray, labels: np.ndarray, centers: np.ndarray, names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Points and centres in a plane, and the names of its axes."""
    if len(names) != points.shape[1]:
        raise ValueError(f"X has {points.shape[1]} columns, but there are {len(names)} names")
    names = [str(name) for name in names]
    if len(names) == 2:
        return points, centers, names
    if len(names) == 1:
        heights = labels + np.random.default_rng(0).uniform(-0.3, 0.3, len(labels))
        return np.c_[points, heights], np.c_[centers, np.arange(len(centers))], [*names, "cluster"]
    mean = points.mean(axis=0)
    points = points - mean
    basis = _principal_plane(points)
    flat = points @ basis
    shares = np.square(flat).sum(axis=0) / (np.vdot(points, points) or 1)
    names = [f"principal component {i + 1} ({shares[i]:.0%} of variance)" for i in range(2)]
    return flat, (centers - mean) @ basis, names


def _principal_plane(points: np.ndarray) -> np.ndarray:
    """The two main directions of centred points, by subspace iteration: no d-by-d matrix."""
    basis = np.random.default_rng(0).standard_normal((points.shape[1], 12))
    for _ in range(4):
        basis = np.linalg.qr(points.T @ (points @ basis))[0]
    reduced = points @ basis
    plane = basis @ np.linalg.eigh(reduced.T @ reduced)[1][:, :-3:-1]
    return plane * np.sign(plane[np.abs(plane).argmax(axis=0), [0, 1]])


def _colors(centers: np.ndarray) -> np.ndarray:
    """An RGB row per centre. Past the palette, each takes the colour used farthest away."""
    pairs = np.array(require("matplotlib", "plot").colormaps["tab20"].colors)
    palette = np.vstack([pairs[::2], pairs[1::2]])
    chosen = np.arange(len(centers))
    for index in range(len(palette), len(centers)):
        nearest = np.full(len(palette), np.inf)
        np.minimum.at(nearest, chosen[:index], np.hypot(*(centers[:index] - centers[index]).T))
        chosen[index] = nearest.argmax()
    return palette[chosen]


def _draw_points(ax: Axes, points: np.ndarray, colors: np.ndarray, alpha: float = 0.7) -> None:
    size = np.clip(20_000 / len(points), 3, 16)
    x, y = points.T
    ax.scatter(x, y, s=size, c=colors, alpha=alpha, linewidths=0, rasterized=True)


def _draw_centers(ax: Axes, centers: np.ndarray, colors: np.ndarray, numbered: bool) -> None:
    xs, ys = centers.T
    if not numbered:
        size = np.clip(1500 / len(centers), 6, 90)
        ax.scatter(xs, ys, s=size, c=colors, edgecolors="black", linewidths=1, zorder=3)
        return
    ax.scatter(xs, ys, s=220, c="white", edgecolors=colors * 0.7, linewidths=2, zorder=3)
    for label, (x, y) in enumerate(centers):
        ax.text(x, y, str(label), ha="center", va="center_baseline", fontsize=8, color="black")


def _draw_step(
    axes: np.ndarray, number: int, points: np.ndarray, move: list[np.ndarray], colors: np.ndarray
) -> None:
    (assigning, moving), (before, after) = axes, move
    point_colors = colors[fk.assign(points, before)]
    _draw_points(assigning, points, point_colors)
    _draw_centers(assigning, before, colors, numbered=False)
    assigning.set_title(f"{number}. assign the points")
    _draw_points(moving, points, point_colors, alpha=0.25)
    tracks = np.stack([before, after])
    moving.plot(tracks[..., 0], tracks[..., 1], color="black", linewidth=1)
    moving.scatter(*before.T, s=np.clip(400 / len(before), 3, 30), c="black", marker="x")
    _draw_centers(moving, after, colors, numbered=False)
    moving.set_title(f"{number}. move the centres")


def _draw_curve(ax: Axes, x: Any, y: Any, xlabel: str, ylabel: str, line: str = "-") -> None:
    ax.plot(x, y, marker="o", markersize=5 if len(x) <= 40 else 2, linestyle=line)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.grid(alpha=0.3)
    _whole_ticks(ax.xaxis)


def _whole_ticks(axis: Any) -> None:
    ticker = require("matplotlib.ticker", "plot")
    axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
