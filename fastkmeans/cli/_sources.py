"""Files as columns of numbers.

Every format gives the same thing: one float array per column, with NaN for a missing cell and
infinity for a cell that holds anything but a finite number. `_table` decides what to do about them.
"""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastkmeans._optional import require

_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_UNSUPPORTED = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".zip", ".feather", ".h5")
_PREVIEW_ROWS = 1000

LAYOUT_ADVICE = (
    "look for a title above the header (--skip-rows N), a line with another number of fields or "
    "only spaces, a mix of Windows and Unix line ends, or the wrong --delimiter or --encoding"
)


@dataclass(frozen=True)
class Dialect:
    """How a CSV file is written. None leaves the choice to the reader."""

    delimiter: str | None
    decimal: str | None
    thousands: str | None
    encoding: str
    skip_rows: int
    header: bool | None
    missing: Sequence[str]

    def __post_init__(self) -> None:
        if self.thousands == (self.decimal or "."):
            raise ValueError("--thousands must differ from the decimal mark: give --decimal too")


def local_file(name: str) -> Path:
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise ValueError(f"{name} is a URL: download it first, as only local files are read")
    path = Path(name)
    if not path.is_file():
        cause = "it is not a regular file" if path.exists() else "there is no such file"
        raise OSError(f"cannot read {name}: {cause}")
    if path.stat().st_size == 0:
        raise ValueError(f"{name} is empty")
    return path


def numbered_names(count: int) -> list[str]:
    """The names of columns without a header, as DuckDB spells them."""
    return [f"column{index:0{len(str(count - 1))}}" for index in range(count)]


def load_array(path: Path) -> np.ndarray:
    """Map a .npy file into memory as rows by columns."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path} as a .npy array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"{path} holds {array.dtype} of shape {array.shape}; expected rows of real numbers"
        )
    return array.reshape(len(array), -1)


class TableFile:
    """A CSV or Parquet file, read by DuckDB. Queries refer to columns by position, not by name."""

    def __init__(self, path: Path, dialect: Dialect, n_threads: int | None) -> None:
        suffix = path.suffix.lower()
        if suffix in _UNSUPPORTED:
            raise ValueError(f"cannot read {suffix} files: save {path} as CSV, Parquet or .npy")
        self.path, self.dialect = path, dialect
        self.is_csv = suffix not in (".parquet", ".parq", ".pq")
        self._duckdb = require("duckdb", "cli")
        self._connection = self._connect(n_threads)
        self._reader = _reader_call(path, dialect if self.is_csv else None)
        with self._plain_errors():
            head = self._connection.sql(f"FROM {self._reader} LIMIT {_PREVIEW_ROWS}")
            self.names: list[str] = head.columns
            self.types = [str(kind) for kind in head.types]
            self.previews = self._preview(head)

    def may_hold_numbers(self, index: int) -> bool:
        return self.types[index] == "VARCHAR" or bool(_NUMERIC_TYPE.fullmatch(self.types[index]))

    def read(self, indices: Sequence[int]) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Read the file once. Returns the columns, and a mask of the rows of bare separators."""
        cells = ", ".join(f"#{index + 1}" for index in range(len(self.names)))
        blank = f"coalesce({cells}) IS NULL" if self.is_csv and len(self.names) > 1 else "false"
        fields = [f"{self._as_number(index)} AS c{index}" for index in indices]
        query = f"SELECT {', '.join([*fields, f'{blank} AS blank'])} FROM {self._reader}"
        with self._plain_errors():
            columns = self._connection.sql(query).fetchnumpy()
        return {index: columns[f"c{index}"] for index in indices}, columns["blank"]

    def cell(self, row: int, index: int) -> str:
        """One cell as the file has it, for an error message."""
        query = f"SELECT #{index + 1}::VARCHAR FROM {self._reader} LIMIT 1 OFFSET {row}"
        with self._plain_errors():
            return self._connection.execute(query).fetchone()[0]

    def _preview(self, head: Any) -> dict[int, list[str]]:
        """For each column stored as text, the cells near its top that are not missing."""
        indices = [index for index, kind in enumerate(self.types) if kind == "VARCHAR"]
        if not indices:
            return {}
        rows = head.project(", ".join(f"#{index + 1}" for index in indices)).fetchall()
        missing = {*_MISSING, *(text.lower() for text in self.dialect.missing)}
        previews = {}
        for position, index in enumerate(indices):
            cells = ((row[position] or "").strip() for row in rows)
            previews[index] = [cell for cell in cells if cell.lower() not in missing]
        return previews

    def _as_number(self, index: int) -> str:
        """SQL for a column as floats, in the coding that this module's docstring gives."""
        cell, kind = f"#{index + 1}", "FLOAT" if self.types[index] == "FLOAT" else "DOUBLE"
        if self.types[index] == "VARCHAR":
            number = self._parse_text(index)
        else:
            number = f"coalesce({cell}::{kind}, 'nan'::{kind})"
        if not self.dialect.missing:
            return number
        marks = self.dialect.missing
        values = ", ".join(f"try_cast({_literal(mark)} AS {kind})" for mark in marks)
        marked = f"trim({cell}::VARCHAR) IN ({_literals(marks)}) OR {number} IN ({values})"
        return f"CASE WHEN {marked} THEN 'nan'::FLOAT ELSE {number} END"

    def _parse_text(self, index: int) -> str:
        cell = digits = f"#{index + 1}"
        if self.dialect.thousands:
            digits = f"replace({digits}, {_literal(self.dialect.thousands)}, '')"
        if self.dialect.decimal == ",":
            # A swap, so that a point in such a file fails to parse.
            digits = f"translate({digits}, ',.', '.,')"
        is_missing = f"{cell} IS NULL OR lower(trim({cell})) IN ({_literals(_MISSING)})"
        otherwise = f"CASE WHEN {is_missing} THEN 'nan'::DOUBLE ELSE 'inf'::DOUBLE END"
        number = f"coalesce(try_cast({digits} AS DOUBLE), {otherwise})"
        if self.previews[index] and min(self.previews[index]) >= "A":
            # A failed cast is slow, and a cell that starts with a letter is no number.
            return f"CASE WHEN {cell} >= 'A' THEN 'inf'::DOUBLE ELSE {number} END"
        return number

    def _connect(self, n_threads: int | None) -> Any:
        config = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
        connection = self._duckdb.connect(
            config=config | ({"threads": n_threads} if n_threads else {})
        )
        connection.execute("SET enable_progress_bar = false")
        return connection

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except self._duckdb.Error as error:
            advice = f"; {LAYOUT_ADVICE}" if self.is_csv else ""
            raise ValueError(f"cannot read {self.path}: {_cause(error)}{advice}") from error
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise KeyboardInterrupt from error
            raise


def _reader_call(path: Path, dialect: Dialect | None) -> str:
    """SQL that reads exactly this file: as CSV in `dialect`, or as Parquet without one."""
    file = f"{_literal(glob.escape(str(path.absolute())))}, hive_partitioning = false"
    if dialect is None:
        return f"read_parquet({file})"
    # Left to itself, DuckDB drops leading rows and '#' rows that don't fit its guess of the
    # layout, and fixes each column's type from a sample.
    options = f"all_varchar = true, comment = '', skip = {dialect.skip_rows}"
    options += f", encoding = {_literal(dialect.encoding)}"
    if dialect.delimiter is not None:
        options += f", delim = {_literal(dialect.delimiter)}"
    if dialect.header is not None:
        options += f", header = {dialect.header}"
    return f"read_csv({file}, {options})"


def _cause(error: Exception) -> str:
    """DuckDB's message, without the quoted line and the advice about its own options."""
    if "Error when sniffing" in str(error):
        return "its lines do not form one table"
    message = re.split(r"Possible |The search space|\n\s*file = |\nLINE \d", str(error))[0]
    lines = (line.strip(" .") for line in message.splitlines())
    return ". ".join(line for line in lines if line and not line.startswith("Original Line"))[:400]


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _literals(texts: Sequence[str]) -> str:
    return ", ".join(map(_literal, texts))
