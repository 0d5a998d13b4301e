"""Finding equal rows of few columns with a hash table."""

import numpy as np

from .jit import Kernel, inline
from .machine import load_row
from .simd import Vector, bits, head, lane, load, reinterpret, store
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
    copies: Ints2  # out, likewise
    n_distinct: Longs  # out, by chunk; -1 if it gave up


class Hasher(Struct):
    reader: Reader
    slots: Ints  # a power of two, at least twice the numbers of a chunk
    keys: Longs2  # by number: the row's bits


@inline
def _find(hasher: Hasher, words: Vector, mask: int) -> int:
    """The slot that holds this row's number, or else the free one that should."""
    code = (lane(words, 0) >> 26 ^ lane(words, 0)) * _MIXER
    for j in range(1, MAX_FEATURES):
        code += (lane(words, j) >> 26 ^ lane(words, j)) * (_MIXER * (_MIXER >> 8 * j | 1))
    slot, slots = code >> 36 & mask, hasher.slots
    while slots[slot] >= 0 and bits(words != load(hasher.keys[slots[slot]], 0, MAX_FEATURES)):
        slot = slot + 1 & mask
    return slot


@Kernel
def number_rows(job: Numbering, hasher: Hasher, chunk: int) -> None:
    """Only as much of the table is used as is needed, so that it stays in the cache."""
    slots, firsts, copies = hasher.slots, job.firsts[chunk], job.copies[chunk]
    base, count, size = chunk * job.chunk_rows, 0, 0
    for i in range(base, min(base + job.chunk_rows, job.n_rows)):
        if 8 * count >= size and size < len(slots):
            size = min(max(4 * size, 2**14), len(slots))
            for slot in range(size):
                slots[slot] = -1
            for number in range(count):
                slots[_find(hasher, load(hasher.keys[number], 0, MAX_FEATURES), size - 1)] = number
        row = read_row(job.source, hasher.reader.values, i)
        words = reinterpret(head(load_row(row, 0), MAX_FEATURES), np.int64)
        slot = _find(hasher, words, size - 1)
        if slots[slot] < 0:
            if count == len(firsts):
                job.n_distinct[chunk] = -1
                return
            store(hasher.keys[count], 0, words)
            slots[slot], firsts[count], copies[count], count = count, i - base, 0, count + 1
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
