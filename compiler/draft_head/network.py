"""One level of a draft head in floats, with its backward pass. program.py is its twin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.layer import rms_norm
from ...spec.numbers import Floats
from .weights import EPSILON

Weights = dict[str, Floats]
_ONE = np.ones(1, np.float32)
# A matrix's first size, relative to one that would keep its input's.
_FIRST_GAINS = {"enter": 0.5, "recur": 0.5, "embed": 0.5, "down": 0.3, "narrow": 0.1}


class Level(NamedTuple):
    state: NDArray  # normalised
    output: NDArray  # the rows' input
    inputs: dict[str, NDArray]  # of each matrix
    # From the gradients of those two, adds up the weights' and returns that of the state before.
    backward: Callable[[NDArray | int, NDArray, Weights], NDArray]


def first_weights(shapes: dict[str, tuple[int, int]], random: np.random.Generator) -> Weights:
    return {
        role: random.standard_normal(shape, np.float32)
        * (_FIRST_GAINS.get(role, 1) / shape[1] ** 0.5)
        for role, shape in shapes.items()
        if role != "rows"
    }


def run_level(
    w: Weights, entry: str, before: NDArray, embedded: NDArray, kept: NDArray | int = 1
) -> Level:
    """`entry` is the matrix that takes the state `before`. `kept` is the mask of dropout."""
    x = before @ w[entry].T + embedded @ w["embed"].T
    normed, norm_back = rms_norm(x, _ONE, EPSILON)
    gate, up = normed @ w["gate"].T, normed @ w["up"].T
    logistic = 0.5 + 0.5 * np.tanh(0.5 * gate)
    share = logistic * kept
    gated = gate * share * up
    state, state_back = rms_norm(x + gated @ w["down"].T, _ONE, EPSILON)
    inputs = {entry: before, "embed": embedded, "gate": normed, "up": normed}
    inputs |= {"down": gated, "narrow": state}

    def backward(of_state: NDArray | int, of_output: NDArray, sums: Weights) -> NDArray:
        of_fed = state_back(of_state + of_output @ w["narrow"])
        of_gated = of_fed @ w["down"] * share
        of_gate, of_up = of_gated * up * (1 + gate * (1 - logistic)), of_gated * gate
        of_x = of_fed + norm_back(of_gate @ w["gate"] + of_up @ w["up"])
        outputs = {entry: of_x, "embed": of_x, "gate": of_gate, "up": of_up}
        for role, gradient in (outputs | {"down": of_fed, "narrow": of_output}).items():
            sums[role] += gradient.T @ inputs[role]
        return of_x @ w[entry]

    return Level(state, state @ w["narrow"].T, inputs, backward)
