"""Check many random cases against the twin, then that memory stays flat over many fits.

usage: python -m tests.stress [--cases 20000] [--first 0] [--fits 1000]
Set NUMBA_BOUNDSCHECK=1 to check every index as well.
"""

import argparse
import traceback

import numpy as np
import psutil

import fastkmeans as fk

from . import cases


def failures(seeds):
    count = 0
    for seed in seeds:
        engine = cases.ENGINES[seed % len(cases.ENGINES)]
        try:
            cases.check(seed, engine)
            if engine == "screen":
                cases.check_nearer(seed)
        except Exception as error:
            count += 1
            place = traceback.extract_tb(error.__traceback__)[:4][-1]
            print(f"check({seed}, {engine!r}), line {place.lineno}: {str(error)[:300]}", flush=True)
    return count


def resident_megabytes(n_fits):
    """The process's memory after each tenth of the fits."""
    rng, sizes = np.random.default_rng(0), []
    for fit in range(1, n_fits + 1):
        X = rng.random((rng.integers(100, 40_000), rng.choice([2, 9, 40])), np.float32)
        fk.kmeans(X, rng.integers(1, 60), max_iter=5, random_state=fit)
        if fit % max(n_fits // 10, 1) == 0:
            sizes.append(round(psutil.Process().memory_info().rss / 1e6))
    return sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("cases", 20_000), ("first", 0), ("fits", 1000):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    failed = failures(range(args.first, args.first + args.cases))
    print(f"{failed} of {args.cases} cases failed; MB in use: {resident_megabytes(args.fits)}")
    raise SystemExit(failed > 0)
