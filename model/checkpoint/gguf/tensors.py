"""Decoding GGUF tensors into weights."""

import math

import numpy as np
from gguf import GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from ....spec.numbers import Floats
from ....support.errors import InputError
from ...weights import Matrix
from .. import matrices
from ..fields import DOWNLOAD_AGAIN
from ..matrices import Shape, Trits
from .container import I2_S, PTQ1_0, Q2_0, GgufTensor

_TQ1_0, _TQ2_0 = GGMLQuantizationType.TQ1_0, GGMLQuantizationType.TQ2_0


def decode_vector(tensor: GgufTensor) -> Floats:
    return _decode(tensor, (1, math.prod(tensor.shape))).rows(0, 1)[0]


def decode_matrix(tensor: GgufTensor) -> Matrix:
    rows, columns = tensor.shape
    matrix = _decode(tensor, (rows, columns))
    if tensor.type in (_TQ1_0, _TQ2_0):
        return matrices.with_trits(matrix)
    return matrix if matrix.ternary else matrices.with_trits_if_ternary(matrix)


def _decode(tensor: GgufTensor, shape: Shape) -> Matrix:
    if tensor.type == I2_S:
        return _i2_s(tensor, shape)
    row_bytes = tensor.size // shape[0]

    def read(start: int, stop: int) -> Floats:
        data = tensor.read(start * row_bytes, stop * row_bytes).reshape(-1, row_bytes)
        if tensor.type in Q2_0:
            blocks = data.reshape(len(data), -1, tensor.block // 4 + 2)
            codes = blocks[..., 2:, None] >> np.array([0, 2, 4, 6], np.uint8) & 3
            scales = blocks[..., :2].copy().view("<f2").astype(np.float32)
            return ((codes - np.float32(1)) * scales[..., None]).reshape(len(data), -1)
        if tensor.type == PTQ1_0:
            return _ptq1_0(data.reshape(-1, 28)).reshape(len(data), -1)
        if tensor.type == _TQ2_0:
            # gguf would decode code 3 as +2. A block is 64 bytes of codes and then its scale.
            codes = data.reshape(-1, 66)[:, :64]
            if (codes & codes >> 1 & 0b01010101).any():
                raise matrices.invalid_trit(tensor.label)
        return dequantize(data, GGMLQuantizationType(tensor.type))

    return matrices.float_matrix(shape, read, tensor.label)


def _ptq1_0(blocks: NDArray[np.uint8]) -> Floats:
    """A byte is a fraction in base 3. Each run of bytes gives its first digits, then its second."""
    runs = ((blocks[:, :16], 5), (blocks[:, 16:24], 5), (blocks[:, 24:26], 4))
    digits = [
        (run * np.uint8(3**n)).astype(np.int16) * 3 >> 8
        for run, count in runs
        for n in range(count)
    ]
    return (np.hstack(digits) - np.float32(1)) * blocks[:, 26:].copy().view("<f2").astype(
        np.float32
    )


def _i2_s(tensor: GgufTensor, shape: Shape) -> Matrix:
    rows, columns = shape
    end = rows * columns // 4
    scale = matrices.finite(tensor.read(end, end + 4).view("<f4"), tensor.label)[0]
    if scale < 0:
        raise InputError(f"{tensor.label} has a negative scale. {DOWNLOAD_AGAIN}")
    shifts = np.array([[6], [4], [2], [0]], np.uint8)

    def read(start: int, stop: int) -> Trits:
        # 32 bytes hold 128 weights, the first 32 in the top bits. Blocks run on across rows.
        first_block, skipped = divmod(start * columns, 128)
        end_block = -(-stop * columns // 128)
        blocks = tensor.read(32 * first_block, 32 * end_block).reshape(-1, 1, 32)
        codes = (blocks >> shifts & 3).ravel()[skipped:][: (stop - start) * columns]
        return matrices.trits_from_codes(codes.reshape(-1, columns), tensor.label)

    return matrices.trit_matrix(shape, read, lambda: scale)
