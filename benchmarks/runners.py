"""One job for one library, timed in a process of its own. Prints seconds, J and iterations.

usage: python -m benchmarks.runners JOB LIBRARY DATA.npy K REPEATS

J is never taken from the library. It is recomputed in float64 from the centres or labels.
"""

import importlib
import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

ITERATIONS = 25
Result = tuple[np.ndarray, np.ndarray | None, int]  # centres, labels, iterations
Call = Callable[[np.ndarray, np.ndarray, int], Result]  # of X, a start and a seed


def _ours(job: str, library: str) -> Call:
    import fastkmeans as fk

    def call(X: np.ndarray, start: np.ndarray, seed: int) -> Result:
        if job == "predict":
            return start, fk.assign(X, start), 0
        if job == "seed":
            return fk.kmeans_plusplus(X, len(start), random_state=seed)[0], None, 0
        options: dict[str, Any] = {"effort": "quick"} if library.endswith("quick") else {}
        if job == "lloyd":
            options = {"init": start, "max_iter": ITERATIONS, "tol": 0}
        result = fk.kmeans(X, len(start), random_state=seed, **options)
        return result.centers, result.labels, result.n_iter

    return call


def _estimator(job: str, library: str) -> Call:
    module = importlib.import_module(f"sklearn{'ex' * (library == 'intelex')}.cluster")
    fitted: list[Any] = []

    def call(X: np.ndarray, start: np.ndarray, seed: int) -> Result:
        k = len(start)
        if job == "seed":
            return module.kmeans_plusplus(X, k, random_state=seed)[0], None, 0
        if job == "predict":
            if not fitted:  # in the warm-up
                model = module.KMeans(k, init=start, n_init=1, max_iter=1)
                fitted.append(model.fit(start.repeat(2, axis=0)))
            return fitted[0].cluster_centers_, fitted[0].predict(X), 0
        options = {"init": start, "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
        model = module.KMeans(k, **options if job == "lloyd" else {"random_state": seed}).fit(X)
        return model.cluster_centers_, model.labels_, model.n_iter_

    return call


def _faiss(job: str, _: str) -> Call:
    import faiss

    def call(X: np.ndarray, start: np.ndarray, seed: int) -> Result:
        if job == "predict":
            return start, faiss.knn(X, start, 1)[1].ravel(), 0
        (k, d), lloyd = start.shape, job == "lloyd"
        options = {"niter": ITERATIONS, "max_points_per_centroid": len(X)} if lloyd else {}
        model = faiss.Kmeans(d, k, seed=seed, min_points_per_centroid=1, **options)
        model.train(X, init_centroids=start if lloyd else None)
        return model.centroids, model.assign(X)[1], len(model.obj)

    return call


def _superkmeans(job: str, _: str) -> Call:
    from superkmeans import SuperKMeans

    def call(X: np.ndarray, start: np.ndarray, seed: int) -> Result:
        (k, d), options = start.shape, {}
        if job == "lloyd":  # it takes no starting centres, so it draws its own rows
            options = {"iters": ITERATIONS, "sampling_fraction": 1.0, "hierarchical": False}
            options |= {"max_points_per_cluster": len(X) // k + 1, "early_termination": False}
        model = SuperKMeans(k, d, seed=seed, **options)
        centers = model.train(X)
        return centers, model.assign(X, centers), ITERATIONS if options else 0

    return call


def cost(X: np.ndarray, centers: np.ndarray, labels: np.ndarray | None) -> float:
    """The mean squared distance to the labelled centre, or to the nearest one."""
    centers, total = centers.astype(np.float64), 0.0
    squares = np.square(centers).sum(axis=1)
    for block in (slice(start, start + 4096) for start in range(0, len(X), 4096)):
        rows = X[block].astype(np.float64)
        own = (squares - 2 * rows @ centers.T).argmin(axis=1) if labels is None else labels[block]
        total += np.square(rows - centers[own]).sum()
    return total / len(X)


def distinct_rows(X: np.ndarray, k: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    rows = np.unique(X[rng.choice(len(X), min(len(X), 8 * k), replace=False)], axis=0)
    return rows[rng.permutation(len(rows))[:k]]


def main(job: str, library: str, path: str, k: str, repeats: str) -> None:
    warnings.simplefilter("ignore")
    X, ours = np.load(path), library.startswith("fastkmeans")
    float32_only = {"faiss": _faiss, "superkmeans": _superkmeans}
    call = float32_only.get(library, _ours if ours else _estimator)(job, library)
    dtype = np.float32 if library in float32_only else X.dtype
    given, start = X.astype(dtype, copy=False), distinct_rows(X, int(k)).astype(dtype)

    # We pick kernels by shape, so only the full input compiles the timed ones. The warm-up gets
    # a copy, so that nothing remembered about it can serve a timed call.
    call(given[: None if ours else 20 * len(start)].copy(), start, 0)
    seconds: list[float] = []
    costs: list[float] = []
    while len(seconds) < int(repeats) and sum(seconds) <= 20:
        began = time.perf_counter()
        centers, labels, n_iter = call(given, start, len(seconds) + 1)
        seconds.append(time.perf_counter() - began)
        if job in ("fit", "seed") or not costs:
            costs.append(cost(X, centers, labels))
    typical = np.mean(seconds) if job == "fit" else min(seconds)  # a fit's length varies by seed
    print(json.dumps({"seconds": typical, "J": np.mean(costs), "n_iter": int(n_iter)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
