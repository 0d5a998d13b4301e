"""Exact k-means for millions of points on a multicore CPU."""

from typing import TYPE_CHECKING, Any

from ._api import kmeans, kmeans_plusplus
from ._driver.lloyd import Iteration
from ._measures import assign, cost
from ._result import KMeansResult, load
