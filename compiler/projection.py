"""One matrix, or several stacked, as MATMUL instructions and their packed weights."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from ..spec.config import Config, ceil_div
from ..spec.isa import Finish, Matmul
from ..spec.layout import pack_tile
from ..spec.model import Floats
from ..spec.numbers import to_words
from .assembler import Assembler
from .planes import Rounder
from .storage import Storage, group_blocks


def pair_up(values: NDArray, head_size: int) -> NDArray:
    """Reorder rows so that the elements RoPE turns together are neighbours.

    Queries and keys get the same order, so their dot products do not change.
    """
    halves = values.reshape(-1, 2, head_size // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


class Projection:
    """Matrices with the same input and storage. Stacking them saves refilling the tables."""

    def __init__(
        self, parts: Sequence[Storage], config: Config, head_size: int, rounder: Rounder
    ) -> None:
        self._parts, self._config = parts, config
        self._head_size, self._rounder = head_size, rounder
        self.rows = sum(part.matrix.shape[0] for part in parts)
        self.rotation = parts[0].rotation
        self._planes = parts[0].planes
        self._groups = group_blocks(parts[0].matrix.shape[1], parts[0].groups, config)
        # Equal tiles: a short last one would end before the next tables were ready.
        self._tile_rows = ceil_div(self.rows, ceil_div(self.rows, config.tile_rows))

    def emit(
        self,
        assembler: Assembler,
        label: str,
        destination: int,
        accumulate: bool = False,
        finish: Finish = Finish.NONE,
        kind: type[Matmul] = Matmul,
    ) -> None:
        for group, (_, blocks) in enumerate(self._groups):
            size = self.rows * len(blocks) * self._planes * self._config.port_bytes
            instruction = kind(
                destination=destination,
                accumulate=accumulate or group > 0,
                finish=finish if group == len(self._groups) - 1 else Finish.NONE,
                planes=self._planes,
                scales=assembler.reserve(4 * self.rows, partial(self._scales, group)),
                rows=self.rows,
                tile_rows=self._tile_rows,
                weights=assembler.reserve(size, partial(self._tiles, group)),
                first_block=blocks.start,
                blocks=len(blocks),
            )
            assembler.emit(label, instruction)

    @cached_property
    def _rounded(self) -> tuple[NDArray[np.int8], Floats]:
        parts = [self._round(part) for part in self._parts]
        if len(parts) == 1:
            return parts[0]
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])

    def _round(self, part: Storage) -> tuple[NDArray[np.int8], Floats]:
        if part.exact:
            assert part.matrix.ternary is not None
            ternary = part.matrix.ternary()
            integers, scales = ternary.trits, ternary.scales
        else:
            integers, scales = self._rounder(part.key, part.matrix, part.planes)
            scales = scales[:, None]
        if part.key[1] in ("q", "k"):
            return pair_up(integers, self._head_size), pair_up(scales, self._head_size)
        return integers, scales

    def _scales(self, group: int) -> Iterator[NDArray[np.uint32]]:
        yield to_words(self._rounded[1][:, group])

    def _tiles(self, group: int) -> Iterator[NDArray[np.uint8]]:
        columns, blocks = self._groups[group]
        # A group may start within a block. The columns before it get zero trits.
        margin = columns.start - blocks.start * self._config.block_columns
        for row in range(0, self.rows, self._tile_rows):
            tile = self._rounded[0][row : row + self._tile_rows, columns.start : columns.stop]
            yield pack_tile(np.pad(tile, ((0, 0), (margin, 0))), self._planes, self._config)
        if group == len(self._groups) - 1:
            del self._rounded  # only one matrix is held at a time
