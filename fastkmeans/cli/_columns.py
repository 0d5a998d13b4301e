"""Which columns to cluster: names that users give, and what each column turns out to hold."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from fastkmeans.cli._sources import TableFile, numbered_names

# Numbers as people format them: 1,5  $1,200.50  (12)  45%  3 kg  EUR 7. Not dates, times or codes.
# A semicolon or tab between digits is what remains of a line that was split at its decimal commas.
_FORMATTED_NUMBER = re.compile(
    r"([A-Z]{3}\s|R\$)?[^\w#]{0,3}\d+(,\d\d)*([\s,.'\u2019]\d{3})*([.,;\t]-?\d+)?([eE][-+]?\d+)?"
    r"(\s?\W{1,2}|\s\W?[^\W\d]{1,3})?"
)
_POINT_GROUPED = re.compile(r"-?(0|[1-9]\d{0,2}(\.\d{3})?)")
_IDENTIFIER = re.compile(r"(?i:(.*[\s_.-])?id)|.*[a-z]I[Dd]")
_FEWEST_ROW_NUMBERS = 20


def find(name: str, names: Sequence[str]) -> int:
    """The position of column `name`. Case and outer spaces matter only where they must."""
    if name in names:
        return names.index(name)
    matches = [index for index, other in enumerate(names) if _folded(other) == _folded(name)]
    if len(matches) != 1:
        raise ValueError(f"there is no column {name!r}; the file has {listing(names)}")
    return matches[0]


def listing(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def reason_to_leave_out(file: TableFile, index: int, values: np.ndarray, asked: bool) -> str | None:
    """Why a column is no feature, or None. Raises if it is a column of numbers read badly."""
    if not np.isfinite(values).all():
        n_numbers, n_text = np.isfinite(values).sum(), np.isinf(values).sum()
        if n_text and (asked or n_numbers >= n_text or _looks_numeric(file, index)):
            raise _not_a_number(file, index, values)
        if n_text:
            return "text"
        if not n_numbers and not asked:
            return "empty"
    if not asked and _IDENTIFIER.fullmatch(file.names[index].strip()):
        return "identifier"
    if not asked and _counts_rows(values):
        return "row numbers"
    _check_point(file, index)
    return None


def check_header(file: TableFile, used: Sequence[int], first_row: np.ndarray) -> None:
    """Stop where the reader may have taken data for the header, or the header for data."""
    if not file.is_csv or file.dialect.header is not None:
        return
    if file.names == numbered_names(len(file.names)):
        # Names that are numbers run 0, 1, 2 (a data frame's default) or are years.
        counts_up = len(first_row) > 1 and bool(np.all(np.diff(first_row) == 1))
        unsure = counts_up and (first_row[0] == 0 or 1800 <= first_row[0] <= 2200)
    else:
        unsure = any(re.fullmatch(r"-?[\d.,]+", file.names[index]) for index in used)
    if unsure:
        raise ValueError(
            f"the first line of {file.path} could be data or column names: "
            "give --header or --no-header"
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _looks_numeric(file: TableFile, index: int) -> bool:
    cells = file.previews.get(index, [])
    return 2 * sum(bool(_FORMATTED_NUMBER.fullmatch(cell)) for cell in cells) >= max(len(cells), 1)


def _counts_rows(values: np.ndarray) -> bool:
    top = values[:_FEWEST_ROW_NUMBERS]
    if len(top) < _FEWEST_ROW_NUMBERS or np.nanmin(top, initial=2) not in (0, 1):
        return False
    return all(np.all(np.diff(part[~np.isnan(part)]) == 1) for part in (top, values))


def _check_point(file: TableFile, index: int) -> None:
    """Stop at a column like 214, 1.338, 12.669, where the point may well group thousands."""
    cells = file.previews.get(index, [])
    pointed = [cell for cell in cells if "." in cell]
    if file.dialect.decimal or not 0 < len(pointed) < len(cells):
        return
    if all(map(_POINT_GROUPED.fullmatch, cells)):
        raise ValueError(
            f"in column {file.names[index]!r}, the point in {pointed[0]!r} could mark decimals or "
            "thousands: give --decimal . or else --decimal , --thousands ."
        )


def _not_a_number(file: TableFile, index: int, values: np.ndarray) -> ValueError:
    row = int(np.isinf(values).argmax())
    cell = file.cell(row, index)
    if re.fullmatch(r"[-+]?\d+([\s,.'\u2019;]\d+)+", cell.strip()):
        fix = "give --decimal , or --thousands CHAR if that is how the file writes numbers"
    else:
        fix = "correct the cell, use --missing TEXT if it marks a missing value"
        if file.is_csv and not np.isfinite(values[:row]).any():
            fix += ", use --skip-rows N if there are lines above the header"
    return ValueError(
        f"column {file.names[index]!r} has {cell[:60]!r} in data row {row + 1}, which is not a "
        f"finite number: {fix}, or leave the column out with --exclude"
    )
