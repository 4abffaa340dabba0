"""Building a `Model` from named tensors, the same way for every file format."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Protocol

import numpy as np

from ...spec.numbers import Floats
from ...support.errors import InputError
from ..architecture import PRECISE_ROLES, Architecture, is_expert
from ..weights import Layer, Matrix, Model, MultiTokenLayer, TextFormat
from .matrices import Shape, reordered
from .mixers import Rows, channel_order, picked_rows, value_order
from .mixtures import EXPERT


class Weights(Protocol):
    """A format's tensors. Names leave out the final ".weight" or ".bias"."""

    # By the fields of `Layer` and `Model`; "{}" stands for the layer's number. Matrices that
    # share a name are stacked in it. A key such as "conv.o" holds for that mixer alone,
    # and one such as "routed.up" for a layer with experts.
    names: dict[str, str]
    tiled: bool  # see `value_order`

    def has(self, name: str) -> bool: ...
    def vector(self, name: str, size: int, suffix: str = "weight") -> Floats: ...
    def array(self, name: str, *shapes: tuple[int, ...]) -> Floats: ...
    def rates(self, name: str, size: int) -> Floats: ...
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
    ternary = all(
        matrix.ternary or role in PRECISE_ROLES
        for x in layers
        for role, matrix in x.projections.items()
    )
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


def with_multi_token(model: Model, weights: Weights, names: Sequence[str]) -> Model:
    """`weights` has its layer as the first, and `names` are for its other fields, in their order.

    The model runs without it, so a fault there is only a notice.
    """
    shape, hidden = model.architecture, model.architecture.hidden
    if shape.family != "qwen3_5" or not shape.attention_layers or not weights.has(names[2]):
        return model
    try:
        own = MultiTokenLayer(
            embedding_norm=weights.vector(names[0], hidden),
            state_norm=weights.vector(names[1], hidden),
            join=weights.table(names[2], (hidden, 2 * hidden)),
            layer=_layer(replace(shape, layers=1, mixers=()), weights, 0),
            final_norm=weights.vector(names[3], hidden),
        )
    except InputError as error:
        return replace(
            model, notices=(*model.notices, f"The multi-token layer is left out: {error}")
        )
    return replace(model, multi_token=own)


def layer_names(architecture: Architecture, weights: Weights, index: int) -> dict[str, str]:
    mixer, projections, *_ = architecture.blocks[index]
    names = {field: name.format(index) for field, name in weights.names.items()}
    for kind in (mixer, *["routed"] * ("router" in projections)):
        names |= {field.removeprefix(f"{kind}."): x for field, x in names.items() if "." in field}
    for role in filter(is_expert, projections):
        kind, number = role.split(".")
        names[role] = names[f"expert_{kind}"].replace(EXPERT, number)
    picked = picked_rows(architecture, mixer, weights.tiled)
    return names | {role: names[rows.stored] for role, rows in picked.items()}


def _layer(architecture: Architecture, weights: Weights, index: int) -> Layer:
    mixer, shapes, norms, vectors = architecture.blocks[index]
    names, rows = (
        layer_names(architecture, weights, index),
        picked_rows(architecture, mixer, weights.tiled),
    )
    for _, sharing in groupby((x for x in shapes if x not in rows), names.__getitem__):
        roles = list(sharing)
        ends = list(accumulate(shapes[role][0] for role in roles))
        for role, end in zip(roles, ends, strict=True):
            rows[role] = Rows(role, ends[-1], np.arange(end - shapes[role][0], end))
    parts: dict = {}
    stacks: dict[str, Matrix] = {}
    for role, (_, columns) in shapes.items():
        name, (_, total, taken) = names[role], rows[role]
        stack = stacks[name] = stacks.get(name) or weights.projection(name, (total, columns))
        parts[role] = stack if np.array_equal(taken, np.arange(total)) else reordered(stack, taken)
    for field, size in norms.items():
        parts[field] = weights.vector(names[field], size)
    for role in "qkv" if architecture.qkv_bias else "":
        parts[f"{role}_bias"] = weights.vector(names[role], shapes[role][0], "bias")
    if size := vectors.get("router_bias"):
        parts["router_bias"] = weights.array(names["router_bias"], (size,))
    return Layer.of(
        parts | (_state_vectors(architecture, weights, index) if "taps" in vectors else {})
    )


def _state_vectors(shape: Architecture, weights: Weights, index: int) -> dict:
    (mixer, *_, sizes), names = shape.blocks[index], layer_names(shape, weights, index)
    channels, count = channel_order(shape, mixer, weights.tiled), sizes["taps"] // shape.taps
    taps = weights.array(f"{names['taps']}.weight", (count, 1, shape.taps), (count, shape.taps))
    found = {"taps": taps.reshape(count, -1)[channels, ::-1].ravel()}
    if mixer == "conv":
        return found
    heads, order, width = shape.value_heads, value_order(shape, weights.tiled), sizes["state_norm"]
    found["step_bias"] = weights.array(names["step_bias"], (heads,))[order]
    found["rates"] = weights.rates(names["rates"], heads)[order]
    by_group = shape.key_heads, width // shape.key_heads
    found["state_norm"] = weights.array(f"{names['state_norm']}.weight", (width,), by_group)
    if "skip" in sizes:
        found["skip"] = weights.array(names["skip"], (heads,), (heads, 1))
    if "taps_bias" in sizes:
        found["taps_bias"] = weights.array(f"{names['taps']}.bias", (count,))[channels]
    return found
