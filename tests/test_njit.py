"""The kernels for users' own Numba code."""

import numpy as np
import pytest

import fastkmeans as fk
from fastkmeans import njit

from . import naive


@pytest.mark.parametrize("form", [np.asarray, np.uint8, lambda X: np.asfortranarray(X, "f4")])
def test_they_make_one_lloyd_iteration(form):
    X = form(np.random.default_rng(0).integers(0, 5, (500, 11)) + 0.0)
    centers, labels = naive.as_floats(X[:21]), np.empty(500, np.int64)
    assert njit.assign(X, centers, labels) == naive.inertia(X, centers)
    assert np.array_equal(labels, naive.nearest(X, centers))
    assert njit.nearest(X[99], X[:21]) == (labels[99], fk.cost(X[99:100], centers))
    expected = naive.lloyd(X, centers, 1)[0]
    assert njit.update(X, labels, centers) == pytest.approx(np.square(expected - X[:21]).sum())
    np.testing.assert_allclose(centers, expected)


def test_bad_input_is_refused():
    X, labels = np.eye(3), np.array([0, 1, 3])
    for call, cause in [
        (lambda: njit.update(X, labels, X.copy()), "label"),
        (lambda: njit.assign(X, X[:0], labels), "shapes"),
        (lambda: njit.assign(X * np.nan, X, labels), "NaN"),
        (lambda: njit.nearest(X[0] * np.nan, X), "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_cached_parallel_callers_work_on_the_second_run(python, tmp_path):
    code = """
    import os, numba, numpy as np
    from fastkmeans import njit

    @numba.njit(parallel=True, cache=True)
    def label(X, centers, out):
        for i in numba.prange(len(X)):
            out[i] = njit.nearest(X[i], centers)[0]

    out = np.empty(3, int)
    label(np.eye(3), np.eye(3)[::-1].copy(), out)
    print(*out, len(label.stats.cache_hits))
    """
    assert [python(code), python(code)] == [["2", "1", "0", hits] for hits in "01"]
