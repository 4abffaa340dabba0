"""Noise, scores and weights (see spec/verify.py). Twin of rtl/verify/arithmetic.py."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..spec.curves import EXP2
from ..spec.numbers import FRACTION_BITS, SCORE_BITS, SCORE_FRACTION, Integers, Reals
from ..spec.verify import (
    GUMBEL,
    LOG2,
    LOG2_BITS,
    OCTAVE_BITS,
    THREEFRY_PARITY,
    THREEFRY_ROTATIONS,
    THREEFRY_ROUNDS,
    UNIFORM_BITS,
    WEIGHT_FRACTION,
    Purpose,
)
from .arithmetic import multiply, to_fixed

Words = NDArray[np.uint32]


def threefry(counter: tuple[ArrayLike, ArrayLike], key: tuple[int, int]) -> tuple[Words, Words]:
    keys = (*key, key[0] ^ key[1] ^ THREEFRY_PARITY)
    a, b = (np.array(x, np.uint32, ndmin=1) for x in np.broadcast_arrays(*counter))
    for number in range(THREEFRY_ROUNDS):
        if number % 4 == 0:
            injection = number // 4
            a += keys[injection % 3]
            b += (keys[(injection + 1) % 3] + injection) % 2**32
        places = THREEFRY_ROTATIONS[number % 8]
        a += b
        b[:] = (b << places | b >> 32 - places) ^ a
    return a, b


def uniform(seed: ArrayLike, position: int, tokens: ArrayLike, purpose: Purpose) -> Integers:
    """32 random bits for each token."""
    return threefry((tokens, seed), (position, int(purpose)))[0].astype(np.int64)


def gumbel(bits: Integers) -> Integers:
    """Gumbel noise, as a score, from uniform bits."""
    upper, distance = bits >> UNIFORM_BITS - 1, (bits << 1 | 1) % 2**UNIFORM_BITS
    power, place = _split(distance, OCTAVE_BITS)
    octave = UNIFORM_BITS - 1 - power
    return GUMBEL.values[(upper * UNIFORM_BITS + octave) << OCTAVE_BITS | place]


def score(logits: Reals, inverse_temperature: float) -> Integers:
    return to_fixed(multiply(logits, inverse_temperature), SCORE_BITS, SCORE_FRACTION)


def weight(difference: Integers) -> Integers:
    """min(1, 2^difference)."""
    whole, fraction = np.divmod(np.minimum(difference, 0), 1 << SCORE_FRACTION)
    return EXP2.values[fraction] << WEIGHT_FRACTION - FRACTION_BITS >> np.minimum(-whole, 63)


def logarithm(weights: Integers) -> Integers:
    """The score of positive weights."""
    power, fraction = _split(weights, LOG2_BITS)
    return (power - WEIGHT_FRACTION << SCORE_FRACTION) + LOG2.values[fraction]


def _split(values: Integers, keep: int) -> tuple[Integers, Integers]:
    """The place of each leading one, and the `keep` bits below it."""
    power = np.frexp(values)[1].astype(np.int64) - 1
    power -= values >> power == 0  # converting to a float may have rounded up
    return power, (values << 62 - power >> 62 - keep) - (1 << keep)
