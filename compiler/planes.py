"""Float matrices as trit planes: rotate, choose a scale per row, round."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..spec.errors import InputError
from ..spec.isa import MAX_ROTATION
from ..spec.model import Floats, Matrix
from ..spec.numbers import hadamard, round_float

# A matrix's layer (None for the head) and its role, such as "down".
MatrixKey = tuple[int | None, str]
# Integers [rows, columns] within ±(3^planes - 1)/2, and a scale per row.
Rounded = tuple[NDArray[np.int8], Floats]
# Rounds a matrix, rotated, to so many planes.
Rounder = Callable[[MatrixKey, Matrix, int], Rounded]

_CHUNK_WEIGHTS = 1 << 16  # the search rereads a chunk, so it should stay in the processor's cache
# Where the largest integer may stand, relative to the largest weight of the row.
_CLIPS = {1: (0.25, 0.8), 2: (0.45, 1.0), 3: (0.68, 1.0), 4: (0.85, 1.02), 5: (0.94, 1.02)}
_CLIP_STEPS = 10


def rotation_for(size: int) -> int:
    """log2 of the Hadamard block: the largest power of two, up to 64, that divides `size`."""
    return min((size & -size).bit_length() - 1, MAX_ROTATION)


def rotate(weights: Floats) -> Floats:
    """Fold in the inverse of the transform that the vector unit applies to the input."""
    order = rotation_for(weights.shape[1])
    inverse = (hadamard(order) / (1 << order)).astype(np.float32)
    return (weights.reshape(-1, 1 << order) @ inverse).reshape(weights.shape)


def round_rows(weights: Floats, planes: int) -> Rounded:
    """Round each row at the scale that gives the least squared error."""
    limit = 3**planes // 2
    peak = np.maximum(np.abs(weights).max(axis=1, keepdims=True), np.float32(1e-30))
    unit = weights / peak
    best, best_fit = np.ones(len(unit)), np.full(len(unit), -1.0)
    trial = np.empty_like(unit)
    for clip in np.linspace(*_CLIPS[planes], _CLIP_STEPS):
        np.multiply(unit, np.float32(limit / clip), out=trial)
        rounded = np.clip(np.rint(trial), -limit, limit)
        trial -= rounded
        fit = 1 / (np.einsum("ij,ij->i", trial, trial) * clip**2 + 1e-30)
        best, best_fit = np.where(fit > best_fit, clip, best), np.maximum(fit, best_fit)
    scales = np.maximum(round_float(peak[:, 0] * best / limit), 1e-37).astype(np.float32)
    return np.clip(np.rint(weights / scales[:, None]), -limit, limit).astype(np.int8), scales


def round_to_nearest(key: MatrixKey, matrix: Matrix, planes: int) -> Rounded:
    rows, columns = matrix.shape
    integers, scales = np.empty(matrix.shape, np.int8), np.empty(rows, np.float32)
    step = max(_CHUNK_WEIGHTS // columns, 1)
    for start in range(0, rows, step):
        weights = rotate(matrix.rows(start, min(start + step, rows)))
        if not np.isfinite(weights).all():
            raise InputError(f"matrix {key[1]} holds weights too large for float32; repair it")
        integers[start : start + step], scales[start : start + step] = round_rows(weights, planes)
    return integers, scales
