"""Sizes that follow from an instruction. Twin of `HeadLayout` in spec/layout.py."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, enum
from amaranth.utils import exact_log2

from ...spec.config import SEGMENT, Config, ceil_div
from ...spec.layout import SCALE_PAIR_BYTES, row_pitch

ROW_BITS = exact_log2(SEGMENT)
# Cycles from an instruction to its geometry.
GEOMETRY_LATENCY = 2


class Part(enum.Enum, shape=2):
    """Of a KV head's share of a segment."""

    KEYS = 0
    VALUES = 1
    SCALES = 2


def max_pitch(config: Config) -> int:
    return row_pitch(config.max_head_size, False, config)


def max_chunks(config: Config) -> int:
    return ceil_div(config.max_head_size, config.attention_lanes)


def word_counts(config: Config) -> range:
    """Of a row, at four elements a word."""
    return range(ceil_div(config.max_head_size, 4) + 1)


def geometry(config: Config) -> data.StructLayout:
    pitch = range(max_pitch(config) + 1)
    row = data.StructLayout({"narrow": 1, "words": word_counts(config), "pitch": pitch})
    return data.StructLayout(
        {
            "size": range(config.max_head_size + 1),
            "words": word_counts(config),  # in the head buffer
            # The lanes take a row in chunks, of which the last may be partial.
            "last_chunk": range(max_chunks(config)),
            "last_lanes": range(config.attention_lanes + 1),
            "keys": row,
            "values": row,
            "both_pitches": range(2 * max_pitch(config) + 1),
        }
    )


def divide_up(value: Value, divisor: int) -> Value:
    """By a power of two."""
    return (value + (divisor - 1))[exact_log2(divisor) :]


def measure(m: Module, config: Config, op: data.View) -> data.View:
    """`op` is a `CacheAccess`."""
    shape, size = Signal(geometry(config), reset_less=True), op.head_size
    lane_bits = exact_log2(config.attention_lanes)
    m.d.sync += [
        shape.size.eq(size),
        shape.words.eq(divide_up(size, 4)),
        shape.last_chunk.eq((size - 1)[lane_bits:]),
        shape.last_lanes.eq((size - 1)[:lane_bits] + 1),
        shape.both_pitches.eq(shape.keys.pitch + shape.values.pitch),
    ]
    wide, half = config.kv_alignment, config.narrow_kv_alignment
    pitches = divide_up(size, 2 * half) * half, divide_up(size, wide) * wide
    for row, asked in ((shape.keys, op.narrow_keys), (shape.values, op.narrow_values)):
        narrow = asked & config.narrow_cache
        m.d.sync += [
            row.narrow.eq(narrow),
            row.words.eq(Mux(narrow, divide_up(size, 8), divide_up(size, 4))),
            row.pitch.eq(Mux(narrow, *pitches)),
        ]
    return shape


def by_part(part: Value, keys: Value | int, values: Value | int, scales: Value | int) -> Value:
    part = Value.cast(part)
    return Mux(part == Part.SCALES.value, scales, Mux(part == Part.VALUES.value, values, keys))


def pitch_of(shape: data.View, part: Value) -> Value:
    return by_part(part, shape.keys.pitch, shape.values.pitch, SCALE_PAIR_BYTES)


def offset_of(shape: data.View, part: Value) -> Value:
    return by_part(part, 0, shape.keys.pitch, shape.both_pitches).shift_left(ROW_BITS)


def head_bytes(shape: data.View) -> Value:
    return (shape.both_pitches + SCALE_PAIR_BYTES).shift_left(ROW_BITS)


def to_nibbles(elements: Value) -> Value:
    """Four bits of each int8. Twin of `store` in golden/cache.py."""
    codes = []
    for start in range(0, len(elements), 8):
        low, high = elements[start : start + 4], elements[start + 4 : start + 8]
        on_a_step = high[-1] & high[:-1].any() & ~low.any()
        codes.append((high - on_a_step)[:4])
    return Cat(codes)


def from_nibbles(codes: Value) -> Value:
    """The int8 that each code stands for. Twin of `int8_row`."""
    return Cat(Cat(0, 0, 0, 1, codes[start : start + 4]) for start in range(0, len(codes), 4))
