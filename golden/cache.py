"""A sequence's KV cache, as it lies in memory. `HeadLayout` in spec/layout.py describes it."""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import SEGMENT
from ..spec.numbers import word_of
from ..support.jit import Address, array_at, inlined, kernel
from .program import Nodes, Op


@inlined
def head_at(op: Op, cache: Address, segment: int, kv_head: int) -> Address:
    """One KV head's share of one segment."""
    return cache + op.offset + segment * op.stride + kv_head * op.head_bytes


@inlined
def scales_at(op: Op, head: Address) -> Address:
    """The key's and the value's, row by row."""
    return head + SEGMENT * (op.key_pitch + op.value_pitch)


@inlined
def _row_at(op: Op, head: Address, row: int, values: bool) -> Address:
    return head + (SEGMENT * op.key_pitch + row * op.value_pitch if values else row * op.key_pitch)


@inlined
def _is_narrow(op: Op, values: bool) -> int:
    return op.narrow_values if values else op.narrow_keys


@inlined
def row_bytes(head_size: int, narrow: int) -> int:
    """A row is written in whole words."""
    return (head_size + 7) // 8 * 4 if narrow else (head_size + 3) // 4 * 4


@inlined
def _narrowed(x: int) -> int:
    """The code c stands for 16 c + 8. These levels lie evenly about zero, as do their steps."""
    return x - (-128 < x < 0) >> 4 & 15


@inlined
def find_rows(
    op: Op, head: Address, rows: NDArray[np.int32], values: bool, wide: NDArray, out: NDArray
) -> None:
    """The addresses of these rows as int8. Narrow ones are widened into `wide`."""
    for k in range(len(rows)):
        out[k] = _row_at(op, head, rows[k], values)
    for k in range(len(rows) if _is_narrow(op, values) else 0):
        stored, own = array_at(out[k], op.head_size + 1 >> 1, np.uint8), wide[k * op.head_size :]
        for n in range(len(stored)):
            own[2 * n], own[2 * n + 1] = stored[n] << 4 | 8, stored[n] & 0xF0 | 8
        out[k] = own.ctypes.data


@kernel
def store(op: Op, head: Address, row: int, elements: NDArray[np.int8], scale: float) -> None:
    values, size = op.values != 0, op.head_size
    narrow = _is_narrow(op, values)
    stored = array_at(_row_at(op, head, row, values), row_bytes(size, narrow), np.uint8)
    for k in range(len(stored)):
        if narrow:
            low = _narrowed(elements[2 * k]) if 2 * k < size else 0
            stored[k] = low | (_narrowed(elements[2 * k + 1]) << 4 if 2 * k + 1 < size else 0)
        else:
            stored[k] = elements[k] if k < size else 0
    array_at(scales_at(op, head), 2 * SEGMENT, np.uint32)[2 * row + values] = word_of(scale)


@kernel
def move(op: Op, head: Address, row: int, to_row: int) -> None:
    scales = array_at(scales_at(op, head), 2 * SEGMENT, np.uint32)
    for values in (False, True):
        size = row_bytes(op.head_size, _is_narrow(op, values))
        source = array_at(_row_at(op, head, row, values), size, np.uint8)
        target = array_at(_row_at(op, head, to_row, values), size, np.uint8)
        for k in range(size):
            target[k] = source[k]
        scales[2 * to_row + values] = scales[2 * row + values]


@kernel
def seen_rows(nodes: Nodes, node: int, segment: int, first: int, rows: NDArray[np.int32]) -> int:
    """List the rows of a segment that hold a node's past from position `first`, itself, and
    the rest of its block."""
    base = segment * SEGMENT
    start, end = max(first, base), min(nodes[node].position + 1, base + SEGMENT)
    for k in range(end - start):
        rows[k] = start - base + k
    count, later = end - start, node + 1
    while later < len(nodes) and nodes[later].joined and nodes[later].slot // SEGMENT == segment:
        rows[count], count, later = nodes[later].slot - base, count + 1, later + 1
    while nodes[node].slot != nodes[node].position:  # above that, the tree is a chain
        if start <= nodes[node].position < end:
            rows[nodes[node].position - start] = nodes[node].slot - base
        node = nodes[node].parent
    return count
