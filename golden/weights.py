"""Matrices as golden's kernels read them, unpacked once from the core's layout."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec.config import SCALE_GROUP, Config, round_up
from ..spec.groups import unpack_grouped_tile
from ..spec.isa import Matmul, Refine
from ..spec.layout import matmul_beats, unpack_tile
from .simd import LANES

ROWS = 4


class Unpacked(NamedTuple):
    # [four rows, LANES columns, row, column]. The rows of one plane share a byte, at 2 bits each.
    weights: NDArray[np.int8]
    factors: NDArray[np.uint16]  # [four rows, group, row]
    width: int


def weight_bytes(op: Matmul, config: Config) -> int:
    return matmul_beats(op, config) * config.port_bytes


def unpack(packed: NDArray[np.uint8], op: Matmul, config: Config) -> Unpacked:
    groups = op.blocks * config.band_groups if op.grouped else 0
    width = groups * SCALE_GROUP or round_up(op.blocks * config.block_columns, LANES)
    weights = np.zeros((round_up(op.rows, ROWS), width), np.int8)
    factors = np.zeros((len(weights), groups), np.uint16)
    start, height = 0, op.rows if isinstance(op, Refine) else op.tile_rows
    for row in range(0, op.rows, height):
        rows = min(height, op.rows - row)
        end = start + weight_bytes(replace(op, rows=rows), config)
        if op.grouped:
            tile, factors[row:][:rows] = unpack_grouped_tile(
                packed[start:end], rows, op.blocks, config
            )
            tile = tile.reshape(rows, groups, -1)[..., :SCALE_GROUP].reshape(rows, -1)
        else:
            tile = unpack_tile(packed[start:end], rows, op.planes, config)
        weights[row : row + rows, : tile.shape[1]], start = tile, end
    w = weights.reshape(-1, ROWS, width // LANES, LANES)
    if op.planes == 1:
        w = w[:, 0] & 3 | (w[:, 1] & 3) << 2 | (w[:, 2] & 3) << 4 | w[:, 3] << 6
    else:
        w = w.swapaxes(1, 2).copy()
    return Unpacked(w, factors.reshape(len(w), ROWS, groups).swapaxes(1, 2).copy(), width)
