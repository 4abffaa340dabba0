"""What passes between the vector unit's stages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ..lib.arithmetic import FLOAT
from ..lib.buffers import Ram
from ..lib.layouts import struct
from ..lib.pipeline import Stage, Timed
from ..lib.records import lane_and_turn

# Cycles from a scratchpad address to its floats: one to choose between the readers, then the RAM.
SCRATCH_LATENCY = 1 + Ram.READ_LATENCY


class Flow(NamedTuple):
    """`vector_width` elements for each lane, in the cycles that `valid` marks. It cannot stall."""

    valid: Timed
    lanes: Sequence[Timed]


def lane_floats(config: Config, width: int = 1) -> data.ArrayLayout:
    """Every lane's first element, then every lane's next, and so on."""
    return data.ArrayLayout(FLOAT, width * config.vector_lanes)


def element_of(config: Config, values: data.View, address: Value) -> Value:
    """Of a word of the scratchpad, the lanes' floats at this address."""
    every, bits = values.as_value(), config.width_bits
    return every.word_select(address[:bits], len(every) >> bits) if bits else every


def lanes_at(config: Config, lanes: Value, address: Value) -> Value:
    """The mask that writes these lanes' floats at this address only."""
    if not (bits := config.width_bits):
        return lanes
    return Cat(Mux(address[:bits] == n, lanes, 0)[: len(lanes)] for n in range(1 << bits))


class ScratchRead(Protocol):
    """The type of a port with the signature `scratch_read`."""

    signature: wiring.Signature
    address: Signal
    turn: Signal
    values: data.View


def scratch_read(config: Config) -> wiring.Signature:
    """It gives the aligned group of `vector_width` elements around the address."""
    return wiring.Signature(
        {
            "address": Out(range(config.scratch_words)),
            "turn": Out(range(config.token_groups)),
            "values": In(lane_floats(config, config.vector_width)),
        }
    )


def scratch_write(config: Config) -> data.Layout:
    return struct(
        values=(lane_floats(config, config.vector_width), "a float of lane i"),
        lanes=(config.vector_width * config.vector_lanes, "bit i: write that of lane i"),
        turn=(range(config.token_groups), "lane i holds token turn x vector_lanes + i"),
        address=(range(config.scratch_words), "the word of the scratchpad"),
    )


def for_turn(config: Config, per_token: Sequence[Value], turn: Value) -> list[Value]:
    """Each lane's share of a value that every token has."""
    lanes = config.vector_lanes
    return [Value.cast(Array(per_token[lane::lanes])[turn]) for lane in range(lanes)]


def lane_mask_and_turn(config: Config, node: Value) -> tuple[Value, Value]:
    """Where a write to one node's share of the scratchpad goes."""
    lane, turn = lane_and_turn(config, node)
    return (1 << lane)[: config.vector_lanes], turn


def choose(m: Module, use_first: Value, first: Flow, second: Flow) -> Flow:
    """One of two flows, whatever their latencies. Time starts again from the result."""
    a, b = (Stage.after(m, *flow.lanes) for flow in (first, second))
    s = Stage(m, -1)
    lanes = [
        s.register("chosen", Mux(use_first, a[x], b[y]))
        for x, y in zip(first.lanes, second.lanes, strict=True)
    ]
    return Flow(s.register("valid", Mux(use_first, a[first.valid], b[second.valid])), lanes)


def one_by_one(m: Module, flow: Flow, function: Callable[[Timed], Timed]) -> Flow:
    """Put all the lanes through one copy of a pipeline. An item takes it for a cycle a lane."""
    if len(flow.lanes) == 1:
        return Flow(flow.valid, [function(flow.lanes[0])])
    s = Stage.after(m, *flow.lanes)
    first, *others = (s[x] for x in flow.lanes)
    waiting = [Signal.like(x, name="waiting", reset_less=True) for x in others]
    lane = Signal(range(len(flow.lanes)))
    with m.If(s[flow.valid]):
        m.d.sync += Cat(waiting).eq(Cat(others))
    with m.If(s[flow.valid] | lane.any()):
        m.d.sync += lane.eq(lane + 1)
    result = function(s.register("in_turn", Value.cast(Array([first, *waiting])[lane])))
    lanes = [Timed(result.value, result.time + k, result.name) for k in range(len(flow.lanes))]
    return Flow(flow.valid, lanes)
