"""Building a `Model` from named tensors, the same way for every file format."""

from dataclasses import replace
from itertools import accumulate, groupby
from typing import Protocol

import numpy as np

from ...spec.numbers import Floats
from ..architecture import Architecture
from ..weights import Layer, Matrix, Model, TextFormat
from .matrices import Shape, reordered


class Weights(Protocol):
    """A format's tensors. Names leave out the final ".weight" or ".bias"."""

    # By the fields of `Layer` and `Model`; "{}" stands for the layer's number. Matrices that
    # share a name are stacked in it.
    names: dict[str, str]

    def has(self, name: str) -> bool: ...
    def vector(self, name: str, size: int, suffix: str = "weight") -> Floats: ...
    def table(self, name: str, shape: Shape) -> Matrix: ...
    def projection(self, name: str, shape: Shape) -> Matrix: ...
    def refuse_unused(self) -> None: ...


def assemble(
    name: str, architecture: Architecture, weights: Weights, text: TextFormat, notices: list[str]
) -> Model:
    table_shape = (architecture.vocab, architecture.hidden)
    head = embedding = weights.table(weights.names["embedding"], table_shape)
    layers = tuple(_layer(architecture, weights, index) for index in range(architecture.layers))
    final_norm = weights.vector(weights.names["final_norm"], architecture.hidden)
    if weights.has(weights.names["head"]) or not architecture.tied_head:
        head = weights.table(weights.names["head"], table_shape)
    weights.refuse_unused()

    if architecture.tied_head and head is not embedding:
        if all(map(np.array_equal, head.row_blocks(), embedding.row_blocks())):
            head = embedding
        else:
            notices.append("The head is marked as tied but differs from the embedding: using both.")
    ternary = all(matrix.ternary for layer in layers for matrix in layer.projections.values())
    return Model(
        name=name,
        architecture=replace(architecture, ternary=ternary, tied_head=head is embedding),
        embedding=embedding,
        layers=layers,
        final_norm=final_norm,
        head=head,
        text=text,
        notices=tuple(notices),
    )


def _layer(architecture: Architecture, weights: Weights, index: int) -> Layer:
    names = {field: name.format(index) for field, name in weights.names.items()}
    shapes = architecture.projection_shapes
    parts: dict = {}
    for name, sharing in groupby(shapes, names.__getitem__):
        roles = list(sharing)
        ends = list(accumulate(shapes[role][0] for role in roles))
        stack = weights.projection(name, (ends[-1], shapes[roles[0]][1]))
        for role, end in zip(roles, ends, strict=True):
            rows = np.arange(end - shapes[role][0], end)
            parts[role] = reordered(stack, rows) if len(roles) > 1 else stack
    for field, size in architecture.norm_sizes.items():
        parts[field] = weights.vector(names[field], size)
    if architecture.qkv_bias:
        for role in "qkv":
            parts[f"{role}_bias"] = weights.vector(names[role], shapes[role][0], "bias")
    return Layer(**parts)
