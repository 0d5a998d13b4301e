"""Rows and centres in the low precision that the tile works in.

Both are first shifted and scaled into the `Frame`, rounded to float32 and clamped to a box. The
clamp never lengthens a distance, so lower bounds hold for wild values too, and NaN becomes wild.

A record's words are then float32 values, or else bytes of x / step + 128. Its four *terms* carry
what the tile's error bound needs; `tile` derives that.
"""

import math

import numpy as np
from numba import int64

from .jit import Kernel, inline, pasted
from .machine import opaque, prefetch, tail
from .rowwise import (
    interleave,
    load_each,
    load_rows,
    repeat,
    row_maxima,
    row_totals,
    store_rows,
    stretch,
    take_addresses,
)
from .simd import (
    Vector,
    bits,
    convert,
    fma,
    load,
    magnitude,
    maximum,
    minimum,
    reinterpret,
    root,
    splat,
    store,
    swap,
    where,
    zeros_like,
)
from .source import padded
from .structs import Doubles, Floats, Floats2, Longs, Struct, aligned
from .target import HAS_VNNI, LANES, ROWS, VECTOR

CLAMP = 2.0**40
WILD = 2.0**76  # a squared length from which a value may have been clamped

# The terms: |x|^2 less its rounding error; the step; the step times the slack; and half that
# error over the first term, which is infinite for a wild record.
SQUARE, STEP, SLACK, ERROR = range(4)

# Stage.state: N_ROWS addresses from FIRST_ROW on become the records from FIRST_RECORD on, while the
# rows AHEAD of them are prefetched. NARROW says that they hold float32. WILD_SEEN is an output.
FIRST_ROW, N_ROWS, FIRST_RECORD, AHEAD, NARROW, WILD_SEEN = range(6)

# Words whose products are summed in one go. Without VNNI the two sums are int16, each over half
# of a chunk's columns. By Cauchy-Schwarz they fit if that half is at most 181 steps long in both
# row and centre; rounding adds at most sqrt(32) / 2 to _HALF_LENGTH.
CHUNK = 8192 if HAS_VNNI else 16
_HALF_LENGTH = 178.0
_STAGED, _HALF_VECTOR = ROWS * VECTOR, VECTOR // 2
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits


class Frame(Struct):
    origin: Doubles  # padded with zeros to a multiple of 16
    scale: float  # a power of two
    offsets: Floats  # -origin * scale; empty unless float32 holds these and the scale exactly


class Records(Struct):
    words: Floats2  # with spare records up to a whole tile
    flat: Floats  # `words` again
    terms: Floats
    step: int  # from the terms of one record to those of the next


class Stage(Struct):
    """A worker's rows on their way to becoming records."""

    n_features: int
    addresses: Longs  # of the rows; the last is repeated up to a whole tile
    state: Longs
    values: Floats2  # int8 only: the rows in the frame
    flat: Floats  # `values` again
    sums: Floats2  # three by row
    is_center: bool
    rounding: float
    usual_loss: float  # in steps: the length of what rounding to bytes typically loses
    longest: float  # in steps: no record is longer


def rounding(n_features: int, quantized: bool) -> float:
    """The relative error of a float32 distance; int8 sums the lengths in at least 8 lanes."""
    terms = n_features / 8 + 40 if quantized else 3 * n_features + 10
    return float(np.expm1(terms * 2.0**-24))


def quantization(n_features: int) -> dict[str, float]:
    longest = 127.0 if HAS_VNNI else min(127, _HALF_LENGTH * math.sqrt(2 / min(n_features, 32)))
    lost = math.sqrt(n_features / 12)
    return {"usual_loss": lost, "longest": (longest + 1) * math.sqrt(n_features)}


def new_frame(origin: np.ndarray, scale: float, exact_in_float32: bool) -> Frame:
    frame = Frame(origin=np.zeros(padded(len(origin), 16)), scale=scale)
    frame.origin[: len(origin)] = origin
    if exact_in_float32:
        frame.offsets = (frame.origin * -scale).astype(np.float32)
    return frame


def new_stage(n_features: int, n_rows: int, quantized: bool, is_center: bool) -> Stage:
    """It takes as many rows in one go as stay in the first-level cache."""
    n_staged = LANES if is_center else padded(min(2048 // n_features + 1, 64), ROWS)
    values = aligned((n_staged, padded(n_features, VECTOR) * quantized))
    return Stage(
        n_features=n_features,
        addresses=aligned((n_rows,), np.int64),
        state=aligned((8,), np.int64),
        values=values,
        flat=values.ravel(),
        sums=aligned((3, n_staged)),
        is_center=is_center,
        rounding=rounding(n_features, quantized),
        **quantization(n_features),
    )


def record_width(n_features: int, quantized: bool) -> int:
    return padded(n_features, VECTOR) // 4 + 4 if quantized else padded(n_features, VECTOR)


def new_records(count: int, n_features: int, quantized: bool) -> Records:
    """An int8 record ends with its terms, so that one fetch brings both."""
    width = record_width(n_features, quantized)
    words = aligned((padded(count, ROWS) + ROWS, width), make=np.empty)
    flat = words.ravel()
    terms, step = (flat[width - 4 :], width) if quantized else (aligned((4 * len(words),)), 4)
    return Records(words=words, flat=flat, terms=terms, step=step)


@inline
def _clamp(x: Vector) -> Vector:
    return maximum(minimum(x, CLAMP), -CLAMP)


@inline
def place(frame: Frame, x: Vector, origin: Vector) -> Vector:
    """Float64 values in the frame, given that part of its origin."""
    return _clamp(convert((x - origin) * frame.scale, np.float32))


@inline
def _prefetch_tile(addresses: Longs, offset: int) -> None:
    for row in range(ROWS):
        prefetch(addresses[row] + offset)


@inline
def _place_tile(frame: Frame, stage: Stage, r: int, out: Floats, width: int) -> Vector:
    """Write ROWS rows in the frame, `width` apart, and return their squared lengths.

    Only float32 data has float32 rows, and its origin is a float32: both ways round just once.
    """
    state, sums, j = stage.state, splat(0, np.float32, _STAGED), int64(0)
    addresses, narrow = tail(stage.addresses, state[FIRST_ROW] + r), state[NARROW]
    rows, later = take_addresses(addresses), tail(addresses, state[AHEAD])
    while True:
        left = stage.n_features - j
        if narrow:
            _prefetch_tile(later, 4 * j)
            x = load_each(rows, j, left, np.float32)
            if len(frame.offsets):
                x = _clamp(fma(x, frame.scale, repeat(load(frame.offsets, j, VECTOR))))
            else:
                x = place(frame, convert(x, np.float64), repeat(load(frame.origin, j, VECTOR)))
        else:
            _prefetch_tile(later, 8 * j)
            if VECTOR > 8 and left > 8:
                _prefetch_tile(later, 8 * j + 64)
            origin = repeat(load(frame.origin, j, VECTOR))
            x = place(frame, load_each(rows, j, left, np.float64), origin)
        store_rows(out, j, width, x)
        sums, j = fma(x, x, sums), opaque(j + VECTOR)
        if j >= stage.n_features:
            _prefetch_tile(later, stage.n_features * (4 if narrow else 8) - 1)
            squares = row_totals(sums, ROWS)
            state[WILD_SEEN] |= bits(squares >= WILD)
            return squares


@inline
def terms_of(relative_error: float, squares: Vector, step: Vector, slack: Vector) -> Vector:
    error = where(
        squares < WILD, splat(relative_error / (2 - 2 * relative_error), np.float32, ROWS), np.inf
    )
    return interleave(squares * (1 - relative_error), step, step * slack, error)


@Kernel
def record_floats(frame: Frame, stage: Stage, records: Records) -> None:
    first, width, count = stage.state[FIRST_RECORD], len(records.words[0]), stage.state[N_ROWS]
    for r in range(0, count, ROWS):
        squares = _place_tile(frame, stage, r, tail(records.flat, (first + r) * width), width)
        terms = terms_of(stage.rounding, squares, zeros_like(squares), zeros_like(squares))
        store(records.terms, 4 * (first + r), terms)


@pasted
def _steps(stage: Stage, values: Floats, width: int) -> Vector:
    """The finest steps at which `dot_bytes` cannot overflow."""
    peak = halves = splat(0, np.float32, _STAGED)
    for chunk in range(0, width, 4 * CHUNK):
        part = zeros_like(peak)
        for j in range(chunk, min(chunk + 4 * CHUNK, width), VECTOR):
            x = magnitude(load_rows(values, j, width, VECTOR))
            part = fma(x, x, part)
            peak = maximum(peak, x + swap(x, 1) if not HAS_VNNI and stage.is_center else x)
        part = part + swap(part, _HALF_VECTOR)
        part = part + swap(part, 4) if VECTOR > 8 else part
        halves = maximum(halves, part + swap(part, 1))
    steps = row_maxima(peak, ROWS) * (1 / 126.9)
    if not HAS_VNNI:
        steps = maximum(steps, root(row_maxima(halves, ROWS)) * (1 / _HALF_LENGTH))
    return maximum(steps, 2.0**-40)


@Kernel
def record_bytes(frame: Frame, stage: Stage, records: Records) -> None:
    """Three short loops overlap their rows better than one long one."""
    width, size, count = len(stage.values[0]), len(records.words[0]), stage.state[N_ROWS]
    start, steps, squares, losses = (
        stage.state[FIRST_RECORD] * size,
        stage.sums[0],
        stage.sums[1],
        stage.sums[2],
    )
    for r in range(0, count, ROWS):
        values = tail(stage.flat, r * width)
        store(squares, r, _place_tile(frame, stage, r, values, width))
        store(steps, r, _steps(stage, values, width))
    for r in range(0, count, ROWS):
        factors = stretch(splat(1, np.float32, ROWS) / load(steps, r, ROWS), VECTOR)
        sums, rounder = zeros_like(factors), splat(_ROUNDER + 128, np.float32, _STAGED)
        for j in range(0, width, VECTOR):
            x = load_rows(stage.flat, r * width + j, width, VECTOR)
            rounded = fma(x, factors, rounder)
            error = fma(x, factors, rounder - rounded)
            sums = fma(error, error, sums)
            words = reinterpret(convert(reinterpret(rounded, np.int32), np.uint8), np.float32)
            store_rows(records.flat, start + r * size + (j >> 2), size, words)
        store(losses, r, row_totals(sums, ROWS))
    for r in range(0, count, ROWS):
        step, square = load(steps, r, ROWS), load(squares, r, ROWS)
        lost = root(load(losses, r, ROWS)) * 1.001
        length = fma(root(square) / step, 1.001, lost)
        slack = fma(maximum(lost - stage.usual_loss, 0), stage.longest, length * stage.usual_loss)
        slack = slack + (_ROUNDER + 1) - _ROUNDER  # a whole number, and no smaller
        store_rows(
            records.terms, start + r * size, size, terms_of(stage.rounding, square, step, slack)
        )
