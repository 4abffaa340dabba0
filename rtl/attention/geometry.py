"""Sizes that follow from an instruction's head size. Twin of `HeadLayout` in spec/layout.py."""

from amaranth import Module, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from ...spec.config import SEGMENT, Config, ceil_div, round_up

ROW_BITS = exact_log2(SEGMENT)


def max_pitch(config: Config) -> int:
    return round_up(config.max_head_size, config.kv_alignment)


def max_chunks(config: Config) -> int:
    return ceil_div(config.max_head_size, config.attention_lanes)


def geometry(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "size": range(config.max_head_size + 1),
            "words": range(ceil_div(config.max_head_size, 4) + 1),  # of four elements
            "pitch": range(max_pitch(config) + 1),
            # The lanes take a row in chunks, of which the last may be partial.
            "last_chunk": range(max_chunks(config)),
            "last_lanes": range(config.attention_lanes + 1),
        }
    )


def measure(m: Module, config: Config, head_size: Value) -> data.View:
    shape = Signal(geometry(config), reset_less=True)
    align, split = exact_log2(config.kv_alignment), exact_log2(config.attention_lanes)
    m.d.sync += [
        shape.size.eq(head_size),
        shape.words.eq((head_size + 3)[2:]),
        shape.pitch.eq((head_size + (config.kv_alignment - 1))[align:].shift_left(align)),
        shape.last_chunk.eq((head_size - 1)[split:]),
        shape.last_lanes.eq((head_size - 1)[:split] + 1),
    ]
    return shape


def values_offset(shape: data.View) -> Value:
    return shape.pitch.shift_left(ROW_BITS)


def scales_offset(shape: data.View) -> Value:
    return shape.pitch.shift_left(ROW_BITS + 1)


def head_bytes(shape: data.View) -> Value:
    return (shape.pitch + 4).shift_left(ROW_BITS + 1)
