"""Choosing each node's experts, and weighing them. Twin of rtl/vector/router.py."""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import MAX_EXPERTS
from ..spec.numbers import ROUTE_BITS, ROUTE_FRACTION, SCORE_FRACTION, Reals, value_of
from ..spec.verify import WEIGHT_FRACTION
from ..support.jit import kernel, local
from .arithmetic import multiply, reciprocal, scale, to_fixed
from .program import Op
from .verify_arithmetic import weight

_ONE = 1 << ROUTE_FRACTION


@kernel
def route(op: Op, scratch: Reals, union: NDArray[np.bool_]) -> None:
    """For one node, whose experts join the `union`."""
    chosen, weights = local(MAX_EXPERTS, np.int8), local(MAX_EXPERTS, np.int64)
    for k in range(op.count):
        chosen[k], weights[k] = 0, to_fixed(scratch[op.ranks + k], ROUTE_BITS, ROUTE_FRACTION)
    peak = 0
    for place in range(op.chosen):
        best = 0
        for k in range(op.count):
            best = k if weights[k] > weights[best] else best
        peak = peak if place else weights[best]
        chosen[best], union[best], weights[best] = 1, True, -1 << ROUTE_BITS

    total = 0 if op.normalise else _ONE
    for k in range(op.count):
        score = to_fixed(scratch[op.source + k], ROUTE_BITS, ROUTE_FRACTION)
        weights[k] = min(max(score, 0), 2 * _ONE - 1)
        if op.softmax:
            power = weight(score - peak >> ROUTE_FRACTION - SCORE_FRACTION)
            weights[k] = power >> WEIGHT_FRACTION - ROUTE_FRACTION
        if op.normalise and (chosen[k] or op.among_all):
            total += weights[k]
    share = reciprocal(multiply(scale(total, -ROUTE_FRACTION), value_of(op.divisor << 8)))
    for k in range(op.count):
        scratch[op.source + k] = multiply(scale(weights[k] * chosen[k], -ROUTE_FRACTION), share)
