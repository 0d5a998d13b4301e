"""Switch each fast path off, on a job that it serves, and print how much slower that is.

usage: python -m benchmarks.parts
"""

from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import fastkmeans as fk
from fastkmeans._engines.plans import choose_plan

from . import data
from .scaling import lloyd
from .timing import best_time


def _job(
    n: int, d: int, k: int, digits: int = 9, kind: str = "clustered", metric: str = "euclidean"
) -> tuple[str, Callable[[], Any]]:
    X = data.points(kind, n, d, k).round(digits)
    name = f"{n:,} x {d}, K = {k}" + ("" if metric == "euclidean" else f", {metric}")
    return name, lloyd(X, data.start(X, k), 25, metric=metric)


def _fit(n: int, d: int, k: int, kind: str) -> tuple[str, Callable[[], Any]]:
    X = data.points(kind, n, d, k)
    return f"a default fit of {kind} {n:,} x {d}, K = {k}", lambda: fk.kmeans(X, k, random_state=0)


def _plan(**changes: Any) -> Callable[..., Any]:
    return lambda *shape: choose_plan(*shape)._replace(**changes)


def main() -> None:
    noise, few = data.points("uniform", 100_000, 16, 0), np.eye(8)

    def products_and_fits() -> None:
        for _ in range(5):
            fk.kmeans((noise[:20_000] @ noise[:16].T)[:5000], 40, random_state=0)

    crowded = "fits of 5,000 rows between BLAS products", products_and_fits
    model = fk.MiniBatchKMeans(40, random_state=0)
    stream = "partial_fit of 1,024 rows", lambda: model.partial_fit(noise[:1024])
    wide, tiny = _job(50_000, 256, 500), _job(150, 4, 3)
    narrow, long = _job(300_000, 32, 64), _job(20_000, 1024, 500)
    shapeless = _job(50_000, 300, 1000, kind="uniform")
    tailed = _job(300_000, 64, 100, kind="heavy-tailed")
    blurred = _job(20_000, 1536, 300, kind="uniform")
    rivalled = _job(20_000, 1536, 300, kind="uniform", metric="cosine")
    track = data.points("uniform", 10**6, 3, 0).cumsum(axis=0, dtype=float) % 5000
    strips = "assign a track of 1,000,000 x 3, K = 64", lambda: fk.assign(track, track[::15625])
    short = data.points("clustered", 10**6, 12, 8)
    single = "assign 1,000,000 x 12, K = 8", lambda: fk.assign(short, short[:8])
    longer = data.points("clustered", 500_000, 50, 40)
    rounded = "assign 500,000 x 50, K = 40", lambda: fk.assign(longer, longer[:40])
    diffuse = data.points("uniform", 100_000, 128, 0)
    seeds = "k-means++ on 100,000 x 128, K = 500", lambda: fk.kmeans_plusplus(diffuse, 500)
    parts = {
        "int16 tile": (narrow, "_engines.dense.choose_plan", _plan(bits=32)),
        "int8 tile": (wide, "_engines.dense.choose_plan", _plan(bits=16, copy_bytes=np.inf)),
        "flipped tile": (long, "_engines.panels._LONG_ROW", np.inf),
        "copy of the records": (narrow, "_engines.dense.choose_plan", _plan(copy_bytes=0)),
        "moved origin": (blurred, "_engines.panels.origin_shift", lambda *_: None),
        "int8 tried again": (blurred, "_engines.panels.retry_may_pay", lambda *_: False),
        "rough distances": (rivalled, "_engines.panels.allows_rough", lambda _: False),
        "bounds": (_job(500_000, 64, 16), "_engines.dense.choose_plan", _plan(n_groups=0)),
        "several groups": (wide, "_engines.dense.choose_plan", _plan(n_groups=1)),
        "groups by length": (shapeless, "_engines.panels._REGROUPED_PASS", 0),
        "rings": (tailed, "_engines.panels.rings_may_pay", lambda *_: False),
        "boxes": (_job(300_000, 2, 1000), "_engines.dense.boxes_pay", lambda *_: False),
        "boxes for one pass": (strips, "_engines.dense.passing_tree_rows", lambda *_: 0),
        "merged rows": (_job(10**6, 3, 64, 0), "_inputs.merge_if_it_pays", lambda _: None),
        "screen": (single, "_engines.dense.choose_plan", _plan(screens=False)),
        "screen in a run": (
            _job(500_000, 3, 8),
            "_engines.dense.choose_plan",
            _plan(screens=False),
        ),
        "int16 screen": (rounded, "_engines.dense.choose_plan", _plan(screens=False)),
        "listed pairs": (seeds, "_engines.pool._LISTING_CYCLES", np.inf),
        "no tile": (tiny, "_engines.dense.direct_pays", lambda *_: False),
        "kept buffers": (_job(3000, 8, 10), "_kernels.threads._MOST_KEPT_SIZE", 0),
        "rests after stalls": (crowded, "_kernels.threads.Stalls.SHORT_CYCLES", 0),
        "sweeps": (_fit(10**6, 8, 100, "uniform"), "_driver.sweeps._MOST_PARTS", 1),
        "momentum": (
            _fit(100_000, 16, 40, "uniform"),
            "_driver.lloyd._Momentum.push",
            lambda *_: None,
        ),
        "held batches": (stream, "_batches._MOST_BYTES", 0),
        "no engine": (("assign 8 rows", lambda: fk.assign(few, few)), "_measures._FEW_CYCLES", 0),
    }
    fk.precompile()
    print("| part | job | slower without it |\n|---|---|---|")
    for part, ((job, call), name, off) in parts.items():
        times = []
        for _ in range(4):  # in turns, as the machine's speed drifts
            with mock.patch(f"fastkmeans.{name}", off):
                without = best_time(call, 0.2)[0]
            times.append((without, best_time(call, 0.2)[0]))
        print(f"| {part} | {job} | {np.divide(*np.min(times, axis=0)):.1f}x |")


if __name__ == "__main__":
    main()
