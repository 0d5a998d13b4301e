"""Exact k-means for millions of points on a multicore CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from ._api import kmeans, kmeans_plusplus
from ._choice import KChoice, choose_k
from ._driver.lloyd import Iteration
from ._measures import assign, cost
from ._precompile import precompile
from ._result import KMeansResult, load

if TYPE_CHECKING:
    from . import njit as njit
    from . import plot as plot
    from ._estimators import KMeans as KMeans
    from ._estimators import MiniBatchKMeans as MiniBatchKMeans

__version__ = "0.1.0"

# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = [
    "Iteration",
    "KChoice",
    "KMeansResult",
    "assign",
    "choose_k",
    "cost",
    "kmeans",
    "kmeans_plusplus",
    "load",
    "precompile",
]


def __getattr__(name: str) -> Any:
    """Import scikit-learn and Matplotlib only for those who use them."""
    if name in ("KMeans", "MiniBatchKMeans"):
        return getattr(importlib.import_module("._estimators", __name__), name)
    if name in ("njit", "plot"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
