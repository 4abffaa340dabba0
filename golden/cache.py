"""A sequence's KV cache, as it lies in the golden model's memory."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..spec.config import SEGMENT, Config, round_up
from ..spec.isa import CacheAccess
from ..spec.layout import SCALE_PAIR_BYTES, HeadLayout
from ..spec.numbers import Integers, Reals, from_words, to_words
from ..spec.passes import Node
from .attention import Segment
from .memory import Memory


def sequences(nodes: Sequence[Node]) -> Iterator[tuple[slice, int, NDArray[np.bool_]]]:
    """Each sequence's nodes, its cache, and the slots that each of its nodes sees."""
    roots = [index for index, node in enumerate(nodes) if node.root]
    for root, end in zip(roots, [*roots[1:], len(nodes)], strict=True):
        start = nodes[root].position
        visible = np.zeros((end - root, start + end - root), bool)
        visible[0, : start + 1] = True
        for k in range(1, end - root):
            visible[k] = visible[nodes[root + k].parent - root]
            visible[k, start + k] = True
        yield slice(root, end), nodes[root].cache, visible


class Cache:
    """The KV heads that one instruction names."""

    def __init__(self, memory: Memory, address: int, op: CacheAccess, config: Config) -> None:
        self._memory, self._op = memory, op
        self._address = address + op.offset
        self._layout = HeadLayout.of(op.head_size, config)
        self._row_bytes = round_up(op.head_size, 4)

    def store(self, slots: Integers, rows: NDArray[np.int8], scales: Reals, values: bool) -> None:
        """Write rows [nodes, kv_heads, head_size] and their scales."""
        padded = np.zeros((*scales.shape, self._row_bytes), np.int8)
        padded[..., : self._op.head_size] = rows
        words = np.concatenate([padded.view(np.uint32), to_words(scales)[..., None]], axis=-1)
        self._memory.write_words(self._addresses(slots, values), words)

    def move(self, slot: int, position: int) -> None:
        for values in (False, True):
            source, target = self._addresses(np.array([slot, position]), values)
            self._memory.write_words(target, self._memory.read_words(source))

    def segments(self, visible: NDArray[np.bool_]) -> Iterator[Segment]:
        """The segments that hold the slots of `visible` [nodes, slots]."""
        op, layout = self._op, self._layout
        for index, start in enumerate(range(0, visible.shape[1], SEGMENT)):
            seen = visible[:, start : start + SEGMENT]
            heads = self._memory.read(self._address + index * op.stride, op.kv_heads * layout.size)
            heads = heads.reshape(op.kv_heads, -1)
            rows = heads[:, : layout.scales].view(np.int8).reshape(op.kv_heads, 2, SEGMENT, -1)
            rows = rows[:, :, : seen.shape[1], : op.head_size]
            scales = from_words(heads[:, layout.scales :].view(np.uint32)[:, : 2 * seen.shape[1]])
            yield Segment(rows[:, 0], rows[:, 1], scales[:, 0::2], scales[:, 1::2], seen)

    def _addresses(self, slots: Integers, values: bool) -> Integers:
        """[slots, kv_heads, words]: the words of a row, then its scale."""
        layout = self._layout
        segment, row = np.divmod(slots[:, None, None], SEGMENT)
        heads = np.arange(self._op.kv_heads)[:, None] * layout.size
        start = self._address + segment * self._op.stride + heads
        words = values * layout.values + row * layout.pitch + np.arange(0, self._row_bytes, 4)
        scale = layout.scales + row * SCALE_PAIR_BYTES + 4 * values
        return start + np.concatenate([words, scale], axis=-1)
