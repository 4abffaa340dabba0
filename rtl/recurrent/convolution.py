"""A causal convolution by channel, over each node's ancestors."""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.isa import Convolve
from ...spec.state import channel_group, channel_words, past_beats
from ..bus.ports import ReadPort
from ..bus.readers import WordReader
from ..lib import records
from ..lib.arithmetic import FLOAT, from_word, to_word
from ..lib.buffers import Queue, fired, outlet
from ..lib.pipeline import Stage, shared
from ..vector.flow import SCRATCH_LATENCY, ScratchRead, for_turn
from .dot import dot
from .ports import each_sequence, state_unit, write_groups


class _Plan(NamedTuple):
    """Of one sequence. A channel's window is its nodes' inputs, its past, and then a zero."""

    past: list[Signal]  # where each earlier input lies in a channel's words, newest first
    saved: list[Value]  # for each word to be written, its place in the window


class ConvolutionUnit(wiring.Component):
    """Twin of golden/convolution.py; docs/units/recurrent.md describes it.

    `vector_width` channels take a cycle for each tap and turn. `constants` gives
    the taps once a sequence.
    """

    command: stream.Interface
    batch: data.View
    states: data.View
    constants: stream.Interface
    source: ScratchRead
    result: data.View
    read: ReadPort
    write: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config, self._history = config, config.max_taps - 1
        self._width, self._words = config.vector_width, channel_group(config)
        self._groups = channel_words(config) // self._words
        self._places = range(config.tokens + self._history + 1)
        self._counts = range(config.scratch_words + 1)
        constants = In(stream.Signature(32 * self._width))
        super().__init__({**state_unit(config, Convolve, self._words), "constants": constants})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._op, self._job = self.command.payload, each_sequence(m, self._config, self)
        self._starting, finishing = Signal(), Signal()
        left, drained = Signal(self._counts), Signal()
        plan = self._run(m, left, finishing, drained)
        inputs, past = self._read_inputs(m), self._read_past(m, plan)
        parts = (self._by_channel(x.payload) for x in (inputs, past))
        windows = [
            Array([*own, *earlier, Const(0, FLOAT)]) for own, earlier in zip(*parts, strict=True)
        ]

        # The sums and the saving each go through a channel at their own pace.
        present, summed, saved = inputs.valid & past.valid, Signal(), Signal()
        sum_ends, sum_idle = self._sum(m, windows, present & ~summed)
        save_ends, save_idle = self._save(m, plan, windows, present & ~saved, left == 1)
        m.d.comb += finishing.eq((summed | sum_ends) & (saved | save_ends))
        m.d.comb += [x.ready.eq(finishing) for x in (inputs, past)]
        m.d.sync += [summed.eq((summed | sum_ends) & ~finishing), drained.eq(sum_idle & save_idle)]
        m.d.sync += saved.eq((saved | save_ends) & ~finishing)
        return m

    def _by_channel(self, floats: data.View) -> list[list]:
        every, size = records.elements(floats), len(floats) // self._width
        return [every[start:][:size] for start in range(0, len(every), size)]

    def _channels(self) -> Value:
        """In items."""
        return self._op.count[self._config.width_bits :]

    def _count_channels(self, m: Module, step: Value) -> Signal:
        """Within an item."""
        channel = Signal(self._config.width_bits)
        if len(channel):
            m.d.sync += channel.eq(channel + step)
        return channel

    def _run(self, m: Module, left: Signal, finishing: Value, drained: Value) -> _Plan:
        """Plan by going through the nodes in order: each one that counts becomes the newest."""
        tokens, history, job = self._config.tokens, self._history, self._job.payload
        past = [Signal(range(channel_words(self._config)), name="past") for _ in range(history)]
        latest = [Signal(self._places, name="latest") for _ in range(history)]
        node = Signal(range(tokens))
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [node.eq(0), left.eq(self._channels())]
                m.d.sync += [x.eq(age) for age, x in enumerate(past)]
                m.d.sync += [x.eq(tokens + age) for age, x in enumerate(latest)]
                with m.If(self._job.valid):
                    m.next = "plan"
            with m.State("plan"):
                m.d.sync += node.eq(node + 1)
                with m.If(job.replay.bit_select(node, 1)):
                    m.d.sync += _pushed(past, history + node - 1)
                with m.If(job.settled.bit_select(node, 1)):
                    m.d.sync += _pushed(latest, node)
                with m.If(node == tokens - 1):
                    m.next = "start"
            with m.State("start"):
                m.d.comb += self._starting.eq(1)
                m.next = "run"
            with m.State("run"), m.If(finishing):
                m.d.sync += left.eq(left - 1)
                with m.If(left == 1):
                    m.next = "flush"
            with m.State("flush"):
                m.next = "drain"
            with m.State("drain"), m.If(drained):
                m.d.comb += self._job.ready.eq(1)
                m.next = "idle"
        zero, guesses = self._places[-1], job.nodes & ~job.settled
        saved: list[Value] = [*latest, *(Mux(guesses[n], n, zero) for n in range(1, tokens))]
        return _Plan(past, saved + [Const(zero)] * (channel_words(self._config) - len(saved)))

    def _read_inputs(self, m: Module) -> stream.Interface:
        """Every node's input, channel by channel."""
        config, source = self._config, self.source
        inputs = stream.Signature(data.ArrayLayout(FLOAT, self._width * config.tokens)).create()
        out, room, _ = outlet(m, "inputs", inputs, SCRATCH_LATENCY + 2)
        left, last_turn = Signal(self._counts), source.turn == self.batch.last_turn
        step = left.any() & room
        with m.If(self._starting):
            m.d.sync += [left.eq(self._channels()), source.address.eq(self._op.destination)]
        with m.Elif(step):
            m.d.sync += [source.turn.eq(Mux(last_turn, 0, source.turn + 1))]
            m.d.sync += [
                left.eq(left - last_turn),
                source.address.eq(source.address + last_turn.shift_left(config.width_bits)),
            ]

        start, s = Stage(m, 0), Stage(m, SCRATCH_LATENCY)
        turn, floats = s[start.wire("turn", source.turn)], self._by_channel(source.values)
        gathered = Signal.like(out.payload, name="gathered", reset_less=True)
        for index, held in enumerate(records.elements(gathered)):
            channel, token = divmod(index, config.tokens)
            with m.If(turn == token // config.vector_lanes):
                m.d.sync += held.eq(floats[channel][token % config.vector_lanes])
        complete = s.next()[start.wire("complete", step & last_turn)]
        m.d.comb += [out.valid.eq(complete), out.payload.eq(gathered)]
        return inputs

    def _read_past(self, m: Module, plan: _Plan) -> stream.Interface:
        """The inputs before the root, picked from each channel's words as they go by."""
        config, words, job = self._config, self._words, self._job.payload
        length = shared(m, "length", self._op.count[: len(Signal(self._counts))] * self._groups)
        reader = WordReader(config, past_beats(config), len(length), words)
        m.submodules.reader = reader
        m.submodules.past = queue = Queue(data.ArrayLayout(FLOAT, self._width * self._history), 2)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        span, group = reader.spans, Signal(range(self._groups))
        m.d.comb += [span.payload.address.eq(job.held), reader.o.ready.eq(queue.i.ready)]
        m.d.sync += span.payload.length.eq(length)
        m.d.sync += span.valid.eq(self._starting | span.valid & ~span.ready)
        last = group == self._groups - 1
        channel = self._count_channels(m, fired(reader.o) & last)
        with m.If(queue.i.ready):
            m.d.sync += queue.i.valid.eq(_and_all(reader.o.valid & last, channel))
        with m.If(fired(reader.o)):
            m.d.sync += group.eq(Mux(last, 0, group + 1))
            for index, pasts in enumerate(self._by_channel(queue.i.payload)):
                for place, held in zip(plan.past, pasts, strict=True):
                    word = reader.o.payload.word_select(place[: exact_log2(words)], 32)
                    with m.If(
                        _and_all(
                            place[exact_log2(words) :] == group, ~(channel ^ index)[: len(channel)]
                        )
                    ):
                        m.d.sync += held.eq(Mux(job.fresh, 0, from_word(word)))
        return queue.o

    def _sum(self, m: Module, windows: list[Array], present: Value) -> tuple[Value, Value]:
        """Returns the cycles that end a channel, and whether no result is on its way."""
        config, op, job = self._config, self._op, self._job.payload
        tap, turn = Signal(range(config.max_taps)), Signal(range(config.token_groups))
        first_turn, last_tap = Signal(init=1), Signal()
        step = shared(m, "step", present & (self.constants.valid | ~first_turn))
        last_turn = turn == self.batch.last_turn
        m.d.comb += self.constants.ready.eq(present & first_turn)
        with m.If(step):
            m.d.sync += [tap.eq(Mux(last_tap, 0, tap + 1)), last_tap.eq(tap + 2 == op.taps)]
            with m.If(last_tap):
                m.d.sync += [turn.eq(Mux(last_turn, 0, turn + 1)), first_turn.eq(last_turn)]

        s, places = Stage(m, 0), self._follow_parents(m, tap, step, last_tap)
        weights = [s.register("weight", x) for x in self._weights(m, tap, step, first_turn)]
        valid, first = s.wire("valid", step), s.wire("first", tap == 0)
        ends, turn = s.wire("ends", step & last_tap), s.wire("turn", turn)
        sums = []
        for window, weight in zip(windows, weights, strict=True):
            sums += [
                dot(m, valid, first, s.register("x", Value.cast(window[place])), weight)
                for place in for_turn(config, places, turn.value)
            ]

        s, address = Stage.after(m, *sums), Signal.like(self.result.address, reset_less=True)
        lanes = job.nodes.word_select(s[turn], config.vector_lanes).replicate(self._width)
        m.d.comb += [
            self.result.values.eq(Cat(s[x] for x in sums)),
            self.result.lanes.eq(Mux(s[ends], lanes, 0)),
            self.result.turn.eq(s[turn]),
            self.result.address.eq(address),
        ]
        with m.If(self._starting):
            m.d.sync += address.eq(op.destination)
        with m.Elif(s[ends] & (s[turn] == self.batch.last_turn)):
            m.d.sync += address.eq(address + self._width)
        under_way = Cat(Stage(m, age)[ends] for age in range(1, s.time + 1))
        return ends.value & last_turn, ~under_way.any()

    def _follow_parents(self, m: Module, tap: Value, step: Value, last: Value) -> list[Signal]:
        """For each node, the place in the window of the input that meets this tap."""
        tokens = self._config.tokens
        places = [Signal(self._places, name="place", init=node) for node in range(tokens)]
        for index, (place, node) in enumerate(zip(places, self.batch.nodes, strict=True)):
            earlier = Array(places[: max(index, 1)])[node.parent]
            with m.If(step):
                m.d.sync += place.eq(Mux(last, index, Mux(node.root, tokens + tap, earlier)))
        return places

    def _weights(self, m: Module, tap: Value, step: Value, first_turn: Value) -> list[Value]:
        """The first turn keeps the channels' taps for the others."""
        words = range(self._width)
        arriving = Cat(from_word(self.constants.payload.word_select(n, 32)) for n in words)
        if self._config.token_groups > 1:
            m.submodules.taps = taps = Memory(
                shape=len(arriving), depth=self._config.max_taps, init=[]
            )
            write, read = taps.write_port(), taps.read_port(domain="comb")
            m.d.comb += [
                write.addr.eq(tap),
                write.data.eq(arriving),
                write.en.eq(step & first_turn),
            ]
            m.d.comb += read.addr.eq(tap)
            arriving = Mux(first_turn, arriving, read.data)
        return [arriving.word_select(n, FLOAT.width) for n in words]

    def _save(
        self, m: Module, plan: _Plan, windows: list[Array], present: Value, last_channel: Value
    ) -> tuple[Value, Value]:
        """Returns the cycles that end a channel, and whether every word has left."""
        words, group = self._words, Signal(range(self._groups))
        item = data.StructLayout({"floats": data.ArrayLayout(FLOAT, words), "last": 1})
        leaving = stream.Signature(item).create()
        out, room, empty = outlet(m, "outlet", leaving, 2)
        step, last = shared(m, "save", present & room), group == self._groups - 1
        with m.If(step):
            m.d.sync += group.eq(Mux(last, 0, group + 1))
        channel, window = self._count_channels(m, step & last), windows[0]
        if len(channel):
            last = last & channel.all()
            window = Array(
                shared(m, "saved", Value.cast(Array(x)[channel]))
                for x in zip(*windows, strict=True)
            )
        floats = (window[Value.cast(Array(plan.saved[k::words])[group])] for k in range(words))
        m.d.sync += [out.valid.eq(step), out.payload.eq(Cat(*floats, last & last_channel))]
        m.d.comb += [
            self.write.valid.eq(leaving.valid),
            self.write.payload.word.eq(Cat(map(to_word, leaving.payload.floats))),
            self.write.payload.last.eq(leaving.payload.last),
            leaving.ready.eq(self.write.ready),
        ]
        write_groups(m, self.write, self._starting, self._job.payload.next)
        return step & last, empty


def _pushed(registers: Sequence[Signal], newest: Value) -> list:
    return [x.eq(y) for x, y in zip(registers, [newest, *registers], strict=False)]


def _and_all(condition: Value, bits: Value) -> Value:
    return condition & bits.all() if len(bits) else condition
