"""Matrix products on a board whose bitstream holds the matmul engine alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...spec import registers as at
from ...spec.config import MAX_PLANES, ceil_div, round_up
from ...spec.isa import Matmul
from ...spec.weights import pack_matrix
from ...support.errors import InputError, TercetError
from ..protocol import COPROCESSOR_MAGIC, ProductJob
from .bus import LinkBus

_ALIGNMENT = 4096
_MOST_ROWS = 2**19 - 1


class MatmulCoprocessor:
    """A matrix that is already in the board's memory is not uploaded again."""

    def __init__(self, bus: LinkBus) -> None:
        self._bus = bus
        identity = bus.read_registers(at.IDENTITY, at.IDENTITY_LENGTH)
        if identity[:2] != [COPROCESSOR_MAGIC, at.INTERFACE_VERSION]:
            raise TercetError(
                "the bitstream is not this version's matmul coprocessor: load one with "
                "`tercet build tangnano20k --program`"
            )
        self.config = at.config_from_identity(identity)

    def multiply(
        self, weights: ArrayLike, vectors: ArrayLike, planes: int = 1
    ) -> NDArray[np.int32]:
        """[tokens, rows] from int8 `vectors` [tokens, columns] and `weights` [rows, columns],
        which are whole numbers within ±(3^planes - 1)/2."""
        config, bus = self.config, self._bus
        if planes not in range(1, MAX_PLANES + 1):
            raise InputError(f"planes is {planes}: choose from 1 to {MAX_PLANES}")
        limit = 3**planes // 2
        matrix = _checked("weights", weights, -limit, limit, (_MOST_ROWS, config.max_columns))
        inputs = _checked("vectors", vectors, -127, 127, (config.tokens, config.max_columns))
        rows, columns = matrix.shape
        if inputs.shape[1] != columns:
            raise InputError(f"the vectors have {inputs.shape[1]} columns: give them {columns}")

        blocks = ceil_div(columns, config.block_columns)
        op = Matmul(rows=rows, tile_rows=config.tile_rows, planes=planes, blocks=blocks)
        packed, beats = pack_matrix(matrix, op, config).tobytes(), self._beats(inputs)
        activations = round_up(len(packed), _ALIGNMENT)
        products = activations + round_up(len(beats), _ALIGNMENT)
        row_bytes = round_up(4 * config.tokens, config.port_bytes)
        config.check_memory(products, rows * row_bytes)
        job = ProductJob(
            activations=activations,
            activation_beats=inputs.size,
            weight_beats=len(packed) // config.port_bytes,
            products=products,
            rows=rows,
            tile_rows=min(rows, config.tile_rows),
            blocks=blocks,
            planes=planes,
        )
        bus.wait()  # an earlier host may have left a job running
        bus.write_memory(job.weights, packed)
        bus.write_memory(job.activations, beats)
        bus.write_registers(at.REQUEST, job.words())
        bus.write_registers(at.CONTROL, [at.Control.START])
        bus.wait()
        words = np.frombuffer(bus.read_memory(products, rows * row_bytes), "<i4")
        return words.reshape(rows, -1).T[: len(inputs)].copy()

    def _beats(self, inputs: NDArray[np.int8]) -> bytes:
        token, column = np.indices(inputs.shape)
        ends = column == inputs.shape[1] - 1
        beats = np.zeros((*inputs.shape, self.config.port_bytes), np.uint8)
        beats[..., 0] = inputs.view(np.uint8)
        beats[..., 1] = (column == 0) | ends << 1 | token << 2
        return beats.tobytes()


def _checked(name: str, given: ArrayLike, low: int, high: int, most: tuple) -> NDArray[np.int8]:
    values = np.asarray(given)
    if values.ndim != 2 or not values.size or np.greater(values.shape, most).any():
        raise InputError(f"{name} has shape {values.shape}: give a matrix of at most {most}")
    if values.dtype.kind not in "iu" or values.min() < low or values.max() > high:
        raise InputError(f"{name} must hold integers from {low} to {high}")
    return np.ascontiguousarray(values, np.int8)
