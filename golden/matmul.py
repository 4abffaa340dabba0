"""The matmul engine: exact integer products. Twin of rtl/matmul."""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import Config
from ..spec.isa import Matmul
from ..spec.layout import unpack_tile
from ..spec.numbers import Reals

Weights = NDArray[np.int8 | np.float32]

_CONVERT_ROWS = 128  # few enough that their float32 copy stays in the processor's cache


def multiply(weights: Weights, activations: NDArray[np.int8], planes: int) -> Reals:
    """[rows, columns] times [tokens, columns], as whole numbers [tokens, rows]."""
    if weights.dtype != np.float32:
        chunks = range(0, len(weights), _CONVERT_ROWS)
        parts = (weights[r : r + _CONVERT_ROWS].astype(np.float32) for r in chunks)
        return np.hstack([multiply(part, activations, planes) for part in parts])
    # Float32 sums of integers are exact while they stay below 2^24.
    step = 2**24 // (128 * (3**planes // 2))
    inputs = activations.astype(np.float32).T
    total = np.zeros((len(weights), len(activations)))
    for start in range(0, weights.shape[1], step):
        total += weights[:, start : start + step] @ inputs[start : start + step]
    return total.T


def weight_bytes(op: Matmul, config: Config) -> int:
    return op.rows * op.blocks * op.planes * config.port_bytes


def unpack(packed: NDArray[np.uint8], op: Matmul, config: Config) -> NDArray[np.int8]:
    tile_bytes = weight_bytes(op, config) // op.rows * op.tile_rows
    weights = np.empty((op.rows, op.blocks * config.block_columns), np.int8)
    for index, row in enumerate(range(0, op.rows, op.tile_rows)):
        tile = weights[row : row + op.tile_rows]
        beats = packed[index * tile_bytes :][:tile_bytes]
        tile[:] = unpack_tile(beats, len(tile), op.planes, config)
    return weights


class WeightCache:
    """Unpacked matrices: as float32 while that budget lasts, then as int8, then not kept."""

    def __init__(self, config: Config, float_bytes: int = 1200 << 20, int_bytes: int = 4 << 30):
        self._config = config
        self._budgets = ((np.float32, float_bytes), (np.int8, int_bytes))
        self._matrices: dict[tuple[int, Matmul], Weights] = {}

    def get(self, address: int, op: Matmul, packed: NDArray[np.uint8]) -> Weights:
        if (weights := self._matrices.get((address, op))) is not None:
            return weights
        weights = unpack(packed, op, self._config)
        for kind, budget in self._budgets:
            used = sum(x.nbytes for x in self._matrices.values() if x.dtype == kind)
            if used + weights.size * np.dtype(kind).itemsize <= budget:
                return self._matrices.setdefault((address, op), weights.astype(kind, copy=False))
        return weights

    def forget(self, addresses: range) -> None:
        """Drop the matrices that a write to these addresses may change."""
        self._matrices = {
            (address, op): weights
            for (address, op), weights in self._matrices.items()
            if address >= addresses.stop
            or address + weight_bytes(op, self._config) <= addresses.start
        }
