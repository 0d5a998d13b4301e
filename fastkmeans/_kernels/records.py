"""Rows and centres in the low precision that the tile works in.

Both are first shifted and scaled into the `Frame`, rounded to float32 and clamped to a box. The
clamp never lengthens a distance, so lower bounds hold for wild values too, and NaN becomes wild.

A record is a row of 32-bit words that hold values of some number of *bits*:

    32  float32 values
    16  int16 values of x / step; then |x|^2, from which the step follows
     8  bytes of x / step + 128; then the slack that `keys` defines, the step and |x|^2
"""

import math

import numpy as np
from numba import int64

from .buffers import aligned, padded, paged_empty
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
    zeros_like,
)
from .structs import Doubles, Floats, Floats2, Longs, Struct
from .target import HAS_VNNI, LANES, ROWS, VECTOR

CLAMP = 2.0**40
WILD = 2.0**76  # a squared length from which a value may have been clamped

# Stage.state: N_ROWS addresses from FIRST_ROW on become the records from FIRST_RECORD on, while the
# rows AHEAD of them are prefetched. NARROW says that they hold float32.
FIRST_ROW, N_ROWS, FIRST_RECORD, AHEAD, NARROW = range(5)

# Words whose products are summed in one go. Without VNNI the two sums are int16, each over half
# of a chunk's columns. By Cauchy-Schwarz they fit if that half is at most 181 steps long in both
# row and centre; rounding adds at most sqrt(32) / 2 to _HALF_LENGTH.
CHUNK = 8192 if HAS_VNNI else 16
_HALF_LENGTH = 178.0
SHORT_LENGTH = 32000.0  # of an int16 record, in steps; so a dot product fits an int32
_STAGED, _HALF_VECTOR = ROWS * VECTOR, VECTOR // 2
_FINEST_STEP = 2.0**-40
_NO_OFFSETS = np.zeros(0, np.float32)
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits


class Frame(Struct):
    origin: Doubles  # padded with zeros to a multiple of 16
    scale: float  # a power of two
    offsets: Floats  # -origin * scale; empty unless float32 holds these and the scale exactly


class Records(Struct):
    words: Floats2  # with spare records up to a whole tile
    flat: Floats  # `words` again


class Stage(Struct):
    """A worker's rows on their way to becoming records."""

    n_features: int
    addresses: Longs  # of the rows; the last is repeated up to a whole tile
    state: Longs
    values: Floats2  # integers only: the rows in the frame
    flat: Floats  # `values` again
    sums: Floats2  # three by row
    is_center: bool
    usual_loss: float  # in steps: the length of what rounding to bytes typically loses
    longest: float  # in steps: no record is longer


def rounding(n_features: int, bits: int) -> float:
    """The relative error of a float32 distance; integers sum the lengths in 64 / bits lanes."""
    terms = n_features * bits / 64 + 40 if bits < 32 else 3 * n_features + 10
    return float(np.expm1(terms * 2.0**-24))


def quantization(n_features: int) -> dict[str, float]:
    longest = 127.0 if HAS_VNNI else min(127, _HALF_LENGTH * math.sqrt(2 / min(n_features, 32)))
    lost = math.sqrt(n_features / 12)
    return {"usual_loss": lost, "longest": (longest + 1) * math.sqrt(n_features)}


def short_slack(n_features: int) -> int:
    """The slack of an int16 record, as if every value lost half a step."""
    lost = math.sqrt(n_features) / 2
    return math.ceil(lost * (1.001 * SHORT_LENGTH + lost))


def new_frame(origin: np.ndarray, scale: float, exact_in_float32: bool) -> Frame:
    frame = Frame(origin=np.zeros(padded(len(origin), 16)), scale=scale)
    frame.origin[: len(origin)] = origin
    frame.offsets = (frame.origin * -scale).astype(np.float32) if exact_in_float32 else _NO_OFFSETS
    return frame


def new_stage(n_features: int, n_rows: int, bits: int, is_center: bool) -> Stage:
    """It takes as many rows in one go as stay in the first-level cache."""
    n_staged = LANES if is_center else padded(min(2048 // n_features + 1, 64), ROWS)
    values = aligned((n_staged, padded(n_features, VECTOR) * (bits < 32)))
    return Stage(
        n_features=n_features,
        addresses=aligned((n_rows,), np.int64),
        state=aligned((8,), np.int64),
        values=values,
        flat=values.ravel(),
        sums=aligned((3, n_staged)),
        is_center=is_center,
        **quantization(n_features),
    )


def record_width(n_features: int, bits: int) -> int:
    values = padded(n_features, VECTOR) * bits // 32
    return {8: values + 4, 16: max(values, (n_features + 3) // 2), 32: values}[bits]


def new_records(count: int, n_features: int, bits: int) -> Records:
    words = paged_empty((padded(count, ROWS) + ROWS, record_width(n_features, bits)))
    return Records(words=words, flat=words.ravel())


@inline
def _clamp(x: Vector) -> Vector:
    return maximum(minimum(x, CLAMP), -CLAMP)


@inline
def _place(frame: Frame, x: Vector, origin: Vector) -> Vector:
    """Float64 values in the frame, given that part of its origin."""
    return _clamp(convert((x - origin) * frame.scale, np.float32))


@inline
def prefetch_tile(addresses: Longs, offset: int) -> None:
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
            prefetch_tile(later, 4 * j)
            x = load_each(rows, j, left, np.float32)
            if len(frame.offsets):
                x = _clamp(fma(x, frame.scale, repeat(load(frame.offsets, j, VECTOR), ROWS)))
            else:
                x = _place(
                    frame, convert(x, np.float64), repeat(load(frame.origin, j, VECTOR), ROWS)
                )
        else:
            prefetch_tile(later, 8 * j)
            if VECTOR > 8 and left > 8:
                prefetch_tile(later, 8 * j + 64)
            origin = repeat(load(frame.origin, j, VECTOR), ROWS)
            x = _place(frame, load_each(rows, j, left, np.float64), origin)
        store_rows(out, j, width, x)
        sums, j = fma(x, x, sums), opaque(j + VECTOR)
        if j >= stage.n_features:
            prefetch_tile(later, stage.n_features * (4 if narrow else 8) - 1)
            return row_totals(sums, ROWS)


@Kernel
def record_floats(frame: Frame, stage: Stage, records: Records) -> None:
    first, width = stage.state[FIRST_RECORD], len(records.words[0])
    for r in range(0, stage.state[N_ROWS], ROWS):
        _place_tile(frame, stage, r, tail(records.flat, (first + r) * width), width)


@inline
def short_step(squares: Vector) -> Vector:
    return maximum(root(squares) * (1 / SHORT_LENGTH), _FINEST_STEP)


@inline
def _factors(steps: Vector) -> Vector:
    return stretch(splat(1, np.float32, ROWS) / steps, VECTOR)


@Kernel
def record_shorts(frame: Frame, stage: Stage, records: Records) -> None:
    width, size, count = len(stage.values[0]), len(records.words[0]), stage.state[N_ROWS]
    out, squares = tail(records.flat, stage.state[FIRST_RECORD] * size), stage.sums[0]
    for r in range(0, count, ROWS):
        store(squares, r, _place_tile(frame, stage, r, tail(stage.flat, r * width), width))
    for r in range(0, count, ROWS):
        factors = _factors(short_step(load(squares, r, ROWS)))
        for j in range(0, width, VECTOR):
            rounded = fma(load_rows(stage.flat, r * width + j, width, VECTOR), factors, ROUNDER)
            words = reinterpret(convert(reinterpret(rounded, np.int32), np.int16), np.float32)
            store_rows(out, r * size + (j >> 1), size, words)
        store_rows(out, r * size + size - 1, size, load(squares, r, ROWS))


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
    return maximum(steps, _FINEST_STEP)


@Kernel
def record_bytes(frame: Frame, stage: Stage, records: Records) -> None:
    """Three short loops overlap their rows better than one long one."""
    width, size, count = len(stage.values[0]), len(records.words[0]), stage.state[N_ROWS]
    start = stage.state[FIRST_RECORD] * size
    steps, squares, losses = stage.sums[0], stage.sums[1], stage.sums[2]
    for r in range(0, count, ROWS):
        values = tail(stage.flat, r * width)
        store(squares, r, _place_tile(frame, stage, r, values, width))
        store(steps, r, _steps(stage, values, width))
    for r in range(0, count, ROWS):
        factors = _factors(load(steps, r, ROWS))
        sums, rounder = zeros_like(factors), splat(ROUNDER + 128, np.float32, _STAGED)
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
        slack = slack + (ROUNDER + 1) - ROUNDER  # a whole number, and no smaller
        terms = interleave(slack, slack, step, square)
        store_rows(records.flat, start + (r + 1) * size - 4, size, terms)
