"""Scalar arithmetic of the hardware, element by element. Twin of rtl/lib/arithmetic.py."""

import numpy as np

from ..spec import curves
from ..spec.activations import TAILS
from ..spec.elementwise import Number, bits_of, choose, clamp, from_bits, real, whole
from ..spec.numbers import EXPONENT_BIAS, FRACTION_BITS, PHASE_BITS, SIGMOID_FRACTION, round_float
from ..support.jit import inlined
from . import spelling  # noqa: F401

_ONE = 1 << FRACTION_BITS
Table = tuple[Number, Number, int]


def table_of(curve: curves.Curve) -> Table:
    base, slope = curve.table
    return base.astype(np.int32), slope.astype(np.int32), curve.fraction_bits


_EXP2, _RECIPROCAL, _INVERSE_ROOT, _SINE, _TAILS = map(
    table_of, (curves.EXP2, curves.RECIPROCAL, curves.INVERSE_ROOT, curves.SINE, TAILS)
)


@inlined
def interpolate(table: Table, x: Number) -> Number:
    base, slope, bits = table
    piece = np.uint32(x >> bits)
    return base[piece] + (whole(slope[piece] * (x & (1 << bits) - 1) + (1 << bits - 1)) >> bits)


@inlined
def multiply(a: Number, b: Number) -> Number:
    return round_float(a * b)


@inlined
def add(a: Number, b: Number) -> Number:
    return round_float(a + b)


@inlined
def power_of_two(exponent: Number) -> Number:
    return from_bits(clamp(exponent, -512, 512) + 1023 << 52)


@inlined
def scale(values: Number, exponent: Number) -> Number:
    """values * 2^exponent as a float, for integers or floats."""
    return round_float(real(values) * power_of_two(exponent))


@inlined
def to_fixed(x: Number, width: int, fraction: int) -> Number:
    """Round to a signed fixed-point number, ties away from zero, saturating symmetrically."""
    limit = real((1 << width - 1) - 1)
    return whole(clamp(x * (1 << fraction) + np.copysign(0.5, x), -limit, limit))


@inlined
def exponent_of(x: Number) -> Number:
    """Biased, and 0 for zero."""
    return choose(x == 0, 0, (bits_of(x) >> 52 & 2047) - (1023 - EXPONENT_BIAS))


@inlined
def significand_of(x: Number) -> Number:
    """Of 16 bits, and 0 for zero."""
    return choose(x == 0, 0, bits_of(x) >> 52 - FRACTION_BITS & _ONE - 1 | _ONE)


@inlined
def exp2(fraction: Number) -> Number:
    """The significand of 2^fraction, for the fraction of a score."""
    return interpolate(_EXP2, fraction)


@inlined
def reciprocal(x: Number) -> Number:
    """1 / |x|. Zero counts as 2^-127."""
    inverse = interpolate(_RECIPROCAL, significand_of(x) & _ONE - 1)
    return scale(inverse, EXPONENT_BIAS - 16 - exponent_of(x))


@inlined
def inverse_root(x: Number) -> Number:
    """1 / sqrt(|x|). Zero counts as 2^-127."""
    power = exponent_of(x) - EXPONENT_BIAS
    root = interpolate(_INVERSE_ROOT, (significand_of(x) & _ONE - 1) + (power & 1) * _ONE)
    return scale(root, -16 - (power >> 1))


@inlined
def sigmoid(x: Number, which: Number) -> Number:
    """One of `SIGMOIDS`."""
    tail = interpolate(_TAILS, which << 15 | to_fixed(np.abs(x), 16, SIGMOID_FRACTION))
    return scale(whole(choose(x < 0, tail, (1 << 17) - tail)), -17)


@inlined
def sine(phase: Number) -> Number:
    """The sine of phase / 2^PHASE_BITS turns."""
    quarter = 1 << PHASE_BITS - 2
    size = interpolate(_SINE, choose(phase & quarter != 0, ~phase, phase) & quarter - 1)
    return scale(choose(phase & 2 * quarter != 0, -size, size), -16)
