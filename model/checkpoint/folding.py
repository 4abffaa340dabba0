"""What a family does beyond a Llama, but which can be folded into its weights.

Nothing after the readers then needs to know of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..architecture import plain_role
from ..weights import Layer, Matrix, Model
from . import matrices


@dataclass(frozen=True, kw_only=True)
class Folds:
    embedding: float = 1  # multiplies the embedding
    residual: float = 1  # what attention and the FFN add to the residual
    scores: float = 1  # attention's scores, beyond the usual 1 / sqrt(head size)
    logits: float = 1
    unturned: int = 0  # elements at the end of each head that RoPE leaves alone
    rope_gains: tuple[float, ...] = ()  # by layer: the elements that turn, in queries and keys

    def times(self, factors: Mapping[str, float]) -> Self:
        return replace(self, **{name: getattr(self, name) * x for name, x in factors.items()})


def fold(model: Model, folds: Folds) -> Model:
    size, layers = model.architecture.head_size, []
    for index, layer in enumerate(model.layers):
        gain = folds.rope_gains[index] if folds.rope_gains else 1
        layers.append(_folded(layer, size, folds, gain))
    if own := model.multi_token:
        gain = folds.rope_gains[model.architecture.attention_layers[-1]] if folds.rope_gains else 1
        model = replace(
            model, multi_token=replace(own, layer=_folded(own.layer, size, folds, gain))
        )
    return replace(
        model,
        embedding=_times(model.embedding, folds.embedding),
        layers=tuple(layers),
        final_norm=_times(model.final_norm, folds.logits),
    )


def _folded(layer: Layer, size: int, folds: Folds, rope_gain: float) -> Layer:
    scores = folds.scores * np.where(np.arange(size) < size - folds.unturned, rope_gain**2, 1)
    return _pair_up(_scale(layer, scores, folds.residual), size, folds.unturned)


def _scale(layer: Layer, scores: ArrayLike, residual: float) -> Layer:
    # A norm would undo a factor that came before it.
    queries = ("q", "q_bias") if layer.q_norm is None else ("q_norm",)
    post_norms = ("attention_post_norm", "ffn_post_norm")
    outputs = [role for role in layer.projections if plain_role(role) in ("o", "down")]
    outputs = outputs if layer.ffn_post_norm is None else post_norms
    factors = dict.fromkeys(queries, scores) | dict.fromkeys(outputs, residual)
    parts = layer.parts
    return layer.with_parts({name: _times(parts.get(name), x) for name, x in factors.items()})


def _pair_up(layer: Layer, size: int, unturned: int) -> Layer:
    """Element i turns with i + size / 2, so half of those that do not turn go in the middle."""
    if not unturned:
        return layer
    turned, still = np.split(np.arange(size), [size - unturned])
    order = np.hstack([turned.reshape(2, -1), still.reshape(2, -1)]).ravel()

    def reordered(part: Any) -> Any:
        rows = np.arange(part.shape[0]).reshape(-1, size)[:, order].ravel()
        return matrices.reordered(part, rows) if isinstance(part, Matrix) else part[rows]

    parts = {x: getattr(layer, x) for x in ("q", "k", "q_bias", "k_bias", "q_norm", "k_norm")}
    return replace(layer, **{name: reordered(x) for name, x in parts.items() if x is not None})


def _times(part: Any, factors: ArrayLike) -> Any:
    """The factors repeat along the rows."""
    if part is None or np.all(np.equal(factors, 1)):
        return part
    label = f"A tensor times its multiplier of {np.max(factors):g}"
    factors = np.tile(factors, part.shape[0] // np.size(factors))
    if isinstance(part, Matrix):
        return matrices.scaled(part, factors.astype(np.float32), label)
    return matrices.finite(part.astype(np.float64) * factors, label)
