"""Gathers the operands of one head, entry by entry, and logs those of the guesses."""

from dataclasses import replace
from itertools import pairwise

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.isa import Recur
from ...spec.state import SCALARS, operand_group
from ..attention.heads import HeadBuffer
from ..bus.ports import ReadPort, read_port, write_item
from ..bus.readers import WordReader
from ..lib import records as common
from ..lib.arithmetic import FLOAT, to_word
from ..lib.buffers import fired, outlet
from ..lib.pipeline import Stage, Timed, registered, shared
from ..vector.flow import SCRATCH_LATENCY, ScratchRead, element_of, scratch_read
from . import records
from .gates import gates
from .records import Part
from .sequences import sequence

_LOGGED = Part.KEY, Part.VALUES, Part.SCALARS


def two_heads(config: Config) -> Config:
    """Of a head buffer that holds a query and a key, and gives a group of words at a time."""
    size = max(2 * config.max_key_size, 16)
    return replace(config, max_hidden=size, attention_queries=operand_group(config), uram=False)


class Loader(wiring.Component):
    """A group of words a cycle on `o`. Replayed entries come from the log, and the sequence's
    own nodes from `heads` and the scratchpad.
    `command` is the head's number; `job` has its addresses.
    """

    command: stream.Interface
    op: data.View
    job: data.View
    heads: stream.Interface
    source: ScratchRead
    read: ReadPort
    log: stream.Interface
    o: data.View

    def __init__(self, config: Config) -> None:
        self._config, op = config, common.layout_of(Recur)
        self._group = operand_group(config)
        self._group_bits = exact_log2(self._group)
        super().__init__(
            {
                "command": In(stream.Signature(op["heads"].width)),
                "op": In(op),
                "job": In(sequence(config)),
                "heads": In(common.quantised(config)),
                "source": Out(scratch_read(config)),
                "read": Out(read_port(config)),
                "log": Out(stream.Signature(write_item(self._group))),
                "o": Out(records.operand(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        self._shape = shape = records.measure(m, config, self.op)
        self._entry_words = registered(
            m, "entry_words", shape.key_words + self._value_groups() + SCALARS
        )
        self._at = Signal.like(self.o, name="at")  # `valid` marks the cycles that take a word
        self._opening, self._offset = Signal(), Signal(32, reset_less=True)
        replayed, quantised = self._read_log(m), self._read_heads(m)
        scalars, settled = self._work_out_scalars(m)
        room, drained = Signal(), Signal()

        at, from_heads = self._at, self._is(Part.KEY_SCALE, Part.KEY, Part.QUERY_SCALE, Part.QUERY)
        active = self._sequence(m, drained) & room
        there = Mux(from_heads, quantised.valid, settled | ~self._is(Part.SCALARS))
        m.d.comb += [
            replayed.ready.eq(active & ~at.entry.own),
            quantised.ready.eq(active & at.entry.own & from_heads),
        ]
        step = shared(m, "step", active & Mux(at.entry.own, there, replayed.valid))
        m.d.comb += self._step.eq(step)
        own = Mux(from_heads, quantised.payload, to_word(Array(scalars)[at.index[:2]]))
        self._deliver(m, step, Mux(at.entry.own, own, replayed.payload), room, drained)
        return m

    def _value_groups(self) -> Value:
        return self.op.value_size[self._group_bits :]

    def _is(self, *parts: Part) -> Value:
        return self._at.part.as_value().matches(*(x.value for x in parts))

    def _sequence(self, m: Module, drained: Value) -> Value:
        """Count through the entries, their parts and their words. Returns whether one is open."""
        config, at, shape, job = self._config, self._at, self._shape, self.job
        self._step, left = Signal(), Signal(len(at.index) + 1)
        lengths = {Part.KEY: shape.key_words, Part.QUERY: shape.key_words, Part.GATES: 3}
        lengths |= {Part.VALUES: self._value_groups(), Part.SCALARS: SCALARS}

        def begin(part: Part) -> None:
            m.d.sync += [at.part.eq(part), at.index.eq(0), left.eq(lengths.get(part, 1))]

        def next_entry() -> None:
            m.d.sync += [at.entry.node.eq(at.entry.node + 1)]
            m.d.sync += self._offset.eq(self._offset + 4 * self._group * self._entry_words)
            m.next = "choose"
            with m.If(at.entry.node == config.tokens - 1):
                m.d.sync += at.entry.own.eq(1)
                m.next = "first"
                with m.If(at.entry.own):
                    m.next = "drain"

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.command.valid):
                m.d.sync += at.entry.own.eq(~job.replay.any())
                m.next = "first"
            with m.State("first"):
                log = shape.words * (2 * config.recurrent_lanes)
                m.d.sync += [
                    at.entry.node.eq(0),
                    self._offset.eq(log - 4 * self._group * self._entry_words),
                ]
                m.next = "choose"
            with m.State("choose"):
                with m.If(Mux(at.entry.own, job.nodes, job.replay).bit_select(at.entry.node, 1)):
                    m.d.comb += self._opening.eq(1)
                    begin(Part.KEY)
                    with m.If(at.entry.own):
                        begin(Part.KEY_SCALE)
                    m.next = "load"
                with m.Else():
                    next_entry()
            with m.State("load"), m.If(self._step):
                m.d.sync += [at.index.eq(at.index + 1), left.eq(left - 1)]
                for own, parts in enumerate((_LOGGED, list(Part))):
                    for part, following in pairwise(parts):
                        with m.If((left == 1) & (at.entry.own == own) & (at.part == part)):
                            begin(following)
                with m.If((left == 1) & (at.part == Part.SCALARS)):
                    next_entry()
            with m.State("drain"), m.If(drained):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return fsm.ongoing("load")

    def _read_log(self, m: Module) -> stream.Interface:
        """The entries to replay are all asked for at once."""
        config, length = self._config, self._entry_words
        m.submodules.reader = reader = WordReader(
            config, 2 * config.burst_beats, len(length), self._group
        )
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        span, unasked = reader.spans, Signal(config.tokens)
        m.d.comb += [span.payload.length.eq(length), span.valid.eq(unasked[0])]
        with m.If(self.command.valid & ~registered(m, "running", self.command.valid)):
            log = self._shape.words * (2 * config.recurrent_lanes)
            m.d.sync += [
                unasked.eq(self.job.replay[1:]),
                span.payload.address.eq(self.job.held + log),
            ]
        with m.Elif(span.ready & unasked.any()):
            m.d.sync += unasked.eq(unasked[1:])
            m.d.sync += span.payload.address.eq(span.payload.address + 4 * self._group * length)
        return reader.o

    def _read_heads(self, m: Module) -> stream.Interface:
        """A node's key and then its query, each as its scale and its padded words."""
        m.submodules.heads = buffer = HeadBuffer(two_heads(self._config))
        wiring.connect(m, wiring.flipped(self.heads), buffer.activations)
        if self._group > 1:
            self._ask_in_parts(m, buffer.request)
            return buffer.o
        request, unasked, words = buffer.request, Signal(2), self.op.key_size[2:] + 1
        m.d.comb += [
            request.valid.eq(unasked.any()),
            request.payload.node.eq(self._at.entry.node),
            request.payload.address.eq(Mux(unasked[1], words, 0)),
            request.payload.words.eq(words),
            request.payload.groups.eq(self._shape.key_words + 1),
        ]
        with m.If(self._opening & self._at.entry.own):
            m.d.sync += unasked.eq(2)
        with m.Elif(fired(request)):
            m.d.sync += unasked.eq(unasked[1:])
        return buffer.o

    def _ask_in_parts(self, m: Module, request: stream.Interface) -> None:
        """A scale takes a group of its own."""
        unasked, words = Signal(3), self.op.key_size[2:]
        is_scale, is_key = ~unasked[0], unasked > 2
        m.d.comb += [
            request.valid.eq(unasked.any()),
            request.payload.node.eq(self._at.entry.node),
            request.payload.address.eq(Mux(is_key, words + 1, 0) + ~is_scale),
            request.payload.words.eq(Mux(is_scale, 1, words)),
            request.payload.groups.eq(Mux(is_scale, 1, self._shape.key_words)),
        ]
        with m.If(self._opening & self._at.entry.own):
            m.d.sync += unasked.eq(4)
        with m.Elif(fired(request)):
            m.d.sync += unasked.eq(unasked - 1)

    def _work_out_scalars(self, m: Module) -> tuple[list[Value], Value]:
        """They settle while the values go by. Returns them, and whether they have."""
        given, key_scale = [Signal(FLOAT, name="given") for _ in range(3)], Signal(FLOAT)
        results = gates(m, [*given], key_scale, self.op.delta, self._config.uram)
        latency = Stage.after(m, *results).time
        wait, item = Signal(range(latency + SCRATCH_LATENCY + 4)), self.o
        with m.If(self._is(Part.GATES)):
            m.d.sync += wait.eq(latency + SCRATCH_LATENCY + 3)
        with m.Elif(wait.any()):
            m.d.sync += wait.eq(wait - 1)
        with m.If(item.valid & (item.part == Part.GATES)):
            m.d.sync += Cat(given).eq(Cat(*given[1:], item.word[:32][-FLOAT.width :]))
        with m.If(item.valid & (item.part == Part.KEY_SCALE)):
            m.d.sync += key_scale.eq(item.word[:32][-FLOAT.width :])
        return [x.value for x in results], wait == 0

    def _read_scratchpad(self, m: Module) -> list[Timed]:
        """The floats that a step takes, if it takes any from there. A gate is the first."""
        config, op, at, head = self._config, self.op, self._at, self.command.payload
        gate = registered(m, "gate", op.gates + head) + at.index[:2] * op.pitch
        value = registered(m, "value", op.source + head * op.value_size)
        value += at.index.shift_left(self._group_bits)
        lane, turn = common.lane_and_turn(config, at.entry.node)
        m.d.sync += [self.source.address.eq(Mux(self._is(Part.GATES), gate, value))]
        m.d.sync += self.source.turn.eq(turn)
        s, asked = Stage(m, 1 + SCRATCH_LATENCY), self.source.address[: config.width_bits]
        asked, lane = (
            s[Timed(asked, 1, "asked")] if len(asked) else asked,
            s[Timed(lane, name="lane")],
        )
        places = [
            asked,
            *(
                Cat(Const(n, self._group_bits), asked[self._group_bits :])
                for n in range(1, self._group)
            ),
        ]
        elements = (element_of(config, self.source.values, place) for place in places)
        return [s.wire("float", floats.word_select(lane, FLOAT.width)) for floats in elements]

    def _deliver(self, m: Module, step: Value, word: Value, room: Signal, drained: Signal) -> None:
        at, start, floats = self._at, Stage(m, 0), self._read_scratchpad(m)
        guess = at.entry.own & ~self.job.settled.bit_select(at.entry.node, 1)
        valid, logged = (
            start.wire("valid", step),
            start.wire("logged", step & guess & self._is(*_LOGGED)),
        )
        stored = start.wire("stored", at.entry.own & self._is(Part.GATES, Part.VALUES))
        last = start.wire("last", self._is(Part.SCALARS) & (at.index == SCALARS - 1))
        address = Signal(30 - self._group_bits, reset_less=True)
        with m.If(self._opening):
            m.d.sync += address.eq((self.job.next + self._offset)[exact_log2(4 * self._group) :])
        with m.Elif(logged.value):
            m.d.sync += address.eq(address + 1)

        s = Stage.after(m, *floats)
        chosen = Mux(s[stored], Cat(to_word(s[x]) for x in floats), s[start.wire("word", word)])
        m.d.sync += [
            self.o.eq(s[start.wire("at", at)]),
            self.o.valid.eq(s[valid]),
            self.o.word.eq(chosen),
        ]

        s = s.next()
        out, has_room, empty = outlet(m, "outlet", self.log, s.time + 1)
        m.d.comb += [
            out.valid.eq(s[logged]),
            out.payload.address.eq(s[start.wire("address", address)] * (4 * self._group)),
            out.payload.word.eq(self.o.word),
            out.payload.last.eq(s[last]),
            room.eq(has_room),
            drained.eq(empty & ~Cat(Stage(m, age)[valid] for age in range(1, s.time + 1)).any()),
        ]
        if self._group > 1:  # an item's address is that of its last word
            m.d.comb += [
                out.payload.address[2:][: self._group_bits].eq(-1),
                out.payload.mask.eq(-1),
            ]
