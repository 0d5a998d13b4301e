"""Packing the centres into the table that the tile reads."""

import math

import numpy as np
from numba import int64

from .blocks import N_TERMS, SLACK, SQUARE, STEP, Table, fill_block
from .jit import Kernel, pasted
from .keys import NEVER, UNDERFLOW, UP
from .machine import WIDE, call, dot_bytes, load_row, start_of, tail
from .records import CHUNK, N_ROWS, ROUNDER, Frame, Records, Stage
from .simd import bits, convert, iota, load, reinterpret, splat, store, where, zeros_like
from .source import Row, as_row, squared_distance
from .structs import Doubles2, Floats, Floats2, Longs, Struct
from .target import HAS_BYTE_DOT, HAS_VNNI, LANES
from .threads import is_last

_OFFSETS = -0x7F7F7F80  # four bytes of 128


class Packing(Struct):
    frame: Frame
    centers: Doubles2
    previous: Doubles2  # what the table holds now; may be empty
    table: Table
    drift: Floats  # out, by label: at least the distance from the previous centre, in the frame
    edges: Longs  # of the groups, in the table
    group_drift: Floats  # out
    floats: Floats2  # out, unless it is empty: the centres as float32
    inexact: Longs  # out: set if that changed one
    done: Longs


class Packer(Struct):
    stage: Stage
    records: Records  # of one block


@pasted
def _sign_bytes(block: Floats2, depth: int) -> None:
    """Take the offset off the centres' bytes, and allow for that of the rows."""
    offsets = splat(_OFFSETS, np.int32, LANES)
    for chunk in range(0, depth, CHUNK):
        sums = zeros_like(offsets)
        for j in range(N_TERMS + chunk, N_TERMS + min(chunk + CHUNK, depth)):
            words = reinterpret(load(block[j], 0, LANES), np.int32) ^ offsets
            store(block[j], 0, reinterpret(words, np.float32))
            sums = dot_bytes(offsets, words, sums)
        if HAS_VNNI:
            sums = reinterpret(load(block[SLACK], 0, LANES), np.int32) - sums
            store(block[SLACK], 0, reinterpret(sums, np.float32))
        else:
            negated = reinterpret(reinterpret(sums, np.int16) * -1, np.float32)
            store(block[N_TERMS + depth + chunk // CHUNK], 0, negated)


@pasted
def _adapt(table: Table, block: Floats2, count: int) -> None:
    """Turn a block of `count` records into one of a `Table`."""
    squares = load(block[SQUARE], 0, LANES) - UNDERFLOW
    store(block[SQUARE], 0, where(iota(LANES) < count, squares, NEVER))
    store(block[STEP], 0, load(block[STEP], 0, LANES) * -2)
    slack = reinterpret(load(block[SLACK], 0, LANES) + ROUNDER, np.int32) & 2**22 - 1
    store(block[SLACK], 0, reinterpret(slack, np.float32))
    if HAS_BYTE_DOT and table.bits == 8:
        _sign_bytes(block, table.depth)
    for j in range(N_TERMS, N_TERMS + table.depth if table.bits == 32 else 0):
        store(block[j], 0, load(block[j], 0, LANES) * -2)


@pasted
def _copy_as_floats(center: Row, out: Floats) -> bool:
    """Returns whether that changed a value."""
    changed = int64(0)
    for j in range(0, center[1], WIDE):
        floats = convert(load_row(center, j), np.float32)
        changed |= bits(convert(floats, np.float64) != load_row(center, j))
        store(out, j, floats)
    return changed != 0


@Kernel
def pack(job: Packing, packer: Packer, b: int) -> None:
    """Fill block b."""
    table, stage, records = job.table, packer.stage, packer.records
    block, ids = table.blocks[b], tail(table.ids, b * LANES)
    count = min(LANES, len(job.centers) - b * LANES)
    for lane in range(LANES):
        stage.addresses[lane] = start_of(job.centers[ids[min(lane, count - 1)]])
    stage.state[N_ROWS] = LANES
    call(table.record, job.frame, stage, records)
    for lane in range(count if len(job.previous) else 0):
        moved = squared_distance(as_row(job.centers[ids[lane]]), as_row(job.previous[ids[lane]]))
        job.drift[ids[lane]] = math.sqrt(moved) * job.frame.scale * UP
    for lane in range(count if len(job.floats) else 0):
        if _copy_as_floats(as_row(job.centers[ids[lane]]), job.floats[ids[lane]]):
            job.inexact[0] = 1
    for lane in range(LANES):
        stage.addresses[lane] = start_of(records.words[lane])
    terms = tail(table.flat, b * len(block) * LANES)
    fill_block(table, table.bits, stage.addresses, tail(terms, N_TERMS * LANES), terms)
    for lane in range(count):
        for term in range(N_TERMS):
            table.terms[4 * ids[lane] + term] = block[term, lane]
    _adapt(table, block, count)
    if len(job.previous) and is_last(job.done, len(table.blocks)):
        for group in range(len(job.group_drift)):
            most = np.float32(0)
            for at in range(job.edges[group], job.edges[group + 1]):
                most = max(most, job.drift[table.ids[at]])
            job.group_drift[group] = most
