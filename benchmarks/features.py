"""Time every feature through every interface beside its peers; print the worst ratio first.

usage: python -m benchmarks.features [--rows 200 20000 5000000] [FEATURE ...]
"""

import argparse
import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastkmeans as fk

from . import data
from .timing import best_time, import_faiss

D, ITERATIONS = 20, 10
Calls = dict[str, Callable[[], Any]]


class Case(NamedTuple):
    feature: str
    ours: Calls  # by interface
    peers: Calls


def _fit(
    feature: str, X: Any, k: int, weights: Any = None, peer_input: Any = None, **options: Any
) -> Case:
    """The same fit by function, estimator and scikit-learn, which may need X converted."""
    from sklearn.cluster import KMeans

    options["random_state"] = 0
    theirs = {name: value for name, value in options.items() if name in KMeans().get_params()}
    if options.get("effort") == "thorough":
        theirs["n_init"] = 10
    convert = peer_input or (lambda X: X)
    ours = {
        "function": lambda: fk.kmeans(X, k, sample_weight=weights, **options),
        "estimator": lambda: fk.KMeans(k, **options).fit(X, sample_weight=weights),
    }
    return Case(
        feature,
        ours,
        {"sklearn": lambda: KMeans(k, **theirs).fit(convert(X), sample_weight=weights)},
    )


def _lloyd(feature: str, X: Any, start: np.ndarray, **options: Any) -> Case:
    return _fit(feature, X, len(start), init=start, max_iter=ITERATIONS, tol=0, **options)


def _command(*arguments: Any) -> None:
    from fastkmeans.cli import main

    with contextlib.redirect_stdout(io.StringIO()):
        assert main([str(argument) for argument in arguments]) == 0


def _fits(X: np.ndarray, k: int, folder: Path) -> Iterator[Case]:
    from sklearn.preprocessing import normalize

    def faiss_fit(rows: np.ndarray, **options: Any) -> Any:
        model = import_faiss().Kmeans(D, k, min_points_per_centroid=1, **options)
        model.train(rows)
        return model.assign(rows)

    np.save(path := folder / "X.npy", X)
    for effort in "quick", "normal", "thorough":
        case = _fit(f"fit, {effort}", X, k, effort=effort)
        case.ours["command"] = lambda e=effort: _command(
            "fit", path, "-k", k, "--effort", e, "--seed", 0
        )
        yield case._replace(peers={"faiss": lambda: faiss_fit(X)}) if effort == "quick" else case
    yield _fit("restarts", X, k, init="random", n_init=3, max_iter=2 * ITERATIONS)
    yield _fit("weights", X, k, np.random.default_rng(0).exponential(size=len(X)))
    yield _fit("cosine", X, k, metric="cosine", peer_input=normalize)


def _inputs(X: np.ndarray, k: int, folder: Path) -> Iterator[Case]:
    import dask.array as da
    import dask_ml.cluster
    import h5py
    import pandas as pd

    start, octets = data.start(X, k), (X * 16 + 128).clip(0, 255).astype(np.uint8)
    yield _lloyd("float32", X, start)
    yield _lloyd("float64", X.astype(np.float64), start)
    yield _lloyd("uint8", octets, data.start(octets, k))
    yield _lloyd("float16", X.astype(np.float16), start)
    yield _lloyd("Fortran order", np.asfortranarray(X), start)
    yield _lloyd("data frame", pd.DataFrame(X).astype({0: float, 1: int}), start)
    texts = data.documents(min(len(X), 200_000), min(5 * len(X), 100_000), k)
    yield _lloyd("sparse", texts, data.start(texts, k))
    yield _fit("sparse, default fit", texts[:100_000], k)
    with h5py.File(folder / "X.h5", "w") as file:
        yield _lloyd(
            "streamed (HDF5)", file.create_dataset("X", data=X), start, peer_input=np.asarray
        )
    chunks = da.from_array(X, (len(X) // 8, D)).persist()
    peer = dask_ml.cluster.KMeans(k, init=start, max_iter=ITERATIONS, tol=0)
    yield _lloyd("Dask", chunks, start)._replace(peers={"dask-ml": lambda: peer.fit(chunks)})


def _models(X: np.ndarray, k: int, folder: Path) -> Iterator[Case]:
    from sklearn import cluster, metrics

    def stream(kind: Any) -> Any:
        model = kind(k, random_state=0)
        for batch in np.array_split(X[:1_000_000], min(max(len(X) // 1024, 4), 1000)):
            model.partial_fit(batch)
        return model

    def scan() -> Any:
        fits = (cluster.KMeans(k, random_state=0).fit_predict(X) for k in ks)
        return [metrics.calinski_harabasz_score(X, labels) for labels in fits]

    ours, ks = fk.KMeans(k, random_state=0).fit(X), range(2, 10)
    centers = ours.cluster_centers_
    theirs = cluster.KMeans(k, init=centers, max_iter=1).fit(centers)
    peers = {
        "sklearn": lambda: theirs.predict(X),
        "faiss": lambda: import_faiss().knn(X, centers, 1),
    }
    yield Case(
        "assign",
        {"function": lambda: fk.assign(X, centers), "estimator": lambda: ours.predict(X)},
        peers,
    )
    calls = {"function": lambda: fk.cost(X, centers), "estimator": lambda: ours.score(X)}
    yield Case("cost", calls, {"sklearn": lambda: theirs.score(X)})
    yield Case(
        "transform",
        {"estimator": lambda: ours.transform(X)},
        {"sklearn": lambda: theirs.transform(X)},
    )
    for feature, run in (
        ("mini-batch fit", lambda kind: kind(k, random_state=0).fit(X)),
        ("partial_fit", stream),
    ):
        yield Case(
            feature,
            {"estimator": lambda r=run: r(fk.MiniBatchKMeans)},
            {"sklearn": lambda r=run: r(cluster.MiniBatchKMeans)},
        )
    np.save(path := folder / "X.npy", X)
    calls = {
        "function": lambda: fk.choose_k(X, ks, random_state=0),
        "command": lambda: _command("choose-k", path, "--max-k", ks[-1], "--seed", 0),
    }
    yield Case("choose_k", calls, {"sklearn": scan})


def _cost_ratio(feature: str, X: np.ndarray, ours: Any, theirs: Any) -> str:
    if not hasattr(theirs, "cluster_centers_") or ours is None:
        return ""
    if feature.startswith(("cosine", "Dask", "mini-batch", "partial_fit")):  # their J is not ours
        metric = "cosine" if feature == "cosine" else "euclidean"
        centers = getattr(ours, "cluster_centers_", getattr(ours, "centers", None))
        costs = [fk.cost(X, c, metric=metric) for c in (centers, theirs.cluster_centers_)]
        return f"{costs[0] / costs[1]:.3f}"
    return f"{(ours.inertia if hasattr(ours, 'inertia') else ours.inertia_) / theirs.inertia_:.3f}"


def _measure(n: int, features: list[str], folder: Path) -> Iterator[tuple[float, str]]:
    k = 5 if n < 1000 else 12 if n < 10**6 else 40
    X = data.points("clustered", n, D, k + k // 2)
    for case in (case for group in (_fits, _inputs, _models) for case in group(X, k, folder)):
        if features and not any(case.feature.startswith(name) for name in features):
            continue
        timed = {name: best_time(call) for name, call in case.peers.items()}
        peer = min(timed, key=lambda name: timed[name][0])
        for interface, call in case.ours.items():
            call()  # compiles
            seconds, result = best_time(call)
            ratio = timed[peer][0] / seconds
            costs = _cost_ratio(case.feature, X, result, timed[peer][1])
            cells = case.feature, interface, f"{n:,}", f"{1e3 * seconds:.3g}", peer
            yield ratio, f"| {' | '.join(cells)} | {ratio:.1f}x | {costs} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*")
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 20_000, 5_000_000])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        lines = [line for n in args.rows for line in _measure(n, args.features, Path(folder))]
    print("| feature | interface | rows | ms | fastest peer | speed-up | J over the peer's |")
    print("|---" * 7 + "|", *(text for _, text in sorted(lines)), sep="\n")


if __name__ == "__main__":
    main()
