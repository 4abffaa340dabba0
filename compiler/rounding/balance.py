"""Balancing each channel's scale between what makes it and what uses it.

Rounding spreads its error evenly over a row, and over a vector. So one huge gain, met by a tiny
column, ruins both. Moving a factor from one side to the other leaves the float model as it
was. docs/planes.md explains the rule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...model.architecture import FFN_ROLES, Architecture, plain_role
from ...model.checkpoint.matrices import scaled
from ...model.weights import Layer, Matrix, Model
from ...spec.numbers import Floats

_MOST_OCTAVES = 24


def balance(model: Model) -> Model:
    layers = tuple(_balance_layer(layer, model.architecture) for layer in model.layers)
    return replace(model, layers=layers, **_balance_norm(vars(model), "final_norm", ["head"]))


def _balance_layer(layer: Any, shape: Architecture) -> Layer:
    """Rows go first, as a huge one would hide the columns' sizes."""
    layer = _balance_scores(layer, shape) if layer.q else layer
    if layer.v and layer.attention_sub_norm is None and not layer.o.ternary:
        made = _row_sizes(layer.v, layer.attention_norm, layer.v_bias)
        by_head = _column_sizes(layer.o).reshape(shape.kv_heads, -1, shape.head_size)
        moved = _factors(made, _rms(by_head, 1).ravel())
        for_each_head = np.broadcast_to(moved.reshape(shape.kv_heads, 1, -1), by_head.shape)
        layer = _with_rows(layer, ["v", "v_bias"], 1 / moved)
        layer = replace(layer, o=_with_columns(layer.o, for_each_head.ravel()))
    parts, roles = layer.parts, [*layer.projections]

    def of_kinds(*kinds: str) -> list[str]:
        return [role for role in roles if plain_role(role) in kinds]

    for ffn in zip(*map(of_kinds, FFN_ROLES), strict=True) if layer.ffn_sub_norm is None else ():
        parts |= _balance_ffn(parts, *ffn)
    others = of_kinds("o", "router", *FFN_ROLES)
    for norm, users in (
        ("attention_norm", [role for role in roles if role not in others]),
        ("attention_sub_norm", ["o"]),
        ("ffn_norm", of_kinds("gate", "up", "router")),
        ("ffn_sub_norm", ["down"]),
    ):
        parts |= _balance_norm(parts, norm, users)
    return layer.with_parts(parts)


def _balance_ffn(parts: Mapping[str, Any], gate: str, up: str, down: str) -> dict:
    if parts[down].ternary:
        return {}
    gains = parts.get("ffn_norm")
    made = _row_sizes(parts[up], gains) * _row_sizes(parts[gate], gains)
    moved = _factors(made, _column_sizes(parts[down]))
    return {
        up: scaled(parts[up], np.reciprocal(moved), f"The balanced {up}"),
        down: _with_columns(parts[down], moved),
    }


def _balance_norm(parts: Mapping[str, Any], norm: str, users: Sequence[str]) -> dict:
    """The parts that change. A ternary matrix has no scale for a column."""
    if (gains := parts.get(norm)) is None or any(parts[x].ternary for x in users):
        return {}
    used = [np.exp2(_octaves(_column_sizes(parts[x]))) for x in users]
    moved = _factors(np.abs(gains), _rms(np.array(used), 0))
    return {norm: gains / moved} | {x: _with_columns(parts[x], moved) for x in users}


def _balance_scores(layer: Any, shape: Architecture) -> Layer:
    """Between keys and queries. The two elements that RoPE turns together share a factor."""
    if layer.q_norm is not None and layer.k_norm is not None:
        names, sizes = (["k_norm"], ["q_norm"]), (layer.k_norm, layer.q_norm)
    elif layer.q.ternary:  # its rows are of one size, and slow to read as floats
        return layer
    else:
        names = ["k", "k_bias"], ["q", "q_bias"]
        sizes = (_row_sizes(matrix, layer.attention_norm) for matrix in (layer.k, layer.q))
    keys, queries = sizes
    heads = len(keys) // shape.head_size
    keys, queries = (x.reshape(heads, -1, 2, shape.head_size // 2) for x in (keys, queries))
    moved = np.array([*map(_factors, _rms(keys, (1, 2)), _rms(queries, (1, 2)))])[:, None, None]
    layer = _with_rows(layer, names[0], np.broadcast_to(1 / moved, keys.shape).ravel())
    return _with_rows(layer, names[1], np.broadcast_to(moved, queries.shape).ravel())


def _factors(made: NDArray, used: NDArray) -> Floats:
    """What to take from each channel's maker and give to its user.

    The error is least when the two are equal. But neither is taken below its usual size: a tiny
    gain with an ordinary column may be taming a huge channel of the residual stream.
    """
    made, used = _octaves(made), _octaves(used)
    shifts = np.clip((made - used) / 2, -np.maximum(used, 0), np.maximum(made, 0))
    return np.exp2(shifts.clip(-_MOST_OCTAVES, _MOST_OCTAVES)).astype(np.float32)


def _octaves(sizes: NDArray) -> NDArray:
    """Above the usual size, which is the mean of the middle half."""
    logs = np.log2(np.maximum(sizes, 1e-30, dtype=np.float64))
    live = np.sort(logs[sizes > 0])
    return (
        logs - live[len(live) // 4 : len(live) - len(live) // 4].mean() if len(live) else 0 * logs
    )


def _rms(values: NDArray, axis: int | tuple[int, ...]) -> NDArray:
    return np.sqrt(np.square(values, dtype=np.float64).mean(axis))


def _row_sizes(matrix: Matrix, gains: Floats | None, bias: Floats | None = None) -> NDArray:
    """Of its outputs, if its inputs are as large as their gains."""
    energies = np.ones(matrix.shape[1]) if gains is None else np.square(gains, dtype=np.float64)
    sums = np.hstack([np.square(x, dtype=np.float64) @ energies for x in matrix.row_blocks()])
    return np.hypot(np.sqrt(sums), 0 if bias is None else bias)


def _column_sizes(matrix: Matrix) -> NDArray:
    return np.sqrt(sum(np.square(x, dtype=np.float64).sum(axis=0) for x in matrix.row_blocks()))


def _with_rows(layer: Layer, names: Sequence[str], factors: NDArray) -> Layer:
    parts = {name: x for name in names if (x := getattr(layer, name)) is not None}
    changed = {
        name: scaled(x, factors, f"The balanced {name}") if isinstance(x, Matrix) else x * factors
        for name, x in parts.items()
    }
    return replace(layer, **changed)


def _with_columns(matrix: Matrix, factors: Floats) -> Matrix:
    return Matrix(shape=matrix.shape, rows=lambda start, stop: matrix.rows(start, stop) * factors)
