"""What the layers around a fit cost: the command, the estimator, and the first call's compilation.

usage: python -m benchmarks.overheads [command] [estimator] [compilation]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fastkmeans as fk

from . import data
from .timing import best_time

_ROWS = "X = data.points('clustered', 200_000, 64, 50); C = X[:200]"
FIRST_CALLS = {
    "a small fit": ("X = data.points('clustered', 150, 4, 3)", "fk.kmeans(X, 3)"),
    "a default fit": (_ROWS, "fk.kmeans(X, 200)"),
    "thorough, cosine, uint8": (
        "X = (data.points('uniform', 20_000, 64, 0) * 255).astype('u1')",
        "fk.kmeans(X, 20, effort='thorough', metric='cosine')",
    ),
    "pixels": ("X = data.points('clustered', 10**6, 3, 9).round()", "fk.kmeans(X, 64)"),
    "sparse": ("X = data.documents(5000, 5000, 5)", "fk.kmeans(X, 5)"),
    "Dask": (f"{_ROWS}; import dask.array as da", "fk.kmeans(da.from_array(X, 50_000), 20)"),
    "assign": (_ROWS, "fk.assign(X, C)"),
    "choose_k": (_ROWS, "fk.choose_k(X[:20_000], range(2, 6))"),
    "mini-batch and transform": (_ROWS, "fk.MiniBatchKMeans(50).fit_transform(X)"),
}


def seconds_in_new_process(setup: str, call: str, **env: str) -> float:
    code = f"import time; {setup}; t = time.perf_counter(); {call}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | env))


def _command(path: Path) -> float:
    began = time.perf_counter()
    arguments = [sys.executable, "-m", "fastkmeans", "fit", str(path), "-k", "10", "--seed", "0"]
    subprocess.run(arguments, check=True, capture_output=True)
    return time.perf_counter() - began


def command() -> None:
    """Start-up is the command on 300 rows. Like the command, the reader has a new process."""
    import duckdb
    import pandas as pd

    X = data.points("clustered", 5_000_000, 8, 10).astype(float).round(5)
    table = duckdb.from_df(pd.DataFrame(X, columns=list("abcdefgh")))
    fit = best_time(lambda: fk.kmeans(X, 10, random_state=0), 1)[0]
    with tempfile.TemporaryDirectory() as folder:
        for suffix in "csv", "parquet":
            large, small = Path(folder, f"large.{suffix}"), Path(folder, f"small.{suffix}")
            for path, rows in (large, table), (small, table.limit(300)):
                getattr(rows, f"write_{suffix}")(str(path))
            read = "import duckdb, numpy", f"duckdb.read_{suffix}({str(large)!r}).fetchnumpy()"
            runs = [
                (_command(large), _command(small), seconds_in_new_process(*read)) for _ in range(7)
            ]
            whole, start_up, reader = np.min(runs, axis=0)  # fresh memory costs vary by a second
            print(
                f"{suffix}: {whole:.2f} s, {whole / (start_up + reader + fit):.2f}x the sum of "
                f"start-up {start_up:.2f}, reader {reader:.2f} and fit {fit:.2f}"
            )


def estimator() -> None:
    X = data.points("clustered", 10**6, 16, 50)
    calls = lambda: fk.KMeans(50, random_state=0).fit(X), lambda: fk.kmeans(X, 50, random_state=0)
    times = np.array([[best_time(call, 1e-9)[0] for call in calls] for _ in range(40)])
    print(f"estimator over function, a million rows: {np.median(times[:, 0] / times[:, 1]):.3f}")


def compilation() -> None:
    for name, (setup, call) in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            imports = f"import fastkmeans as fk; from benchmarks import data; {setup}"
            seconds = seconds_in_new_process(imports, call, NUMBA_CACHE_DIR=cache)
        print(f"{name}: {seconds:.1f} s with an empty cache", flush=True)


if __name__ == "__main__":
    fk.precompile()
    for job in command, estimator, compilation:
        if job.__name__ in (sys.argv[1:] or [job.__name__]):
            job()
