"""What a command prints: the same facts as lines of text and as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import fastkmeans as fk
    from fastkmeans.cli._scaling import Scaling
    from fastkmeans.cli._table import Table

_MOST_COLUMNS_SHOWN = 30
_STOP_REASONS = {
    "labels": "no label changed",
    "tol": "the centres moved less than --tol",
    "max_iter": "--max-iter was reached before convergence",
    "gain": "another move would lower J too little for a quick fit",
}


@dataclass(frozen=True)
class Report:
    facts: dict[str, Any]
    lines: list[str]

    def __add__(self, other: Report) -> Report:
        return Report(self.facts | other.facts, [*self.lines, "", *other.lines])


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that a terminal ignores them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def describe_input(table: Table, scaling: Scaling | None) -> Report:
    skipped = len(table.kept) - len(table.X)
    facts = {
        "rows": len(table.X),
        "skipped_rows": skipped,
        "columns": table.columns,
        "left_out": table.left_out,
        "standardized": scaling is not None,
    }
    used = ", ".join(table.columns[:_MOST_COLUMNS_SHOWN])
    if len(table.columns) > _MOST_COLUMNS_SHOWN:
        used += f", ... ({len(table.columns):,} in all)"
    left_out = ", ".join(f"{name} ({reason})" for name, reason in table.left_out.items())
    note = f" ({skipped:,} more skipped for missing cells)" if skipped else ""
    lines = [
        f"Rows: {len(table.X):,}{note}",
        f"Columns used{', standardized' if scaling else ''}: {printable(used)}",
        f"Columns left out: {printable(left_out) or 'none'}",
    ]
    return Report(facts, lines)


def describe_fit(result: fk.KMeansResult, columns: list[str], scaling: Scaling | None) -> Report:
    centers = scaling.undo(result.centers) if scaling else result.centers
    facts = {
        "k": len(centers),
        "metric": result.metric,
        "cost": float(result.cost),
        "inertia": float(result.inertia),
        "n_iter": int(result.n_iter),
        "converged": bool(result.converged),
        "stop_reason": result.stop_reason,
        "sizes": result.sizes.tolist(),
        "centers": centers.tolist(),
    }
    units = ", in standardized units" if scaling else ""
    meaning = (
        "cosine metric" if result.metric == "cosine" else "mean squared distance to the centre"
    )
    lines = [
        f"J: {result.cost:.6g} ({meaning}{units})",
        f"Iterations: {result.n_iter} (stopped because {_STOP_REASONS[result.stop_reason]})",
        "",
        *_cluster_lines(result.sizes, columns[:_MOST_COLUMNS_SHOWN], centers),
    ]
    if len(columns) > _MOST_COLUMNS_SHOWN:
        lines.append(f"These are the first {_MOST_COLUMNS_SHOWN} columns; --json has them all.")
    return Report(facts, lines)


def describe_prediction(labels: np.ndarray, centers: np.ndarray) -> Report:
    sizes = np.bincount(labels, minlength=len(centers))
    return Report({"k": len(sizes), "sizes": sizes.tolist()}, _cluster_lines(sizes, [], centers))


def describe_choice(choice: fk.KChoice) -> Report:
    facts: dict[str, Any] = {"k": choice.k, "reason": choice.reason}
    for name in ("ks", "costs", "calinski_harabasz", "silhouette"):
        # JSON has no NaN, which is what the criteria are at K = 1.
        facts[name] = [v if np.isfinite(v) else None for v in getattr(choice, name).tolist()]
    return Report(facts, str(choice).splitlines())


def _cluster_lines(sizes: np.ndarray, columns: Sequence[str], centers: np.ndarray) -> list[str]:
    rows = [["cluster", "size", *map(printable, columns)]]
    for label, (size, center) in enumerate(zip(sizes, centers[:, : len(columns)], strict=True)):
        rows.append([str(label), f"{size:,}", *map(_number, center)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
