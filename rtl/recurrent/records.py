"""What passes between the parts of the recurrent unit.

A word is `recurrent_lanes` integers of one column. A step is one token's turn on a tile, which is
as many whole columns as fit TILE_WORDS. Its entry holds its operands: replayed nodes come first.
"""

from amaranth import Module, Signal, signed
from amaranth.lib import data, enum
from amaranth.utils import exact_log2

from ...spec.config import Config, ceil_div, next_power_of_two
from ...spec.state import STATE_BITS, TILE_WORDS, operand_group


class Part(enum.Enum, shape=3):
    """Of an entry, in the order of their arrival. A log has those that are not a node's own."""

    KEY_SCALE = 0
    KEY = 1
    GATES = 2
    VALUES = 3
    QUERY_SCALE = 4
    QUERY = 5
    SCALARS = 6


def max_chunks(config: Config) -> int:
    """Words in the longest column."""
    return next_power_of_two(ceil_div(config.max_key_size, config.recurrent_lanes))


def word(config: Config) -> data.ArrayLayout:
    return data.ArrayLayout(signed(STATE_BITS), config.recurrent_lanes)


def entry(config: Config) -> data.StructLayout:
    return data.StructLayout({"node": range(config.tokens), "own": 1})


def operand(config: Config) -> data.StructLayout:
    """One group of an entry's 32-bit words, which are four int8 or a float."""
    most = max(config.max_head_size, config.recurrent_lanes, 4)
    fields = {"valid": 1, "entry": entry(config), "part": Part, "index": range(most)}
    fields["word"] = 32 * operand_group(config)
    return data.StructLayout(fields)


def place(config: Config) -> data.StructLayout:
    """Where a word stands in the walk."""
    return data.StructLayout(
        {
            "entry": entry(config),
            "slot": range(config.tokens),  # that gets the new word
            "address": range(TILE_WORDS),
            "column": range(config.max_head_size),
            "chunk": range(max_chunks(config)),
            "last": 1,  # of its column
            "saved": 1,  # the new word also goes to memory
        }
    )


def measure(m: Module, config: Config, op: data.View) -> data.View:
    """The sizes that follow from a RECUR, two cycles after it."""
    lanes, chunks = config.recurrent_lanes, max_chunks(config)
    fields = {
        "chunks": range(chunks + 1),
        "key_words": range(chunks * lanes // 4 + 1),  # in groups
        "words": range(chunks * config.max_head_size + 1),
    }
    shape = Signal(data.StructLayout(fields), name="shape", reset_less=True)
    m.d.sync += shape.chunks.eq((op.key_size + (lanes - 1))[exact_log2(lanes) :])
    m.d.sync += shape.key_words.eq(shape.chunks * (lanes // 4 // operand_group(config)))
    m.d.sync += shape.words.eq(shape.chunks * op.value_size)
    return shape
