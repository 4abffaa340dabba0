"""Instructions and nodes as the records that golden's kernels read."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from ..spec import isa
from ..spec.config import Config
from ..spec.layout import HeadLayout
from ..spec.passes import Node, Place
from ..support.errors import TercetError
from .weights import Unpacked

Op = Any  # one record of `OP`
Nodes = Any  # an array of `NODE`
_OWN = sorted({x.name for kind in isa.INSTRUCTIONS.values() for x in fields(kind)})
_DERIVED = "opcode work unpacked factors byte_width trit_width column".split()
_DERIVED += ["key_pitch", "value_pitch", "head_bytes"]
OP = np.dtype([(name, np.int64) for name in (*_OWN, *_DERIVED)], align=True)
NODE = np.dtype(
    [(x, np.int64) for x in ("token", "chosen", "parent", "position", "slot", "cache", "accepted")],
    align=True,
)
MAX_BLOCKS = 1024


def node_records(nodes: Sequence[Node], places: Sequence[Place]) -> Nodes:
    rows = [
        (node.token, 0, node.parent, place.position, place.slot, nodes[place.root].cache, 0)
        for node, place in zip(nodes, places, strict=True)
    ]
    return np.array(rows, NODE)


def op_record(op: isa.Instruction, config: Config, matrix: Unpacked | None) -> tuple[int, ...]:
    """`matrix` must be kept for as long as the record is used."""
    _check_buffers(op, config)
    values = vars(op) | {"opcode": op.OPCODE, "work": _work(op)}
    if isinstance(op, isa.Matmul) and matrix:
        values["unpacked"], values["factors"] = (x.ctypes.data for x in matrix[:2])
        values |= {"byte_width": matrix.byte_width, "trit_width": matrix.trit_width}
        values["column"] = op.first_block * config.block_columns
        values["work"] = op.rows * (matrix.byte_width + matrix.trit_width)
    if isinstance(op, isa.CacheAccess):
        layout = HeadLayout.of(op, config)
        values |= vars(layout) | {"head_bytes": layout.size}
    return tuple(int(values.get(name, 0)) for name in OP.names or ())


def _work(op: isa.Instruction) -> int:
    """For one node, in the time of a multiplication. ATTEND's is for each position."""
    if isinstance(op, isa.Quantise):
        return 64 * op.blocks * op.size
    return 6 * op.kv_heads * op.group * op.head_size if isinstance(op, isa.Attend) else 0


def _check_buffers(op: isa.Instruction, config: Config) -> None:
    """The decoder lets these through, and the core's results are then undefined."""
    heads, end = 0, 0
    if isinstance(op, isa.Quantise):
        end = op.source + op.blocks * op.size
    elif isinstance(op, isa.Attend):
        heads = op.kv_heads * op.group
        end = op.destination + heads * op.head_size
    elif isinstance(op, isa.Store):
        heads, end = op.kv_heads, op.kv_heads * op.head_size
    if end > config.scratch_words or heads > MAX_BLOCKS:
        raise TercetError(f"{op} overflows the core's buffers")
