"""Scalar arithmetic of the hardware, element by element. Twin of rtl/lib/arithmetic.py."""

import numpy as np
from numpy.typing import ArrayLike

from ..spec.activations import TAILS
from ..spec.curves import INVERSE_ROOT, RECIPROCAL, SINE
from ..spec.numbers import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    PHASE_BITS,
    SIGMOID_FRACTION,
    Integers,
    Reals,
    round_float,
)

_ONE = 1 << FRACTION_BITS
_POWERS = np.ldexp(1.0, np.r_[0:513, -512:0])  # a negative index counts from the end


def multiply(a: Reals, b: Reals | float) -> Reals:
    return round_float(a * b)


def add(a: Reals, b: Reals | float) -> Reals:
    return round_float(a + b)


def scale(values: ArrayLike, exponent: ArrayLike) -> Reals:
    """values * 2^exponent as a float, for integers or floats."""
    power = np.minimum(np.maximum(exponent, -512), 512)
    return round_float(np.asarray(values, np.float64) * _POWERS[power])


def to_fixed(x: Reals, width: int, fraction: int = 0) -> Integers:
    """Round to a signed fixed-point number, ties away from zero, saturating symmetrically."""
    magnitude = np.minimum(np.floor(np.abs(x) * 2.0**fraction + 0.5), 2 ** (width - 1) - 1)
    return np.copysign(magnitude, x).astype(np.int64)


def exponent_of(x: Reals) -> Integers:
    """Biased, and 0 for zero."""
    return np.maximum((np.abs(x).view(np.int64) >> 52) - (1023 - EXPONENT_BIAS), 0)


def fields(x: Reals) -> tuple[Integers, Integers]:
    """The biased exponent and the 16-bit significand. Both are 0 for zero."""
    raw = np.abs(x).view(np.int64) >> 52 - FRACTION_BITS
    exponent = np.maximum((raw >> FRACTION_BITS) - (1023 - EXPONENT_BIAS), 0)
    return exponent, (raw & _ONE - 1 | _ONE) * (exponent > 0)


def reciprocal(x: Reals) -> Reals:
    """1 / |x|. Zero counts as 2^-127."""
    exponent, significand = fields(x)
    return scale(RECIPROCAL.values[significand & _ONE - 1], EXPONENT_BIAS - 16 - exponent)


def inverse_root(x: Reals) -> Reals:
    """1 / sqrt(|x|). Zero counts as 2^-127."""
    exponent, significand = fields(x)
    power = exponent - EXPONENT_BIAS
    return scale(INVERSE_ROOT.values[significand % _ONE + power % 2 * _ONE], -16 - power // 2)


def sigmoid(x: Reals, which: int = 0) -> Reals:
    """One of `SIGMOIDS`."""
    tail = TAILS.values[which << 15 | to_fixed(np.abs(x), 16, SIGMOID_FRACTION)]
    return scale(np.where(x < 0, tail, (1 << 17) - tail), -17)


def sine(phase: Integers) -> Reals:
    """The sine of phase / 2^PHASE_BITS turns."""
    quarter = 1 << PHASE_BITS - 2
    angle = np.where(phase & quarter, ~phase, phase) % quarter
    return scale(np.where(phase & 2 * quarter, -1, 1) * SINE.values[angle], -16)
