"""What a `Layer` computes, in floats, with the backward pass that calibration needs.

The float model, calibration and a model's own text all run this. compiler/lowering/program.py is
the same layer as instructions. Every step returns its result and a function that takes the result's
gradient to the input's.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..spec.activations import activate, slope
from ..spec.numbers import Floats
from .weights import Model

Backward = Callable[[NDArray], NDArray]
MixBackward = Callable[[NDArray], tuple[NDArray, NDArray, NDArray]]
Step = tuple[NDArray, Backward]
# Sees a matrix's role and its inputs [token, column]; going back, also its outputs' gradients.
Observer = Callable[..., None]
# In place of a role: the keys after RoPE, which are the cache's input.
KEYS = "keys"


def _ignore(role: str, *values: NDArray) -> None:
    pass


class FloatLayer:
    """Holds one layer's matrices in memory, to run many windows through them."""

    def __init__(
        self,
        model: Model,
        index: int,
        see_inputs: Observer = _ignore,
        see_gradients: Observer = _ignore,
    ) -> None:
        self._layer, self._shape = model.layers[index], model.architecture
        self._window, self._frequencies = self._shape.window(index), self._shape.frequencies(index)
        self._see_inputs, self._see_gradients = see_inputs, see_gradients

    @cached_property
    def _weights(self) -> dict[str, Floats]:
        return {role: x.rows(0, x.shape[0]) for role, x in self._layer.projections.items()}

    def __call__(self, x: NDArray) -> Step:
        """One window's residual stream [token, hidden], after this layer."""
        layer = self._layer
        x, attention_back = self._block(
            x, layer.attention_norm, self._attention, layer.attention_post_norm
        )
        x, ffn_back = self._block(x, layer.ffn_norm, self._ffn, layer.ffn_post_norm)
        return x, lambda gradient: attention_back(ffn_back(gradient))

    def _block(
        self,
        residual: NDArray,
        gain: Floats | None,
        inner: Callable[[NDArray], Step],
        post_gain: Floats | None,
    ) -> Step:
        x, norm_back = self._norm(residual, gain)
        x, inner_back = inner(x)
        x, post_norm_back = self._norm(x, post_gain)
        return residual + x, lambda dy: dy + norm_back(inner_back(post_norm_back(dy)))

    def _attention(self, x: NDArray) -> Step:
        layer = self._layer
        q, q_back = self._heads("q", x, layer.q_bias, layer.q_norm)
        k, k_back = self._heads("k", x, layer.k_bias, layer.k_norm)
        v, v_back = self._heads("v", x, layer.v_bias, None)
        angles = np.outer(self._positions(len(x)), self._frequencies)
        keys = _turn(k, angles)
        self._see_inputs(KEYS, _join_heads(keys))
        mixed, mix_back = self._mix(_turn(q, angles), keys, v)
        mixed, sub_norm_back = self._norm(_join_heads(mixed), layer.attention_sub_norm)
        y, o_back = self._project("o", mixed)

        def backward(gradient: NDArray) -> NDArray:
            dq, dk, dv = mix_back(self._split_heads(sub_norm_back(o_back(gradient))))
            return q_back(_turn(dq, -angles)) + k_back(_turn(dk, -angles)) + v_back(dv)

        return y, backward

    def _positions(self, tokens: int) -> NDArray:
        return np.arange(tokens)

    def _mix(self, q: NDArray, k: NDArray, v: NDArray) -> tuple[NDArray, MixBackward]:
        return _attend(q, k, v, self._window)

    def _multiply(self, role: str, x: NDArray) -> NDArray:
        return x @ self._weights[role].T

    def _ffn(self, x: NDArray) -> Step:
        gate, gate_back = self._project("gate", x)
        up, up_back = self._project("up", x)
        active = activate(self._shape.activation, gate)
        gated, sub_norm_back = self._norm(active * up, self._layer.ffn_sub_norm)
        y, down_back = self._project("down", gated)

        def backward(gradient: NDArray) -> NDArray:
            gradient = sub_norm_back(down_back(gradient))
            of_gate = gradient * up * slope(self._shape.activation, gate)
            return gate_back(of_gate) + up_back(gradient * active)

        return y, backward

    def _heads(self, role: str, x: NDArray, bias: Floats | None, gain: Floats | None) -> Step:
        y, project_back = self._project(role, x)
        y, norm_back = self._norm(y if bias is None else y + bias, gain)
        return self._split_heads(y), lambda dy: project_back(norm_back(_join_heads(dy)))

    def _project(self, role: str, x: NDArray) -> Step:
        self._see_inputs(role, x)

        def backward(gradient: NDArray) -> NDArray:
            self._see_gradients(role, x, gradient)
            return gradient @ self._weights[role]

        return self._multiply(role, x), backward

    def _norm(self, x: NDArray, gain: Floats | None) -> Step:
        """Of each run of as many elements as there are gains."""
        if gain is None:
            return x, lambda gradient: gradient
        y, backward = rms_norm(x.reshape(-1, len(gain)), gain, self._shape.norm_eps)
        return y.reshape(x.shape), lambda dy: backward(dy.reshape(y.shape)).reshape(x.shape)

    def _split_heads(self, x: NDArray) -> NDArray:
        """[token, width] as [KV head, head of its group, token, element]."""
        shape = self._shape
        return x.reshape(len(x), shape.kv_heads, -1, shape.head_size).transpose(1, 2, 0, 3)


def rms_norm(x: NDArray, gain: Floats, epsilon: float) -> Step:
    mean_square = np.square(x, dtype=np.float64).mean(axis=-1, keepdims=True)
    length = np.sqrt(mean_square + epsilon).astype(x.dtype)
    unit = x / length

    def backward(gradient: NDArray) -> NDArray:
        gradient = gradient * gain
        return (gradient - unit * (gradient * unit).mean(axis=-1, keepdims=True)) / length

    return unit * gain, backward


def softmax_in_place(scores: NDArray) -> NDArray:
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=-1, keepdims=True)
    return scores


def no_gradient(gradient: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    raise TypeError("this layer has no backward pass")


def _join_heads(x: NDArray) -> NDArray:
    return x.transpose(2, 0, 1, 3).reshape(x.shape[2], -1)


def _turn(x: NDArray, angles: NDArray) -> NDArray:
    cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
    low, high = np.split(x, 2, axis=-1)
    return np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def _attend(q: NDArray, k: NDArray, v: NDArray, window: int) -> tuple[NDArray, MixBackward]:
    tokens, sharpness = q.shape[-2], q.shape[-1] ** -0.5
    scores = (q * sharpness) @ k.mT
    seen = np.tri(tokens, dtype=bool) & ~np.tri(tokens, k=-(window or tokens), dtype=bool)
    scores += np.where(seen, np.float32(0), np.float32(-np.inf))
    weights = softmax_in_place(scores)
    mixed = weights @ v

    def backward(gradient: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        of_scores = weights * (gradient @ v.mT - (gradient * mixed).sum(axis=-1, keepdims=True))
        dk = (of_scores.mT @ q).sum(axis=1, keepdims=True)
        dv = (weights.mT @ gradient).sum(axis=1, keepdims=True)
        return of_scores @ k * sharpness, dk * sharpness, dv

    return mixed, backward
