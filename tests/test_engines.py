"""Every engine equals the twin at every pass, on every processor."""

import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastkmeans as fk
from fastkmeans._driver.lloyd import begin
from fastkmeans._engines import dense, merged, panels
from fastkmeans._engines.boxes import Boxes, passing_tree_rows
from fastkmeans._engines.plans import Plan, choose_plan, origin_shift
from fastkmeans._engines.rows import Rows
from fastkmeans._inputs import Data
from fastkmeans._kernels.batch import SCREENED, VERIFIED
from fastkmeans._kernels.boxes import CHILD, END, START
from fastkmeans._kernels.target import FEATURES, HAS_BYTE_DOT

from . import cases, naive


@pytest.mark.parametrize("engine", cases.ENGINES)
@given(seed=st.integers(0, 2**32))
def test_an_engine_equals_the_twin_at_every_pass(engine, seed):
    cases.check(seed, engine)


AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt,+lzcnt"
TARGETS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "vnni": {"FASTKMEANS_EMULATE_VNNI": "1"},
    "bounds checked": {"NUMBA_BOUNDSCHECK": "1"},
}


@pytest.mark.parametrize("target", TARGETS)
def test_the_engines_compiled_for_another_target(target, python):
    if target == "avx2" and "avx2" not in FEATURES:
        pytest.skip(f"this {platform.machine()} processor has no AVX2")
    code = """
    import fastkmeans
    from fastkmeans._kernels import target
    from tests import stress
    fastkmeans.precompile()
    print(target.ROWS, stress.failures(range(160)))
    """
    rows, *failed = python(code, **TARGETS[target])
    assert failed == ["0"]
    assert rows == {"avx2": "4", "generic": "2", "vnni": "8"}.get(target, rows)


def test_the_library_reaches_each_engine_by_itself():
    def engine_of(X, k):
        with Data(X, "euclidean").opened(k, many_passes=True) as engine:
            begin(engine, naive.as_floats(X[:k]), 100)
            return engine

    rng = np.random.default_rng(0)
    assert isinstance(engine_of(rng.integers(9, size=(70_000, 3)), 9), merged.Merged)
    assert isinstance(engine_of(rng.random((70_000, 3)), 40)._labeller, Boxes)
    shuffled = rng.random((200_000, 3))
    for X, k, tree_rows in (shuffled, 5, 256), (shuffled, 64, 0), (shuffled.cumsum(0), 64, 64):
        assert passing_tree_rows(Rows([X], None, False), k, np.inf) == tree_rows
    assert choose_plan(10**4, 8, 8, 100, np.inf, 32) == Plan(1, 32, 0, screens=True)
    assert choose_plan(10**6, 50, 64, 4, np.inf, 200) == Plan(1, 32 >> HAS_BYTE_DOT, 0, True)
    assert choose_plan(10**6, 8, 8, 1, np.inf, 32) == Plan(0, 32, 0, screens=True)
    for d, k, bits in (20, 10, 16), (400, 1000, 8):
        plan = choose_plan(10**6, d, k, 100, np.inf, 4 * d)
        assert (plan.n_groups > 1) == (k > 10)
        assert (plan.bits == bits) == plan.keeps(d, plan.bits) == HAS_BYTE_DOT


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
def test_rows_of_very_different_lengths_are_scanned_by_rings():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 64)) * rng.lognormal(0, 1, (8000, 1))
    with Data(X, "euclidean").opened(200) as engine:
        means = begin(engine, X[:200], 10).totals.means
        engine.relabel(means)
        assert engine._labeller.job.scan_rings
        assert np.array_equal(engine.labels(), naive.nearest(X, means))


@pytest.mark.parametrize(
    ("spread", "scanned", "by_length"), [(0, 128, True), (0, 112, False), (1.5, 112, True)]
)
def test_groups_that_prune_little_are_sorted_by_length(spread, scanned, by_length, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (8000, 30)) * rng.lognormal(0, spread, (8000, 1))
    monkeypatch.setattr(dense, "choose_plan", lambda *_: Plan(4, 32, 0))
    with Data(X, "euclidean").opened(128) as engine:
        engine.start(centers := X[:128])
        for number in range(1, panels._REGROUPED_PASS + 4):
            engine._labeller._share, engine._labeller.job.scanned = 1.0, scanned
            means = engine.relabel(centers).means
            assert np.array_equal(engine.labels(), naive.nearest(X, centers))
            if number == panels._REGROUPED_PASS:
                lengths = np.linalg.norm(engine._labeller._in_frame(centers), axis=1)
                groups = engine._labeller.job.group_of[lengths.argsort()]
                assert (np.diff(groups) >= 0).all() == by_length
            centers = means


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="needs an integer tile")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_origin_moves_among_centres_that_lie_close_together(dtype, monkeypatch):
    X = np.random.default_rng(0).uniform(1000, 1001, size=(6000, 300)).astype(dtype)
    monkeypatch.setattr(dense, "choose_plan", lambda *_: Plan(1, 8, np.inf))
    monkeypatch.setattr(panels, "is_loose", lambda job, *_: job.table.bits == 8)
    with Data(X, "euclidean").opened(3) as engine:
        engine.start(centers := X.reshape(3, -1, 300).mean(axis=1, dtype=float))
        for _ in range(6):
            means = engine.relabel(centers).means
            assert np.array_equal(engine.labels(), naive.nearest(X, centers))
            centers = means
        origins = engine.rows.frame.origin, engine._labeller.job.frame.origin
        before, after = (np.linalg.norm(o[:300] - X.mean(axis=0, dtype=float)) for o in origins)
        assert after < before / 4


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="needs an integer tile")
@pytest.mark.parametrize("plan", [Plan(1, 8, np.inf), Plan(2, 8, 60), Plan(1, 8, 0)])
@pytest.mark.parametrize("later", [8, 16])
def test_int8_gets_one_more_try_after_the_seeds(plan, later, monkeypatch):
    X = np.random.default_rng(0).normal(size=(6000, 40)).astype(np.float32)
    monkeypatch.setattr(dense, "choose_plan", lambda *_: plan)
    monkeypatch.setattr(panels, "_PROBED_DISTANCES", 0)
    monkeypatch.setattr(panels, "retry_may_pay", lambda *_: True)
    with Data(X, "euclidean").opened(70) as engine:
        engine.start(centers := X[:70].astype(float))
        for bits in 16, later, later, later:
            monkeypatch.setattr(panels, "is_loose", lambda job, *_, b=bits: job.table.bits < b)
            means, job = engine.relabel(centers).means, engine._labeller.job
            assert np.array_equal(engine.labels(), naive.nearest(X, centers))
            assert job.table.bits == bits
            centers = means
        assert (job.has_copy, engine._labeller._may_retry) == (plan.keeps(40, later), False)


@pytest.mark.parametrize("bits", [16, 32][not HAS_BYTE_DOT :])
def test_only_stretches_of_mostly_pending_rows_are_screened(bits, monkeypatch):
    X = naive.blobs(30 * np.eye(3, 21), 2048, 1, np.float32)
    centers, screened, review = np.vstack([X[:1], X[2048:2049], X[-2:]]), [], panels.Panels._review

    def counting(self, n_rows):
        screened.append(self.job.counts[SCREENED])
        review(self, n_rows)

    monkeypatch.setattr(dense, "choose_plan", lambda *_: Plan(1, bits, 0, screens=True))
    monkeypatch.setattr(panels.Panels, "_review", counting)
    with Data(X, "euclidean").opened(4) as engine:
        for moved in begin(engine, centers, 9).totals.means, centers.astype(float):
            engine.relabel(moved)
            assert np.array_equal(engine.labels(), naive.nearest(X, moved))
    assert screened == [3 * 2048, 2048, 2048]


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[1::2], np.s_[:, -1:]])
def test_the_screen_reads_nothing_past_the_last_of_short_rows(d, view):
    X = cases.guarded(np.random.default_rng(0).random((2**14, d), np.float32))[view]
    assert np.array_equal(fk.assign(X, X[:30]), naive.nearest(X, X[:30]))


def test_a_wild_centre_does_not_draw_the_origin_away():
    centers = np.random.default_rng(0).normal(0.1, 0.01, (5, 30))
    labels = np.arange(1000) % 5
    np.testing.assert_allclose(origin_shift(centers, labels), centers.mean(axis=0))
    centers[0, 0] = 1e300
    assert origin_shift(centers, labels) is None


@pytest.mark.parametrize("sign", [1, -1, "both"])
@pytest.mark.parametrize("usual", [0, 0.1])
def test_a_column_that_is_mostly_constant_leaves_no_large_leaf(usual, sign):
    rng = np.random.default_rng(0)
    X = rng.random((50_000, 3))
    X[:, 0], signs = usual, rng.choice([-1, 1], 100) if sign == "both" else sign
    X[::500, 0] += signs * rng.exponential(100, 100)
    with Data(X, "euclidean").opened(500) as engine:
        begin(engine, X[:500], 100)
        trees = engine._labeller.job.trees
        nodes = trees.nodes[0, : trees.sizes[0]]
        assert (nodes[:, END] - nodes[:, START])[nodes[:, CHILD] == 0].max() < 1000
        assert np.array_equal(engine.labels()[::20], naive.nearest(X[::20], X[:500]))


def test_a_cluster_that_changes_hands_has_no_cost_left_over():
    X, weights = np.array([[0.1], [7.3], [7.3], [99]]), np.array([0.17, 0.11, 7.7, 1])
    with Data(X[[1, 0, 2, 3]], "euclidean").opened(3, weights[[1, 0, 2, 3]]) as engine:
        begin(engine, np.array([[0.1], [7.3], [99]]), 9)
        assert engine.relabel(np.array([[7.3], [0.1], [99]])).inertia == 0


@pytest.mark.parametrize("heavy", [1e16, 1e20, 1e40])
def test_a_weight_that_cancels_to_nothing_or_less_is_summed_again(heavy):
    with Data([[4], [4.5], [0], [10]], "euclidean").opened(2, [heavy, 1, 1, 1]) as engine:
        begin(engine, np.array([[1.0], [10]]), 9)
        totals = engine.relabel(np.array([[0.0], [5]]))
        assert (totals.weights[0], totals.means[0, 0]) == (1, 0)


def test_a_run_that_never_made_a_pass_leaves_nothing_behind():
    X = np.random.default_rng(0).normal(size=(5000, 64))
    with Data(X, "euclidean").opened(1024) as engine:
        engine.start(X[:1024])
        begin(engine, X[:1024], 100)
        assert np.array_equal(engine.labels()[::10], naive.nearest(X[::10], X[:1024]))


def test_more_centres_than_a_run_with_every_row_tied():
    X = np.zeros((700, 40))
    X[:, 0] = np.arange(700) % 2
    centers = np.vstack([np.eye(40)[1:], -np.eye(40)[1:]]).repeat(9, axis=0)
    assert not fk.assign(X, centers).any()


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize("when", [0, 1, 2])
def test_doubling_the_bits_in_the_middle_of_a_pass_loses_nothing(when, n_groups, monkeypatch):
    X = np.random.default_rng(0).normal(size=(6000, 16))
    monkeypatch.setattr(panels, "_WINDOW_VALUES", 16 * 1000)
    monkeypatch.setattr(dense, "choose_plan", lambda *_: Plan(n_groups, 8, np.inf))
    with Data(X, "euclidean").opened(70) as engine:
        engine.start(centers := X[:70])
        for number, bits in enumerate([8] * when + [16] * 3 + [32] * 2):
            monkeypatch.setattr(panels, "is_loose", lambda job, *_, b=bits: job.table.bits < b)
            engine.relabel(centers := np.vstack([1.3 * centers[:1], centers[1:]]))
            job = engine._labeller.job
            assert np.array_equal(engine.labels(), naive.nearest(X, centers))
            assert (job.table.bits, job.has_copy) == (bits, bits < 32 and number != when)


@pytest.mark.skipif(not HAS_BYTE_DOT, reason="this processor has no byte dot product")
@pytest.mark.parametrize(("spread", "bits"), [(1, 8), (0.03, 16), (1e-4, 32)])
def test_tight_groups_get_more_bits(spread, bits):
    X = naive.blobs(np.eye(4, 64), 3000, spread)
    with Data(X, "euclidean").opened(400) as engine:
        engine.assign(X[::30].copy())
        assert engine._labeller.job.table.bits == bits


@pytest.mark.parametrize("n_wild", [0, 1, 3])
def test_the_frame_follows_the_typical_rows(n_wild):
    X = np.random.default_rng(0).normal(1000, 3, (54, 11))
    X[: 6 * n_wild : 6] = 1e30
    frame, typical = Rows([X], None, False).frame, X[X[:, 0] < 1e9]
    np.testing.assert_allclose(frame.origin[:11], typical.mean(axis=0))
    assert 0.1 < 3 * frame.scale < 1


def test_a_wild_row_sends_no_other_to_the_exact_distance(monkeypatch):
    X = naive.blobs(10 * np.eye(8, 20), 5000, 1, np.float32)
    X[0] = 1e36
    verified = []
    original = dense.Panels._launch

    def counting(self, *arguments):
        original(self, *arguments)
        verified.append(self.job.counts[VERIFIED])

    monkeypatch.setattr(dense.Panels, "_launch", counting)
    assert np.array_equal(fk.assign(X, X[1::5000]), naive.nearest(X, X[1::5000]))
    assert 0 < sum(verified) < 20


@pytest.mark.parametrize(("seed", "engine"), [(3321, "chosen"), (24944, "boxes"), (27264, "int8")])
def test_sums_stay_accurate_when_a_very_heavy_row_leaves(seed, engine):
    cases.check(seed, engine)
