"""A model of any shape with random weights, for measuring speed without a checkpoint.

A matrix is a set of overlapping windows on one short run of random numbers, so that a model of
billions of weights takes no time to draw and no memory to hold.
"""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..spec.numbers import Floats, round_float
from .architecture import PRECISE_ROLES, Architecture
from .weights import CoarseHead, Layer, Matrix, Model, MultiTokenLayer, Ternary, TextFormat

_RUN = 1 << 19  # longer than any matrix's rows and columns together, with its offset
_OFFSETS = 1 << 17


def with_random_coarse_head(model: Model) -> Model:
    """It has the size of a fitted one. A ternary head is as small already, and gets none."""
    if model.head.ternary:
        return model
    shape, columns = model.architecture, model.architecture.coarse_columns
    basis = _matrix((None, "basis"), (columns, shape.hidden), ternary=False)
    rows = _matrix((None, "coarse"), (shape.vocab, columns), ternary=True)
    return replace(model, coarse_head=CoarseHead(basis, rows))


def with_random_multi_token(model: Model) -> Model:
    shape, ones = model.architecture, model.final_norm
    own = MultiTokenLayer(
        embedding_norm=ones,
        state_norm=ones,
        join=_matrix((None, "join"), (shape.hidden, 2 * shape.hidden), ternary=False),
        layer=model.layers[shape.attention_layers[-1]],
        final_norm=ones,
    )
    return replace(model, multi_token=own)


def random_model(name: str, shape: Architecture) -> Model:
    def matrix(key: object, size: tuple[int, int], ternary: bool) -> Matrix:
        plain = _matrix(key, size, ternary, width)
        signed = ternary and shape.hadamard and size[1] % shape.hadamard == 0
        signs = np.sign(_integers(size[1], (1, size[1]), 5)[0] + np.float32(0.5)).astype(np.float32)
        return replace(plain, signs=signs) if signed else plain

    def layer(index: int) -> Layer:
        _, sizes, norms, vectors = shape.blocks[index]
        parts: dict = {
            role: matrix((index, role), size, shape.ternary and role not in PRECISE_ROLES)
            for role, size in sizes.items()
        }
        for role in "qkv" if shape.qkv_bias and "q" in sizes else "":
            parts[f"{role}_bias"] = _integers((index, role), (1, sizes[role][0]), 1)[0] / 8
        for role, size in vectors.items():
            parts[role] = (_integers((index, role), (1, size), 2)[0] + np.float32(5)) / 16
        parts |= {name: np.ones(size, np.float32) for name, size in norms.items()}
        return Layer.of(parts)

    ones, width = np.ones(shape.hidden, np.float32), shape.scale_columns
    table = matrix((None, "head"), (shape.vocab, shape.hidden), width > 0)
    return Model(
        name=name,
        architecture=shape,
        embedding=table,
        layers=tuple(layer(index) for index in range(shape.layers)),
        final_norm=ones,
        head=table,
        text=TextFormat(),
        random=True,
    )


def _matrix(key: object, shape: tuple[int, int], ternary: bool, scale_columns: int = 0) -> Matrix:
    def exact() -> Ternary:
        groups = shape[1] // scale_columns if scale_columns and shape[1] % scale_columns == 0 else 1
        by_group = 1 + np.arange(groups, dtype=np.float32) % 4 / 8
        return Ternary(
            _integers(key, shape, 1), np.outer(_scales(shape, 1), by_group).astype(np.float32)
        )

    def rows(start: int, stop: int) -> Floats:
        return _integers(key, shape, 1)[start:stop] * np.float32(shape[1] ** -0.5)

    return Matrix(shape=shape, rows=rows, ternary=exact if ternary else None)


def random_planes(
    key: object, shape: tuple[int, int], planes: int
) -> tuple[NDArray[np.int8], Floats]:
    return _integers(key, shape, planes), _scales(shape, planes)


def _integers(key: object, shape: tuple[int, int], planes: int) -> NDArray[np.int8]:
    offset = zlib.crc32(repr(key).encode()) % _OFFSETS
    return sliding_window_view(_run(planes), shape[1])[offset : offset + shape[0]]


def _scales(shape: tuple[int, int], planes: int) -> Floats:
    """They keep a product about as large as its input."""
    scales = np.linspace(0.5, 1.5, shape[0]) / (3**planes // 2 * shape[1] ** 0.5)
    return round_float(scales).astype(np.float32)


@cache
def _run(planes: int) -> NDArray[np.int8]:
    limit = 3**planes // 2
    return np.random.default_rng(planes).integers(-limit, limit, _RUN, np.int8, endpoint=True)
