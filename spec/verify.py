"""The verifier's generator, number formats and tables, shared by the golden model and the RTL.

A score is a logit times the inverse temperature: the base-2 logarithm of a token's weight, in
the fixed-point format of attention scores. A weight is 2^x for a difference x <= 0 of scores.
"""

from enum import IntEnum

import numpy as np

from .curves import Curve
from .numbers import SCORE_FRACTION, Reals

# Threefry-2x32, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
THREEFRY_ROUNDS = 13
THREEFRY_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
THREEFRY_PARITY = 0x1BD1_1BDA
UNIFORM_BITS = 32

WEIGHT_FRACTION = 38
# Holds a weight of 1 for every token of the largest vocabulary.
TOTAL_BITS = WEIGHT_FRACTION + 19
# Top-p compares totals without so many low bits.
UNCOMPARED_BITS = 14
# A running total follows the best score so far in steps of this many bits. A rise of
# EMPTYING_STEPS or more leaves nothing of it.
TOTAL_STEP = 8
EMPTYING_STEPS = 7
STEP_MASK = (TOTAL_STEP << SCORE_FRACTION) - 1


class Purpose(IntEnum):
    """Part of the generator's key, so that the three kinds of draw are independent."""

    SAMPLE = 0
    ACCEPT = 1
    RESIDUAL = 2


# Bits below the leading one that place a uniform number within its octave.
OCTAVE_BITS = 12
NOISE_BITS = 18
_PIECES = 8


def _gumbel(piece: Reals, position: float) -> Reals:
    upper, octave = np.divmod(piece // _PIECES, UNIFORM_BITS)
    significand = 1 + (piece % _PIECES + position) / _PIECES
    distance = significand * 2 ** (-2 - octave)
    exponential = -np.where(upper, np.log1p(-distance), np.log(distance))
    return 2**SCORE_FRACTION * (5 - np.log2(exponential))


# 5 - log2(-ln u), as a score; the 5 keeps it positive. The input says which of 0 and 1 is nearer
# to u, then the octave of u's distance from it, then the place in that octave. So both tails
# are as fine as the middle.
GUMBEL = Curve(index_bits=9, fraction_bits=9, function=_gumbel, lowest=0, highest=2**NOISE_BITS - 1)

# log2(m) for a significand 1 <= m < 2, as a score.
LOG2 = Curve(
    index_bits=5,
    fraction_bits=9,
    function=lambda i, f: 2**SCORE_FRACTION * np.log2(1 + (i + f) / 32),
    lowest=0,
    highest=2**SCORE_FRACTION,
)
LOG2_BITS = LOG2.index_bits + LOG2.fraction_bits
