"""Finding equal rows of few columns with a hash table."""

import numpy as np

from .jit import Kernel, inline
from .machine import load_row
from .simd import Vector, bits, head, lane, reinterpret
from .source import Reader, Source, read_row
from .structs import Ints, Ints2, Longs, Longs2, Struct

MAX_FEATURES = 4
_MIXER = -0x61C8864680B583EB  # 2^64 over the golden ratio


class Numbering(Struct):
    """Each task numbers the distinct rows of one chunk, in the order of their first appearance."""

    source: Source
    n_rows: int
    chunk_rows: int
    numbers: Ints  # out, by row
    firsts: Ints2  # out, [chunk, number]: the row in the chunk; a full chunk gives up
    copies: Longs2  # out, likewise; given as zeros
    n_distinct: Longs  # out, by chunk; -1 if it gave up


class Hasher(Struct):
    reader: Reader
    slots: Ints  # a power of two, more than the numbers of a chunk


@inline
def _words(job: Numbering, reader: Reader, i: int) -> Vector:
    return reinterpret(head(load_row(read_row(job.source, reader, i), 0), MAX_FEATURES), np.int64)


@Kernel
def number_rows(job: Numbering, hasher: Hasher, chunk: int) -> None:
    slots, firsts, copies = hasher.slots, job.firsts[chunk], job.copies[chunk]
    base, count, mask = chunk * job.chunk_rows, 0, len(slots) - 1
    for slot in range(len(slots)):
        slots[slot] = -1
    for i in range(base, min(base + job.chunk_rows, job.n_rows)):
        words, code = _words(job, hasher.reader, i), 0
        for j in range(MAX_FEATURES):
            code = (code ^ lane(words, j) ^ lane(words, j) >> 32) * _MIXER
        slot = code >> 36 & mask
        while slots[slot] >= 0 and bits(
            words != _words(job, hasher.reader, base + firsts[slots[slot]])
        ):
            slot = slot + 1 & mask
        if slots[slot] < 0:
            if count == len(firsts):
                job.n_distinct[chunk] = -1
                return
            slots[slot], firsts[count], count = count, i - base, count + 1
        job.numbers[i] = slots[slot]
        copies[slots[slot]] += 1
    job.n_distinct[chunk] = count


class Expansion(Struct):
    chunk_rows: int
    numbers: Ints
    offsets: Longs  # by chunk: where its numbers start in `values`
    values: Ints
    out: Ints


@Kernel
def expand(job: Expansion, _: int, chunk: int) -> None:
    """Give each row the value of its number."""
    numbers, values, out, offset = job.numbers, job.values, job.out, job.offsets[chunk]
    for i in range(chunk * job.chunk_rows, min((chunk + 1) * job.chunk_rows, len(out))):
        out[i] = values[offset + numbers[i]]
