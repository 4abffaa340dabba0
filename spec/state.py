"""What a sequence carries from pass to pass beside its KV cache, and how it lies in memory.

A pass reads one buffer and writes another, so it can be run again. It writes the state as of its
`settled` nodes: the root, and the chain of forced nodes that follows it. Of each other node it
logs a few vectors, and the next pass first replays those of the nodes that were accepted.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .config import Config, next_power_of_two, round_up
from .curves import Curve
from .record import Record, bits

# Buffers, and each layer's and head's share of one, start on multiples of this.
STATE_ALIGNMENT = 128

# A column of a state is integers of 16 bits, times 2^(exponent - STATE_BIAS). The exponent's eight
# bits are the lowest of the column's first eight integers, which are therefore even.
STATE_BITS = 16
STATE_BIAS = 142
EXPONENT_ROWS = 8
# The top bits of a column's largest integer choose its next exponent.
PEAK_SHIFT = 11
# A column's decay and the key's multiple are applied in fixed point.
UPDATE_FRACTION = 17
DECAY_BITS, CHANGE_BITS = 21, 26
# A token's decay, its gain and its recall.
SCALARS = 3
# Words of a tile: more than the cycles from reading one to writing it, so steps need no pause.
TILE_WORDS = 64
# A convolution's sum keeps its exponent in steps of this many bits.
TAP_STEP = 8

# 2^(16 - x) for 0 <= x < 1.
HALVING = Curve(
    index_bits=6,
    fraction_bits=10,
    function=lambda i, f: 2 ** (16 - (i + f) / 64),
    lowest=2**15,
    highest=2**16,
)
# 2^16 ln(1 + x) / x for 0 <= x < 1.
LOG_RATIO = Curve(
    index_bits=5,
    fraction_bits=10,
    function=lambda i, f: 2**16 * np.log1p(x := (i + f) / 32 + 1e-12) / x,
    lowest=2**15,
    highest=2**16,
)


@dataclass(frozen=True, kw_only=True)
class StateBuffers(Record):
    """Of one sequence in one pass. A root at position 0 starts from zeros, and replays nothing."""

    held: int = bits(32, "address of the buffer that its last pass wrote")
    next: int = bits(32, "address of another, for this pass to write")
    replay: int = bits(16, "bit n: node n of that last pass was a guess, and is kept")


def channel_words(config: Config) -> int:
    """Of a convolution: the latest inputs, newest first, then those of nodes 1 and up."""
    return round_up(_inputs_kept(config), channel_group(config))


def channel_group(config: Config) -> int:
    """How many of those move in a cycle."""
    return max(min(next_power_of_two(_inputs_kept(config)), config.bus_words), config.write_words)


def _inputs_kept(config: Config) -> int:
    return max(config.max_taps - 1, 1) + config.tokens - 1


def state_group(config: Config) -> int:
    """Words of a recurrent state that are written in a cycle."""
    return min(config.bus_words, max(config.recurrent_lanes // 2, config.write_words))


def operand_group(config: Config) -> int:
    """Words of a key, a query or the values that the recurrent unit loads in a cycle."""
    return min(config.vector_width, config.write_words, max(config.recurrent_lanes // 4, 1))


def tap_order(taps: NDArray, config: Config) -> NDArray:
    """A convolution's weights, given as [channel, tap], in memory's order."""
    return taps.reshape(-1, config.vector_width, taps.shape[1]).swapaxes(1, 2).ravel()


def past_beats(config: Config) -> int:
    """How far a convolution reads ahead. On the chips that have URAM, a RAM in LUTs is 64 deep."""
    return max(2 * config.burst_beats, 64 * config.uram)


class StateLayout(NamedTuple):
    """One head's share of a buffer: its state column by column, then a log entry for each of nodes
    1 and up. An entry is the key as int8, the values, and the scalars, each of which
    starts a `group` of words that are otherwise zero."""

    rows: int  # of a column or a key, padded with zeros
    columns: int
    entries: int
    group: int

    @classmethod
    def of(cls, key_size: int, value_size: int, config: Config) -> Self:
        lanes = max(config.recurrent_lanes, EXPONENT_ROWS)
        return cls(round_up(key_size, lanes), value_size, config.tokens - 1, operand_group(config))

    @property
    def log(self) -> int:
        return self.rows * self.columns * STATE_BITS // 8

    @property
    def entry_bytes(self) -> int:
        return self.rows + 4 * (self.columns + SCALARS * self.group)

    @property
    def size(self) -> int:
        return round_up(self.log + self.entries * self.entry_bytes, STATE_ALIGNMENT)
