"""Vector algebra and elementary functions on lanes."""

import numpy as np

from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import Lanes, Vec, floor, from_bits, largest, maximum, minimum, sqrt, to_bits, xyz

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
    return a * (1.0 / sqrt(dot(a, a) + TINY))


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
def power(base: Lanes, exponent: float) -> Lanes:
    """For bases up to 1, to about four digits. Negative bases count as zero."""
    logarithm = maximum(log2(maximum(base, TINY)) * exponent, -40.0)
    whole = floor(logarithm + 0.5)
    rest = logarithm - whole
    return _power_of_two(whole) * (1.0 + rest * (0.693147 + rest * (0.240227 + rest * (0.055504 + rest * 0.009618))))
