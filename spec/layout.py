"""How weights and the KV cache lie in memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .config import CODE_BITS, SEGMENT, URAM_DEPTH, Config, ceil_div, next_power_of_two, round_up
from .isa import CacheAccess, Matmul

# Everything in an image starts on a beat of the widest port.
ALIGNMENT = 128
SCALE_PAIR_BYTES = 8
# Of coarse logits: the widest group of words that a core writes.
SCORE_ALIGNMENT = 16
# Positions whose scales the attention unit holds, which is how far ahead it can fetch.
SCALE_RING_ROWS = 2 * SEGMENT
_CHUNK_CODES = 1 << 15  # that stay in the processor's cache


def encode_planes(weights: NDArray[np.int8], planes: int, group: int) -> NDArray[np.uint8]:
    """Integers within ±(3^planes - 1)/2 as codes [plane, row, group of columns].

    The most significant plane comes first. A group's code is the sum of (trit + 1) * 3^k over
    its columns k, and columns beyond the matrix hold zero trits.
    """
    rows, count = len(weights), ceil_div(weights.shape[1], group)
    # A word for each weight, with a byte for each plane, makes the codes of all planes at once.
    digits = np.zeros((256, next_power_of_two(planes)), np.uint8)
    values = np.arange(3**planes)
    digits[values - 3**planes // 2, :planes] = values[:, None] // 3 ** np.arange(planes)[::-1] % 3
    words, codes = (
        digits.view(f"u{digits.shape[1]}")[:, 0],
        np.empty((planes, rows, count), np.uint8),
    )
    for start in range(0, rows, step := max(_CHUNK_CODES // count, 1)):
        chunk = np.pad(weights[start : start + step], ((0, 0), (0, -weights.shape[1] % group)))
        chunk = chunk.view(np.uint8)
        summed = sum((words * 3**k).take(chunk[:, k::group]) for k in range(group))
        by_plane = np.asarray(summed).view(np.uint8).reshape(len(chunk), count, -1)
        codes[:, start : start + step] = np.moveaxis(by_plane[..., :planes], 2, 0)
    return codes


def decode_planes(codes: NDArray[np.uint8], group: int) -> NDArray[np.int8]:
    """The inverse of `encode_planes`, padding included. A spare code stands for zero trits."""
    trits = np.zeros((256, group), np.int8)
    trits[: 3**group] = np.arange(3**group)[:, None] // 3 ** np.arange(group) % 3 - 1
    weights = trits.take(codes[0], axis=0)
    for plane in codes[1:]:
        weights *= 3
        weights += trits.take(plane, axis=0)
    return weights.reshape(len(weights), -1)


def pack_codes(codes: NDArray[np.uint8], config: Config) -> NDArray[np.uint8]:
    """A tile's codes as beats, in [block, row, plane] order."""
    planes, rows, count = codes.shape
    zeros = 3**config.table_group // 2
    padded = np.pad(codes, ((0, 0), (0, 0), (0, -count % config.tables)), constant_values=zeros)
    beats = padded.reshape(planes, rows, -1, config.tables).transpose(2, 1, 0, 3)
    width = CODE_BITS[config.table_group]
    if width == 8:
        return beats.ravel()
    bits = np.unpackbits(beats[..., None], axis=-1, count=width, bitorder="little")
    return np.packbits(bits.reshape(-1, config.tables * width), axis=-1, bitorder="little").ravel()


def pack_tile(weights: NDArray[np.int8], planes: int, config: Config) -> NDArray[np.uint8]:
    return pack_codes(encode_planes(weights, planes, config.table_group), config)


def unpack_tile(
    beats: NDArray[np.uint8], rows: int, planes: int, config: Config
) -> NDArray[np.int8]:
    """The inverse of `pack_tile`, padding included."""
    width, codes = CODE_BITS[config.table_group], beats.reshape(-1, config.port_bytes)
    if width != 8:
        bits = np.unpackbits(codes, axis=-1, count=config.tables * width, bitorder="little")
        codes = np.packbits(bits.reshape(-1, width), axis=-1, bitorder="little")
    by_plane = codes.reshape(-1, rows, planes, config.tables).transpose(2, 1, 0, 3)
    return decode_planes(by_plane, config.table_group)


def matmul_beats(op: Matmul, config: Config) -> int:
    if op.grouped:
        return op.blocks * (op.rows * config.band_blocks + ceil_div(op.rows, config.factor_rows))
    return op.rows * op.blocks * op.planes


def score_pitch(nodes: int, config: Config) -> int:
    """Words from one token's coarse logits to the next's. They are written in whole groups."""
    return round_up(nodes, config.write_words)


@dataclass(frozen=True)
class HeadLayout:
    """One KV head's share of one segment: its keys, its values, then (key, value) scale pairs.

    A cache is a run of segments, and a segment holds every KV head of every layer, so a
    sequence needs memory only for the segments that it reaches.
    """

    key_pitch: int  # bytes from one row to the next
    value_pitch: int

    @classmethod
    def of(cls, op: CacheAccess, config: Config) -> Self:
        widths = (op.narrow_keys, op.narrow_values)
        return cls(*(row_pitch(op.head_size, narrow, config) for narrow in widths))

    @property
    def values(self) -> int:
        return SEGMENT * self.key_pitch

    @property
    def scales(self) -> int:
        return self.values + SEGMENT * self.value_pitch

    @property
    def size(self) -> int:
        return self.scales + SEGMENT * SCALE_PAIR_BYTES


def row_pitch(head_size: int, narrow: bool, config: Config) -> int:
    if narrow:
        return round_up(ceil_div(head_size, 2), config.narrow_kv_alignment)
    return round_up(head_size, config.kv_alignment)


def ring_bytes(config: Config) -> int:
    """Of keys, and again of values, that the attention unit holds: at least the largest block."""
    across = max(config.port_bytes, config.attention_lanes)
    largest = SEGMENT * row_pitch(config.max_head_size, False, config)
    return max(next_power_of_two(largest), config.uram * URAM_DEPTH * across)
