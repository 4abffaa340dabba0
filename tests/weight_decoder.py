"""Reads packed weights as docs/images.md describes them. It shares no code with the packer."""

import struct

import numpy as np
from compiled import lowered

from tercet.spec import isa

CODE_BITS = {1: 2, 3: 5, 5: 8}


class Reader:
    def __init__(self, memory, address, config):
        self.memory, self.at, self.port = memory, address, config.port_bytes
        self.group, self.bits = config.table_group, CODE_BITS[config.table_group]
        self.word, self.tables = min(self.port, 4), 8 * self.port // self.bits

    def block(self, items, size):
        """Each item as a number. A block ends on a beat."""
        starts = range(self.at, self.at + items * size, size)
        self.at += -(-items * size // self.port) * self.port
        return [int.from_bytes(self.memory[x : x + size], "little") for x in starts]

    def trits(self, item, count):
        codes = [item >> self.bits * n & 2**self.bits - 1 for n in range(count)]
        assert max(codes) < 3**self.group
        return [code // 3**k % 3 - 1 for code in codes for k in range(self.group)]

    def plain_tile(self, rows, op):
        blocks = []
        for n in range(op.blocks):
            size = self.port - op.short * self.word * (n == op.blocks - 1)
            trits = [
                self.trits(x, 8 * size // self.bits) for x in self.block(rows * op.planes, size)
            ]
            blocks.append(
                3 ** np.arange(op.planes)[::-1] @ np.reshape(trits, (rows, op.planes, -1))
            )
        return np.hstack(blocks)

    def grouped_tile(self, rows, op):
        """Trits times their factors."""
        own, factor = -(-128 // self.group), -(-15 // self.bits)
        at = own if own % self.tables + factor <= self.tables else own + -own % self.tables
        full, rest = divmod(at, self.tables)
        size = -(-(rest + factor) * self.bits // (8 * self.word)) * self.word
        side_by_side = 1 if full else 2 ** ((self.port // size).bit_length() - 1)
        groups = []
        for band in range(op.blocks):
            count = side_by_side - op.short * (band == op.blocks - 1)
            items = self.block(rows, count * size)
            for _ in range(full):
                shift = self.tables * self.bits
                items = [
                    x << shift | y for x, y in zip(items, self.block(rows, self.port), strict=True)
                ]
            for n in range(count):
                each = [x >> 8 * size * n for x in items]
                factors = [[(x >> at * self.bits & 2**15 - 1) / 256] for x in each]
                groups.append(np.array([self.trits(x, own)[:128] for x in each]) * factors)
        return np.hstack(groups)


def decode_matmul(memory, config, op):
    """An instruction's whole numbers, from the matrix's column 0, and its row scales."""
    scales = np.array(struct.unpack_from(f"<{op.rows}f", memory, op.scales))
    reader = Reader(memory, op.weights, config)
    read = reader.grouped_tile if op.grouped else reader.plain_tile
    height = op.rows if isinstance(op, isa.Refine) else op.tile_rows
    integers = np.vstack([read(min(height, op.rows - x), op) for x in range(0, op.rows, height)])
    assert reader.at == op.weights + op.beats * config.port_bytes
    return np.pad(integers, ((0, 0), (op.first_block * reader.tables * reader.group, 0))), scales


def stored_matrices(image):
    """Trits and real weights by (layer, role), with rows in the checkpoint's order."""
    shape = image.architecture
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
            sizes = (
                {"head": (shape.vocab, shape.hidden)}
                if layer is None
                else shape.blocks[layer].projections
            )
            rows, columns = sizes[role]
            part, both = both[:, :rows], both[:, rows:]
            assert not part[..., columns:].any()
            if role in ("q", "k"):
                by_head = np.arange(rows).reshape(-1, shape.head_size)
                part = part[:, np.hstack([by_head[:, 0::2], by_head[:, 1::2]]).ravel()]
            total = found.setdefault((layer, role), np.zeros((2, rows, columns)))
            total[..., : part.shape[2]] += part[..., :columns]
    return found
