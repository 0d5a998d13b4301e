"""Streamed input and limits on memory."""

import re
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from scipy import sparse

import fastkmeans as fk

from . import naive
from .cases import Sliced

X = np.random.default_rng(0).permutation(
    naive.blobs(np.random.default_rng(0).normal(0, 1, (40, 48)), 4000, 1, "f4")
)


@pytest.fixture(scope="module")
def in_memory():
    return fk.kmeans(X, 60, init=X[:60], max_iter=16)


@pytest.fixture(params=["memmap", "hdf5", "zarr"])
def stored(request, tmp_path):
    if request.param == "memmap":
        np.save(tmp_path / "X.npy", X)
        yield np.load(tmp_path / "X.npy", mmap_mode="r")
    elif request.param == "zarr":
        yield zarr.array(X, chunks=(7000, 20), store=str(tmp_path / "X.zarr"))
    else:
        with h5py.File(tmp_path / "X.h5", "w") as file:
            yield file.create_dataset("X", data=X)


def peak_bytes(call):
    call()  # compiles
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("limit", [None, "16MB"])
def test_a_file_gives_the_result_of_memory(stored, limit, in_memory):
    result = fk.kmeans(stored, 60, init=X[:60], max_iter=16, memory_limit=limit)
    assert np.array_equal(result.labels, in_memory.labels)
    assert np.array_equal(result.centers, in_memory.centers)
    assert np.array_equal(fk.assign(stored, result.centers, memory_limit=limit), result.labels)


def test_the_other_calls_take_streamed_rows():
    best = fk.kmeans(X, 40, random_state=0)
    model = fk.KMeans(40, random_state=0, memory_limit="30MB").fit(Sliced(X))
    assert model.inertia_ == pytest.approx(best.inertia, rel=0.005)
    assert np.array_equal(model.transform(Sliced(X)), model.transform(X))
    assert fk.cost(Sliced(X), best.centers) == pytest.approx(best.cost)
    assert fk.choose_k(Sliced(X), [30, 35, 40, 45], random_state=0).k == 40
    streamed, whole = (fk.choose_k(rows, range(38, 43), random_state=0) for rows in (Sliced(X), X))
    assert streamed.k == whole.k
    np.testing.assert_allclose(streamed.costs, whole.costs, 1e-9)


def test_rows_that_the_bounds_settle_are_not_read_again():
    rows = np.vstack([X[:4000], X + 100])
    start = np.vstack([X[:6], X[:1] + 100])
    result = fk.kmeans(counted := Sliced(rows), 7, init=start, tol=0, memory_limit="40MB")
    assert result.n_iter > 9 and counted.rows_read < 4 * len(rows)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, Sliced, sparse.csr_array, sparse.csc_array])
def test_a_limit_too_small_is_refused_with_one_that_is_kept(form, metric):
    rows, options = form(X), {"metric": metric, "max_iter": 3, "random_state": 0}
    with pytest.raises(ValueError, match="least that would do") as error:
        fk.kmeans(rows, 60, memory_limit="1MB", **options)
    limit = 1e6 * int(re.search(r"is (\d+)MB", str(error.value))[1])
    peak = peak_bytes(lambda: fk.kmeans(rows, 60, memory_limit=limit, **options))
    assert peak <= limit + 4 * len(X)


@pytest.mark.parametrize(("d", "k", "dtype"), [(2, 300, "f8"), (3, 20, "u1"), (40, 300, "f2")])
def test_working_memory_stays_within_the_promise(d, k, dtype):
    rows = np.asfortranarray(np.random.default_rng(0).random((1_000_000, d), "f4") * 40, dtype)
    peak = peak_bytes(lambda: fk.kmeans(rows, k, max_iter=3, random_state=0))
    assert peak < len(rows) * (2 * d + 48 + 4)
