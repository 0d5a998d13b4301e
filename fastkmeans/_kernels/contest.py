"""Filter, then verify: from the tile's keys to exact labels, for a batch of rows.

Each row of the batch has a slot. Its *holder* is the centre with the lowest upper bound so far.
Every other centre whose lower bound does not exceed that is listed as a *rival*, and `settle`
decides between them with the exact distance.
"""

import math

import numpy as np

from .jit import Kernel, inline
from .machine import call, tail, transpose
from .records import WILD, Frame, Quantizer, Records
from .simd import (
    bits,
    gather,
    lane,
    load,
    lowest_bit,
    minimum,
    reinterpret,
    root,
    scatter,
    splat,
    store,
    where,
)
from .source import Reader, Source, as_row, prefetch_row, read_row, squared_distance
from .structs import Doubles, Doubles2, Floats, Floats2, Ints, Ints2, Longs, Struct
from .target import PANEL
from .tile import (
    NO_KEY,
    RUN,
    UNDERFLOW,
    Table,
    Terms,
    Vector,
    lower_bound,
    row_terms,
    tile,
    upper_bound,
)

UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # round a bound outward across a few float32 operations
MAX_RIVALS = 2 * RUN * PANEL

# Batch.state. What to scan: the row that the batch counts from, the table's records FIRST to STOP,
# their group, and whether the rows have no holder yet. Then the rivals listed so far, and running
# totals of tile distances, exact distances, and panels with a wild row.
BASE, FIRST, STOP, GROUP, FRESH, RIVALS, SCORED, VERIFIED, WILD_PANELS = range(9)


class Labelling(Struct):
    source: Source
    frame: Frame
    centers: Doubles2
    labels: Ints
    shared_records: bool  # a batch's records are those of all rows, not its own
    group_of: Ints  # by label
    lower: Floats2  # [group, row] below the distance to the group's other centres; may be empty
    scan: int  # the addresses of kernels
    settle: int


class Batch(Struct):
    """A worker's scratch. Its bounds are on squared distances in the frame."""

    rows: Ints  # by slot: the row, counted from BASE
    places: Ints  # its record, counted likewise if the records are shared
    groups: Ints  # the group of its label so far
    holders: Ints
    upper: Floats
    lower: Floats
    exact: Doubles  # the holder's exact squared distance, or -1
    listed: Ints  # the slots to scan
    picks: Ints  # the records of the listed slots, and of one more panel
    rivals: Ints2  # slot and label
    rival_bounds: Floats
    panel: Floats
    keys: Ints
    hits: Longs
    state: Longs
    records: Records
    table: Table
    reader: Reader
    quantizer: Quantizer


@inline
def _list_rival(batch: Batch, slot: int, label: int, bound: float) -> None:
    count = batch.state[RIVALS]
    batch.rivals[count, 0], batch.rivals[count, 1], batch.rival_bounds[count] = slot, label, bound
    batch.state[RIVALS] = count + 1


@inline
def _take_over(
    batch: Batch, slots: Vector, lanes: int, labels: Vector, lower: Vector, upper: Vector
) -> None:
    while lanes:
        i = lowest_bit(lanes)
        slot, lanes = np.int64(lane(slots, i)), lanes & lanes - 1
        _list_rival(batch, slot, np.int64(batch.holders[slot]), batch.lower[slot])
        batch.holders[slot], batch.exact[slot] = lane(labels, i), -1
        batch.lower[slot], batch.upper[slot] = lane(lower, i), lane(upper, i)


@inline
def _list_rivals(
    batch: Batch, at: int, valid: int, ids: Ints, count: int, limit: Vector, taken: Vector
) -> Vector:
    """List the keys up to `limit`, except `taken`; return the smallest of those above it."""
    rest, keys, hits, n_hits = splat(NO_KEY, np.int32, PANEL), batch.keys, batch.hits, 0
    for c in range(count):  # no branch: which centres are hit cannot be predicted
        key = load(keys, c * PANEL, PANEL)
        rest = minimum(rest, where(key > limit, key, NO_KEY))
        lanes = bits((key > limit) | (key == taken)) & valid ^ valid
        hits[n_hits] = lanes << 8 | c
        n_hits += lanes != 0
    for hit in range(n_hits):
        c, lanes = hits[hit] & 255, hits[hit] >> 8
        while lanes:
            i = lowest_bit(lanes)
            slot, lanes = np.int64(batch.listed[at + i]), lanes & lanes - 1
            bound = lane(lower_bound(load(keys, c * PANEL + i, 1)), 0)
            _list_rival(batch, slot, np.int64(ids[c]), bound)
    return rest


@inline
def _contest(batch: Batch, at: int, valid: int, first: int, terms: Terms) -> Vector:
    """Score one panel against one run. Returns the smallest key that is no holder and no rival."""
    table, state, slots = batch.table, batch.state, load(batch.listed, at, PANEL)
    count, ids = min(RUN, state[STOP] - first), tail(table.ids, first)
    best, second = tile(table, first, count, batch.panel, terms, batch.keys)
    upper = upper_bound(table, first, best, terms)
    if state[FRESH] and first == state[FIRST]:
        scatter(batch.holders, slots, gather(ids, best & RUN - 1))
        scatter(batch.lower, slots, lower_bound(best))
        scatter(batch.upper, slots, upper)
        taken, rest = best, second
    else:
        held = gather(batch.upper, slots)
        wins = upper < held
        lanes = bits(wins) & valid
        if lanes:
            _take_over(batch, slots, lanes, gather(ids, best & RUN - 1), lower_bound(best), upper)
        taken, rest, upper = (
            where(wins, best, NO_KEY),
            where(wins, second, best),
            minimum(upper, held),
        )
    limit = minimum(reinterpret(upper, np.int32) | RUN - 1, NO_KEY - 1)
    if bits(rest <= limit) & valid:
        rest = _list_rivals(batch, at, valid, ids, count, limit, taken)
    return rest


@Kernel
def scan(job: Labelling, batch: Batch, n_listed: int) -> None:
    """Run the listed slots against the records FIRST to STOP, and renew their group's bounds."""
    state, listed = batch.state, batch.listed
    records = tail(batch.records.words, state[BASE] * job.shared_records)
    store(listed, n_listed, splat(listed[n_listed - 1], np.int32, PANEL))
    state[SCORED] += n_listed * (state[STOP] - state[FIRST])
    for at in range(0, n_listed, PANEL):
        picks = gather(batch.places, load(listed, at, PANEL))
        store(batch.picks, at, picks)
        store(batch.picks, at + PANEL, picks)
    for at in range(0, n_listed, PANEL):
        slots, valid = load(listed, at, PANEL), (1 << min(PANEL, n_listed - at)) - 1
        transpose(records, tail(batch.picks, at), batch.panel)
        terms = row_terms(batch.table, batch.panel)
        state[WILD_PANELS] += bits(terms[0] >= WILD) != 0
        for first in range(state[FIRST], state[STOP], RUN):
            rest = _contest(batch, at, valid, first, terms)
            if len(job.lower):
                lower, rows = tail(job.lower[state[GROUP]], state[BASE]), gather(batch.rows, slots)
                bound = root(lower_bound(rest)) * DOWN
                scatter(
                    lower,
                    rows,
                    bound if first == state[FIRST] else minimum(bound, gather(lower, rows)),
                )
            if state[RIVALS] >= MAX_RIVALS - (RUN + 1) * PANEL:
                call(job.settle, job, batch, 0)


@inline
def _verify(job: Labelling, batch: Batch, slot: int, rival: int, bound: float) -> tuple[int, float]:
    """Decide between holder and rival. Returns the loser and a lower bound for it."""
    row = read_row(job.source, batch.reader, batch.state[BASE] + batch.rows[slot])
    holder, held, scale = np.int64(batch.holders[slot]), batch.exact[slot], job.frame.scale
    if held < 0:
        held = squared_distance(row, as_row(job.centers[holder]))
        batch.state[VERIFIED] += 1
    if not bound > held * scale * scale * UP:
        distance = squared_distance(row, as_row(job.centers[rival]))
        batch.state[VERIFIED] += 1
        if distance < held or (distance == held and rival < holder):
            holder, rival, held, distance = rival, holder, distance, held
        bound = _below(distance * scale * scale)
    batch.holders[slot], batch.exact[slot] = holder, held
    batch.lower[slot] = _below(held * scale * scale)
    batch.upper[slot] = held * scale * scale * UP + UNDERFLOW
    return rival, bound


@inline
def _below(square: float) -> float:
    return 0.0 if not square > UNDERFLOW else square * DOWN if square < WILD else WILD * DOWN


@Kernel
def settle(job: Labelling, batch: Batch, _: int) -> None:
    """Dismiss every rival, or make it the holder; the loser joins its group's lower bound."""
    base, count, rivals = batch.state[BASE], batch.state[RIVALS], batch.rivals
    for r in range(count):
        prefetch_row(job.source, base + batch.rows[rivals[min(r + 4, count - 1), 0]])
        slot, loser, bound = (
            np.int64(rivals[r, 0]),
            np.int64(rivals[r, 1]),
            np.float64(batch.rival_bounds[r]),
        )
        if not bound > batch.upper[slot]:
            loser, bound = _verify(job, batch, slot, loser, bound)
        if len(job.lower):
            lower, i = job.lower[job.group_of[loser]], base + batch.rows[slot]
            lower[i] = min(lower[i], math.sqrt(bound) * DOWN)
    batch.state[RIVALS] = 0
