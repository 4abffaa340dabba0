"""Instructions and nodes as the records that golden's kernels read."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from ..spec import isa
from ..spec.config import MAX_TOKEN_IDS, Config
from ..spec.layout import HeadLayout
from ..spec.passes import Pass, Place
from ..spec.state import STATE_ALIGNMENT, StateBuffers, StateLayout, channel_words
from ..support.errors import TercetError
from .weights import Unpacked

Op = Any  # one record of `OP`
Nodes = Any  # an array of `NODE`
_OWN = sorted({x.name for kind in isa.INSTRUCTIONS.values() for x in fields(kind)})
_DERIVED = "opcode work unpacked factors byte_width trit_width column".split()
_DERIVED += ["key_pitch", "value_pitch", "head_bytes", "row_bytes"]
_DERIVED += "tokens width history channel_words state_rows log entry_bytes".split()
OP = np.dtype([(name, np.int64) for name in (*_OWN, *_DERIVED)], align=True)
_NODE = "token chosen foreseen parent position slot cache accepted root settled".split()
_NODE += ["held", "next", "replay", "joined"]
NODE = np.dtype([(name, np.int64) for name in _NODE], align=True)
MAX_BLOCKS, TOKEN_MASK = 1024, MAX_TOKEN_IDS - 1
_NO_STATE = StateBuffers()


def node_records(request: Pass, places: Sequence[Place], config: Config) -> Nodes:
    states, rows, buffers = iter(request.states), [], ()
    for node, place in zip(request.nodes, places, strict=True):
        if node.root:
            own, replayable = next(states, _NO_STATE), (2**config.tokens - 2) * bool(node.position)
            buffers = (
                own.held & -STATE_ALIGNMENT,
                own.next & -STATE_ALIGNMENT,
                own.replay & replayable,
            )
        where = place.position, place.slot, request.nodes[place.root].cache
        foreseen = node.foreseen and config.foresight
        tokens = node.token, node.seed & TOKEN_MASK * foreseen, foreseen
        joined = node.joined and not node.root
        rows.append((*tokens, node.parent, *where, 0, place.root, place.settled, *buffers, joined))
    return np.array(rows, NODE)


def op_record(op: isa.Instruction, config: Config, matrix: Unpacked | None) -> tuple[int, ...]:
    """`matrix` must be kept for as long as the record is used."""
    _check_buffers(op, config)
    values = vars(op) | {"opcode": op.OPCODE, "work": _work(op), "tokens": config.tokens}
    if isinstance(op, isa.Matmul) and matrix:
        values["unpacked"], values["factors"] = (x.ctypes.data for x in matrix[:2])
        values |= {"byte_width": matrix.byte_width, "trit_width": matrix.trit_width}
        values["column"] = op.first_block * config.block_columns
        values["work"] = op.rows * (matrix.byte_width + matrix.trit_width)
    if isinstance(op, isa.Quantise):
        values["gained"] = op.has_gains
    if isinstance(op, isa.Convolve):
        values |= {"history": config.max_taps - 1, "channel_words": channel_words(config)}
        values["width"] = config.vector_width
    if isinstance(op, isa.Recur):
        state = StateLayout.of(op.key_size, op.value_size, config)
        values |= {"state_rows": state.rows, "log": state.log, "entry_bytes": state.entry_bytes}
        values["width"] = state.group
    if isinstance(op, isa.Embed):
        values["row_bytes"] = op.row_bytes
    if isinstance(op, isa.CacheAccess):
        layout = HeadLayout.of(op, config)
        values |= vars(layout) | {"head_bytes": layout.size}
    return tuple(int(values.get(name, 0)) for name in OP.names or ())


def _work(op: isa.Instruction) -> int:
    """For one node, in the time of a multiplication. ATTEND's is for each position."""
    if isinstance(op, isa.Quantise):
        return 64 * op.blocks * op.size
    if isinstance(op, isa.Convolve):
        return 128 * op.count * op.taps
    if isinstance(op, isa.Recur):
        return 32 * op.heads * op.key_size * op.value_size
    return 6 * op.kv_heads * op.group * op.head_size if isinstance(op, isa.Attend) else 0


def _check_buffers(op: isa.Instruction, config: Config) -> None:
    """The decoder lets these through, and the core's results are then undefined."""
    heads, end = 0, 0
    if isinstance(op, isa.Quantise):
        end = op.source + op.blocks * op.size
    elif isinstance(op, isa.Attend):
        heads = op.kv_heads * op.group
        end = op.destination + heads * op.head_size
    elif isinstance(op, isa.Recur):
        end = max(op.source, op.destination) + op.heads * op.value_size
        end = max(end, op.gates + 2 * op.pitch + op.heads)
    elif isinstance(op, isa.Store):
        heads, end = op.kv_heads, op.kv_heads * op.head_size
    if end > config.scratch_words or heads > MAX_BLOCKS:
        raise TercetError(f"{op} overflows the core's buffers")
