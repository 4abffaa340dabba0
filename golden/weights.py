"""Matrices as golden's kernels read them, unpacked once from the core's layout."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec.config import MAX_PLANES, SCALE_GROUP, Config, round_up
from ..spec.isa import Matmul
from ..spec.weights import Bytes, by_engine, decode_planes, plain_codes, tiles_of, unpack_tile
from ..support.jit import array_at, compiled, inlined, local
from .simd import LANES

ROWS = 4
# A byte holds four planes. So many of its products fit 16 bits, in each of LANES / 2 sums.
BIAS, BYTE_RUN = 40, 3 * LANES
TRIT_RUN = SCALE_GROUP


class Unpacked(NamedTuple):
    """Each four rows have bytes, then trits, for so many columns. Five planes take both.

    Bytes go [LANES columns, row, column]. The four trits of a column share a byte.
    """

    weights: Bytes
    factors: NDArray[np.uint16]  # [four rows, group, row]
    byte_width: int
    trit_width: int


def unpack(packed: Bytes, op: Matmul, config: Config) -> Unpacked:
    groups = (op.blocks * config.band_groups - op.short) * op.grouped
    columns = groups * SCALE_GROUP or plain_codes(op, config) * config.table_group
    byte_width = round_up(columns, BYTE_RUN) * (op.planes > 1)
    trit_width = round_up(columns, TRIT_RUN) * (op.planes in (1, MAX_PLANES))
    height = round_up(op.rows, ROWS)
    weights = np.zeros((height // ROWS, ROWS * byte_width + trit_width), np.uint8)
    factors = np.zeros((height, groups), np.uint16)
    packed = by_engine(packed, config)
    for rows in tiles_of(op, config):
        codes, factors[rows], size = unpack_tile(packed, rows.stop - rows.start, op, config)
        table, packed = _trit_words(config.table_group), packed[:, size:]
        _decode(codes.copy(), table, config.table_group, groups, byte_width, rows.start, weights)
    factors = factors.reshape(len(weights), ROWS, groups).swapaxes(1, 2).copy()
    return Unpacked(weights, factors, byte_width, trit_width)


@cache
def _trit_words(group: int) -> NDArray[np.int64]:
    """For each code, its trits plus one, a byte each."""
    trits = decode_planes(np.arange(256, dtype=np.uint8).reshape(1, -1, 1), group)
    return (trits + 1) @ 256 ** np.arange(group)


@compiled
def _decode(
    codes: Bytes, table: NDArray, group: int, groups: int, byte_width: int, first: int, out: Bytes
) -> None:
    planes, rows, count = codes.shape
    trit_width, per_group = out.shape[1] - ROWS * byte_width, count // max(groups, 1)
    size = max(byte_width, trit_width, count * group) + 8
    high, low = local(size, np.uint8), local(size, np.uint8)
    high[:], low[:] = BIAS, 1
    upper = min(planes, MAX_PLANES - 1)
    lift = (BIAS - 3**upper // 2) * table[3**group // 2]
    for row in range(rows):
        own, place = out[(first + row) // ROWS], (first + row) % ROWS
        for start in range(0, count, per_group):
            column = start // per_group * SCALE_GROUP
            for k in range(start, start + per_group):
                word = 0
                for plane in range(upper if byte_width else 0):
                    word = 3 * word + table[codes[plane, row, k]]
                _put(high, column, word + lift)
                _put(low, column, table[codes[planes - 1, row, k]])
                column += group
        end = groups * SCALE_GROUP if groups else count * group
        high[end:], low[end:] = BIAS, 1
        for column in range(0, byte_width, LANES):
            source, target = high[column:], own[ROWS * column + place * LANES :]
            for k in range(LANES):
                target[k] = source[k]
        target = own[ROWS * byte_width :]
        for k in range(trit_width):
            target[k] |= low[k] << 2 * place


@inlined
def _put(row: Bytes, column: int, word: Any) -> None:
    """Eight bytes at once. The next word replaces those that are too many."""
    array_at(row.ctypes.data + column, 1, np.int64)[0] = word
