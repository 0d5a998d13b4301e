"""Finding equal rows of few columns with a hash table."""

import numpy as np
from numba import int64

from .jit import Kernel, inline, pasted
from .machine import load_row, prefetch
from .simd import Vector, bits, lane, load, part, reinterpret, store
from .source import Reader, Source, read_row
from .structs import Ints, Ints2, Longs, Struct

MAX_FEATURES, BATCH_ROWS = 4, 128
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
    keys: Longs  # by number: the row's bits
    batch: Longs  # likewise, of the rows that are next
    codes: Longs


@inline
def _code(words: Vector) -> int:
    code = (lane(words, 0) >> 26 ^ lane(words, 0)) * _MIXER
    for j in range(1, MAX_FEATURES):
        code += (lane(words, j) >> 26 ^ lane(words, j)) * (_MIXER * (_MIXER >> 8 * j | 1))
    return code >> 36


@inline
def _find(hasher: Hasher, words: Vector, code: int, mask: int) -> int:
    """The slot that holds this row's number, or else the free one that should."""
    slot, slots = code & mask, hasher.slots
    while slots[slot] >= 0 and bits(
        words != load(hasher.keys, MAX_FEATURES * slots[slot], MAX_FEATURES)
    ):
        slot = slot + 1 & mask
    return slot


@pasted
def _rehash(hasher: Hasher, count: int, size: int) -> None:
    for slot in range(size):
        hasher.slots[slot] = -1
    for number in range(count):
        words = load(hasher.keys, MAX_FEATURES * number, MAX_FEATURES)
        hasher.slots[_find(hasher, words, _code(words), size - 1)] = number


@Kernel
def number_rows(job: Numbering, hasher: Hasher, chunk: int) -> None:
    """Only as much of the table is used as is needed, so that it stays in the cache."""
    slots, firsts, copies, source = hasher.slots, job.firsts[chunk], job.copies[chunk], job.source
    base, count, size = chunk * job.chunk_rows, int64(0), int64(0)
    stop, job.n_distinct[chunk] = min(base + job.chunk_rows, job.n_rows), -1
    for first in range(base, stop, BATCH_ROWS):
        if 8 * count >= size and size < len(slots):
            size = min(max(4 * size, 2**14), len(slots))
            _rehash(hasher, count, size)
        for r in range(min(BATCH_ROWS, stop - first)):
            prefetch(source.address + (first + r + 4 * BATCH_ROWS) * source.stride)
            row = read_row(source, hasher.reader.values, first + r)
            words = reinterpret(part(load_row(row, 0), 0, MAX_FEATURES), np.int64)
            store(hasher.batch, MAX_FEATURES * r, words)
            hasher.codes[r] = _code(words)
        for r in range(min(BATCH_ROWS, stop - first)):
            words = load(hasher.batch, MAX_FEATURES * r, MAX_FEATURES)
            slot = _find(hasher, words, hasher.codes[r], size - 1)
            if slots[slot] < 0:
                if count == len(firsts):
                    return
                store(hasher.keys, MAX_FEATURES * count, words)
                slots[slot], firsts[count], copies[count] = count, first + r - base, 0
                count += 1
            job.numbers[first + r] = slots[slot]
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
