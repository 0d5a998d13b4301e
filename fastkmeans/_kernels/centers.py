"""Packing the centres into the table that the tile reads."""

import math

import numpy as np

from .jit import Kernel, inline, pasted
from .machine import call, dot_bytes, start_of, tail
from .records import CHUNK, N_ROWS, SLACK, SQUARE, STEP, Frame, Records, Stage
from .simd import load, reinterpret, splat, store, zeros_like
from .source import as_row, squared_distance
from .structs import Doubles2, Floats, Floats2, Struct
from .target import HAS_BYTE_DOT, HAS_VNNI, LANES
from .tile import HEADER, NEVER, UNDERFLOW, UP, Table

_OFFSETS = -0x7F7F7F80  # four bytes of 128


class Packing(Struct):
    frame: Frame
    centers: Doubles2
    previous: Doubles2  # what the table holds now; may be empty
    table: Table
    drift: Floats  # out, by label: at least the distance from the previous centre, in the frame
    slopes: Floats  # out, unless empty: four by label, of -2 c in the frame


class Packer(Struct):
    stage: Stage
    records: Records  # of one block


@inline
def set_lane(block: Floats2, lane: int, words: Floats, depth: int, terms: Floats) -> None:
    block[SQUARE, lane], block[STEP, lane] = terms[SQUARE] - UNDERFLOW, -2 * terms[STEP]
    for j in range(depth):
        block[HEADER + j, lane] = words[j]


@pasted
def _sign_bytes(block: Floats2, depth: int, records: Records) -> None:
    """Take the offset off the centres' bytes, and allow for that of the rows."""
    offsets = splat(_OFFSETS, np.int32, LANES)
    for lane in range(LANES):
        terms = tail(records.terms, lane * records.step)
        slack = splat(terms[SLACK] / terms[STEP] + 0.5, np.int32, 1)
        store(block[SLACK], lane, reinterpret(slack, np.float32))
    for chunk in range(0, depth, CHUNK):
        sums = zeros_like(offsets)
        for j in range(HEADER + chunk, HEADER + min(chunk + CHUNK, depth)):
            words = reinterpret(load(block[j], 0, LANES), np.int32) ^ offsets
            store(block[j], 0, reinterpret(words, np.float32))
            sums = dot_bytes(offsets, words, sums)
        if HAS_VNNI:
            sums = reinterpret(load(block[SLACK], 0, LANES), np.int32) - sums
            store(block[SLACK], 0, reinterpret(sums, np.float32))
        else:
            negated = reinterpret(reinterpret(sums, np.int16) * -1, np.float32)
            store(block[HEADER + depth + chunk // CHUNK], 0, negated)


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
    store(block[SQUARE], 0, splat(NEVER, np.float32, LANES))
    for lane in range(count):
        terms = tail(records.terms, lane * records.step)
        set_lane(block, lane, records.words[lane], table.depth, terms)
        store(table.terms, 4 * ids[lane], load(terms, 0, 4))
        if len(job.slopes):
            store(job.slopes, 4 * ids[lane], load(records.words[lane], 0, 4) * -2)
    if HAS_BYTE_DOT and table.quantized:
        _sign_bytes(block, table.depth, records)
    else:
        for j in range(HEADER, HEADER + table.depth):
            store(block[j], 0, load(block[j], 0, LANES) * -2)
