"""One matrix, or several stacked, as MATMUL instructions and their packed weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec.config import BUCKETS, SCALE_GROUP, Config, ceil_div, round_up
from ..spec.groups import FACTOR_FRACTION, MAX_FACTOR, Factors, pack_grouped_tile
from ..spec.isa import Finish, Matmul, Refine
from ..spec.layout import matmul_beats, pack_tile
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


class InputForm(NamedTuple):
    """How a matrix wants its input quantised."""

    rotation: int
    grouped: bool = False


class Projection:
    """Matrices with the same input and storage. Stacking them saves refilling the tables."""

    def __init__(
        self, parts: Sequence[Storage], config: Config, head_size: int, rounder: Rounder
    ) -> None:
        self._parts, self._config = parts, config
        self._head_size, self._rounder = head_size, rounder
        self.rows = sum(part.matrix.shape[0] for part in parts)
        self.form = InputForm(parts[0].rotation, parts[0].grouped)
        self._planes, self._columns = parts[0].planes, parts[0].matrix.shape[1]
        instructions = 1 if self.form.grouped else parts[0].groups
        self._groups = group_blocks(self._columns, instructions, config)
        # Equal tiles: a short last one would end before the next tables were ready.
        step = config.factor_rows if self.form.grouped else 1
        tiles = ceil_div(self.rows, config.tile_rows // step * step)
        self._tile_rows = round_up(ceil_div(self.rows, tiles), step)

    def emit(
        self,
        assembler: Assembler,
        label: str,
        destination: int,
        accumulate: bool = False,
        finish: Finish = Finish.NONE,
        kind: type[Matmul] = Matmul,
        sigmoid: int = 0,
    ) -> None:
        config, grouped = self._config, self.form.grouped
        bands = ceil_div(self._columns // SCALE_GROUP, config.band_groups)
        for group, (_, blocks) in enumerate(self._groups):
            op = kind(
                destination=destination,
                accumulate=accumulate or group > 0,
                finish=finish if group == len(self._groups) - 1 else Finish.NONE,
                sigmoid=sigmoid,
                planes=self._planes,
                grouped=grouped,
                rows=self.rows,
                tile_rows=self._tile_rows,
                first_block=blocks.start,
                blocks=bands if grouped else len(blocks),
            )
            chunks = self._grouped_tiles if grouped else partial(self._tiles, group)
            if kind is Refine:
                op = replace(op, tile_rows=min(1 << config.tile_rows.bit_length() - 1, BUCKETS))
                chunks = self._one_tile
            scales = assembler.reserve(4 * self.rows, partial(self._scales, group))
            weights = assembler.reserve(matmul_beats(op, config) * config.port_bytes, chunks)
            assembler.emit(label, replace(op, scales=scales, weights=weights))

    @cached_property
    def _rounded(self) -> tuple[NDArray[np.int8], Floats]:
        parts = [self._round(part) for part in self._parts]
        if len(parts) == 1:
            return parts[0]
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])

    @cached_property
    def _factors(self) -> tuple[NDArray, Factors]:
        return _as_factors(self._rounded[1])

    def _round(self, part: Storage) -> tuple[NDArray[np.int8], Floats]:
        if part.exact:
            assert part.matrix.ternary is not None
            ternary = part.matrix.ternary()
            integers, scales = ternary.trits, ternary.scales
            if part.grouped:
                scales = scales.repeat(self._columns // SCALE_GROUP // part.groups, axis=1)
        else:
            integers, scales = self._rounder(part.key, part.matrix, part.planes)
            scales = scales[:, None]
        if part.key[1] in ("q", "k"):
            return pair_up(integers, self._head_size), pair_up(scales, self._head_size)
        return integers, scales

    def _scales(self, group: int) -> Iterator[NDArray[np.uint32]]:
        yield to_words(self._factors[0] if self.form.grouped else self._rounded[1][:, group])

    def _grouped_tiles(self) -> Iterator[NDArray[np.uint8]]:
        trits, factors = self._rounded[0], self._factors[1]
        for row in range(0, self.rows, self._tile_rows):
            rows = slice(row, row + self._tile_rows)
            yield pack_grouped_tile(trits[rows], factors[rows], self._config)
        del self._rounded, self._factors

    def _one_tile(self) -> Iterator[NDArray[np.uint8]]:
        width = self._config.block_columns
        for column in range(0, self._columns, width):
            block = self._rounded[0][:, column : column + width]
            yield pack_tile(block, self._planes, self._config)
        del self._rounded

    def _tiles(self, group: int) -> Iterator[NDArray[np.uint8]]:
        columns, blocks = self._groups[group]
        # A group may start within a block. The columns before it get zero trits.
        margin = columns.start - blocks.start * self._config.block_columns
        for row in range(0, self.rows, self._tile_rows):
            tile = self._rounded[0][row : row + self._tile_rows, columns.start : columns.stop]
            yield pack_tile(np.pad(tile, ((0, 0), (margin, 0))), self._planes, self._config)
        if group == len(self._groups) - 1:
            del self._rounded  # only one matrix is held at a time


def _as_factors(scales: Floats) -> tuple[NDArray, Factors]:
    """A scale a row, and a factor a group. The scale is a power of two, so it rounds nothing."""
    largest = np.maximum(scales.max(axis=1).astype(np.float64), 2.0**-100)
    unit = np.exp2(np.ceil(np.log2(largest / MAX_FACTOR)))
    return np.ldexp(unit, FACTOR_FRACTION), np.rint(scales / unit[:, None]).astype(np.uint16)
