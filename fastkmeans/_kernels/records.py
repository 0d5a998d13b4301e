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

from .jit import Kernel, inline
from .machine import WIDE, load_row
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
from .structs import Doubles, Floats, Floats2, Struct, aligned
from .target import HAS_VNNI

CLAMP = 2.0**40
WILD = 2.0**76  # a squared length from which a value may have been clamped

HEADER = 4
SQUARE, STEP, LOST = range(3)  # LOST is the length of what rounding to int8 lost

# Words whose products are summed in one go. Without VNNI the two sums are int16, each over half
# of a chunk's columns. By Cauchy-Schwarz they fit if that half is at most 181 steps long in both
# row and centre; rounding adds at most sqrt(32) / 2 to _HALF_LENGTH.
CHUNK = 8192 if HAS_VNNI else 16
_HALF_LENGTH = math.inf if HAS_VNNI else 178.0
_LANES = 16
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits


class Frame(Struct):
    origin: Doubles  # padded with zeros to a multiple of WIDE
    scale: float  # a power of two


class Quantizer(Struct):
    """A worker's float32 row on its way to becoming a record."""

    values: Floats  # padded with zeros to a multiple of 16
    is_center: bool


class Records(Struct):
    words: Floats2  # with a spare record at the end, into which `place_row` may run
    flat: Floats  # `words` again


def new_quantizer(n_features: int, is_center: bool) -> Quantizer:
    return Quantizer(values=aligned((padded(n_features, _LANES),)), is_center=is_center)


def new_records(count: int, width: int) -> Records:
    words = aligned((count + 1, width))
    return Records(words=words, flat=words.reshape(-1))


def record_width(n_features: int, quantized: bool, is_center: bool) -> int:
    """Words in a record, always a multiple of 4."""
    if not quantized:
        return HEADER * is_center + padded(n_features, 4)
    words = padded(n_features, _LANES) // 4
    return HEADER + words + is_center * padded(-(-words // CHUNK), 4)


@inline
def place(frame: Frame, row: Row, at: int) -> Vector:
    """WIDE values of `row` in the frame."""
    x = convert((load_row(row, at) - load(frame.origin, at, WIDE)) * frame.scale, np.float32)
    return maximum(minimum(x, CLAMP), -CLAMP)


@inline
def place_row(frame: Frame, row: Row, out: Floats) -> None:
    """Write `row` in the frame to `out`, which has room for a multiple of WIDE."""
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
        part = part + swap(part, 8)
        part = part + swap(part, 4)
        halves = maximum(halves, part + swap(part, 1))
    steps = maximum(peak * (1 / 126.9), root(halves) * (1 / _HALF_LENGTH))
    return largest(maximum(steps, 2.0**-60)), total(squares)


@Kernel
def quantize(quantizer: Quantizer, records: Records, index: int) -> None:
    """Write `quantizer.values` as the int8 record `index`."""
    values, record = quantizer.values, records.words[index]
    step, square = _step_for(values, quantizer.is_center)
    inverse, offset = np.float32(1) / step, 0 if quantizer.is_center else 128
    lost = splat(0, np.float32, _LANES)
    for j in range(0, len(values), _LANES):
        x = load(values, j, _LANES)
        rounded = fma(x, inverse, _ROUNDER)
        error = fma(rounded - _ROUNDER, -step, x)
        lost = fma(error, error, lost)
        as_bytes = convert(reinterpret(rounded, np.int32) + offset, np.uint8)
        store(record, HEADER + j // 4, reinterpret(as_bytes, np.float32))
    record[SQUARE], record[STEP], record[LOST] = square, step, math.sqrt(total(lost))
    if quantizer.is_center:
        _cancel_offset(values, inverse, record)


@inline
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
