"""The few steps that NumPy and compiled code spell differently.

Arithmetic that is written with these and with operators serves both whole arrays and the single
numbers of golden's kernels. golden/spelling.py has the other spelling.
"""

from typing import Any

import numpy as np

Number = Any  # one number, or an array of them


def real(x: Number) -> Number:
    return np.asarray(x, np.float64)


def whole(x: Number) -> Number:
    """Rounded toward zero. It must fit 32 bits."""
    return np.asarray(x).astype(np.int64)


def bits_of(x: Number) -> Number:
    """Of a float64."""
    return real(x).view(np.int64)


def from_bits(x: Number) -> Number:
    return np.asarray(x, np.int64).view(np.float64)


def choose(condition: Number, if_so: Number, if_not: Number) -> Number:
    return np.where(condition, if_so, if_not)


def clamp(x: Number, low: Number, high: Number) -> Number:
    return np.minimum(np.maximum(x, low), high)
