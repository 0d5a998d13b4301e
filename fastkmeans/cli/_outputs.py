"""The files that a command writes."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastkmeans._atomic import atomic_path
from fastkmeans._optional import require

_SKIPPED = -1
_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_LABELS_PER_WRITE = 1 << 20


def check_outputs(args: argparse.Namespace, *inputs: Path) -> None:
    """Refuse, before any work is done, outputs that would fail or destroy another file in use."""
    taken = dict.fromkeys(inputs, "the input")
    for flag in ("labels", "model", "plot"):
        if (name := getattr(args, flag, None)) is None:
            continue
        path = Path(name).resolve()
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise OSError(f"--{flag} {name} must name a regular file in a folder that exists")
        for other, role in taken.items():
            if path == other or (path.exists() and other.exists() and path.samefile(other)):
                raise ValueError(f"--{flag} {name} would overwrite {role}")
        taken[path] = f"the output of --{flag}"
    if args.labels and Path(args.labels).suffix.lower() in (".parquet", ".xlsx", ".json", ".gz"):
        raise ValueError(f"--labels writes plain CSV or .npy, not {Path(args.labels).suffix}")
    if getattr(args, "plot", None):
        if Path(args.plot).suffix.lower() not in _PICTURE_SUFFIXES:
            raise ValueError(f"--plot must end in one of {', '.join(_PICTURE_SUFFIXES)}")
        require("matplotlib", "plot")


def write_labels(path: str, labels: np.ndarray, kept: np.ndarray) -> None:
    """Write one label for each row of the input, with -1 for the rows that were skipped."""
    every = np.full(len(kept), _SKIPPED, np.int32)
    every[kept] = labels
    with atomic_path(path) as draft, draft.open("wb") as file:
        if Path(path).suffix.lower() == ".npy":
            np.save(file, every)
            return
        file.write(b"cluster\n")
        # A look-up of NUL-padded lines; the last one serves index -1.
        lines = np.array([b"%d\n" % label for label in (*range(labels.max() + 1), _SKIPPED)])
        for start in range(0, len(every), _LABELS_PER_WRITE):
            block = lines.take(every[start : start + _LABELS_PER_WRITE])
            file.write(block.tobytes().translate(None, b"\0"))


@contextmanager
def saved_figure(path: str, size: tuple[float, float]) -> Iterator[Any]:
    """Yield a figure that needs no display, and save it when the block ends."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
    yield figure
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=150, format=Path(path).suffix[1:].lower())
