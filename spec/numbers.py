"""The number formats.

A float has 24 bits: a sign, an 8-bit exponent and a 15-bit fraction, which are the top 24 bits
of an IEEE float32. Its 16-bit significand fits one 18x18 multiplier. Results round to nearest,
ties away from zero, then flush to +0 or saturate: there are no subnormals, infinities or NaNs.
In memory a float takes a 32-bit word and reads as a float32.

Python holds these floats as float64, in which their products and sums round correctly.
"""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Reals = NDArray[np.float64]
Integers = NDArray[np.int64]

FLOAT_BITS = 24
FRACTION_BITS = 15
EXPONENT_BIAS = 127
FLOAT_MIN = 2.0**-126
FLOAT_MAX = (2 - 2.0**-FRACTION_BITS) * 2.0**127

# Attention scores are base-2 logarithms in fixed point.
SCORE_BITS = 28
SCORE_FRACTION = 12
# Sums of squares keep their exponent in steps of this many bits.
SQUARE_STEP = 8
# Magnitude bits of an element that enters the Hadamard transform.
ROTATION_BITS = 17
# RoPE angles in turns, and the sigmoid's argument below 16.
PHASE_BITS = 18
SIGMOID_FRACTION = 11
# A shortlist compares logits by so many of their top bits.
RANK_BITS = 18

# The golden model rounds thousands of short vectors a pass. NumPy takes arrays faster than numbers.
_HALF, _KEPT = np.array(1 << 51 - FRACTION_BITS), np.array(-(1 << 52 - FRACTION_BITS))
_WORD_KEPT, _WORD_EXPONENT = np.array(0xFFFF_FF00, np.uint32), np.array(0x7F80_0000, np.uint32)


def round_float(values: ArrayLike) -> Reals:
    """Round to the nearest 24-bit float."""
    raw = np.asarray(values, np.float64).view(np.int64)
    rounded = np.asarray((raw + _HALF) & _KEPT).view(np.float64)
    magnitude = np.abs(rounded).ravel()
    if magnitude.size:
        # argmin and argmax start several times faster than min and max.
        if not magnitude[magnitude.argmin()] >= FLOAT_MIN:
            rounded[np.abs(rounded) < FLOAT_MIN] = 0.0
        if magnitude[magnitude.argmax()] > FLOAT_MAX:
            np.clip(rounded, -FLOAT_MAX, FLOAT_MAX, out=rounded)
    return rounded


def to_words(values: ArrayLike) -> NDArray[np.uint32]:
    """Floats as they lie in memory."""
    return round_float(values).astype(np.float32).view(np.uint32)


def from_words(words: ArrayLike) -> Reals:
    raw = np.asarray(words)
    if raw.dtype == np.uint32 and raw.ndim and raw.size:
        exponents = (raw & _WORD_EXPONENT).ravel()
        if exponents[exponents.argmin()] and exponents[exponents.argmax()] != _WORD_EXPONENT:
            return (raw & _WORD_KEPT).view(np.float32).astype(np.float64)  # all are normal numbers
    raw = raw.astype(np.int64)
    exponent = raw >> 23 & 0xFF
    significand = (raw >> 8 & (1 << FRACTION_BITS) - 1) + (1 << FRACTION_BITS)
    signed = np.where(exponent == 0, 0, np.where(raw >> 31 & 1, -significand, significand))
    return np.ldexp(signed.astype(np.float64), exponent - EXPONENT_BIAS - FRACTION_BITS)


def float_bits(value: float) -> int:
    """One float as the 24 bits of a signal or an instruction field."""
    return int(to_words(value)) >> 8


@lru_cache(maxsize=1024)
def float_value(encoded: int) -> float:
    return float(from_words(encoded << 8))


@cache
def hadamard(order: int) -> Reals:
    """Sylvester's symmetric matrix of ±1, with 2^order rows."""
    if order == 0:
        return np.ones((1, 1))
    half = hadamard(order - 1)
    return np.block([[half, half], [half, -half]])
