"""Formats 1 and 2, which hold one core's memory. Their programs say where the tensors lie.

This is the only place that knows those formats' instructions and layout, and it never changes.
"""

import re
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..spec.config import ceil_div
from ..spec.weights import decode_planes, encode_planes
from .image import DRAFT, STORED_GROUP, Key, StoredMatrix, Trits

_INSTRUCTION_BYTES, _GROUP = 32, 128
_EMBED, _LOAD, _REFINE, _QUANTISES, _MATMULS = 1, 2, 12, (4, 10), (5, 6, 11, 12, 13)
# Each field's first bit and width.
_FIELDS = {
    "opcode": (0, 4),
    "address": (32, 32),  # of the constants, gains or scales
    "count": (64, 19),  # of elements or rows
    "norm": (21, 1),
    "rotation": (23, 3),
    "size": (74, 16),
    "planes": (24, 3),
    "grouped": (27, 1),
    "tile_rows": (83, 13),
    "weights": (96, 32),
    "blocks": (144, 16),
}
# Roles, by the label of the instruction that reads them.
_VECTORS = {
    **dict.fromkeys(("keys", "key RoPE", "key norm"), "k_norm"),
    **dict.fromkeys(("queries", "query norm"), "q_norm"),
    "attention norm": "attention_norm",
    "FFN norm": "ffn_norm",
    "o input": "attention_sub_norm",
    "down input": "ffn_sub_norm",
    "o norm": "attention_post_norm",
    "down norm": "ffn_post_norm",
    "final norm": "final_norm",
    "biases": "qkv_bias",
    "centre keys": "key_shift",
    "draft state": DRAFT + "state_gains",
    "draft token": DRAFT + "embedding_gains",
}
_Op = dict[str, int]


class _DraftHead(msgspec.Struct):
    program: int
    labels: list[str]
    tokens: list[int]


class _Program(msgspec.Struct):
    labels: list[str]
    matrices: list[tuple[int | None, str, int, int, int, int]]
    draft_head: _DraftHead | None = None


class _Memory(NamedTuple):
    data: NDArray[np.uint8]
    port_bytes: int
    table_group: int

    def read(self, address: int, count: int, kind: str = "u1") -> NDArray:
        end = address + count * np.dtype(kind).itemsize
        if not 0 <= address <= end <= len(self.data):
            raise ValueError("the program does not fit the memory")
        return self.data[address:end].view(kind)

    def instructions(self, address: int, count: int) -> list[_Op]:
        rows = self.read(address, count * _INSTRUCTION_BYTES).reshape(-1, _INSTRUCTION_BYTES)
        words = (int.from_bytes(row.tobytes(), "little") for row in rows)
        return [{x: word >> at & (1 << n) - 1 for x, (at, n) in _FIELDS.items()} for word in words]

    @property
    def code_bits(self) -> int:
        return {1: 2, 3: 5, 5: 8}[self.table_group]

    @property
    def block_columns(self) -> int:
        return 8 * self.port_bytes // self.code_bits * self.table_group

    def integers(self, beats: NDArray[np.uint8], rows: int, planes: int) -> NDArray[np.int8]:
        """Of a tile, whose beats go by block, then row, then plane."""
        tables, codes = self.block_columns // self.table_group, beats.reshape(-1, self.port_bytes)
        if self.code_bits != 8:
            bits = np.unpackbits(codes, axis=-1, count=tables * self.code_bits, bitorder="little")
            codes = np.packbits(bits.reshape(-1, self.code_bits), axis=-1, bitorder="little")
        by_plane = codes.reshape(-1, rows, planes, tables).transpose(2, 1, 0, 3)
        return decode_planes(by_plane, self.table_group)


def tensors_of_a_program(data: NDArray[np.uint8], described: dict, listed: dict) -> dict[str, Any]:
    """The `embedding`, `matrices` and `vectors` of an image."""
    program, shape, config = (
        msgspec.convert(listed, _Program),
        described["architecture"],
        described["config"],
    )
    memory = _Memory(data, config["port_bytes"], config["table_group"])
    steps = [*zip(program.labels, memory.instructions(0, len(program.labels)), strict=True)]
    vectors: dict[Key, NDArray] = {}
    if head := program.draft_head:
        ops = memory.instructions(head.program + len(steps) * _INSTRUCTION_BYTES, len(head.labels))
        steps += zip(head.labels, ops, strict=True)
        vectors[None, DRAFT + "tokens"] = np.array(head.tokens, np.int32)
    narrow_values = described.get("cache", {}).get("value_bits") == 4

    stacks: dict[Key, list[_Op]] = defaultdict(list)
    inputs: dict[Key, _Op] = {}
    given, unrotated = steps[0][1], False
    for label, op in steps:
        place, _, name = label.rpartition(": ")
        layer = int(place[6:]) if place.startswith("layer ") else None
        is_norm = op["opcode"] in _QUANTISES and op["norm"]
        if name in _VECTORS and (is_norm or op["opcode"] == _LOAD):
            values = memory.read(op["address"], op["size" if is_norm else "count"], "<f4")
            vectors.setdefault((layer, _VECTORS[name]), values)
        unrotated |= name == "unrotate values"
        if op["opcode"] in _QUANTISES:
            given = op
            if name == "o input" and narrow_values and not unrotated:
                given = op | {"rotation": not op["rotation"]}  # the cache holds them rotated
            unrotated &= name != "o input"
        elif op["opcode"] in _MATMULS:
            key = (
                layer,
                re.sub("^draft ", DRAFT, name.removeprefix("coarse "))
                if name != "coarse head"
                else "coarse",
            )
            inputs[key] = given
            if not (name.startswith("draft ") and stacks[key]):  # the levels share their weights
                stacks[key].append(op)

    sizes = {
        (layer, role): (rows, columns, scales)
        for layer, role, rows, columns, _, scales in program.matrices
    }
    matrices = {}
    for (layer, roles), ops in stacks.items():
        start, given = 0, inputs[layer, roles]
        for role in roles.split(", "):
            rows, columns, scales = sizes.get((layer, role), (ops[0]["count"], given["size"], 1))
            matrices[layer, role] = StoredMatrix(
                rows=rows,
                columns=columns,
                planes=ops[0]["planes"],
                scales=scales,
                rotated=bool(given["rotation"]),
                grouped=bool(ops[0]["grouped"]),
                read=partial(_trits, memory, ops, columns, slice(start, start + rows)),
            )
            start += rows
    table = next(op for _, op in steps if op["opcode"] == _EMBED)["address"]
    embedding = memory.read(table, shape["vocab"] * shape["hidden"], "<u2").reshape(
        shape["vocab"], -1
    )
    in_order = {key: matrices[key] for key in sizes} | matrices
    return {"embedding": lambda: embedding, "matrices": in_order, "vectors": vectors}


def _trits(memory: _Memory, ops: list[_Op], columns: int, rows: slice) -> Trits:
    """Each instruction has one scale a row, for an equal share of the columns."""
    width, parts, factors = columns // len(ops), [], np.empty((ops[0]["count"], 0), np.uint16)
    for index, op in enumerate(ops):
        if op["grouped"]:
            integers, factors = _grouped(memory, op, columns // _GROUP)
        else:
            integers = _plain(memory, op)[:, index * width % memory.block_columns :][:, :width]
        parts.append(integers[rows])
    scales = np.stack([memory.read(op["address"], op["count"], "<f4") for op in ops], axis=1)
    codes = encode_planes(np.hstack(parts), ops[0]["planes"], STORED_GROUP)
    return Trits(codes, scales[rows], factors[rows])


def _tile_heights(op: _Op) -> list[int]:
    step = op["count"] if op["opcode"] == _REFINE else op["tile_rows"]
    return [min(step, op["count"] - row) for row in range(0, op["count"], step)]


def _plain(memory: _Memory, op: _Op) -> NDArray[np.int8]:
    address, tiles = op["weights"], []
    for rows in _tile_heights(op):
        beats = memory.read(address, rows * op["blocks"] * op["planes"] * memory.port_bytes)
        tiles.append(memory.integers(beats, rows, op["planes"]))
        address += len(beats)
    return np.vstack(tiles)


def _grouped(memory: _Memory, op: _Op, groups: int) -> tuple[NDArray[np.int8], NDArray[np.uint16]]:
    """In the first block of each band of columns, a beat of factors comes before so many rows."""
    port, bands = memory.port_bytes, op["blocks"]
    band_groups, band_blocks = max(port // 32, 1), ceil_div(_GROUP, memory.block_columns)
    factor_rows, address, trits, factors = port // (2 * band_groups), op["weights"], [], []
    for rows in _tile_heights(op):
        count = ceil_div(rows, factor_rows)
        marks = np.zeros((bands, rows * band_blocks + count), bool)
        marks[:, np.arange(count) * (factor_rows + 1)] = True
        beats = memory.read(address, marks.size * port).reshape(*marks.shape, port)
        address += beats.size
        by_row = beats[marks].view("<u2").reshape(bands, -1, band_groups).swapaxes(0, 1)
        factors.append(by_row[:rows].reshape(rows, -1)[:, :groups])
        padded = memory.integers(beats[~marks], rows, 1).reshape(rows, bands * band_groups, -1)
        trits.append(padded[:, :groups, :_GROUP].reshape(rows, -1))
    return np.vstack(trits), np.vstack(factors)
