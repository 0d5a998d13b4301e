"""The outcome of a fit, and the file that stores it."""

import json
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._atomic import atomic_path
from ._driver.lloyd import Iteration
from ._inputs import column_names
from ._measures import assign

FORMAT_VERSION = 1
_FORMAT = "fastkmeans model"
_HEADER_FIELDS = "cost", "inertia", "stop_reason", "metric", "metadata"


@dataclass(frozen=True, eq=False)
class KMeansResult:
    """Centres, and what holds for the fitted rows when each is labelled by the nearest one."""

    centers: np.ndarray = field(repr=False)
    labels: Any = field(repr=False)  # int32; a lazy Dask array for Dask input
    cost: float  # J: the weighted mean squared distance to the own centre
    inertia: float  # the weighted sum
    sizes: np.ndarray  # rows per cluster
    stop_reason: str  # "labels", "tol", "gain", "max_iter" or "callback"
    history: tuple[Iteration, ...] = field(repr=False)
    restart_costs: tuple[float, ...] = field(repr=False)
    metric: str = "euclidean"
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)  # JSON, saved with the rest

    @property
    def n_iter(self) -> int:
        """Lloyd iterations on all rows, in the run that was kept."""
        return len(self.history)

    @property
    def converged(self) -> bool:
        """Whether the run ended because no label changed or `tol` was met."""
        return self.stop_reason in ("labels", "tol")

    def predict(self, X: Any, *, n_threads: int | None = None) -> Any:
        """The label of each row of X. A data frame must have the columns of the fitted one."""
        fitted, given = self.metadata.get("feature_names"), column_names(X)
        if fitted and given and fitted != given:
            raise ValueError(f"X has the columns {given}, but the centres have {fitted}")
        return assign(X, self.centers, metric=self.metric, n_threads=n_threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to an `.npz` file at exactly this path, whole or not at all."""
        header = {name: getattr(self, name) for name in _HEADER_FIELDS}
        text = json.dumps({"format": _FORMAT, "version": FORMAT_VERSION, **header})
        with atomic_path(path) as draft, draft.open("wb") as file:
            np.savez(
                file,
                header=np.frombuffer(text.encode(), np.uint8),
                centers=self.centers,
                labels=np.asarray(self.labels),
                sizes=self.sizes,
                history=np.array(self.history, np.float64).reshape(-1, len(Iteration._fields)),
                restart_costs=np.array(self.restart_costs),
            )


def load(path: str | os.PathLike[str]) -> KMeansResult:
    """Read what `KMeansResult.save` wrote. No code from the file is run."""
    faults = ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError, zlib.error
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != _FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= FORMAT_VERSION:
                    return _from_arrays(header, arrays)
        except (*faults, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{path} is not a fastkmeans model, or is truncated or damaged: {error}"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer fastkmeans; "
        f"this one reads up to version {FORMAT_VERSION}, so upgrade it"
    )


def _from_arrays(header: dict[str, Any], arrays: Any) -> KMeansResult:
    centers, sizes = arrays["centers"], arrays["sizes"]
    if centers.ndim != 2 or sizes.shape != centers.shape[:1]:
        raise ValueError(f"its centres have shape {centers.shape} and its sizes {sizes.shape}")
    records = arrays["history"].tolist()
    return KMeansResult(
        centers=centers,
        labels=arrays["labels"],
        sizes=sizes,
        history=tuple(Iteration(int(i), J, int(moved), *rest) for i, J, moved, *rest in records),
        restart_costs=tuple(arrays["restart_costs"].tolist()),
        **{name: header[name] for name in _HEADER_FIELDS},
    )
