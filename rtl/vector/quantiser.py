"""QUANTISE, its twin TRANSFORM, and the FREQUENCIES of RoPE."""

from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import SCALE_GROUP, Config, ceil_div
from ...spec.isa import Opcode, Quantise, Transfer
from ..lib import records
from ..lib.arithmetic import constant, from_word, multiply, reciprocal, to_fixed
from ..lib.buffers import Ram, RamSize, count, fired, outlet
from ..lib.pipeline import Stage, Timed, registered, shared
from ..lib.repeat import for_each
from .flow import (
    SCRATCH_LATENCY,
    Flow,
    ScratchRead,
    choose,
    for_turn,
    scratch_read,
    scratch_write,
)
from .hadamard import rotate, rotation_rams
from .lengths import InverseLengths
from .peak import BlockPeak, block_buffer
from .rope import rope, wide_rope

_BLOCKS_IN_FLIGHT = 16


def _peak_buffer(config: Config) -> RamSize:
    return block_buffer(config, config.max_columns // config.vector_width, config.uram)


def _frequencies(config: Config) -> RamSize:
    pairs = max(config.vector_width // 2, 1)
    return RamSize(32 * pairs, ceil_div(config.max_head_size // 2, pairs))


def weights_port(config: Config) -> dict[str, wiring.Member]:
    return {"expert_weights": In(records.expert_weights(config))} if config.max_experts else {}


class _Cursor(NamedTuple):
    """The item that enters the pipeline, in the cycles that `step` marks."""

    step: Value
    element: Value  # within its block, or among the frequencies
    last: Value  # of its block
    loading: Value  # FREQUENCIES runs
    idle: Value


class _Scaled(NamedTuple):
    valid: Timed
    end: Timed  # of a block
    floats: list[Timed]
    integers: list[Timed]
    scales: list[Timed]
    measured: Value  # the next block may start


class _Labels(NamedTuple):
    turn: Timed
    first: Timed  # of the turn


class Quantiser(wiring.Component):
    """Scratchpad -> gains -> RoPE -> Hadamard -> absmax -> int8, `vector_width` elements a cycle.

    A block leaves once all of it has entered, so one vector takes two passes of time and a run
    of heads little more than one. TRANSFORM leaves by `write`, as floats. Twin of `quantise`
    and `transform` in golden/vector.py.
    """

    command: stream.Interface
    batch: data.View
    constants: stream.Interface
    source: ScratchRead
    activations: stream.Interface
    write: data.View
    expert_weights: data.View

    def __init__(self, config: Config) -> None:
        self._config, self._width = config, config.vector_width
        super().__init__(
            {
                "command": In(records.command()),
                "batch": In(records.batch(config)),
                "constants": In(stream.Signature(32 * self._width)),
                "source": Out(scratch_read(config)),
                "activations": Out(records.quantised(config)),
                "write": Out(scratch_write(config)),
                **weights_port(config),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [_frequencies(config), *rotation_rams(config), _peak_buffer(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, op = self._config, records.fields_of(self.command.payload, Quantise)
        m.submodules.peak = peak = BlockPeak(config, _peak_buffer(config), _BLOCKS_IN_FLIGHT)
        space, drained = Signal(), Signal()
        rounded = records.quantised(config).create()
        cursor = self._walk(m, op, space, drained)

        floats = [Timed(x, SCRATCH_LATENCY, "x") for x in self.source.values]
        s = Stage(m, 0)
        flow = Flow(s.wire("valid", cursor.step), floats)
        lengths = InverseLengths(m, config, op, _BLOCKS_IN_FLIGHT)
        lengths.measure(
            flow, s.wire("first", cursor.element == 0), s.wire("end", cursor.step & cursor.last)
        )
        has_space = self._track_occupancy(m, cursor, peak.o, rounded, drained)
        m.d.sync += space.eq(has_space & ~lengths.crowded())
        flow = self._apply_gains(m, flow)
        flow = self._apply_rope(m, op, cursor, flow)
        peak.take(m, self._apply_hadamard(m, op, flow), self._items(op))

        in_place = registered(
            m, "in_place", records.opcode(self.command.payload) == Opcode.TRANSFORM
        )
        scaled = self._scale(m, op, in_place, peak.o, lengths)
        labels = self._label(m, op, scaled, cursor.idle)
        self._write_back(m, op, in_place, scaled, labels)
        room = self._send(m, op, in_place, scaled, labels, rounded)
        m.d.comb += peak.o.ready.eq(room & scaled.measured)
        return m

    def _items(self, op: data.View) -> Value:
        """Of a block."""
        return op.size[self._config.width_bits :]

    def _walk(self, m: Module, op: data.View, space: Value, drained: Value) -> _Cursor:
        """Read every block of a turn from the scratchpad, turn by turn."""
        config, bits = self._config, self.command.payload
        element, left = Signal(range(config.max_columns)), Signal(range(config.max_columns + 1))
        blocks_left, turn = Signal.like(op.blocks), self.source.turn
        active, step, last = Signal(), Signal(), Signal()
        self._gained = registered(m, "gained", op.norm | op.gained)
        m.d.comb += [
            step.eq(active & space & (self.constants.valid | ~self._gained)),
            self.constants.ready.eq(active & space & self._gained),
        ]
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [turn.eq(0), element.eq(0)]
                m.d.sync += left.eq(records.fields_of(bits, Transfer).count)
                with m.If(self.command.valid & (records.opcode(bits) == Opcode.FREQUENCIES)):
                    m.next = "frequencies"
                with m.Elif(self.command.valid):
                    m.next = "turn"
            with m.State("frequencies"):
                m.d.comb += self.constants.ready.eq(1)
                with m.If(self.constants.valid):
                    m.d.sync += [element.eq(element + 1), left.eq(left - 1)]
                    with m.If(left == 1):
                        m.next = "done"
            with m.State("turn"):
                m.d.sync += [active.eq(1), blocks_left.eq(op.blocks), left.eq(self._items(op))]
                m.d.sync += self.source.address.eq(op.source)
                m.next = "run"
            with m.State("run"), m.If(step):
                m.d.sync += [
                    self.source.address.eq(self.source.address + self._width),
                    element.eq(Mux(last, 0, element + 1)),
                    left.eq(Mux(last, self._items(op), left - 1)),
                    last.eq(left == 2),
                    blocks_left.eq(blocks_left - last),
                ]
                with m.If(last & (blocks_left == 1)):
                    m.d.sync += [active.eq(0), turn.eq(turn + 1)]
                    with m.If(turn == self.batch.last_turn):
                        m.next = "drain"
                    with m.Else():
                        m.next = "turn"
            with m.State("drain"), m.If(drained):
                m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return _Cursor(step, element, last, fsm.ongoing("frequencies"), fsm.ongoing("idle"))

    def _track_occupancy(
        self,
        m: Module,
        cursor: _Cursor,
        blocks: stream.Interface,
        out: stream.Interface,
        drained: Signal,
    ) -> Value:
        """Whether the buffers have space for more: the stages before them cannot stall."""
        most = _peak_buffer(self._config).depth
        elements_inside = Signal(range(most + 3))
        blocks_inside = Signal(range(_BLOCKS_IN_FLIGHT + 1))
        count(m, elements_inside, cursor.step, fired(blocks))
        count(m, blocks_inside, cursor.step & cursor.last, fired(out) & out.payload.block_end)
        m.d.comb += drained.eq(blocks_inside == 0)
        return (elements_inside < most) & (blocks_inside < _BLOCKS_IN_FLIGHT - 1)

    def _apply_gains(self, m: Module, flow: Flow) -> Flow:
        s = Stage(m, 0)
        words = (self.constants.payload.word_select(n, 32) for n in range(self._width))
        gains = [s.register("gain", Mux(self._gained, from_word(x), constant(1.0))) for x in words]
        rows = [(x, gains[n // self._config.vector_lanes]) for n, x in enumerate(flow.lanes)]
        return Flow(flow.valid, for_each(m, "gain", multiply, rows, once=self._width > 1))

    def _apply_rope(self, m: Module, op: data.View, cursor: _Cursor, flow: Flow) -> Flow:
        config, s = self._config, Stage(m, 0)
        if self._width > 1:
            return choose(m, op.rope, self._turn_pairs(m, op, cursor, flow), flow)
        frequencies = Ram.of(m, "frequencies", _frequencies(config))
        frequencies.write(cursor.loading, cursor.element, self.constants.payload)
        positions = for_turn(config, [node.position for node in self.batch.nodes], self.source.turn)
        with_rope = rope(
            m,
            flow._replace(valid=s.wire("valid", cursor.step & op.rope)),
            s.wire("odd", cursor.element[0]),
            frequencies.read(s.wire("pair", cursor.element[1:])),
            [s.register("position", position) for position in positions],
        )
        return choose(m, op.rope, with_rope, flow)

    def _turn_pairs(self, m: Module, op: data.View, cursor: _Cursor, flow: Flow) -> Flow:
        config, s, pairs = self._config, Stage(m, 0), self._width // 2
        ram, bits = Ram.of(m, "frequencies", _frequencies(config), 32), config.width_bits - 1
        enables = Mux(cursor.loading, 1 << cursor.element[:bits], 0)
        ram.write(enables, cursor.element[bits:], self.constants.payload[:32].replicate(pairs))
        words = ram.read(s.wire("pairs", cursor.element))
        positions = for_turn(config, [node.position for node in self.batch.nodes], self.source.turn)
        return wide_rope(
            m,
            flow._replace(valid=s.wire("valid", cursor.step & op.rope)),
            [Timed(words.value.word_select(n, 32), words.time, "frequency") for n in range(pairs)],
            [s.register("position", position) for position in positions],
        )

    def _apply_hadamard(self, m: Module, op: data.View, flow: Flow) -> Flow:
        rotating = registered(m, "rotating", op.rotation.any())
        entering = flow._replace(valid=Stage(m, 0).wire("valid", flow.valid.value & rotating))
        return choose(m, rotating, rotate(m, self._config, entering, op.rotation), flow)

    def _scale(
        self,
        m: Module,
        op: data.View,
        in_place: Value,
        blocks: stream.Interface,
        lengths: InverseLengths,
    ) -> _Scaled:
        """Bring each block's peak to 127, round, and work out the scale that undoes it.

        Floats that stay `in_place` have no scale to carry the factors, so they take them now.
        """
        s, item = Stage(m, 0), blocks.payload
        peaks = [s.wire("peak", peak) for peak in item.peaks]
        reciprocals = [reciprocal(m, peak) for peak in peaks]
        early, floats = Stage.after(m, *reciprocals), []
        target = registered(m, "target", Mux(in_place, op.factor, constant(127.0)))
        lanes, values = len(peaks), records.elements(item.values)
        for lane, (to_one, inverse) in enumerate(zip(reciprocals, lengths.oldest, strict=True)):
            first = early.register("first", Mux(in_place, inverse, early[to_one]))
            stretch = multiply(m, first, target)
            floats.append([multiply(m, s.wire("x", x), stretch) for x in values[lane::lanes]])
        floats = [x for element in zip(*floats, strict=True) for x in element]
        integers = [to_fixed(m, x, 8) for x in floats]

        # The scales take their lengths at the last moment, so that a block waits for them least.
        factors = self._factors(m, op, blocks)
        plain = [multiply(m, *pair) for pair in zip(peaks, factors, strict=True)]
        late = Stage.after(m, *integers).previous(plain[0].time)
        scales = [
            multiply(m, scale, late.wire("inverse", inverse))
            for scale, inverse in zip(plain, lengths.oldest, strict=True)
        ]
        valid, end = s.wire("valid", fired(blocks)), s.wire("end", fired(blocks) & item.last)
        return _Scaled(
            valid, end, floats, integers, scales, lengths.hand_out(end, in_place, early, late)
        )

    def _factors(self, m: Module, op: data.View, blocks: stream.Interface) -> list[Value]:
        """Each lane's, for the block that is leaving. If it is `weighted`, a turn has one block."""
        config, turn = self._config, Signal.like(self.source.turn)
        if not config.max_experts:
            return [op.factor] * config.vector_lanes
        m.d.sync += turn.eq(
            Mux(self.command.valid, turn + (fired(blocks) & blocks.payload.last), 0)
        )
        own = for_turn(config, records.elements(self.expert_weights), turn)
        return [shared(m, "factor", Mux(op.weighted, x, op.factor)) for x in own]

    def _label(self, m: Module, op: data.View, scaled: _Scaled, idle: Value) -> _Labels:
        """Count the blocks as they leave, to tell each element its turn."""
        s = Stage.after(m, *scaled.floats).previous()
        block, turn, first = Signal.like(op.blocks), Signal.like(self.write.turn), Signal()
        valid, end = s[scaled.valid], s[scaled.end]
        turn_end = end & (block == op.blocks)
        with m.If(idle):
            m.d.sync += [block.eq(1), turn.eq(0), first.eq(1)]
        with m.Elif(valid):
            m.d.sync += block.eq(Mux(turn_end, 1, block + end))
            m.d.sync += [turn.eq(turn + turn_end), first.eq(turn_end)]
        return _Labels(s.wire("turn", turn), s.wire("first", first))

    def _write_back(
        self, m: Module, op: data.View, in_place: Value, scaled: _Scaled, labels: _Labels
    ) -> None:
        s, write = Stage.after(m, *scaled.floats), self.write
        before, address = s.previous(), Signal.like(write.address, reset_less=True)
        with m.If(before[scaled.valid]):
            m.d.sync += address.eq(Mux(labels.first.value, op.source, address + self._width))
        m.d.comb += [
            write.values.eq(Cat(s[x] for x in scaled.floats)),
            write.lanes.eq(Mux(s[scaled.valid] & in_place, -1, 0)),
            write.turn.eq(s[labels.turn]),
            write.address.eq(address),
        ]

    def _send(
        self,
        m: Module,
        op: data.View,
        in_place: Value,
        scaled: _Scaled,
        labels: _Labels,
        rounded: stream.Interface,
    ) -> Value:
        """Returns whether there is room for more."""
        s = Stage.after(m, *scaled.integers)
        out, room, _ = outlet(m, "outlet", rounded, s.time + 1)
        column = Signal(range(SCALE_GROUP // self._width))
        with m.If(out.valid & op.grouped):
            m.d.sync += column.eq(column + 1)
        m.d.comb += [
            out.payload.group_end.eq(column.all()),
            out.valid.eq(s[scaled.valid]),
            out.payload.values.eq(Cat(s[value] for value in scaled.integers)),
            out.payload.scales.eq(Cat(s[scale] for scale in scaled.scales)),
            out.payload.turn.eq(s[labels.turn]),
            out.payload.first.eq(s[labels.first]),
            out.payload.block_end.eq(s[scaled.end]),
            self.activations.payload.eq(rounded.payload),
            self.activations.valid.eq(rounded.valid & ~in_place),
            rounded.ready.eq(self.activations.ready | in_place),
        ]
        return room
