"""Finding equal rows of few columns with a hash table."""

import numpy as np
from numba import int64

from .jit import Kernel, inline, pasted
from .machine import WIDE, load_words, prefetch, start_of, tail
from .simd import Vector, bits, convert, iota, load, reinterpret, store, total
from .source import Source, read_row
from .structs import Doubles, Ints, Ints2, Longs, Struct

MAX_FEATURES, BATCH_ROWS = 4, 128
KEY_WORDS = 2 * MAX_FEATURES
_MIXER = -0x61C8864680B583EB  # 2^64 over the golden ratio


class Numbering(Struct):
    """Each task numbers the distinct rows of one chunk, in the order of their first appearance."""

    source: Source
    n_rows: int
    chunk_rows: int
    numbers: Ints  # out, by row
    firsts: Ints2  # out, [chunk, number]: the row in the chunk
    copies: Ints2  # out, likewise
    n_distinct: Longs  # out, by chunk
    too_many: Longs  # out: 1 if some chunk is full; then all give up


class Hasher(Struct):
    slots: Ints  # a power of two, at least twice the numbers of a chunk
    keys: Ints  # by number: the row's bits
    codes: Longs  # by row of a batch
    decoded: Doubles  # likewise, if they cannot be read in place


@inline
def _code(words: Vector) -> int:
    pairs, place = reinterpret(words, np.int64), convert(iota(MAX_FEATURES), np.int64) + 1
    return total((pairs >> 26 ^ pairs) * ((place * _MIXER >> 23 ^ place) * _MIXER | 1)) >> 36


@inline
def _find(slots: Ints, keys: Ints, words: Vector, code: int, mask: int) -> int:
    """The slot that holds this row's number, or else the free one that should."""
    slot = code & mask
    while slots[slot] >= 0 and bits(words != load(keys, KEY_WORDS * slots[slot], KEY_WORDS)):
        slot = slot + 1 & mask
    return slot


@pasted
def _rehash(slots: Ints, keys: Ints, count: int, size: int) -> None:
    for slot in range(size):
        slots[slot] = -1
    for number in range(count):
        words = load(keys, KEY_WORDS * number, KEY_WORDS)
        slots[_find(slots, keys, words, _code(words), size - 1)] = number


@Kernel
def number_rows(job: Numbering, hasher: Hasher, chunk: int) -> None:
    """Only as much of the table is used as is needed, so that it stays in the cache."""
    slots, keys, codes, source = hasher.slots, hasher.keys, hasher.codes, job.source
    firsts, copies = job.firsts[chunk], job.copies[chunk]
    base, count, size = chunk * job.chunk_rows, int64(0), int64(0)
    stop = min(base + job.chunk_rows, job.n_rows)
    n_words = source.n_features * (1 if source.narrow and not source.decoder else 2)
    for first in range(base, stop, BATCH_ROWS):
        n_rows, numbers = min(BATCH_ROWS, stop - first), tail(job.numbers, first)
        if job.too_many[0]:
            return
        if 8 * count >= size and size < len(slots):
            size = min(max(4 * size, 2**14), len(slots))
            _rehash(slots, keys, count, size)
        address, stride = source.address + first * source.stride, source.stride
        if source.decoder:
            address, stride = start_of(hasher.decoded), 8 * WIDE
            for r in range(n_rows):
                read_row(source, tail(hasher.decoded, WIDE * r), first + r)
        for r in range(n_rows):
            prefetch(address + (r + 2 * BATCH_ROWS) * stride)
            codes[r] = _code(load_words(address + r * stride, n_words))
        for r in range(n_rows):
            words = load_words(address + r * stride, n_words)
            slot = _find(slots, keys, words, codes[r], size - 1)
            number = int64(slots[slot])
            if number < 0:
                if count == len(firsts):
                    job.too_many[0] = 1
                    return
                store(keys, KEY_WORDS * count, words)
                slots[slot], firsts[count], copies[count] = count, first + r - base, 0
                number, count = count, count + 1
            numbers[r] = number
            copies[number] += 1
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
