"""Rows and centres in the low precision that the tile works in.

Both are first shifted and scaled into the `Frame`, rounded to float32 and clamped to a box. The
clamp never lengthens a distance, so lower bounds hold for wild values too, and NaN becomes wild.

A record is an array of 32-bit words:

    float32 row      x
    int8 row         HEADER, then x / step + 128 as bytes
    float32 centre   HEADER, then -2 c
    int8 centre      HEADER, then c / step as signed bytes, then one word per chunk that cancels
                     the rows' offset of 128
"""

import math

import numpy as np

from .jit import Kernel, inline, pasted
from .machine import WIDE, load_narrow_row, load_row, tail
from .simd import (
    Vector,
    convert,
    fma,
    lane,
    largest,
    load,
    magnitude,
    maximum,
    minimum,
    reinterpret,
    root,
    splat,
    store,
    swap,
    total,
)
from .source import Row, padded
from .structs import Doubles, Floats, Floats2, Longs, Struct, aligned
from .target import HAS_VNNI

CLAMP = 2.0**40
WILD = 2.0**76  # a squared length from which a value may have been clamped

HEADER = 4
SQUARE, STEP, LOST = range(3)  # LOST is the length of what rounding to int8 lost

# Words whose products are summed in one go. Without VNNI the two sums are int16, each over half
# of a chunk's columns. By Cauchy-Schwarz they fit if that half is at most 181 steps long in both
# row and centre; rounding adds at most sqrt(32) / 2 to _HALF_LENGTH.
CHUNK = 8192 if HAS_VNNI else 16
_HALF_LENGTH = 178.0
_LANES = 16
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits


class Frame(Struct):
    """The origin is repeated for as many rows as are placed at once, then padded with zeros."""

    origin: Doubles
    scale: float  # a power of two
    offsets: Floats  # -origin * scale; empty unless float32 holds these and the scale exactly
    n_rows: int


class Quantizer(Struct):
    """A worker's float32 rows on their way to becoming records."""

    rows: Floats2  # padded with zeros to a multiple of 16 columns
    flat: Floats  # `rows` again
    first: Longs  # [0] is the record that the first of them becomes
    is_center: bool


class Records(Struct):
    words: Floats2  # then spare records, into which `place_row` and `transpose` may run
    flat: Floats  # `words` again


def new_frame(origin: np.ndarray, scale: float, exact_in_float32: bool, n_rows: int = 1) -> Frame:
    size = n_rows * len(origin)
    frame = Frame(origin=np.zeros(padded(size, _LANES)), scale=scale, n_rows=n_rows)
    frame.origin[:size].reshape(n_rows, -1)[:] = origin
    if exact_in_float32:
        frame.offsets = (frame.origin * -scale).astype(np.float32)
    return frame


def staged_rows(n_features: int) -> int:
    """How many rows are converted in one go; they should stay in the first-level cache."""
    return min(max(2048 // n_features, 1), 32)


def new_quantizer(n_features: int, n_rows: int, is_center: bool) -> Quantizer:
    rows = aligned((n_rows, padded(n_features, _LANES)))
    return Quantizer(
        rows=rows, flat=rows.reshape(-1), first=aligned((1,), np.int64), is_center=is_center
    )


def new_records(count: int, width: int) -> Records:
    words = aligned((count + -(-_LANES // width), width))
    return Records(words=words, flat=words.reshape(-1))


def record_width(n_features: int, quantized: bool, is_center: bool) -> int:
    if not quantized:
        return HEADER + padded(n_features, 4) if is_center else n_features
    words = padded(n_features, _LANES) // 4
    return HEADER + words + is_center * padded(-(-words // CHUNK), 4)


@inline
def place(frame: Frame, row: Row, at: int) -> Vector:
    """WIDE values of `row` in the frame."""
    x = convert((load_row(row, at) - load(frame.origin, at, WIDE)) * frame.scale, np.float32)
    return maximum(minimum(x, CLAMP), -CLAMP)


@inline
def place_row(frame: Frame, row: Row, out: Floats) -> None:
    """Write `row` in the frame to `out`, which has room for a multiple of 16.

    Only float32 data has float32 rows, and its origin is a float32: both ways round just once.
    """
    if row[2] and len(frame.offsets):
        for j in range(0, row[1], _LANES):
            x = fma(load_narrow_row(row, j), frame.scale, load(frame.offsets, j, _LANES))
            store(out, j, maximum(minimum(x, CLAMP), -CLAMP))
    else:
        for j in range(0, row[1], WIDE):
            store(out, j, place(frame, row, j))


@inline
def _step_for(values: Floats, is_center: bool) -> tuple[float, float]:
    """The finest step at which `dot_bytes` cannot overflow, and the squared length."""
    zero = splat(0, np.float32, _LANES)
    peak = halves = squares = zero
    for chunk in range(0, len(values), 4 * CHUNK):
        part = zero
        for j in range(chunk, min(chunk + 4 * CHUNK, len(values)), _LANES):
            x = magnitude(load(values, j, _LANES))
            part = fma(x, x, part)
            peak = maximum(peak, x + swap(x, 1) if is_center and not HAS_VNNI else x)
        squares = squares + part
        if not HAS_VNNI:
            part = part + swap(part, 8)
            part = part + swap(part, 4)
            halves = maximum(halves, part + swap(part, 1))
    steps = peak * (1 / 126.9)
    if not HAS_VNNI:
        steps = maximum(steps, root(halves) * (1 / _HALF_LENGTH))
    return largest(maximum(steps, 2.0**-60)), total(squares)


@Kernel
def quantize(quantizer: Quantizer, records: Records, count: int) -> None:
    """Write the first `count` of the quantizer's rows as int8 records."""
    rows, words = quantizer.rows, tail(records.words, quantizer.first[0])
    for r in range(count):  # two short loops overlap their rows better than one long one
        words[r, STEP], words[r, SQUARE] = _step_for(rows[r], quantizer.is_center)
    for r in range(count):
        values, record, step = rows[r], words[r], words[r, STEP]
        inverse, offset = np.float32(1) / step, 0 if quantizer.is_center else 128
        lost = splat(0, np.float32, _LANES)
        for j in range(0, len(values), _LANES):
            x = load(values, j, _LANES)
            rounded = fma(x, inverse, _ROUNDER)
            error = fma(rounded - _ROUNDER, -step, x)
            lost = fma(error, error, lost)
            as_bytes = convert(reinterpret(rounded, np.int32) + offset, np.uint8)
            store(record, HEADER + (j >> 2), reinterpret(as_bytes, np.float32))
        record[LOST] = math.sqrt(total(lost))
        if quantizer.is_center:
            _cancel_offset(values, inverse, record)


@pasted
def _cancel_offset(values: Floats, inverse: float, record: Floats) -> None:
    for chunk in range(0, len(values), 4 * CHUNK):
        sums = splat(0, np.float32, 4)
        for j in range(chunk, min(chunk + 4 * CHUNK, len(values)), 4):
            sums = sums + (fma(load(values, j, 4), inverse, _ROUNDER) - _ROUNDER)
        sums = (sums + swap(sums, 1)) * -128
        low, high = np.int64(lane(sums, 0)), np.int64(lane(sums, 2))
        word = splat(low + high if HAS_VNNI else (low & 0xFFFF) | high << 16, np.int32, 1)
        at = HEADER + len(values) // 4 + chunk // (4 * CHUNK)
        store(record, at, reinterpret(word, np.float32))
