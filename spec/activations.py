"""The FFN's activations. Each is x times a factor of x.

Most factors are sigmoids: they rise from 0 to 1, and s(-x) = 1 - s(x). One line of `SIGMOIDS`
gives such an activation to the readers, the float model, calibration, golden and the RTL.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .curves import Curve

Factor = Callable[[Any], Any]  # on the arrays of NumPy or JAX


def _logistic(x: Any) -> Any:
    return 0.5 + 0.5 * x.__array_namespace__().tanh(x / 2)


# By their names in transformers. Images name them by their places here, so new ones go last.
SIGMOIDS: dict[str, Factor] = {
    "silu": _logistic,
    "gelu_pytorch_tanh": lambda x: _logistic(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)),
}
ACTIVATIONS: dict[str, Factor] = {**SIGMOIDS, "relu2": lambda x: x * (x > 0)}
SYNONYMS = {"swish": "silu", "gelu_new": "gelu_pytorch_tanh"}


def activate(name: str, x: NDArray) -> NDArray:
    return x * ACTIVATIONS[name](x)


def _tails(piece: NDArray, position: float) -> NDArray:
    x = (piece + position) / 8
    return 2**17 * np.concatenate([sigmoid(-x) for sigmoid in SIGMOIDS.values()])


# Each sigmoid of -x, for 0 <= x < 16, scaled by 2^17.
TAILS = Curve(index_bits=7, fraction_bits=8, function=_tails, lowest=0, highest=2**16)
