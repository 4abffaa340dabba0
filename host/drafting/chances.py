"""From evidence to chances: a small network, and a softmax over the offers and "none of them"."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...support.jit import kernel, local
from .evidence import COLUMNS, HIDDEN, SHARED, Node

# Rows of HIDDEN: one for each column of evidence and each shared one, then these three.
BIAS, OUTPUT, OFFSET, ROWS = range(COLUMNS + SHARED, COLUMNS + SHARED + 4)
WEIGHTS_FILE = Path(__file__).with_name("chances.npy")  # scripts/fit_auto.py writes it
Weights = NDArray[np.float32]
# The offset follows how predictable the present text is, so it moves fastest.
_OFFSET_RATE, _RATE = 0.05, 0.002


@cache
def first_weights() -> Weights:
    return np.load(WEIGHTS_FILE).astype(np.float32)


@kernel
def weigh(node: Node, weights: Weights) -> None:
    start, total = local(HIDDEN, np.float32), 1.0
    for n in range(HIDDEN):
        start[n] = weights[BIAS, n]
    _add_rows(start, node.shared, weights[COLUMNS:])
    hidden = local(HIDDEN, np.float32)
    for k in range(node.count):
        for n in range(HIDDEN):
            hidden[n] = start[n]
        _add_rows(hidden, node.evidence[k], weights)
        for n in range(HIDDEN):
            node.hidden[k, n] = max(hidden[n], np.float32(0))
            hidden[n] = node.hidden[k, n] * weights[OUTPUT, n]
        node.chances[k] = math.exp(min(hidden.sum() + weights[OFFSET, 0], 30.0))
        total += node.chances[k]
    for k in range(node.count):
        node.chances[k] /= total


@kernel
def _add_rows(sums: Weights, factors: Weights, rows: Weights) -> None:
    for row in range(len(factors)):
        factor = factors[row]
        if factor:
            for n in range(HIDDEN):
                sums[n] += factor * rows[row, n]


@kernel
def learn(node: Node, token: int, weights: Weights) -> None:
    """From every new token, so the chances follow the running acceptance."""
    for k in range(node.count):
        error = (node.offers[k] == token) - abs(node.chances[k])
        weights[OFFSET, 0] += _OFFSET_RATE * error
        for n in range(HIDDEN):
            weights[OUTPUT, n] += np.float32(_RATE * error) * node.hidden[k, n]
