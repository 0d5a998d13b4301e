"""What the tile says of a distance, and why that holds.

A *key* is a lower bound on a squared distance in the frame, as float32 bits whose lowest 8 are
replaced by the centre's place in its run. Keys are compared as integers, so one minimum finds both
the best bound and its centre. A negative bound sorts below every positive one and counts as 0.

The bound. Let u = 2^-24, and let x and c be a row and a centre in the frame. Rounding both to
float32 changes |x - c|^2 by at most 4u (|x|^2 + |c|^2), the sums |x|^2, |c|^2 and -2 x.c err
by at most 3 d u (|x|^2 + |c|^2) together, and the last additions by 4u (|x|^2 + |c|^2).
`rounding(d)` exceeds their sum; UNDERFLOW covers subnormal numbers.

With integer records, count x and c in their own steps. Then x = x' + p and c = c' + q, where x'.c'
is exact and the lengths of p and q are known. With any e, and L above every length,

    |x.c - x'.c'| = |p.c + x'.q| <= |p| |c| + |x'| |q| <= slack(x) + slack(c),
    slack(x) = e (|x| + |p|) + L max(|p| - e, 0).

For bytes, e is the usual loss, which makes that nearly tight. For int16 it is the largest possible.

The key is the computed distance less these errors. Adding them twice gives an upper bound.
"""

import numpy as np

from .blocks import SLACK, SQUARE, STEP
from .jit import inline
from .records import WILD
from .simd import Vector, fma, load, maximum, minimum, part, reinterpret, root, where
from .structs import Floats
from .target import LANES

RUN = 256
NO_KEY = 0x7E000000  # above every key, and finite as a float
NEVER = 2.0**126  # the SQUARE of a lane that only fills a block; its keys exceed NO_KEY
UNDERFLOW = 2.0**-110
UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # round a bound outward across a few float32 operations


@inline
def lower_bound(key: Vector) -> Vector:
    return reinterpret(maximum(key, 0) & -RUN, np.float32)


@inline
def distance_below(key: Vector) -> Vector:
    return root(lower_bound(key)) * DOWN


@inline
def key_limit(upper: Vector) -> Vector:
    """The largest key of a centre that may be within this squared distance."""
    return minimum(reinterpret(upper, np.int32) | RUN - 1, NO_KEY - 1)


@inline
def upper_bound(key: Vector, terms: Floats, centers: Vector, rounding: float) -> Vector:
    """For a block's keys, given its terms and their centres'. It is infinite if either is wild."""
    squares = load(terms, SQUARE * LANES, LANES) + part(centers, SQUARE, LANES)
    steps = load(terms, STEP * LANES, LANES) * part(centers, STEP, LANES)
    slack = load(terms, SLACK * LANES, LANES) + part(centers, SLACK, LANES)
    # The squares are stored less their rounding r; r (1/2 + r) >= r / (2 - 2r) while r <= 1/2.
    error = fma(squares, rounding * (0.5 + rounding), fma(steps, slack, UNDERFLOW))
    return where(squares < WILD / 2, fma(error, 4.004, lower_bound(key) * (1 + 2.0**-14)), np.inf)
