"""Noise, scores and weights (see spec/verify.py). Twin of rtl/verify/arithmetic.py."""

import numpy as np

from ..spec.elementwise import Number, bits_of, real
from ..spec.numbers import FRACTION_BITS, SCORE_BITS, SCORE_FRACTION, Integers
from ..spec.verify import (
    GUMBEL,
    LOG2,
    LOG2_BITS,
    NOISE_BITS,
    OCTAVE_BITS,
    THREEFRY_PARITY,
    THREEFRY_ROTATIONS,
    THREEFRY_ROUNDS,
    UNIFORM_BITS,
    WEIGHT_FRACTION,
)
from ..support.jit import compiled, inlined
from .arithmetic import exp2, interpolate, multiply, table_of, to_fixed

_GUMBEL, _LOG2 = table_of(GUMBEL), table_of(LOG2)
_WORD = 2**32 - 1


@inlined
def threefry(a: Number, b: Number, key: tuple[int, int]) -> tuple[Number, Number]:
    """Of the counter (a, b)."""
    keys = key[0], key[1], key[0] ^ key[1] ^ THREEFRY_PARITY
    for number in range(THREEFRY_ROUNDS):
        if number % 4 == 0:
            injection = number // 4
            a, b = a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection & _WORD
        places, a = THREEFRY_ROTATIONS[number % 8], a + b & _WORD
        b = (b << places & _WORD | b >> 32 - places) ^ a
    return a, b


@inlined
def uniform(seed: Number, position: int, tokens: Number, purpose: int) -> Number:
    """32 random bits for each token."""
    return threefry(tokens, seed, (position, purpose + 0))[0]


@inlined
def gumbel(bits: Number) -> Number:
    """Gumbel noise, as a score, from uniform bits."""
    upper, distance = bits >> UNIFORM_BITS - 1, (bits << 1 | 1) & _WORD
    power, place = _split(distance, OCTAVE_BITS)
    octave = UNIFORM_BITS - 1 - power
    return interpolate(_GUMBEL, (upper * UNIFORM_BITS + octave) << OCTAVE_BITS | place)


@inlined
def score(logits: Number, inverse_temperature: float) -> Number:
    return to_fixed(multiply(logits, inverse_temperature), SCORE_BITS, SCORE_FRACTION)


@compiled
def best_with_noise(
    tokens: Integers, scores: Integers, seed: int, position: int, purpose: int
) -> int:
    """The place of the winner of Gumbel-max. The first of equals wins."""
    best, most = 0, -(1 << SCORE_BITS + 2)
    for k in range(len(tokens)):
        if scores[k] + (1 << NOISE_BITS) > most:
            noisy = scores[k] + gumbel(uniform(seed, position, tokens[k], purpose))
            best, most = (k, noisy) if noisy > most else (best, most)
    return best


@inlined
def weight(difference: Number) -> Number:
    """min(1, 2^difference)."""
    power = np.minimum(difference, 0)
    size = np.int64(1 << WEIGHT_FRACTION - FRACTION_BITS) * exp2(power & (1 << SCORE_FRACTION) - 1)
    return size >> np.minimum(-(power >> SCORE_FRACTION), 63)


def logarithm(weights: Integers) -> Integers:
    """The score of positive weights."""
    excess = np.where(weights >> 53, 11, 0)
    power, fraction = _split(weights >> excess, LOG2_BITS)
    return (power + excess - WEIGHT_FRACTION << SCORE_FRACTION) + interpolate(_LOG2, fraction)


@inlined
def _split(values: Number, keep: int) -> tuple[Number, Number]:
    """The place of each leading one, and the `keep` bits below it. They fit a float64."""
    bits = bits_of(real(values))
    return (bits >> 52) - 1023, bits >> 52 - keep & (1 << keep) - 1
