"""How the general labeller spends its time and memory: precision, copy, groups and rings.

The costs are in cycles, and were set on `benchmarks.race` and `benchmarks.sweep`.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._kernels.batch import RELABELLED, SCORED, SCREENED, VERIFIED
from .._kernels.buffers import padded
from .._kernels.keys import DOWN, UNDERFLOW, UP
from .._kernels.panels import Panels
from .._kernels.records import CLAMP, record_width
from .._kernels.rings import RINGS
from .._kernels.target import HAS_BYTE_DOT, LANES, PANEL, ROWS

GROUP_UNIT = PANEL  # centres
_GROUP_PASSES = 13  # in shorter runs the centres never slow down enough for groups to pay
_COPY_PASSES = 3  # nor does a copy of rows that are quick to read
_FEW_PASSES = 6  # too few to repay a second copy
_REPAYING_PASSES = 10  # that a run is expected to have left
_SAMPLED_LABELS = 4096
_RING_SPREAD = 3  # the long centres must be this many times as long as the short ones
_MOST_INTEGER_FEATURES = 32768  # so that sums of byte products fit an int32
_MOST_SCREENED_FEATURES = 1024
_LEAST_INTEGER_WORK = 2**22  # products in a pass


class Plan(NamedTuple):
    n_groups: int  # 0 keeps no bounds
    bits: int  # of a value in the tile, until they prove too few
    copy_bytes: float  # a row: the room for a copy of the records
    screens: bool = False  # stretches of mostly pending rows meet the `screen` first

    def keeps(self, d: int, bits: int) -> bool:
        return bits < 32 and _record_bytes(d, bits) <= self.copy_bytes


def _record_bytes(d: int, bits: int) -> int:
    return 4 * record_width(d, bits)


def tile_cycles(d: int, bits: int) -> float:
    """The cost of one distance in the tile."""
    return (d * bits / 32 + (4 if bits < 32 else 2)) / PANEL


def _doubling_cycles(d: int, bits: int) -> float:
    """What twice as many bits add to that."""
    return tile_cycles(d, 2 * bits) - tile_cycles(d, bits)


def is_loose(job: Panels, plan: Plan, counts: list[int], n_rows: float) -> bool:
    """Whether the checks that a kernel counted cost more than twice as many bits would have."""
    d, bits = job.source.n_features, job.table.bits
    loses_copy = job.has_copy and not plan.keeps(d, 2 * bits)
    added = (counts[SCORED] + counts[SCREENED] * len(job.centers)) * _doubling_cycles(d, bits)
    added += counts[RELABELLED] * (10 + d * (2 if loses_copy else 0.25))
    if job.records_ready:  # a new copy takes a full pass
        added += n_rows * (d + len(job.centers) * tile_cycles(d, 2 * bits)) / _REPAYING_PASSES
    check = 120 + d * (0.3 if len(job.floats) else 0.6)
    if job.has_copy:  # the row is out of the cache, and looser bounds cost the later passes
        check += 60 + 0.4 * d
    return counts[VERIFIED] * check > 1.2 * added + 1e5


def retry_may_pay(d: int, k: int) -> bool:
    """Whether int8 that is too loose for the seeds may do for the means, which are shorter."""
    return k >= 48 and k * d >= 12_000


def _allows_integers(n: int, d: int, k: int) -> bool:
    return HAS_BYTE_DOT and d <= _MOST_INTEGER_FEATURES and n * k * d > _LEAST_INTEGER_WORK


def _choose_records(
    n: int, d: int, k: int, passes: int, room: float, slow_rows: bool
) -> tuple[int, float]:
    """`Plan.bits`, and the bytes a row that its copy takes of this much room."""
    if not _allows_integers(n, d, k):
        return 32, 0
    rival_cycles = min(0.2 + k / 200, 0.7) * (80 + d)  # a row, at 8 bits
    added = k * _doubling_cycles(d, 8) + d / 5 * (room > 0 and passes > _GROUP_PASSES)
    bits = 8 if added > rival_cycles and d >= 20 else 16  # in few columns, centres crowd
    for kept in (bits, 8) if slow_rows else (bits,):
        if _record_bytes(d, kept) <= room:
            return kept, _record_bytes(d, kept)
    return bits if padded(k, ROWS) * _doubling_cycles(d, 16) > 2 + d / 16 else 32, 0


def _screen_bits(n: int, d: int, k: int, passes: int, row_bytes: int) -> int:
    """The precision of the screen, or 0 if bounds with a copy, or int8, should do better."""
    integers = _allows_integers(n, d, k)
    if d > _MOST_SCREENED_FEATURES or (integers and d >= 32 and k * d > 10_000):
        return 0
    if integers and padded(k, ROWS) * (d - 12) > 384 + 4 * d:
        return 16 if passes <= _COPY_PASSES or (passes <= _FEW_PASSES and d < 512) else 0
    needs_no_copy = not integers or (k * d <= 128 and row_bytes <= 64)
    longest = _GROUP_PASSES if k * d <= 256 else _FEW_PASSES
    return 32 if passes <= longest or needs_no_copy else 0


def screened_share(d: int, k: int, bits: int) -> float:
    """From what share of pending rows it is quicker to screen a whole stretch than to list them."""
    screening = 4 + 0.6 * d + padded(k, ROWS) * tile_cycles(d, bits)
    return screening / (screening + 30 + d / 2)


@functools.lru_cache(64)
def choose_plan(n: int, d: int, k: int, passes: int, spare_bytes: float, row_bytes: int) -> Plan:
    """The quickest plan for about this many passes within the memory promise and `spare_bytes`.

    `row_bytes` is 0 for rows that have to be fetched or decoded.
    """
    plan = filter_plan(n, d, k, passes, spare_bytes, not row_bytes)
    bits = _screen_bits(n, d, k, passes, row_bytes) if row_bytes and plan.n_groups <= 1 else 0
    return Plan(plan.n_groups, bits, 0, True) if bits and spare_bytes >= 9 * n else plan


def filter_plan(n: int, d: int, k: int, passes: int, spare_bytes: float, slow_rows: bool) -> Plan:
    """The same without the screen."""
    room = min(2 * d + 28, spare_bytes / n - 5)  # bytes a row for lower bounds and the copy
    copy_pays = passes > (1 if slow_rows else _COPY_PASSES) and n < 2**31
    bits, copied = _choose_records(n, d, k, passes, (room - 4) * copy_pays, slow_rows)
    if passes == 1 or room < 4:
        return Plan(0, bits, 0)
    least_work = min(28 + d / 2.5, 54)  # of a row against a group; few columns prune better
    group_size = padded(int(least_work / tile_cycles(d, bits)) + 1, GROUP_UNIT)
    n_groups = int(min(k / group_size, (room - copied - d / 8) / 4, 128))  # less the ledger
    n_groups = n_groups if n_groups >= 3 and n > 4 * k and passes > _GROUP_PASSES else 1
    copies_again = slow_rows or passes > _FEW_PASSES  # should the first copy prove too coarse
    return Plan(n_groups, bits, (room - 4 * n_groups) * copy_pays if copies_again else copied)


def rings_may_pay(d: int, k: int, bits: int, pending_share: float) -> bool:
    return pending_share > 0.75 and k * tile_cycles(d, bits) > 40


def center_lengths(centers: np.ndarray) -> np.ndarray:
    clamped = np.clip(centers, -CLAMP, CLAMP)
    return np.sqrt(np.einsum("ij,ij->i", clamped, clamped))


def origin_shift(centers: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """The mean of the rows, if it is nearer than the origin to the centres of most of them.

    Errors grow with the centres' lengths. The first origin is the mean of a few rows, and on wide
    data without clusters the centres lie nearer together than that is to them.
    """
    sample = labels[:: len(labels) // _SAMPLED_LABELS + 1]
    shares = np.bincount(sample, minlength=len(centers)) / len(sample)
    clamped = np.clip(centers, -CLAMP, CLAMP)
    mean = np.einsum("i,ij->j", shares, clamped)
    shorter = 2 * np.einsum("ij,j->i", clamped, mean) > np.square(mean).sum()
    return mean if shares[shorter].sum() > 0.5 else None


def find_rings(centers: np.ndarray) -> tuple[np.ndarray, int, np.ndarray] | None:
    """The labels by length, a ring's size and the radii; None if the lengths are too much alike."""
    lengths = center_lengths(centers)
    order, size = lengths.argsort(), padded(-(-len(centers) // RINGS), LANES)
    lengths = lengths[order]
    if lengths[-len(lengths) // 8] < _RING_SPREAD * lengths[len(lengths) // 8]:
        return None
    radii = lengths[size - 1 : -1 : size] * UP + UNDERFLOW, lengths[size::size] * DOWN - UNDERFLOW
    return order, size, np.stack(radii, axis=1, dtype=np.float32)


def group_centers(centers: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """Split the labels into spatially close groups, all but the last whole blocks."""

    def split(labels: np.ndarray, n_parts: int) -> list[np.ndarray]:
        if n_parts == 1:
            return [labels]
        points = scaled[labels]
        points -= points.sum(axis=0) / len(points)
        heights = np.einsum("ij,j->i", points, points[0])
        for _ in range(2):  # towards the direction of greatest spread
            direction = np.einsum("i,ij->j", np.sign(heights), points)
            heights = np.einsum("ij,j->i", points, direction)
        labels, left = labels[heights.argsort()], n_parts // 2
        cut = GROUP_UNIT * round(-(-len(labels) // GROUP_UNIT) * left / n_parts)
        return split(labels[:cut], left) + split(labels[cut:], n_parts - left)

    scaled = np.clip(centers, -1e6, 1e6).astype(np.float32)
    return split(np.arange(len(centers), dtype=np.int32), n_groups)
