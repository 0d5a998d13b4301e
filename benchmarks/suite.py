"""The asv suite: time, memory, J and start-up, with scikit-learn and faiss beside us."""

import tracemalloc
from typing import Any, ClassVar

import numpy as np
from sklearn import cluster

import fastkmeans as fk

from . import data
from .timing import import_faiss

SHAPES = {  # rows, columns and K
    "small": (150, 4, 3),
    "narrow": (1_000_000, 3, 64),
    "middle": (500_000, 32, 64),
    "wide": (50_000, 384, 256),
}
ESTIMATORS = {"fastkmeans": fk, "sklearn": cluster}


class _Dense:
    params: ClassVar[list[list[str]]] = [list(SHAPES), [*ESTIMATORS, "faiss"]]
    param_names = ("shape", "library")
    timeout = 300

    def setup(self, shape: str, library: str) -> None:
        fk.precompile()
        self.X = data.points("clustered", *SHAPES[shape])
        self.start = data.start(self.X, SHAPES[shape][2])
        self.faiss = import_faiss() if library == "faiss" else None

    def fit(self, library: str, start: np.ndarray | None = None) -> np.ndarray:
        """The centres of a default fit, or of 20 iterations from `start`. Labels are made too."""
        k, d = self.start.shape
        if self.faiss:
            options = {} if start is None else {"niter": 20, "max_points_per_centroid": len(self.X)}
            model = self.faiss.Kmeans(d, k, min_points_per_centroid=1, **options)
            model.train(self.X, init_centroids=start)
            model.assign(self.X)
            return model.centroids
        given = {} if start is None else {"init": start, "max_iter": 20, "tol": 0}
        return ESTIMATORS[library].KMeans(k, random_state=0, **given).fit(self.X).cluster_centers_


class Fit(_Dense):
    def time_lloyd(self, _: str, library: str) -> None:
        self.fit(library, self.start)

    def time_default(self, _: str, library: str) -> None:
        self.fit(library)

    def track_default_cost(self, _: str, library: str) -> float:
        return fk.cost(self.X, self.fit(library))


class Memory(_Dense):
    """What NumPy allocates, which leaves out LLVM, and would miss what faiss does."""

    params: ClassVar[list[list[str]]] = [list(SHAPES), list(ESTIMATORS)]
    unit = "bytes"

    def track_peak(self, _: str, library: str) -> int:
        tracemalloc.start()
        self.fit(library)
        return tracemalloc.get_traced_memory()[1]


class Model(_Dense):
    params = Memory.params

    def setup(self, shape: str, library: str) -> None:
        super().setup(shape, library)
        self.model = ESTIMATORS[library].KMeans(len(self.start), init=self.start).fit(self.start)

    def time_predict(self, *_: str) -> None:
        self.model.predict(self.X)

    def time_predict_one_row(self, *_: str) -> None:
        self.model.predict(self.X[:1])

    def time_transform(self, *_: str) -> None:
        self.model.transform(self.X)


class Stream:
    params: ClassVar[list[list[Any]]] = [[1024, 8192], list(ESTIMATORS)]
    param_names = ("batch_rows", "library")

    def setup(self, *_: Any) -> None:
        fk.precompile()
        self.X = data.points("clustered", 2**19, 32, 64)

    def time_partial_fit(self, batch_rows: int, library: str) -> Any:
        model = ESTIMATORS[library].MiniBatchKMeans(64, random_state=0)
        for batch in np.split(self.X, len(self.X) // batch_rows):
            model.partial_fit(batch)
        return model

    def track_cost(self, batch_rows: int, library: str) -> float:
        return fk.cost(self.X, self.time_partial_fit(batch_rows, library).cluster_centers_)


class Sparse:
    params, param_names, timeout = list(ESTIMATORS), ("library",), 300

    def setup(self, _: str) -> None:
        fk.precompile()
        self.X = data.documents(100_000, 100_000, 50)
        self.start = data.start(self.X, 50)

    def time_lloyd(self, library: str) -> None:
        ESTIMATORS[library].KMeans(50, init=self.start, max_iter=8, tol=0).fit(self.X)


class StartUp:
    timeout = 120
    _FIT = "import numpy, fastkmeans; fastkmeans.kmeans(numpy.random.rand(1000, 8), 5)"

    def setup(self) -> None:
        fk.precompile()

    def timeraw_import_and_fit(self) -> str:
        return self._FIT

    def timeraw_with_an_empty_cache(self) -> str:
        folder = "import os, tempfile; folder = tempfile.TemporaryDirectory()"
        return f"{folder}; os.environ['NUMBA_CACHE_DIR'] = folder.name; {self._FIT}"
