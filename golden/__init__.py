"""The bit-exact model. The matmul engine's share of it is public, with its arguments checked."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..spec.config import MAX_PLANES, Config, ceil_div
from ..spec.isa import Matmul
from ..spec.weights import by_engine, matmul_beats, pack_matrix
from ..support.errors import InputError

__all__ = ["PackedWeights", "multiply", "pack_weights"]

_LARGEST_WEIGHT = 3**MAX_PLANES // 2
_MOST_ROWS = 2**19 - 1  # what a command's `rows` can hold


class PackedWeights(NamedTuple):
    command: dict[str, int]  # the fields of the engine's `command`
    beats: list[int]  # the items of its `weights`; several engines take them in turn


def multiply(weights: ArrayLike, inputs: ArrayLike) -> NDArray[np.int64]:
    """What the engine makes of [rows, columns] and [tokens, columns]: [tokens, rows]."""
    matrix = checked_weights(weights)
    vectors = checked_inputs(inputs, matrix.shape[1])
    return (vectors @ matrix.T.astype(np.float64)).astype(np.int64)


def pack_weights(weights: ArrayLike, config: Config) -> PackedWeights:
    """A matrix as the engine takes it, in as few planes as hold it."""
    matrix = checked_weights(weights, config)
    rows, columns = matrix.shape
    largest, tile_rows = np.abs(matrix).max(), min(ceil_div(rows, config.engines), config.tile_rows)
    planes = next(n for n in range(1, MAX_PLANES + 1) if largest <= 3**n // 2)
    blocks = ceil_div(columns, config.block_columns)
    command: dict = {"rows": rows, "tile_rows": tile_rows, "blocks": blocks, "planes": planes}
    return PackedWeights(command, weight_beats(matrix, Matmul(**command), config))


def weight_beats(
    weights: NDArray[np.int8], op: Matmul, config: Config, factors: NDArray | None = None
) -> list[int]:
    shares = by_engine(pack_matrix(weights, op, config, factors), config)
    shares = shares.reshape(config.engines, -1, config.port_bytes)[:, : matmul_beats(op, config)]
    beats = shares.swapaxes(0, 1).reshape(-1, config.port_bytes)
    return [int.from_bytes(beat.tobytes(), "little") for beat in beats]


def checked_weights(weights: ArrayLike, config: Config | None = None) -> NDArray[np.int8]:
    matrix = _int8_matrix("weights", weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    rows, columns = matrix.shape
    if config and columns > config.max_columns:
        raise InputError(
            f"the weights have {columns} columns, and the engine takes {config.max_columns}; "
            "choose a larger configuration, or raise max_ffn"
        )
    if config and rows > _MOST_ROWS:
        raise InputError(f"the weights have {rows:,} rows; split them at {_MOST_ROWS:,}")
    return matrix


def checked_inputs(inputs: ArrayLike, columns: int | None = None) -> NDArray[np.int8]:
    vectors = _int8_matrix("inputs", inputs, -128, 127)
    if columns not in (None, vectors.shape[1]):
        raise InputError(
            f"the inputs have {vectors.shape[1]} columns and the weights have {columns}; "
            "give inputs [tokens, columns] and weights [rows, columns]"
        )
    return vectors


def _int8_matrix(name: str, given: ArrayLike, low: int, high: int) -> NDArray[np.int8]:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of the {name} differ in length; give a matrix") from None
    if values.ndim != 2 or not values.size:
        raise InputError(f"the {name} have shape {values.shape}; give a matrix that is not empty")
    remedy = f"give whole numbers from {low} to {high}"
    if values.dtype.kind not in "biuf":
        raise InputError(f"the {name} are of type {values.dtype}; {remedy}")
    wrong = (values < low) | (values > high) | (values != np.rint(values))
    if wrong.any():
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(f"the {name} hold {values[row, column]} at [{row}, {column}]; {remedy}")
    return np.ascontiguousarray(values, np.int8)
