"""A trained draft head in floats. compiler/lowering/draft_levels.py is its twin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model.layer import Array, Arrays, rms_norm, softmax
from ...spec.activations import activate
from .sizes import EPSILON, SHARPNESS, Sizes

# A matrix's first size, relative to one that would keep its input's.
_FIRST_GAINS = {"enter": 0.5, "recur": 0.5, "embed": 0.5, "down": 0.3, "narrow": 0.1}
_FIRST_GAINS |= {"tap.0": 0.2, "tap.1": 0.2, "o": 0.3, "query": 0.5, "cache": 0.5}


class Context(NamedTuple):
    fused: Array  # [position, state]: what the model thought there
    keys: Array  # [head, position, element]
    values: Array


def first_weights(sizes: Sizes, random: np.random.Generator) -> Arrays:
    weights = {
        role: random.standard_normal(shape, np.float32)
        * (_FIRST_GAINS.get(role, 1) / shape[1] ** 0.5)
        for role, shape in sizes.shapes.items()
        if role != "rows"
    }
    if sizes.width:  # a token starts by looking for itself
        weights["query_token"] = weights["cache_token"][: sizes.width].copy()
    return weights


class Network:
    """Its inputs are normalised, and hold one window. A subclass may watch its products."""

    def __init__(self, weights: Arrays, head_size: int) -> None:
        self.weights, self._head_size = weights, head_size

    def multiply(self, role: str, x: Array) -> Array:
        return x @ self.weights[role].T

    def read(self, states: Sequence[Array], embedded: Array) -> Context:
        """`states` are those of the tapped layers, and `embedded` is each position's own token."""
        fused = self.multiply("enter", states[-1])
        for index, state in enumerate(states[:-1]):
            fused = fused + self.multiply(f"tap.{index}", state)
        if "cache" not in self.weights:
            return Context(fused, None, None)
        both = self.multiply("cache", _unit(fused)) + self.multiply("cache_token", embedded)
        keys, values = fused.__array_namespace__().split(self._heads(both), 2)
        return Context(fused, _unit(keys), values)

    def level(
        self, start: Array, embedded: Array, context: Context, seen: Array, kept: Array = 1
    ) -> tuple[Array, Array]:
        """The new state, normalised, and the rows' input.

        `start` is a row of `fused`, or the product of "recur" and the last level's state. `seen`
        is the mask of attention, and `kept` that of dropout.
        """
        x = start + self.multiply("embed", embedded)
        if context.keys is not None:
            queries = self.multiply("query", _unit(x)) + self.multiply("query_token", embedded)
            scores = _unit(self._heads(queries)) * (SHARPNESS / self._head_size) @ context.keys.mT
            mixed = softmax(x.__array_namespace__().where(seen, scores, -np.inf)) @ context.values
            x = x + self.multiply("o", mixed.swapaxes(0, 1).reshape(len(x), -1))
        gated = activate("silu", self.multiply("gate", _unit(x))) * self.multiply("up", _unit(x))
        state = _unit(x + self.multiply("down", gated * kept))
        return state, self.multiply("narrow", state)

    def _heads(self, x: Array) -> Array:
        return x.reshape(len(x), -1, self._head_size).swapaxes(0, 1)


def _unit(x: Array) -> Array:
    return rms_norm(x, 1, EPSILON)
