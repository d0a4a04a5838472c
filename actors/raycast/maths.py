"""Vector algebra and elementary functions on lanes."""

import math

import numpy as np

from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import (
    Lanes,
    Vec,
    floor,
    from_bits,
    largest,
    maximum,
    minimum,
    rsqrt,
    sqrt,
    to_bits,
    where,
    xyz,
)

TINY = 1e-20  # keeps a divisor from being zero
HUGE = 1e30  # farther than anything; also the distance of a miss

_EXPONENT_UNIT, _EXPONENT_BIAS = 2.0**23, 127.0  # of a float32


@inlined
def vec(array: np.ndarray) -> Vec:
    """The first three numbers of an array, in every lane."""
    return xyz(array[0], array[1], array[2])


@inlined
def put(array: np.ndarray, value: Vec) -> None:
    """The reverse of `vec`."""
    array[0], array[1], array[2] = largest(value.x), largest(value.y), largest(value.z)


@inlined
def dot(a: Vec, b: Vec) -> Lanes:
    return a.x * b.x + a.y * b.y + a.z * b.z


@inlined
def cross(a: Vec, b: Vec) -> Vec:
    return xyz(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@inlined
def length(a: Vec) -> Lanes:
    return sqrt(dot(a, a))


@inlined
def unit(a: Vec) -> Vec:
    return a * rsqrt(dot(a, a) + TINY)


@inlined
def reflect(a: Vec, normal: Vec) -> Vec:
    return a - normal * (2.0 * dot(a, normal))


@inlined
def clip(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN becomes `low`."""
    return minimum(maximum(value, low), high)


@inlined
def mix(a: Vec, b: Vec, fraction: Lanes) -> Vec:
    return a + (b - a) * fraction


@inlined
def _power_of_two(whole: Lanes) -> Lanes:
    return from_bits((whole + _EXPONENT_BIAS) * _EXPONENT_UNIT)


@inlined
def log2(value: Lanes) -> Lanes:
    """For positive values; the series of atanh on the mantissa, taken near 1 where it converges fastest."""
    exponent = floor(to_bits(value) * (1.0 / _EXPONENT_UNIT) - (_EXPONENT_BIAS - 0.5))
    scale = _power_of_two(exponent)
    ratio = (value - scale) / (value + scale)
    square = ratio * ratio
    return exponent + ratio * (2.88539 + square * (0.961797 + square * 0.577078))


@inlined
def power(base: Lanes, exponent: Lanes) -> Lanes:
    """For bases up to 1, to about four digits. Negative bases count as zero."""
    logarithm = maximum(log2(maximum(base, TINY)) * exponent, -40.0)
    whole = floor(logarithm + 0.5)
    rest = logarithm - whole
    return _power_of_two(whole) * (1.0 + rest * (0.693147 + rest * (0.240227 + rest * (0.055504 + rest * 0.009618))))


@inlined
def angle_of(x: Lanes, y: Lanes) -> Lanes:
    """atan2(y, x) in whole turns, to about five digits."""
    ratio = minimum(abs(x), abs(y)) / (maximum(abs(x), abs(y)) + TINY)
    square = ratio * ratio
    radians = ratio * (0.999866 + square * (-0.330299 + square * (0.180141 + square * (-0.085133 + square * 0.020835))))
    turns = radians * (1 / math.tau)
    turns = where(abs(y) > abs(x), 0.25 - turns, turns)
    turns = where(x < 0.0, 0.5 - turns, turns)
    return where(y < 0.0, -turns, turns)


@inlined
def _cos(turns: Lanes) -> Lanes:
    x = (0.25 - abs(turns - floor(turns + 0.5))) * math.tau  # within a right angle of zero, with the same sine
    square = x * x
    return x * (1.0 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880)))))


@inlined
def cos_sin(turns: Lanes) -> tuple[Lanes, Lanes]:
    return _cos(turns), _cos(turns - 0.25)
