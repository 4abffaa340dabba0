"""What a `Layer` computes, in floats. compiler/lowering/program.py is the same as instructions.

The float model, calibration and a model's own text all run this, on JAX's arrays or NumPy's.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np

from ..spec.activations import activate
from .architecture import Architecture
from .weights import Layer, Matrix

Array = Any
Arrays = Mapping[str, Array]
# Queries go in blocks, each of which meets only the keys up to its own.
_LEAST_QUERIES, _MOST_BLOCKS = 128, 16


class LayerKind(NamedTuple):
    """All but its weights. Layers of one kind share their compiled code."""

    shape: Architecture
    window: int
    frequencies: tuple[float, ...]

    @classmethod
    def of(cls, shape: Architecture, index: int) -> Self:
        return cls(shape, shape.window(index), shape.frequencies(index))


def arrays_of(layer: Layer) -> dict[str, Array]:
    parts = {x.name: y for x in fields(layer) if (y := getattr(layer, x.name)) is not None}
    return {
        name: x.rows(0, x.shape[0]) if isinstance(x, Matrix) else x for name, x in parts.items()
    }


class FloatLayer:
    """Runs one window from its start. A subclass may watch its products, or give it a past."""

    def __init__(self, kind: LayerKind, weights: Arrays) -> None:
        self.kind, self.shape, self.weights = kind, kind.shape, weights

    def __call__(self, x: Array) -> Array:
        """The residual stream [token, hidden], after this layer."""
        for name, inner in (("attention", self._attention), ("ffn", self._ffn)):
            x = x + self._norm(inner(self._norm(x, f"{name}_norm")), f"{name}_post_norm")
        return x

    def multiply(self, role: str, x: Array) -> Array:
        return x @ self.weights[role].T

    def history(self, name: str, x: Array) -> Array:
        """The rows of all positions, given those of these tokens. Later ones may hold anything."""
        return x

    def positions(self, tokens: int) -> Array:
        return np.arange(tokens)

    def _attention(self, x: Array) -> Array:
        q, k, v = (self._heads(role, x) for role in "qkv")
        keys, values = self.history("keys", self._turn(k)), self.history("values", v)
        mixed = self._mix(self._turn(q), keys[:, :, 0], values[:, :, 0]).reshape(len(x), -1)
        return self.multiply("o", self._norm(mixed, "attention_sub_norm"))

    def _ffn(self, x: Array) -> Array:
        gated = activate(self.shape.activation, self.multiply("gate", x)) * self.multiply("up", x)
        return self.multiply("down", self._norm(gated, "ffn_sub_norm"))

    def _heads(self, role: str, x: Array) -> Array:
        """[token, KV head, head of its group, element]"""
        y = self._norm(self.multiply(role, x) + self.weights.get(f"{role}_bias", 0), f"{role}_norm")
        return y.reshape(len(x), self.shape.kv_heads, -1, self.shape.head_size)

    def _turn(self, x: Array) -> Array:
        xp, positions = x.__array_namespace__(), self.positions(len(x))
        angles = positions[:, None, None, None] * np.array(self.kind.frequencies)
        own = angles.__array_namespace__()  # NumPy's are float64
        cos, sin = own.cos(angles).astype(x.dtype), own.sin(angles).astype(x.dtype)
        low, high = xp.split(x, 2, axis=-1)
        return xp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)

    def _mix(self, queries: Array, keys: Array, values: Array) -> Array:
        xp, positions, blocks = queries.__array_namespace__(), self.positions(len(queries)), []
        queries = queries.transpose(1, 2, 0, 3) * self.shape.head_size**-0.5
        keys, values = (x.transpose(1, 0, 2)[:, None] for x in (keys, values))
        step, past = (
            max(_LEAST_QUERIES, len(positions) // _MOST_BLOCKS),
            keys.shape[2] - len(positions),
        )
        for start in range(0, len(positions), step):
            own, end = slice(start, start + step), min(past + start + step, keys.shape[2])
            ages = positions[own, None] - np.arange(end)
            seen = (ages >= 0) & (ages < (self.kind.window or end))
            scores = xp.where(seen, queries[:, :, own] @ keys[:, :, :end].mT, -np.inf)
            blocks.append(softmax(scores) @ values[:, :, :end])
        return xp.concatenate(blocks, axis=2).transpose(2, 0, 1, 3)

    def _norm(self, x: Array, name: str) -> Array:
        """Of each run of as many elements as there are gains, if the layer has them."""
        if (gain := self.weights.get(name)) is None:
            return x
        return rms_norm(x.reshape(-1, len(gain)), gain, self.shape.norm_eps).reshape(x.shape)


def rms_norm(x: Array, gain: Array, epsilon: float) -> Array:
    return x * ((x * x).mean(axis=-1, keepdims=True) + epsilon) ** -0.5 * gain


def softmax(scores: Array) -> Array:
    weights = scores.__array_namespace__().exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
