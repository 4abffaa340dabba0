"""One level of a draft head in floats. compiler/lowering/draft_levels.py is its twin."""

from typing import NamedTuple

import numpy as np

from ...model.layer import Array, Arrays, rms_norm
from ...spec.activations import activate
from .weights import EPSILON

# A matrix's first size, relative to one that would keep its input's.
_FIRST_GAINS = {"enter": 0.5, "recur": 0.5, "embed": 0.5, "down": 0.3, "narrow": 0.1}


class Level(NamedTuple):
    state: Array  # normalised
    output: Array  # the rows' input
    inputs: Arrays  # of each matrix


def first_weights(shapes: dict[str, tuple[int, int]], random: np.random.Generator) -> Arrays:
    gains = {role: _FIRST_GAINS.get(role, 1) / shape[1] ** 0.5 for role, shape in shapes.items()}
    return {
        x: random.standard_normal(shapes[x], np.float32) * gains[x] for x in shapes if x != "rows"
    }


def run_level(w: Arrays, entry: str, before: Array, embedded: Array, kept: Array = 1) -> Level:
    """`entry` is the matrix that takes the state `before`. `kept` is the mask of dropout."""
    x = before @ w[entry].T + embedded @ w["embed"].T
    normed = rms_norm(x, 1, EPSILON)
    gated = activate("silu", normed @ w["gate"].T) * (normed @ w["up"].T) * kept
    state = rms_norm(x + gated @ w["down"].T, 1, EPSILON)
    inputs = {entry: before, "embed": embedded, "gate": normed, "up": normed}
    return Level(state, state @ w["narrow"].T, inputs | {"down": gated, "narrow": state})
