"""The plain float32 transformer that the hardware's arithmetic is measured against."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..spec.numbers import Floats
from ..support.errors import InputError
from .layer import Array, Arrays, FloatLayer, LayerKind, arrays_of, rms_norm
from .weights import Model

# A narrower model has run in NumPy before JAX has compiled it.
_LEAST_COMPILED_WIDTH = 512


class FloatModel:
    """Runs a whole sequence at once, reading each layer from its checkpoint as it goes."""

    def __init__(self, model: Model):
        self._model, self._shape = model, model.architecture

    def logits(self, tokens: Sequence[int] | NDArray[np.integer]) -> Floats:
        """[token, vocab]: row i scores the token that follows tokens[i]."""
        model, shape = self._model, self._shape
        self._check(tokens)
        x, run = model.embedding.take(tokens), _run_layer
        if shape.hidden >= _LEAST_COMPILED_WIDTH:
            run = _compiled(run)
        for index, layer in enumerate(model.layers):
            x = run(LayerKind.of(shape, index), arrays_of(layer), x)
        x = rms_norm(x, model.final_norm, shape.norm_eps)
        return np.hstack([x @ block.T for block in model.head.row_blocks()])

    def _check(self, tokens: Sequence[int] | NDArray[np.integer]) -> None:
        vocab, context = self._shape.vocab, self._shape.context
        if not 1 <= len(tokens) <= context:
            raise InputError(f"The input has {len(tokens):,} tokens. Give from 1 to {context:,}.")
        for token in tokens:
            if not 0 <= token < vocab:
                raise InputError(f"Token id {token} is out of range. Use 0 to {vocab - 1:,}.")


class _AsTrained(FloatLayer):
    def multiply(self, role: str, x: Array) -> Array:
        if self.shape.int8_activations:
            xp = x.__array_namespace__()
            scale = 127 / xp.maximum(abs(x).max(axis=-1, keepdims=True), 1e-5)
            x = xp.round(x * scale) / scale
        return super().multiply(role, x)


def _run_layer(kind: LayerKind, weights: Arrays, x: Array) -> Array:
    return _AsTrained(kind, weights)(x)


@cache
def _compiled(run: Callable) -> Callable:
    from .accelerator import jax

    compiled = jax.jit(run, static_argnums=0)
    return lambda *arguments: compiled(*arguments).block_until_ready()
