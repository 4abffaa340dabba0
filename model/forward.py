"""The plain float32 transformer that the hardware's arithmetic is measured against."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..spec.numbers import Floats
from ..support.errors import InputError
from .layer import FloatLayer, MixBackward, no_gradient, rms_norm
from .weights import Matrix, Model

# Sees (layer index, role, inputs[token, column]) before each matrix is applied. Roles are the
# names in `Layer`, and "head" with no layer index. Inputs are not yet rounded to int8.
Observer = Callable[[int | None, str, Floats], None]


class FloatModel:
    """Runs a whole sequence at once, reading each matrix from its checkpoint as it goes."""

    def __init__(self, model: Model, observe: Observer | None = None):
        self._model = model
        self._architecture = model.architecture
        self._observe: Observer = observe or (lambda layer, role, inputs: None)

    def logits(self, tokens: Sequence[int] | NDArray[np.integer]) -> Floats:
        """[token, vocab]: row i scores the token that follows tokens[i]."""
        model = self._model
        self._check(tokens)
        x = np.concatenate([model.embedding.rows(int(token), int(token) + 1) for token in tokens])
        for index in range(len(model.layers)):
            x = _StreamedLayer(model, index, partial(self._observe, index))(x)[0]
        x = rms_norm(x, model.final_norm, self._architecture.norm_eps)[0]
        self._observe(None, "head", x)
        return _multiply(model.head, x)

    def _check(self, tokens: Sequence[int] | NDArray[np.integer]) -> None:
        vocab, context = self._architecture.vocab, self._architecture.context
        if not 1 <= len(tokens) <= context:
            raise InputError(f"The input has {len(tokens):,} tokens. Give from 1 to {context:,}.")
        for token in tokens:
            if not 0 <= token < vocab:
                raise InputError(f"Token id {token} is out of range. Use 0 to {vocab - 1:,}.")


class _StreamedLayer(FloatLayer):
    """It holds one block of weights and one head's scores at a time, and has no backward pass."""

    def __init__(self, model: Model, index: int, observe: Callable[[str, Floats], None]) -> None:
        super().__init__(model, index)
        self._observe = observe

    def _multiply(self, role: str, x: NDArray) -> NDArray:
        self._observe(role, x)
        if self._shape.int8_activations:
            x = _round_to_int8(x)
        return _multiply(self._layer.projections[role], x)

    def _mix(self, q: NDArray, k: NDArray, v: NDArray) -> tuple[NDArray, MixBackward]:
        mixed = np.empty_like(q)
        for kv_head, head in np.ndindex(q.shape[:2]):
            mixed[kv_head, head] = super()._mix(q[kv_head, head], k[kv_head, 0], v[kv_head, 0])[0]
        return mixed, no_gradient


def _multiply(matrix: Matrix, x: Floats) -> Floats:
    return np.concatenate([x @ block.T for block in matrix.row_blocks()], axis=1)


def _round_to_int8(x: Floats) -> Floats:
    scale = 127 / np.maximum(np.abs(x).max(axis=-1, keepdims=True), np.float32(1e-5))
    return (np.rint(x * scale) / scale).astype(np.float32)
