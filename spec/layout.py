"""How weights and the KV cache lie in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .config import CODE_BITS, SEGMENT, Config, ceil_div, round_up

# Everything in an image starts on a beat of the widest port.
ALIGNMENT = 128
SCALE_PAIR_BYTES = 8


def pack_tile(weights: NDArray[np.int8], planes: int, config: Config) -> NDArray[np.uint8]:
    """Pack integers within ±(3^planes - 1)/2 as beats in [block, row, plane] order.

    The most significant plane comes first. A group's code is the sum of (trit + 1) * 3^k over
    its columns k, and columns beyond the matrix hold zero trits.
    """
    rows, columns = weights.shape
    blocks = ceil_div(columns, config.block_columns)
    bias = 3**planes // 2
    digits = np.full((rows, blocks * config.block_columns), bias, np.uint8)
    digits[:, :columns] += weights.view(np.uint8)
    digits = digits.reshape(rows, blocks, config.tables, config.table_group)
    codes = np.zeros((blocks, rows, planes, config.tables), np.uint8)
    for plane in range(planes):
        trits = digits // 3 ** (planes - 1 - plane) % 3
        code = sum(trits[..., k] * np.uint8(3**k) for k in range(config.table_group))
        codes[:, :, plane] = np.swapaxes(code, 0, 1)
    width = CODE_BITS[config.table_group]
    if width == 8:
        return codes.ravel()
    bits = np.unpackbits(codes[..., None], axis=-1, count=width, bitorder="little")
    return np.packbits(bits.reshape(-1, config.tables * width), axis=-1, bitorder="little").ravel()


def unpack_tile(
    beats: NDArray[np.uint8], rows: int, planes: int, config: Config
) -> NDArray[np.int8]:
    """The inverse of `pack_tile`, padding included. A spare code stands for zero trits."""
    width, group = CODE_BITS[config.table_group], config.table_group
    codes = beats.reshape(-1, config.port_bytes)
    if width != 8:
        bits = np.unpackbits(codes, axis=-1, count=config.tables * width, bitorder="little")
        codes = np.packbits(bits.reshape(-1, width), axis=-1, bitorder="little")
    codes = codes.reshape(-1, rows, planes, config.tables).swapaxes(0, 1)
    trits = np.zeros((1 << width, group), np.int8)
    trits[: 3**group] = np.arange(3**group)[:, None] // 3 ** np.arange(group) % 3 - 1
    weights = trits.take(codes[:, :, 0], axis=0)
    for plane in range(1, planes):
        weights = 3 * weights + trits.take(codes[:, :, plane], axis=0)
    return weights.reshape(rows, -1)


@dataclass(frozen=True)
class HeadLayout:
    """One KV head's share of one segment: its keys, its values, then (key, value) scale pairs.

    A cache is a run of segments, and a segment holds every KV head of every layer, so a
    sequence needs memory only for the segments that it reaches.
    """

    pitch: int  # bytes from one row to the next

    @classmethod
    def of(cls, head_size: int, config: Config) -> "HeadLayout":
        return cls(round_up(head_size, config.kv_alignment))

    @property
    def values(self) -> int:
        return SEGMENT * self.pitch

    @property
    def scales(self) -> int:
        return 2 * SEGMENT * self.pitch

    @property
    def size(self) -> int:
        return self.scales + SEGMENT * SCALE_PAIR_BYTES
