"""Cluster 5 million points, and the pixels of a photograph that Matplotlib ships."""

import time

import numpy as np

import fastkmeans as fk


def report(name: str, X: np.ndarray, k: int) -> None:
    began = time.perf_counter()
    result = fk.kmeans(X, k, random_state=0)
    seconds = time.perf_counter() - began
    print(f"{name}: {len(X):,} x {X.shape[1]}, K = {k}: ", end="")
    print(f"J = {result.cost:.5g} after {result.n_iter} iterations, in {seconds:.2f} s")


print("Loading the kernels. The first run compiles them, which takes about 15 seconds.")
fk.precompile()

rng = np.random.default_rng(0)
points = rng.standard_normal((5_000_000, 16), np.float32)
points += rng.normal(0, 2, (100, 16)).astype(np.float32)[rng.integers(100, size=len(points))]
report("points", points, 100)

try:
    from matplotlib import cbook, image
except ImportError:
    print('For the photograph, run pip install ".[plot]"')
else:
    photo = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    report("pixels", photo.reshape(-1, 3), 64)
