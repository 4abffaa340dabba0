"""What a `Layer` computes, in floats. compiler/lowering/program.py is the same as instructions.

The float model, calibration and a model's own text all run this, on JAX's arrays or NumPy's.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..spec.activations import SIGMOIDS, activate
from .architecture import FFN_ROLES, L2_EPSILON, Architecture, Mixture, expert_role
from .weights import Layer, Matrix

Array = Any
Arrays = Mapping[str, Array]
# Queries go in blocks, each of which meets only the keys up to its own.
_LEAST_QUERIES, _MOST_BLOCKS = 128, 16


class LayerKind(NamedTuple):
    """All but its weights. Layers of one kind share their compiled code."""

    shape: Architecture
    mixer: str
    window: int
    frequencies: tuple[float, ...]

    @classmethod
    def of(cls, shape: Architecture, index: int) -> Self:
        return cls(shape, shape.blocks[index].mixer, shape.window(index), shape.frequencies(index))


def arrays_of(layer: Layer) -> dict[str, Array]:
    parts = layer.parts.items()
    return {name: x.rows(0, x.shape[0]) if isinstance(x, Matrix) else x for name, x in parts}


class FloatLayer:
    """Runs one window from its start. A subclass may watch its products, or give it a past."""

    def __init__(self, kind: LayerKind, weights: Arrays) -> None:
        self.kind, self.shape, self.weights = kind, kind.shape, weights

    def __call__(self, x: Array) -> Array:
        """The residual stream [token, hidden], after this layer."""
        parts = ("attention", getattr(self, f"_{self.kind.mixer}")), ("ffn", self._ffn)
        for name, inner in parts[: 1 + bool(self.shape.ffn)]:
            x = x + self._norm(inner(self._norm(x, f"{name}_norm")), f"{name}_post_norm")
        return x

    def multiply(self, role: str, x: Array) -> Array:
        return x @ self.weights[role].T

    def history(self, name: str, x: Array) -> Array:
        """The rows of all positions, given those of these tokens. Later ones may hold anything."""
        return x

    def positions(self, tokens: int) -> Array:
        return np.arange(tokens)

    def carried(self, name: str, start: Array) -> Array:
        """A state as the earlier tokens left it."""
        return start

    def carry(self, name: str, state: Array) -> None:
        """It is that after these tokens."""

    def _attention(self, x: Array) -> Array:
        q, k, v = (self._heads(role, x) for role in "qkv")
        keys, values = self.history("keys", self._turn(k)), self.history("values", v)
        mixed = self._mix(self._turn(q), keys[:, :, 0], values[:, :, 0]).reshape(len(x), -1)
        if self.shape.attention_gate:
            gates = SIGMOIDS["silu"](self.multiply("g", x))
            mixed = (mixed.reshape(*gates.shape, -1) * gates[..., None]).reshape(len(x), -1)
        return self.multiply("o", self._norm(mixed, "attention_sub_norm"))

    def _conv(self, x: Array) -> Array:
        mixed = self._convolve(self.multiply("mix_gate", x) * self.multiply("mix", x))
        return self.multiply("o", mixed * self.multiply("g", x))

    def _delta(self, x: Array) -> Array:
        queries, keys, values, _, decays = self._state_inputs(x)
        queries, keys = (
            y * ((y * y).sum(-1, keepdims=True) + L2_EPSILON) ** -0.5 for y in (queries, keys)
        )
        strengths = SIGMOIDS["silu"](self.multiply("strength", x))
        mixed = self._recur(queries * self.shape.key_size**-0.5, keys, values, decays, strengths)
        gates = activate("silu", self.multiply("g", x))
        return self.multiply("o", self._norm(mixed, "state_norm").reshape(len(x), -1) * gates)

    def _mamba(self, x: Array) -> Array:
        queries, keys, values, steps, decays = self._state_inputs(x)
        mixed = (
            self._recur(queries, keys, values, decays, steps)
            + self.weights["skip"][:, None] * values
        )
        gated = mixed.reshape(len(x), -1) * activate("silu", self.multiply("g", x))
        groups, gains = self.shape.key_heads, self.weights["state_norm"]
        normed = rms_norm(
            gated.reshape(len(x), groups, -1), gains.reshape(groups, -1), self.shape.norm_eps
        )
        return self.multiply("o", normed.reshape(len(x), -1))

    def _convolve(self, x: Array) -> Array:
        xp, earlier = x.__array_namespace__(), self.shape.taps - 1
        padded = xp.concatenate(
            [self.carried("inputs", xp.zeros((earlier, x.shape[1]), x.dtype)), x]
        )
        self.carry("inputs", padded[-earlier:])
        taps = self.weights["taps"].reshape(x.shape[1], -1)
        return sum(taps[:, age] * padded[earlier - age :][: len(x)] for age in range(earlier + 1))

    def _state_inputs(self, x: Array) -> tuple[Array, ...]:
        """Queries, keys, values, steps and decays, each by token and value head."""
        shape, weights, xp = self.shape, self.weights, x.__array_namespace__()
        mixed = activate(
            "silu", self._convolve(self.multiply("mix", x)) + weights.get("taps_bias", 0)
        )
        values = mixed[:, : shape.state_width].reshape(len(x), shape.value_heads, -1)
        pairs = mixed[:, shape.state_width :].reshape(len(x), shape.key_heads, 2, -1)
        pairs = xp.repeat(pairs, shape.value_heads // shape.key_heads, axis=1)
        steps = xp.logaddexp(self.multiply("step", x) + weights["step_bias"], 0)
        return pairs[:, :, 0], pairs[:, :, 1], values, steps, xp.exp(-steps * weights["rates"])

    def _recur(self, *by_token: Array) -> Array:
        def step(state: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
            query, key, value, decay, gain = token
            state = state * decay[:, None, None]
            if self.kind.mixer == "delta":
                value = value - (state * key[:, :, None]).sum(axis=1)
            state = state + key[:, :, None] * (gain[:, None] * value)[:, None]
            return state, (state * query[:, :, None]).sum(axis=1)

        shape, xp = self.shape, by_token[0].__array_namespace__()
        zeros = xp.zeros((shape.value_heads, shape.key_size, shape.value_size), by_token[2].dtype)
        state, results = _scan(step, self.carried("state", zeros), by_token)
        self.carry("state", state)
        return results

    def _ffn(self, x: Array) -> Array:
        """Every expert meets every token, most with a weight of zero."""
        total = self._gated(x, *FFN_ROLES) if "down" in self.weights else 0
        if "router" in self.weights and (mixture := self.shape.mixture):
            for expert, weights in enumerate(self._route(x, mixture).T):
                roles = (expert_role(role, expert) for role in FFN_ROLES)
                total = total + weights[:, None] * self._gated(x, *roles)
        return total

    def _gated(self, x: Array, gate: str, up: str, down: str) -> Array:
        gated = activate(self.shape.activation, self.multiply(gate, x)) * self.multiply(up, x)
        return self.multiply(down, self._norm(gated, "ffn_sub_norm"))

    def _route(self, x: Array, mixture: Mixture) -> Array:
        """[token, expert]"""
        scores, xp = self.multiply("router", x), x.__array_namespace__()
        weights = SIGMOIDS["silu"](scores) if mixture.sigmoid else softmax(scores)
        order = xp.argsort(-(weights + self.weights.get("router_bias", 0)), axis=1, stable=True)
        weights = xp.where(xp.argsort(order, axis=1) < mixture.chosen, weights, 0)
        if mixture.normalised:
            weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-6 * mixture.sigmoid)
        return weights * mixture.scale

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
        size = self.shape.block_size or 1
        step, last_seen = step // size * size, positions // size * size + size - 1
        for start in range(0, len(positions), step):
            own, end = slice(start, start + step), min(past + start + step, keys.shape[2])
            ages = last_seen[own, None] - np.arange(end)
            seen = (ages >= 0) & (ages < (self.kind.window or end))
            scores = xp.where(seen, queries[:, :, own] @ keys[:, :, :end].mT, -np.inf)
            blocks.append(softmax(scores) @ values[:, :, :end])
        return xp.concatenate(blocks, axis=2).transpose(2, 0, 1, 3)

    def _norm(self, x: Array, name: str) -> Array:
        """Of each run of as many elements as there are gains, if the layer has them."""
        if (gain := self.weights.get(name)) is None:
            return x
        return rms_norm(x.reshape(-1, len(gain)), gain, self.shape.norm_eps).reshape(x.shape)


def _scan(step: Callable, state: Array, by_token: tuple[Array, ...]) -> tuple[Array, Array]:
    if not isinstance(by_token[0], np.ndarray):
        from .accelerator import jax

        return jax.lax.scan(jax.checkpoint(step), state, by_token)  # pyright: ignore
    results = []
    for token in zip(*by_token, strict=True):
        state, result = step(state, token)
        results.append(result)
    return state, np.array(results)


def rms_norm(x: Array, gain: Array, epsilon: float) -> Array:
    return x * ((x * x).mean(axis=-1, keepdims=True) + epsilon) ** -0.5 * gain


def softmax(scores: Array) -> Array:
    weights = scores.__array_namespace__().exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
