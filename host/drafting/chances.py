"""From evidence to chances: a small network, and a softmax over the offers and "none of them"."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from ...support.jit import kernel, local, primitive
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
    _add_rows(weights[BIAS], node.shared[:], weights[COLUMNS:], start)
    for k in range(node.count):
        hidden, score = node.hidden[k], weights[OFFSET, 0]
        _add_rows(start, node.evidence[k], weights, hidden)
        for n in range(HIDDEN):
            score += max(hidden[n], np.float32(0)) * weights[OUTPUT, n]
        node.chances[k] = math.exp(min(score, np.float32(30)))
        total += node.chances[k]
    for k in range(node.count):
        node.chances[k] /= total


@primitive
def _add_rows(typing: Any, start: Any, factors: Any, rows: Any, out: Any) -> Any:
    """start + factors @ rows. In a plain loop, LLVM would take one float at a time."""
    kinds, vector = (start, factors, rows, out), ir.VectorType(ir.FloatType(), HIDDEN)

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        arrays = [
            context.make_array(x)(context, builder, y) for x, y in zip(kinds, given, strict=True)
        ]
        first, _, matrix, last = (builder.bitcast(x.data, vector.as_pointer()) for x in arrays)
        sums, index = (
            cgutils.alloca_once_value(builder, builder.load(first, align=4)),
            ir.IntType(32),
        )
        with cgutils.for_range(builder, arrays[1].nitems) as loop:
            factor = builder.load(builder.gep(arrays[1].data, [loop.index]))
            one = builder.insert_element(vector(None), factor, index(0))
            every = builder.shuffle_vector(one, one, ir.VectorType(index, HIDDEN)(None))
            row = builder.load(builder.gep(matrix, [loop.index]), align=4)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(every, row)), sums)
        builder.store(builder.load(sums), last, align=4)

    return types.void(*kinds), write


@kernel
def learn(node: Node, token: int, weights: Weights) -> None:
    """From every new token, so the chances follow the running acceptance."""
    for k in range(node.count):
        error = (node.offers[k] == token) - abs(node.chances[k])
        weights[OFFSET, 0] += _OFFSET_RATE * error
        for n in range(HIDDEN):
            weights[OUTPUT, n] += np.float32(_RATE * error) * max(node.hidden[k, n], np.float32(0))
