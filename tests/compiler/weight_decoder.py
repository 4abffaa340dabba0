"""Reads packed weights as docs/images.md describes them. It shares no code with the packer."""

import struct

import numpy as np
from compiled import lowered

from tercet.spec import isa

CODE_BITS = {1: 2, 3: 5, 5: 8}


def decode_tile(data, rows, planes, config):
    """Whole numbers [rows, columns], padding included."""
    size, group = config.port_bytes, config.table_group
    bits = CODE_BITS[group]
    codes = 8 * size // bits
    beats = [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]
    trits = np.array(
        [[beat >> bits * index & 2**bits - 1 for index in range(codes)] for beat in beats]
    )
    assert trits.max() < 3**group
    trits = np.stack([trits // 3**k % 3 - 1 for k in range(group)], axis=-1)
    trits = trits.reshape(-1, rows, planes, codes * group)
    blocks = sum(trits[:, :, plane] * 3 ** (planes - 1 - plane) for plane in range(planes))
    return np.hstack(list(blocks))


def decode_grouped(memory, config, op):
    """Trits times their factors, in units of 1/256 and without the padding."""
    at = op.weights
    size, groups = config.port_bytes, max(config.port_bytes // 32, 1)
    block = 8 * size // CODE_BITS[config.table_group] * config.table_group
    blocks, run = -(-128 // block), size // (2 * groups)
    tiles = []
    for row in range(0, op.rows, op.tile_rows):
        rows, bands = min(op.tile_rows, op.rows - row), []
        for _ in range(op.blocks):
            factors, beats = [], b""
            for index in range(rows * blocks):
                if index < rows and index % run == 0:
                    factors += struct.unpack_from(f"<{size // 2}H", memory, at)
                    at += size
                beats, at = beats + memory[at : at + size], at + size
            trits = decode_tile(beats, rows, 1, config).reshape(rows, groups, -1)
            assert not trits[..., 128:].any()
            bands.append(trits[..., :128] * np.reshape(factors, (-1, groups, 1))[:rows])
        tiles.append(np.hstack(bands).reshape(rows, -1))
    return np.vstack(tiles) / 256


def decode_matmul(memory, config, op):
    """An instruction's whole numbers, from the matrix's column 0, and its row scales."""
    scales = np.array(struct.unpack_from(f"<{op.rows}f", memory, op.scales))
    if op.grouped:
        return decode_grouped(memory, config, op), scales
    row_bytes = op.blocks * op.planes * config.port_bytes
    tiles, tile_rows = [], op.rows if isinstance(op, isa.Refine) else op.tile_rows
    for row in range(0, op.rows, tile_rows):
        rows = min(tile_rows, op.rows - row)
        start = op.weights + row * row_bytes
        tiles.append(decode_tile(memory[start : start + rows * row_bytes], rows, op.planes, config))
    integers = np.vstack(tiles)
    skipped = op.first_block * integers.shape[1] // op.blocks
    return np.pad(integers, ((0, 0), (skipped, 0))), scales


def stored_matrices(image):
    """Trits and real weights by (layer, role), with rows in the checkpoint's order."""
    shape = image.architecture
    sizes = shape.projection_shapes | {"head": (shape.vocab, shape.hidden)}
    found, model = {}, lowered(image)
    memory = model.link().tobytes()
    for index, label in enumerate(model.labels):
        op = isa.decode(memory[32 * index : 32 * index + 32], image.config)
        if not isinstance(op, isa.Matmul) or label.startswith("coarse"):
            continue
        place, _, roles = label.rpartition(": ")
        layer = int(place.split()[1]) if place else None
        integers, scales = decode_matmul(memory, image.config, op)
        both = np.stack([np.sign(integers) if op.grouped else integers, integers * scales[:, None]])
        for role in roles.split(", "):
            rows, columns = sizes[role]
            part, both = both[:, :rows], both[:, rows:]
            assert not part[..., columns:].any()
            if role in ("q", "k"):
                by_head = np.arange(rows).reshape(-1, shape.head_size)
                part = part[:, np.hstack([by_head[:, 0::2], by_head[:, 1::2]]).ravel()]
            total = found.setdefault((layer, role), np.zeros((2, rows, columns)))
            total[..., : part.shape[2]] += part[..., :columns]
    return found
