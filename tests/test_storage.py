"""Saved models."""

import dataclasses
import json

import numpy as np
import pytest

import fastkmeans as fk

X = np.random.default_rng(0).standard_normal((300, 4), np.float32)


@pytest.fixture
def path(tmp_path):
    fk.kmeans(X, 3).save(tmp_path / "model")
    return tmp_path / "model"


def write_format_1(path, **changes):
    """The format as released, spelled out so that it cannot follow a change in the library."""
    header = {"format": "fastkmeans model", "version": 1, "cost": 0.5, "inertia": 1.5}
    header |= {"stop_reason": "tol", "metric": "euclidean", "metadata": {"a": [1]}} | changes
    with open(path, "wb") as file:
        np.savez(
            file,
            header=np.frombuffer(json.dumps(header).encode(), np.uint8),
            centers=np.array([[0.0], [9.0]]),
            labels=np.array([0, 1, 1], np.int32),
            sizes=np.array([1, 2]),
            history=np.array([[1, 0.5, 3, 0.25, 0.125]]),
            restart_costs=np.array([0.75, 0.5]),
        )


def test_format_1_opens_whole(path):
    write_format_1(path)
    model = fk.load(path)
    assert model.history == (fk.Iteration(1, 0.5, 3, 0.25, 0.125),)
    assert (model.restart_costs, model.metadata, model.converged) == ((0.75, 0.5), {"a": [1]}, True)
    assert model.predict([[8], [1]]).tolist() == [1, 0]


def test_a_model_comes_back_whole_and_can_start_a_fit(path):
    result = fk.kmeans(X, 5, init="random", metric="cosine", tol=0)
    result.save(path)
    loaded = fk.load(path)
    np.testing.assert_equal(dataclasses.asdict(loaded), dataclasses.asdict(result))
    assert np.array_equal(loaded.predict(X), result.labels)
    assert fk.kmeans(X, 5, init=loaded.centers, metric="cosine").cost == pytest.approx(result.cost)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            fk.load(path)


def test_foreign_and_newer_files_are_refused(path):
    write_format_1(path, version=2)
    with pytest.raises(ValueError, match="version 2, from a newer"):
        fk.load(path)
    for arrays in {"x": X}, {"header": np.array([print], object)}:
        np.savez(path.with_suffix(".npz"), **arrays)
        with pytest.raises(ValueError, match="not a fastkmeans model"):
            fk.load(path.with_suffix(".npz"))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("no space")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        fk.kmeans(X, 2).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
