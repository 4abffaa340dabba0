"""Non-linear functions as piecewise-linear tables, shared by the golden model and the RTL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .numbers import Integers, Reals


@dataclass(frozen=True, kw_only=True)
class Curve:
    """y = base[i] + round(slope[i] * f / 2^fraction_bits), for an input whose bits are (i, f)."""

    index_bits: int
    fraction_bits: int
    # Takes the piece's number and the position within it, from 0 to 1. It may give several
    # tables end to end, and then the bits above i choose one.
    function: Callable[[Reals, float], Reals]
    lowest: int
    highest: int

    @cached_property
    def table(self) -> tuple[Integers, Integers]:
        """The bases and the slopes."""
        piece = np.arange(1 << self.index_bits, dtype=np.float64)
        start, middle, end = (self.function(piece, position) for position in (0.0, 0.5, 1.0))
        # Moving each chord halfway to the curve halves the worst error.
        shift = (middle - (start + end) / 2) / 2
        start, end = (
            np.clip(np.rint(y + shift), self.lowest, self.highest).astype(np.int64)
            for y in (start, end)
        )
        return start, end - start


def _significand(index_bits: int, fraction_bits: int, f: Callable[[Reals, float], Reals]) -> Curve:
    return Curve(
        index_bits=index_bits, fraction_bits=fraction_bits, function=f, lowest=32768, highest=65535
    )


# 2^x for 0 <= x < 1.
EXP2 = _significand(6, 6, lambda i, f: 2**15 * 2 ** ((i + f) / 64))
# 2 / m for a significand 1 <= m < 2.
RECIPROCAL = _significand(6, 9, lambda i, f: 2**16 / (1 + (i + f) / 64))
# 2 / sqrt(m), and in the upper half 2 / sqrt(2m), for odd exponents.
INVERSE_ROOT = _significand(
    7, 9, lambda i, f: 2**16 / np.sqrt((1 + (i % 64 + f) / 64) * (1 + i // 64))
)
# A quarter turn, scaled by 2^16. Inputs stand half a step in, so inverting the bits mirrors it.
SINE = Curve(
    index_bits=6,
    fraction_bits=10,
    function=lambda i, f: 2**16 * np.sin((i + f + 2**-11) * np.pi / 128),
    lowest=0,
    highest=2**16,
)
