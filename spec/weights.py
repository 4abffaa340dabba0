"""How a matrix lies in memory. docs/images.md describes it.

A matrix is a run of tiles, a tile of blocks of columns, and a block of one item for each row and
plane. An item fills a beat, but those of a short block follow one another without a gap.

A grouped matrix has a factor for each 128 columns of a row, which follows their trits. Its blocks
form bands: one block of several groups, or one group in several blocks, of which the last comes
first.

Several engines take the rows in turn. Each has its own as such a matrix, on its own channels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .channels import image_alignment, stripe_bytes
from .config import (
    FACTOR_BITS,
    MAX_PLANES,
    SCALE_GROUP,
    Config,
    ceil_div,
    next_power_of_two,
    round_up,
)
from .isa import Matmul, Refine
from .numbers import to_words

# A product is the sum of factor x trit x input, less so many bits, rounded half up.
FACTOR_FRACTION = 8
# Up to here, a product is no larger than one of five planes.
MAX_FACTOR = 3**MAX_PLANES // 2 << FACTOR_FRACTION
_CHUNK_CODES = 1 << 15  # that stay in the processor's cache

Bytes = NDArray[np.uint8]
Factors = NDArray[np.uint16]  # [rows, groups]
M = TypeVar("M", bound=Matmul)


class Block(NamedTuple):
    place: int  # among the instruction's blocks of columns
    size: int  # bytes an item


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


def covering(op: M, columns: int, config: Config) -> M:
    """The instruction with its `blocks`, `short` and `beats` for so many columns."""
    if op.grouped:
        groups = columns // SCALE_GROUP
        blocks, short = ceil_div(groups, config.band_groups), -groups % config.band_groups
    else:
        blocks = ceil_div(columns, config.block_columns)
        codes = ceil_div(columns - (blocks - 1) * config.block_columns, config.table_group)
        short = 0 if isinstance(op, Refine) else config.beat_words - config.words_for(codes)
    op = replace(op, blocks=blocks, short=short)
    return replace(op, beats=matmul_beats(op, config))


def blocks_of(op: Matmul, config: Config) -> list[Block]:
    """Of one tile, in memory's order."""
    full, word, band = config.port_bytes, config.word_bytes, config.band_blocks
    if not op.grouped:
        last = Block(op.blocks - 1, full - op.short * word)
        size = full if isinstance(op, Refine) else config.block_words * word
        return [*(Block(n, size) for n in range(op.blocks - 1)), last]
    blocks = []
    for n in range(op.blocks):
        groups = config.band_groups - op.short * (n == op.blocks - 1)
        blocks.append(Block(n * band + band - 1, groups * config.factor_block_words * word))
        blocks += [Block(n * band + part, full) for part in reversed(range(band - 1))]
    return blocks


def tiles_of(op: Matmul, config: Config) -> Iterator[slice]:
    """A REFINE's matrix is one tile, since its rows are read one by one."""
    height = op.rows if isinstance(op, Refine) else op.tile_rows * config.engines
    return (slice(row, min(row + height, op.rows)) for row in range(0, op.rows, height))


def block_beats(block: Block, items: int, config: Config) -> int:
    return ceil_div(items * block.size, config.port_bytes)


def matmul_beats(op: Matmul, config: Config) -> int:
    """For each engine."""
    own = ceil_div(op.rows, config.engines)
    tiles, rest = divmod(own, own if isinstance(op, Refine) else op.tile_rows)
    heights = (((own - rest) // max(tiles, 1), tiles), (rest, 1))
    blocks = blocks_of(op, config)
    return sum(n * block_beats(x, rows * op.planes, config) for rows, n in heights for x in blocks)


def weights_span(op: Matmul, base: int, config: Config) -> range:
    start, size = base + op.weights * config.engines, op.beats * config.port_bytes
    if config.channels > 1:
        size = round_up(size * config.engines, image_alignment(config))
    return range(start, start + size)


def pack_tile(codes: Bytes, op: Matmul, config: Config, factors: Factors | None = None) -> Bytes:
    """As [engine, byte]. `codes` are those of `encode_planes`; for a grouped matrix, with each
    group on its own."""
    rows = np.arange(round_up(codes.shape[1], config.engines)).clip(max=codes.shape[1] - 1)
    shares = rows.reshape(-1, config.engines).T if config.engines > 1 else [slice(None)]
    return np.stack(
        [_pack(codes[:, x], op, config, None if factors is None else factors[x]) for x in shares]
    )


def striped(tiles: Iterable[Bytes], config: Config) -> Iterator[Bytes]:
    """The results of `pack_tile`, as they lie in memory."""
    if config.channels == 1:
        yield from (tile[0] for tile in tiles)
        return
    shares, engines = np.concatenate([*tiles], axis=1), config.engines
    shares = np.pad(shares, ((0, 0), (0, -shares.shape[1] % (image_alignment(config) // engines))))
    yield shares.reshape(engines, -1, stripe_bytes(config)).swapaxes(0, 1).ravel()


def by_engine(packed: Bytes, config: Config) -> Bytes:
    """The inverse of `striped`, with the tiles side by side."""
    if config.engines == 1:
        return packed[None]
    stripes = packed.reshape(-1, config.engines, stripe_bytes(config))
    return stripes.swapaxes(0, 1).reshape(config.engines, -1)


def _pack(codes: Bytes, op: Matmul, config: Config, factors: Factors | None) -> Bytes:
    planes, rows, _ = codes.shape
    if op.grouped:
        assert factors is not None
        items = _grouped_items(codes.reshape(rows, factors.shape[1], -1), factors, op, config)
    else:
        items = _padded(codes, op.blocks * config.tables, config).reshape(
            planes, rows, op.blocks, -1
        )
        items = _to_bytes(items.transpose(2, 1, 0, 3), config.port_bytes, config)
    parts = []
    for block in blocks_of(op, config):
        dense = items[block.place][..., : block.size].ravel()
        parts += [dense, np.zeros(-len(dense) % config.port_bytes, np.uint8)]
    return np.concatenate(parts)


def pack_matrix(
    weights: NDArray[np.int8], op: Matmul, config: Config, factors: Factors | None = None
) -> Bytes:
    def pack(rows: slice) -> Bytes:
        tile = weights[rows].reshape(-1, SCALE_GROUP) if op.grouped else weights[rows]
        codes = encode_planes(tile, op.planes, config.table_group)
        codes = codes.reshape(op.planes, rows.stop - rows.start, -1)
        return pack_tile(codes, op, config, None if factors is None else factors[rows])

    return np.concatenate([*striped(map(pack, tiles_of(op, config)), config)])


def unpack_tile(packed: Bytes, rows: int, op: Matmul, config: Config) -> tuple[Bytes, Factors, int]:
    """The inverse of `pack_tile`, padding included, and the bytes that it takes of an engine."""
    own = ceil_div(rows, config.engines)
    codes, factors, sizes = zip(*(_unpack(x, own, op, config) for x in packed), strict=True)
    codes = np.stack(codes, axis=2).reshape(op.planes, own * config.engines, -1)
    factors = np.stack(factors, axis=1).reshape(own * config.engines, factors[0].shape[1])
    return codes[:, :rows], factors[:rows], sizes[0]


def _unpack(packed: Bytes, rows: int, op: Matmul, config: Config) -> tuple[Bytes, Factors, int]:
    blocks, start = blocks_of(op, config), 0
    items = np.zeros((len(blocks), rows, op.planes, config.port_bytes), np.uint8)
    for block in blocks:
        size = rows * op.planes * block.size
        items[block.place, ..., : block.size] = packed[start:][:size].reshape(rows, op.planes, -1)
        start += round_up(size, config.port_bytes)
    if op.grouped:
        return *_grouped_codes(items, op, config), start
    codes = _from_bytes(items, config.tables, config).transpose(2, 1, 0, 3)
    codes = codes.reshape(op.planes, rows, -1)[..., : plain_codes(op, config)]
    return codes, np.empty((rows, 0), np.uint16), start


def plain_codes(op: Matmul, config: Config) -> int:
    """Of a row and plane, unless it is grouped."""
    last = 8 * (config.port_bytes - op.short * config.word_bytes) // config.code_bits
    return (op.blocks - 1) * config.tables + min(last, config.tables)


def pack_embedding(trits: NDArray[np.int8], scales: NDArray) -> NDArray[np.uint32]:
    """The rows of a ternary EMBED, given a scale for each group. A trit is in two's complement."""
    codes = (trits.view(np.uint8) & 3).reshape(*scales.shape, -1, 4)
    packed = codes[..., 0] | codes[..., 1] << 2 | codes[..., 2] << 4 | codes[..., 3] << 6
    return np.concatenate([to_words(scales)[..., None], packed.view(np.uint32)], axis=-1)


def _grouped_items(codes: Bytes, factors: Factors, op: Matmul, config: Config) -> Bytes:
    """[block, row, byte]"""
    rows, band, groups = len(codes), config.band_blocks, op.blocks * config.band_groups
    per_block = min(config.beat_codes, config.group_codes)
    slots = np.zeros((rows, groups, band * per_block), np.uint8)
    slots[:, : codes.shape[1]] = _padded(codes, band * per_block, config)
    shifts = np.arange(0, FACTOR_BITS, config.code_bits, dtype=np.uint16)
    own = slots[:, : codes.shape[1], config.factor_code :][..., : len(shifts)]
    own[:] = factors[..., None] >> shifts & (1 << config.code_bits) - 1
    size = config.port_bytes if band > 1 else config.factor_block_words * config.word_bytes
    items = _to_bytes(slots.reshape(rows, groups, band, per_block), size, config)
    return items.reshape(rows, op.blocks * band, -1).swapaxes(0, 1)


def _grouped_codes(items: Bytes, op: Matmul, config: Config) -> tuple[Bytes, Factors]:
    rows, band, groups = items.shape[1], config.band_blocks, op.blocks * config.band_groups
    size = config.port_bytes if band > 1 else config.factor_block_words * config.word_bytes
    by_group = (
        items[:, :, 0, : size * config.band_groups].swapaxes(0, 1).reshape(rows, groups, band, size)
    )
    slots = _from_bytes(by_group, min(config.beat_codes, config.group_codes), config)
    slots = slots.reshape(rows, groups, -1)[:, : groups - op.short]
    shifts = np.arange(0, FACTOR_BITS, config.code_bits, dtype=np.uint16)
    digits = slots[..., config.factor_code :][..., : len(shifts)]
    factors = (digits << shifts).sum(axis=-1, dtype=np.uint16) & (1 << FACTOR_BITS) - 1
    return slots[..., : ceil_div(SCALE_GROUP, config.table_group)].reshape(1, rows, -1), factors


def _padded(codes: Bytes, count: int, config: Config) -> Bytes:
    padded = np.full((*codes.shape[:-1], count), 3**config.table_group // 2, np.uint8)
    padded[..., : codes.shape[-1]] = codes
    return padded


def _to_bytes(codes: Bytes, size: int, config: Config) -> Bytes:
    if config.code_bits < 8:
        bits = np.unpackbits(codes[..., None], axis=-1, count=config.code_bits, bitorder="little")
        codes = np.packbits(bits.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")
    if codes.shape[-1] == size:
        return codes
    return np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, size - codes.shape[-1])])


def _from_bytes(items: Bytes, count: int, config: Config) -> Bytes:
    if config.code_bits == 8:
        return items[..., :count]
    bits = np.unpackbits(items, axis=-1, count=count * config.code_bits, bitorder="little")
    return np.packbits(bits.reshape(*items.shape[:-1], count, -1), axis=-1, bitorder="little")[
        ..., 0
    ]
