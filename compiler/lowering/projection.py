"""One matrix, or several stacked, as MATMUL instructions and their packed weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...spec.config import BUCKETS, SCALE_GROUP, Config, ceil_div
from ...spec.isa import Epilogue, Matmul, Refine
from ...spec.numbers import to_words
from ...spec.weights import (
    FACTOR_FRACTION,
    covering,
    decode_planes,
    encode_planes,
    pack_tile,
    striped,
    tiles_of,
)
from ..image import STORED_GROUP, StoredMatrix, Trits
from ..rounding.planes import rotation_for
from .assembler import Assembler


class InputForm(NamedTuple):
    """How a matrix wants its input quantised."""

    rotation: int
    grouped: bool = False
    signed: bool = False


def grouped_plane(matrix: StoredMatrix, plane: int) -> StoredMatrix:
    """One plane as a matrix with factors of 1, which can be stacked with a grouped one."""

    def read() -> Trits:
        codes, scales, _ = matrix.read()
        ones = np.full((matrix.rows, matrix.columns // SCALE_GROUP), 1 << FACTOR_FRACTION)
        return Trits(codes[plane : plane + 1], scales, ones.astype(np.uint16))

    return replace(matrix, planes=1, grouped=True, read=read)


class Projection:
    """Matrices with the same input and storage. Stacking them saves refilling the tables."""

    def __init__(self, parts: Sequence[StoredMatrix], config: Config, hadamard: int = 0) -> None:
        self._parts, self._config, first = parts, config, parts[0]
        self.rows, self._planes, self.columns = (
            sum(x.rows for x in parts),
            first.planes,
            first.columns,
        )
        rotation = (
            hadamard.bit_length() - 1
            if first.signed
            else rotation_for(first.columns) * first.rotated
        )
        self.form = InputForm(rotation, first.grouped, first.signed)
        # Each scale of a row takes an instruction, over these columns and the blocks that cover
        # them.
        width, block = first.columns // (1 if first.grouped else first.scales), config.block_columns
        self._groups = [
            (range(start, start + width), range(start // block, ceil_div(start + width, block)))
            for start in range(0, first.columns, width)
        ]
        own = ceil_div(self.rows, config.engines)
        # Equal tiles: a short last one would end before the next tables were ready.
        self._tile_rows = ceil_div(own, ceil_div(own, config.tile_rows))
        self._addresses: dict[int, dict] = {}  # by group, for every use after the first

    def emit(
        self,
        assembler: Assembler,
        label: str,
        destination: int,
        accumulate: bool = False,
        epilogue: Epilogue = Epilogue.NONE,
        kind: type[Matmul] = Matmul,
        sigmoid: int = 0,
        bare: bool = False,
        paired: bool = False,
        tokens: NDArray | None = None,
    ) -> None:
        """A PROPOSE has the `tokens` of its rows."""
        config, grouped = self._config, self.form.grouped
        for group, (columns, blocks) in enumerate(self._groups):
            op = kind(
                destination=destination,
                accumulate=accumulate or group > 0,
                epilogue=epilogue if group == len(self._groups) - 1 else Epilogue.NONE,
                sigmoid=sigmoid,
                bare=bare,
                paired=paired,
                planes=self._planes,
                grouped=grouped,
                rows=self.rows,
                tile_rows=self._tile_rows,
                first_block=blocks.start,
            )
            if kind is Refine:
                most = 1 << config.tile_rows.bit_length() - 1
                op = replace(op, tile_rows=min(most, BUCKETS // config.engines))
            op = covering(op, columns.stop - blocks.start * config.block_columns, config)
            if group not in self._addresses:
                after = np.asarray([] if tokens is None else tokens, np.uint32)
                size = 4 * self.rows + after.nbytes
                scales = assembler.reserve(size, partial(self._scales, group, after))
                weights = assembler.weights(op, partial(self._weights, group, op))
                self._addresses[group] = {"scales": scales, "weights": weights}
            assembler.emit(label, replace(op, **self._addresses[group]))

    @cached_property
    def _trits(self) -> Trits:
        codes, *by_row = zip(*(part.read() for part in self._parts), strict=True)
        return Trits(np.concatenate(codes, axis=1), *map(np.concatenate, by_row))

    def _integers(self, rows: slice) -> NDArray[np.int8]:
        return decode_planes(self._trits.codes[:, rows], STORED_GROUP)[:, : self.columns]

    def _scales(self, group: int, after: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
        yield to_words(self._trits.scales[:, group])
        yield after

    def _weights(self, group: int, op: Matmul) -> Iterator[NDArray[np.uint8]]:
        return striped(self._tiles(group, op), self._config)

    def _tiles(self, group: int, op: Matmul) -> Iterator[NDArray[np.uint8]]:
        (columns, blocks), config = self._groups[group], self._config
        # A group may start within a block. The columns before it get zero trits.
        margin = columns.start - blocks.start * config.block_columns
        for rows in tiles_of(op, config):
            codes = self._trits.codes[:, rows]
            if op.grouped or config.table_group != STORED_GROUP or len(self._groups) > 1:
                tile = self._integers(rows)[:, columns.start : columns.stop]
                tile = (
                    tile.reshape(-1, SCALE_GROUP)
                    if op.grouped
                    else np.pad(tile, ((0, 0), (margin, 0)))
                )
                codes = encode_planes(tile, op.planes, config.table_group).reshape(
                    *codes.shape[:2], -1
                )
            yield pack_tile(codes, op, config, self._trits.factors[rows])
        if group == len(self._groups) - 1:
            del self._trits  # only one matrix is held at a time
