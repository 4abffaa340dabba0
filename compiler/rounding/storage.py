"""From a model to an image: each matrix as exact trits, or as rotated trit planes."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...model.architecture import GATE_ROLES, PRECISE_ROLES, Architecture, plain_role
from ...model.weights import Layer, Matrix, Model
from ...spec.config import MAX_PLANES, SCALE_GROUP
from ...spec.numbers import Floats, hadamard
from ...spec.weights import FACTOR_FRACTION, MAX_FACTOR, encode_planes
from ..image import BASIS, COARSE, HEAD, STORED_GROUP, CacheFormat, Image, Key, StoredMatrix, Trits
from .planes import Rounder, round_rows, round_to_nearest

# Scales that the engine cannot apply take an instruction each, which add up in the scratchpad. The
# results of `up` and the like meet a gate there, and logits never land there.
_ONE_INSTRUCTION_ONLY = ("up", "mix", "g", "head")
# From this width on, an instruction a scale reads fewer bytes than factors in the engine do.
_WIDE_GROUP = 8 * SCALE_GROUP
# The error of the basis is then a small part of the coarse rows' own.
_FIXED_PLANES = {"basis": 3} | dict.fromkeys(PRECISE_ROLES, MAX_PLANES)
# The keys' default centre suits positions up to here, and the early ones most.
_CENTRED_POSITIONS = 1024
_WIDE_CACHE = CacheFormat()


def round_model(
    model: Model,
    planes: int | Mapping[Key, int] = 4,
    rounder: Rounder = round_to_nearest,
    cache: CacheFormat = _WIDE_CACHE,
) -> Image:
    """A matrix is rounded only when it is read. `planes` is for those that cannot stay exact."""
    shape, stored = model.architecture, {}
    for key, matrix in matrices_of(model):
        count = _FIXED_PLANES.get(key[1]) or (
            planes if isinstance(planes, int) else planes.get(key, 4)
        )
        stored[key] = store_matrix(key, matrix, count, rounder, shape.head_size)
    for index, layer in enumerate(model.layers):
        if layer.mix and layer.mix.signs is not None and stored[index, "mix"].grouped:
            # In the basis of `mix`, the gates need no input and no tables of their own.
            stored |= {
                (index, role): _in_signed_basis(matrix, layer.mix.signs, shape.hadamard)
                for role, matrix in layer.projections.items()
                if role in GATE_ROLES
            }
    vectors: dict[Key, NDArray] = {(None, "final_norm"): model.final_norm}
    for index, layer in enumerate(model.layers):
        vectors |= {(index, role): x for role, x in _vectors_of(layer, shape, index)}
    for key, matrix in matrices_of(model):
        if stored[key].signed and matrix.signs is not None:
            vectors[None, f"signs.{matrix.shape[1]}"] = matrix.signs
    tied = model.embedding is model.head and stored[HEAD].can_embed
    return Image(
        name=model.name,
        architecture=shape,
        text=model.text,
        matrices=stored,
        vectors=vectors,
        embedding=None if tied else partial(_in_bfloat16, model.embedding),
        cache=cache,
    )


def matrices_of(model: Model) -> Iterator[tuple[Key, Matrix]]:
    for index, layer in enumerate(model.layers):
        yield from (((index, role), matrix) for role, matrix in layer.projections.items())
    yield HEAD, model.head
    if model.coarse_head:
        yield BASIS, model.coarse_head.basis
        yield COARSE, model.coarse_head.rows


def as_trits(integers: NDArray[np.int8], scales: NDArray, planes: int) -> Trits:
    codes, rows = encode_planes(integers, planes, STORED_GROUP), len(integers)
    return Trits(codes, scales.reshape(rows, -1).astype(np.float32), np.empty((rows, 0), np.uint16))


def store_matrix(
    key: Key, matrix: Matrix, planes: int, rounder: Rounder, head_size: int
) -> StoredMatrix:
    rows, columns = matrix.shape
    scales = matrix.ternary().scales.shape[1] if matrix.ternary else 1
    width, divisible = columns // scales, plain_role(key[1]) not in _ONE_INSTRUCTION_ONLY
    grouped = scales > 1 and width % SCALE_GROUP == 0 and not (divisible and width >= _WIDE_GROUP)
    exact = matrix.ternary if grouped or scales == 1 or divisible else None

    def read() -> Trits:
        if exact:
            ternary = exact()
            integers, row_scales = ternary.trits, ternary.scales
        else:
            integers, row_scales = rounder(key, matrix, planes)
            row_scales = row_scales[:, None]
        if key[1] in ("q", "k"):
            integers, row_scales = _pair_up(integers, head_size), _pair_up(row_scales, head_size)
        trits = as_trits(integers, row_scales, 1 if exact else planes)
        return _with_factors(trits, width // SCALE_GROUP) if grouped else trits

    return StoredMatrix(
        rows=rows,
        columns=columns,
        planes=1 if exact else planes,
        scales=scales if exact else 1,
        rotated=not exact,
        grouped=grouped,
        signed=bool(exact) and matrix.signs is not None,
        read=read,
    )


def _in_signed_basis(matrix: Matrix, signs: Floats, points: int) -> StoredMatrix:
    rows, columns = matrix.shape

    def read() -> Trits:
        blocks = (matrix.rows(0, rows) * signs).reshape(-1, points)
        turned = blocks @ hadamard(points.bit_length() - 1) * points**-0.5
        rounded = round_rows(turned.reshape(matrix.shape).astype(np.float32), MAX_PLANES)
        return as_trits(*rounded, MAX_PLANES)

    return StoredMatrix(
        rows=rows, columns=columns, planes=MAX_PLANES, rotated=False, signed=True, read=read
    )


def _with_factors(trits: Trits, repeats: int) -> Trits:
    """A scale a row, and a factor a group. The scale is a power of two, so it rounds nothing."""
    largest = np.maximum(trits.scales.max(axis=1, keepdims=True).astype(np.float64), 2.0**-100)
    unit = np.exp2(np.ceil(np.log2(largest / MAX_FACTOR)))
    factors = np.rint(trits.scales / unit).astype(np.uint16).repeat(repeats, axis=1)
    return Trits(trits.codes, np.ldexp(unit, FACTOR_FRACTION).astype(np.float32), factors)


def _vectors_of(layer: Layer, shape: Architecture, index: int) -> Iterator[tuple[str, NDArray]]:
    paired = partial(_pair_up, head_size=shape.head_size)
    block = shape.blocks[index]
    for role in (*block.norms, *block.vectors):
        gains = getattr(layer, role)
        yield role, paired(gains) if role in ("q_norm", "k_norm") else gains
    if layer.q_bias is not None and layer.k_bias is not None and layer.v_bias is not None:
        yield "qkv_bias", np.hstack([paired(layer.q_bias), paired(layer.k_bias), layer.v_bias])
    if layer.k and (centre := key_centre(layer, shape, index)) is not None:
        yield "key_shift", -paired(centre)


def key_centre(layer: Layer, shape: Architecture, index: int) -> Floats | None:
    """A vector to take from every key after RoPE, which moves all of a query's scores alike.

    Unless one was measured, it is the mean of the bias as RoPE turns it. That keeps the bias in
    the pairs that turn slowly, which is where models put the large ones.
    """
    if layer.key_centre is not None or layer.k_bias is None or layer.k_norm is not None:
        return layer.key_centre
    positions = np.arange(min(shape.context, _CENTRED_POSITIONS))
    turns = np.exp(1j * np.outer(positions, shape.frequencies(index)))
    low, high = layer.k_bias.reshape(shape.kv_heads, 2, -1).swapaxes(0, 1)
    centre = (low + 1j * high) * np.average(turns, axis=0, weights=1 / (positions + 1))
    return np.hstack([centre.real, centre.imag]).ravel().astype(np.float32)


def _pair_up(values: NDArray, head_size: int) -> NDArray:
    """Queries and keys get the same order, so their dot products do not change."""
    halves = values.reshape(-1, 2, head_size // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def _in_bfloat16(matrix: Matrix) -> NDArray[np.uint16]:
    import ml_dtypes  # slow to load, and an estimate needs no weights

    table, start = np.empty(matrix.shape, ml_dtypes.bfloat16), 0
    for block in matrix.row_blocks():
        table[start : start + len(block)] = block
        start += len(block)
    return table.view(np.uint16)
