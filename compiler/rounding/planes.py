"""Float matrices as trit planes: rotate, choose a scale per row, round."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...model.weights import Matrix
from ...spec.numbers import Floats, hadamard, round_float
from ...support.jit import in_any_order
from ..image import Key

# Integers [rows, columns] within ±(3^planes - 1)/2, and a scale per row.
Rounded = tuple[NDArray[np.int8], Floats]
# Rounds a matrix, rotated, to so many planes.
Rounder = Callable[[Key, Matrix, int], Rounded]

_CHUNK_WEIGHTS = 1 << 16  # that stay in the processor's cache
# Where the largest integer may stand, relative to the largest weight of the row.
_CLIPS = {1: (0.25, 0.8), 2: (0.45, 1.0), 3: (0.68, 1.0), 4: (0.85, 1.02), 5: (0.94, 1.02)}
_CLIP_STEPS = 10
_MOST_ROTATION = 6  # that every core has


def rotation_for(size: int) -> int:
    """log2 of the Hadamard block: the largest power of two, up to 64, that divides `size`."""
    return min((size & -size).bit_length() - 1, _MOST_ROTATION)


def rotate(rows: Floats, inverse: bool = True) -> Floats:
    """The vector unit transforms a matrix's input, so its weights take the inverse."""
    order = rotation_for(rows.shape[1])
    transform = (hadamard(order) / (1 << order if inverse else 1)).astype(np.float32)
    return (rows.reshape(-1, 1 << order) @ transform).reshape(rows.shape)


def storable(scales: NDArray) -> Floats:
    """Row scales as the engine will read them, and never zero."""
    return round_float(np.maximum(scales, 1e-37)).astype(np.float32)


def round_rows(weights: Floats, planes: int) -> Rounded:
    """Round each row at the scale that gives the least squared error."""
    limit, steps = 3**planes // 2, np.empty(len(weights))
    _search_steps(weights := np.ascontiguousarray(weights), limit, _CLIPS[planes], steps)
    scales = storable(steps)
    return np.clip(np.rint(weights / scales[:, None]), -limit, limit).astype(np.int8), scales


@in_any_order
def _search_steps(weights: Floats, limit: int, clips: tuple[float, float], steps: NDArray) -> None:
    top = np.float32(limit)
    for index in range(len(weights)):
        row, peak, least = weights[index], np.float32(1e-30), np.inf
        for k in range(len(row)):
            peak = max(peak, abs(row[k]))
        for trial in range(_CLIP_STEPS):
            clip = clips[0] + (clips[1] - clips[0]) * trial / (_CLIP_STEPS - 1)
            stretch, error = np.float32(limit / clip / peak), np.float32(0)
            for k in range(len(row)):
                size = abs(row[k]) * stretch
                miss = size - min(np.rint(size), top)
                error += miss * miss
            if error * clip * clip < least:
                least, steps[index] = error * clip * clip, peak * clip / limit


def round_rotated(
    matrix: Matrix, round_chunk: Callable[[Floats], Rounded], chunk_weights: int
) -> Rounded:
    """Rotate and round a matrix a few rows at a time."""
    integers, scales = np.empty(matrix.shape, np.int8), np.empty(matrix.shape[0], np.float32)
    start = 0
    for weights in matrix.row_blocks(chunk_weights):
        rows = slice(start, start + len(weights))
        integers[rows], scales[rows] = round_chunk(rotate(weights))
        start = rows.stop
    return integers, scales


def round_to_nearest(key: Key, matrix: Matrix, planes: int) -> Rounded:
    return round_rotated(matrix, lambda weights: round_rows(weights, planes), _CHUNK_WEIGHTS)
