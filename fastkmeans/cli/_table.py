"""From a file to the matrix to cluster, with an account of every row and column left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastkmeans._inputs import Columns
from fastkmeans.cli._columns import check_header, find, listing, reason_to_leave_out
from fastkmeans.cli._sources import LAYOUT_ADVICE, Dialect, TableFile, load_array, numbered_names

_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Selection:
    """The columns and rows that the user wants. No `columns` means all that hold measurements."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    weights: str | None = None
    skip_missing: bool = False


@dataclass(frozen=True)
class Table:
    X: np.ndarray | Columns
    weights: np.ndarray | None
    columns: list[str]
    left_out: dict[str, str]  # column name: reason
    kept: np.ndarray  # for each row of the file, whether X has it


def read_table(path: Path, wanted: Selection, dialect: Dialect, n_threads: int | None) -> Table:
    if path.suffix.lower() == ".npy":
        return _from_array(path, wanted, dialect)
    return _from_file(TableFile(path, dialect, n_threads), wanted)


def _from_array(path: Path, wanted: Selection, dialect: Dialect) -> Table:
    if dialect.missing or dialect.skip_rows:
        raise ValueError("--missing and --skip-rows do not apply to a .npy file")
    array = load_array(path)
    names = numbered_names(array.shape[1])
    used, weight, left_out = _select(names, wanted)
    X = array if used == list(range(len(names))) else array[:, used]
    weights = None if weight is None else array[:, weight]
    table = Table(X, weights, [names[i] for i in used], left_out, np.ones(len(X), bool))
    return _without_missing(table, wanted)


def _from_file(file: TableFile, wanted: Selection) -> Table:
    candidates, weight, left_out = _select(file.names, wanted)
    asked = [*(candidates if wanted.columns else []), *([] if weight is None else [weight])]
    for index in asked:
        if not file.may_hold_numbers(index):
            raise ValueError(f"column {file.names[index]!r} holds {file.types[index]}, not numbers")
    columns, blank = file.read(sorted(filter(file.may_hold_numbers, {*candidates, *asked})))
    if blank.all():
        raise ValueError(f"{file.path} has no data rows")

    reasons = {index: f"{file.types[index]} values" for index in candidates if index not in columns}
    for index, values in columns.items():
        if reason := reason_to_leave_out(file, index, values, index in asked):
            reasons[index] = reason
    left_out |= {file.names[index]: reasons[index] for index in sorted(reasons)}
    used = [index for index in candidates if index not in reasons]
    if not used:
        raise _no_numbers(file, left_out)

    weights = None if weight is None else columns[weight]
    X = Columns([columns[index] for index in used])
    check_header(file, used, np.asarray(X[:1])[0])
    table = Table(X, weights, [file.names[index] for index in used], left_out, ~blank)
    return _without_missing(table, wanted)


def _select(names: list[str], wanted: Selection) -> tuple[list[int], int | None, dict[str, str]]:
    """The positions of the candidate features and of the weights, and why the rest are out."""
    chosen = [find(name, names) for name in wanted.columns] or list(range(len(names)))
    reasons = dict.fromkeys(sorted(set(range(len(names))) - set(chosen)), "not selected")
    reasons |= {find(name, names): "excluded" for name in wanted.exclude}
    weight = None if wanted.weights is None else find(wanted.weights, names)
    if weight is not None:
        reasons[weight] = "weights"
    candidates = [index for index in dict.fromkeys(chosen) if index not in reasons]
    if not candidates:
        raise ValueError("no column is left to cluster after --exclude and --weights")
    return candidates, weight, {names[index]: reason for index, reason in reasons.items()}


def _no_numbers(file: TableFile, left_out: dict[str, str]) -> ValueError:
    if file.is_csv and list(left_out.values()) == ["text"]:
        return ValueError(
            f"{file.path} reads as one column of text, {file.names[0][:60]!r}: {LAYOUT_ADVICE}"
        )
    found = listing([f"{name} ({reason})" for name, reason in left_out.items()])
    return ValueError(f"{file.path} has no column of measurements to cluster, only {found}")


def _without_missing(table: Table, wanted: Selection) -> Table:
    """Drop the rows that `table.kept` rules out and, with consent, those with missing cells."""
    missing, gappy = _find_missing(table.X, table.kept)
    names = [name for name, has_gaps in zip(table.columns, gappy, strict=True) if has_gaps]
    if table.weights is not None and (unweighted := np.isnan(table.weights) & table.kept).any():
        missing |= unweighted
        names.append(str(wanted.weights))
    kept = table.kept & ~missing
    if not kept.any():
        raise ValueError(f"every row has a missing cell, in {listing(names)}")
    if missing.any() and not wanted.skip_missing:
        raise ValueError(
            f"missing cells in {missing.sum():,} of {len(kept):,} rows (first in data row "
            f"{missing.argmax() + 1}), in {listing(names)}: add --skip-missing to skip these rows"
        )
    if kept.all():
        return table
    weights = None if table.weights is None else table.weights[kept]
    return Table(table.X[kept], weights, table.columns, table.left_out, kept)


def _find_missing(X: np.ndarray | Columns, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows and columns that hold a NaN. In parts, as X may exceed the memory."""
    rows, columns = np.zeros(len(X), bool), np.zeros(X.shape[1], bool)
    for first, block in enumerate(X.blocks if isinstance(X, Columns) else [X]):
        step = max(_BLOCK_CELLS // block.shape[1], 1)
        for start in range(0, len(X) if block.dtype.kind == "f" else 0, step):
            part = slice(start, start + step)
            if (gaps := np.isnan(block[part])).any():
                gaps &= among[part, None]
                rows[part] |= gaps.any(axis=1)
                columns[first : first + block.shape[1]] |= gaps.any(axis=0)
    return rows, columns
