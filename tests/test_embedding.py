"""The library inside someone else's program."""

import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fastkmeans as fk
from fastkmeans import _memory
from fastkmeans._kernels import threads

FIT = """
import numpy as np, fastkmeans as fk
X = np.random.default_rng(0).random((150_000, 6), np.float32)
def fit(_=None):
    return fk.kmeans(X, 20, init=X[:20], max_iter=8).inertia
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_forked_children_get_the_same_result(layer, python):
    code = """
    import concurrent.futures, multiprocessing
    results = {fit(), *concurrent.futures.ThreadPoolExecutor(4).map(fit, range(12))}
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(len({*results, *pool.map_async(fit, range(4)).get(120)}))
    """
    assert python(FIT + textwrap.dedent(code), NUMBA_THREADING_LAYER=layer) == ["1"]


def test_the_host_keeps_its_settings_and_hears_nothing(python):
    code = """
    import multiprocessing, sys, numba
    from fastkmeans._kernels import jit
    print(not jit._LOADED)
    state, errors = np.random.get_state()[1].tobytes(), np.geterr()
    fk.kmeans(X, 4)
    multiprocessing.set_start_method("spawn")
    numba.set_num_threads(1)
    fit()
    print(numba.get_num_threads() == 1, np.random.get_state()[1].tobytes() == state)
    print(np.geterr() == errors, not {"sklearn", "dask", "matplotlib"} & set(sys.modules))
    """
    assert python(FIT + textwrap.dedent(code)) == ["True"] * 5


def test_ctrl_c_ends_a_fit_and_the_next_one_works(python):
    code = """
    import signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    before = fit()
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    try:
        fk.kmeans(X, 500, init="random", n_init=10**6)
    except KeyboardInterrupt:
        print(fit() == before)
    """
    assert python(FIT + textwrap.dedent(code)) == ["True"]


def test_only_numpy_and_numba_are_needed(python):
    code = """
    import sys
    sys.modules.update(dict.fromkeys(["sklearn", "scipy", "dask", "pandas", "matplotlib", "tqdm"]))
    import fastkmeans as fk
    print(fk.choose_k([[0], [1], [99], [100]] * 20, [1, 2, 3]).costs[1])
    for use in lambda: fk.KMeans, lambda: fk.kmeans([[0]], 1, progress=True):
        try:
            use()
        except ImportError as error:
            print(str(error).split('"')[1])
    """
    assert python(code) == ["0.25", ".[sklearn]", ".[progress]"]


COUNT_COMPILED = """
import logging, sys, numpy as np, fastkmeans as fk
logging.basicConfig(stream=sys.stdout, format="%(name)s")
logging.getLogger("fastkmeans").setLevel(logging.INFO)
print(fk.assign(np.array([[3.0]]), np.array([[0.0]]), True)[1][0])
"""


def test_the_disk_cache_is_used_and_notices_an_edit_in_another_file(python, tmp_path):
    package = tmp_path / "fastkmeans"
    shutil.copytree(Path(fk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    assert python(COUNT_COMPILED) == ["fastkmeans", "9.0"]
    assert python(COUNT_COMPILED) == ["9.0"]
    source = package / "_kernels" / "source.py"
    source.write_text(source.read_text().replace("return total(squares)", "return -total(squares)"))
    assert python(COUNT_COMPILED) == ["fastkmeans", "-9.0"]


def test_it_works_where_no_cache_can_be_written(python):
    code = "from numba.core import caching\ncaching.CacheImpl._locator_classes = []"
    assert python(code + COUNT_COMPILED) == ["fastkmeans", "9.0"]


def test_after_precompile_nothing_compiles(python):
    fk.precompile()
    more = "X = np.random.default_rng(0).random((9000, 40), 'f')\nfk.choose_k(X, [2, 70])"
    assert python(COUNT_COMPILED + more) == ["9.0"]


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "affinity"])
def test_limits_on_threads_are_respected(name, python):
    code = f"""
    import os
    from fastkmeans._kernels import threads
    if {name == "affinity"}:
        os.sched_getaffinity = lambda _: [0]
    print(threads.default_threads())
    """
    assert python(code, **{name: "1"}) == ["1"]


def test_a_container_limits_threads_and_memory(tmp_path):
    group = tmp_path / "sys/fs/cgroup"
    group.mkdir(parents=True)
    files = {"cpu.max": "250000 100000", "memory.max": "5000", "memory.stat": "anon 1000 file 9"}
    for name, text in files.items():
        (group / name).write_text(text)
    assert (threads.cpu_quota(group), _memory.free_bytes(tmp_path)) == (3, 4000)


def test_rests_grow_with_repeated_stalls_up_to_a_limit():
    stalls, rests = threads.Stalls(), []
    stalls.note(0, 5, someone_idle=False)
    stalls.note(5, 5.0001, someone_idle=True)
    assert stalls.rest_until == 0
    for now in range(10, 20):
        stalls.note(now - 0.008, now, someone_idle=True)
        rests.append(stalls.rest_until - now)
    assert rests[:3] + rests[-1:] == pytest.approx([0.002, 0.006, 0.014, 0.1])


def test_a_rest_keeps_only_short_launches_serial_and_changes_no_bit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200_000, 16))
    expected = fk.kmeans(X[:5000], 20, random_state=0)
    launches, run = [], threads._launch_parallel
    monkeypatch.setattr(threads, "_launch_parallel", lambda *a: launches.append(run(*a)))
    monkeypatch.setattr(threads._stalls, "rest_until", np.inf)
    assert np.array_equal(fk.kmeans(X[:5000], 20, random_state=0).centers, expected.centers)
    assert not launches
    fk.assign(X, X[:100])
    assert bool(launches) == (threads.default_threads() > 1)
