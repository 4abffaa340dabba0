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

from .elementwise import Number, bits_of, choose, clamp, from_bits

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
# Pages of values are chosen by scores with so many bits of fraction.
PAGE_FRACTION = 4
# Sums of squares keep their exponent in steps of this many bits.
SQUARE_STEP = 8
# Magnitude bits of an element that enters the Hadamard transform.
ROTATION_BITS = 17
# RoPE angles in turns, and the sigmoid's argument below 16.
PHASE_BITS = 18
SIGMOID_FRACTION = 11
# A shortlist compares logits by so many of their top bits.
RANK_BITS = 18
# A router ranks and weighs experts in fixed point.
ROUTE_BITS, ROUTE_FRACTION = 27, 17

_DROPPED = 52 - FRACTION_BITS
_REBIAS = 1023 - EXPONENT_BIAS << 52


def round_float(values: Number) -> Number:
    """Round to the nearest 24-bit float."""
    rounded = from_bits(bits_of(values) + (1 << _DROPPED - 1) & -(1 << _DROPPED))
    return choose(np.abs(rounded) < FLOAT_MIN, 0.0, clamp(rounded, -FLOAT_MAX, FLOAT_MAX))


def word_of(value: Number) -> Number:
    """A float as it lies in memory."""
    bits = bits_of(value)
    return choose(value == 0, 0, bits >> 32 & 1 << 31 | bits - _REBIAS >> 29 & (1 << 31) - 1)


def value_of(word: Number) -> Number:
    size = from_bits(((word & 0x7FFF_FF00) << 29) + _REBIAS | (word & 1 << 31) << 32)
    return choose(word & 0x7F80_0000 == 0, 0.0, size)


def to_words(values: ArrayLike) -> NDArray[np.uint32]:
    return word_of(round_float(values)).astype(np.uint32)


def from_words(words: ArrayLike) -> Reals:
    return value_of(np.asarray(words, np.int64))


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
