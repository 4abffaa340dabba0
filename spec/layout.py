"""How the KV cache and coarse logits lie in memory."""

from dataclasses import dataclass
from typing import Self

from .config import SEGMENT, URAM_DEPTH, Config, ceil_div, next_power_of_two, round_up
from .isa import CacheAccess

# Everything in an image starts on a beat of the widest port.
ALIGNMENT = 128
SCALE_PAIR_BYTES = 8
# Of coarse logits: the widest group of words that a core writes.
SCORE_ALIGNMENT = 16
# Positions whose scales the attention unit holds, which is how far ahead it can fetch.
SCALE_RING_ROWS = 2 * SEGMENT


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
    across = max(config.cache_bytes, config.attention_lanes)
    largest = SEGMENT * row_pitch(config.max_head_size, False, config)
    return max(next_power_of_two(largest), config.uram * URAM_DEPTH * across)
