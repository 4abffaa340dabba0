"""Everything that makes floats: EMBED, LOAD, and the results of MATMUL and HEAD."""

from functools import partial
from typing import NamedTuple

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.activations import TAILS
from ...spec.config import BUCKETS, SCALE_GROUP, Config
from ...spec.isa import Embed, Epilogue, Load, Matmul, Opcode, Transfer
from ..lib import records
from ..lib.arithmetic import (
    FLOAT,
    add,
    constant,
    curve_rom,
    from_integer,
    from_word,
    magnitude,
    multiply,
    sigmoid,
    sign,
    to_word,
)
from ..lib.buffers import RamSize, outlet
from ..lib.pipeline import Stage, Timed, registered
from ..lib.repeat import for_each
from .flow import (
    SCRATCH_LATENCY,
    ScratchRead,
    element_of,
    for_turn,
    lane_mask_and_turn,
    lanes_at,
    scratch_read,
    scratch_write,
)

_GROUP_BITS = exact_log2(SCALE_GROUP)


class _Kind(NamedTuple):
    embed: Value
    ternary: Value  # an EMBED of trits
    head: Value  # its results are logits
    refine: Value
    matmul: Value  # of any kind
    accumulating: Value
    multiplying: Value  # a LOAD that reads a source
    epilogue: Value
    sigmoid: Value
    bare: Value
    wide: Value | int  # it takes `vector_width` elements a cycle; otherwise one, as the first


class _Cursor(NamedTuple):
    """The element that enters the pipeline, in the cycles that `step` marks."""

    step: Value
    final: Timed
    element: Timed
    node: Value  # for EMBED
    turn: Value  # for the others


class _Held(NamedTuple):
    """What the destination holds. It comes a cycle before the values, to choose an addend in."""

    address: Timed
    floats: list[Timed]


class Dequantiser(wiring.Component):
    """epilogue(integer x constant x token scale + held), `vector_width` elements a cycle.

    The constant is a row's scale. For EMBED and LOAD it is the value itself, and the other
    factors are 1, but that a LOAD's source stands in for the token scale. Twin of `load` and
    `dequantise` in golden/vector.py.
    """

    command: stream.Interface
    batch: data.View
    token_scales: data.View
    constants: stream.Interface
    products: stream.Interface
    held: ScratchRead
    write: data.View
    interim: Signal  # it writes the first half of a MATMUL that is `paired`
    logits: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config, self._width = config, config.vector_width
        self._group_scale = Signal(FLOAT, reset_less=True)
        self._second_half = Signal(name="second_half")  # of a MATMUL that is `paired`
        super().__init__(
            {
                "command": In(records.command()),
                "batch": In(records.batch(config)),
                "token_scales": In(data.ArrayLayout(FLOAT, config.tokens)),
                "constants": In(stream.Signature(32 * self._width)),
                "products": In(stream.Signature(records.products(config, self._width))),
                "held": Out(scratch_read(config)),
                "write": Out(scratch_write(config)),
                "interim": Out(1),
                "logits": Out(stream.Signature(records.logits(config))),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        """With `uram`, each sigmoid's table takes a block RAM, to spare the LUTs."""
        copies = config.vector_lanes * config.vector_width
        return [curve_rom(TAILS)._replace(copies=copies)] * config.uram

    def elaborate(self, platform: object) -> Module:
        m = Module()
        kind = self._classify(m)
        room, drained, empty = Signal(), Signal(), Signal()
        cursor = self._walk(m, kind, room, drained, empty)
        lanes, turn = self._choose_lanes(m, kind, cursor)
        values, sourced = self._scale(m, kind, cursor, turn)
        self._send_logits(m, kind, cursor, turn, values, room, empty)
        held = self._read(m, kind, cursor, turn, sourced, Stage.after(m, *values).previous())
        stored = self._store(m, kind, cursor, lanes, turn, values, held)
        m.d.comb += drained.eq(stored[cursor.final])
        return m

    def _fields(self, kind: type[Matmul | Transfer]) -> data.View:
        return records.fields_of(self.command.payload, kind)

    def _classify(self, m: Module) -> _Kind:
        code = records.opcode(self.command.payload)
        matmul = records.is_one_of(self.command.payload, *records.MATMULS)
        loading, load, op = code == Opcode.LOAD, self._fields(Load), self._fields(Matmul)
        accumulating = matmul & op.accumulate | loading & load.accumulate
        epilogue = Mux(matmul, op.epilogue, Mux(loading, load.epilogue, 0))
        if self._config.max_experts:
            epilogue = Mux(self._second_half, Epilogue.GATE, epilogue)
        return _Kind(
            registered(m, "embed", code == Opcode.EMBED),
            registered(m, "ternary", (code == Opcode.EMBED) & self._fields(Embed).ternary),
            registered(m, "head", matmul & (code != Opcode.MATMUL)),
            registered(m, "refine", code == Opcode.REFINE),
            registered(m, "matmul", matmul),
            registered(m, "accumulating", accumulating),
            registered(m, "multiplying", loading & load.multiply),
            registered(m, "epilogue", epilogue),
            registered(m, "sigmoid", Mux(matmul, op.sigmoid, 0)),
            registered(m, "bare", matmul & op.bare),
            registered(m, "wide", records.going_wide(self.command.payload, self._config))
            if self._width > 1
            else 0,
        )

    def _walk(self, m: Module, kind: _Kind, room: Value, drained: Value, empty: Value) -> _Cursor:
        """EMBED goes node by node. The others serve all turns while a constant waits."""
        config, embed, matmul = self._config, kind.embed, kind.matmul
        op, transfer = self._fields(Matmul), self._fields(Transfer)
        index, left = Signal(records.INDEX_BITS), Signal.like(op.rows)
        node, turn = Signal(range(config.tokens)), Signal(range(config.token_groups))
        active, step, last_element, last_node = Signal(), Signal(), Signal(), Signal()
        element_done = embed | (turn == self.batch.last_turn)
        final = step & element_done & last_element & (~embed | last_node)
        # With a source, an element needs the read port twice, so only every other cycle is open.
        open_cycle = Signal()
        m.d.sync += open_cycle.eq(~(kind.multiplying & open_cycle))
        supplied = self.constants.valid & (self.products.valid | ~matmul)
        scaling = self._await_scale(m, kind, active, step & index[:_GROUP_BITS].all())
        word_done = Mux(embed, Mux(kind.ternary, index[:4].all(), index[0]), element_done)
        m.d.comb += [
            step.eq(active & room & open_cycle & supplied & ~scaling),
            self.constants.ready.eq(step & word_done | scaling),
            self.products.ready.eq(step & element_done & matmul),
        ]
        if config.max_experts:
            m.d.comb += self.interim.eq(
                matmul & op.paired & ~self._second_half & self.command.valid
            )
        stride: Value | int = 1
        if bits := config.width_bits:
            stride = Mux(kind.wide, self._width, 1)
            with m.If(~kind.wide & ~index[:bits].all() & ~last_element):
                m.d.comb += self.products.ready.eq(0)
        with m.FSM():
            with m.State("idle"):
                m.d.sync += node.eq(0)
                with m.If(self.command.valid):
                    m.next = "start"
            with m.State("start"):
                rows = Mux(kind.refine, self.batch.count * BUCKETS, op.rows)
                if config.max_experts:
                    rows = rows >> op.paired
                elements = Mux(matmul, rows, transfer.count)
                if bits:
                    elements = Mux(kind.wide, elements[bits:], elements)
                m.d.sync += [index.eq(0), left.eq(elements), last_element.eq(elements == 1)]
                m.d.sync += [active.eq(1), last_node.eq(node + 1 == self.batch.count)]
                m.next = "run"
            with m.State("run"), m.If(step):
                m.d.sync += turn.eq(Mux(element_done, 0, turn + 1))
                with m.If(element_done):
                    m.d.sync += [
                        index.eq(index + stride),
                        left.eq(left - 1),
                        last_element.eq(left == 2),
                    ]
                    with m.If(last_element):
                        m.d.sync += [active.eq(0), node.eq(node + 1)]
                        m.next = "start"
                with m.If(final):
                    m.next = "drain"
            with m.State("drain"), m.If(drained):
                m.next = "flush"
            with m.State("flush"), m.If(empty):
                m.next = "done"
                if config.max_experts:
                    with m.If(matmul & op.paired):
                        m.d.sync += self._second_half.eq(~self._second_half)
                        with m.If(~self._second_half):
                            m.next = "start"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        s = Stage(m, 0)
        return _Cursor(step, s.wire("final", final), s.wire("index", index), node, turn)

    def _await_scale(self, m: Module, kind: _Kind, active: Value, group_end: Value) -> Value:
        """Whether the next word is the scale of a ternary embedding's group."""
        known = Signal()
        scaling = kind.ternary & active & ~known
        m.d.sync += known.eq(Mux(scaling, self.constants.valid, known & ~group_end))
        with m.If(scaling):
            m.d.sync += self._group_scale.eq(self.constants.payload[:32][-FLOAT.width :])
        return scaling

    def _choose_lanes(self, m: Module, kind: _Kind, cursor: _Cursor) -> tuple[Timed, Timed]:
        """The lanes that the element is for, and their turn."""
        s, (lane, turn) = Stage(m, 0), lane_mask_and_turn(self._config, cursor.node)
        return (
            s.register("lanes", Mux(kind.embed, lane, -1)[: len(lane)]),
            s.register("turn", Mux(kind.embed, turn, cursor.turn)[: len(cursor.turn)]),
        )

    def _scale(
        self, m: Module, kind: _Kind, cursor: _Cursor, turn: Timed
    ) -> tuple[list[Timed], Stage]:
        """integer x constant x token scale, and the stage that takes a source's floats."""
        config, s, word = self._config, Stage(m, 0), self.constants.payload[:32]
        bfloat = to_word(word.word_select(s[cursor.element][0], 16))
        present, negative = word.word_select(s[cursor.element][:4], 2)
        signed_scale = Cat(magnitude(self._group_scale), sign(self._group_scale) ^ negative)
        embedded = Mux(kind.ternary, Mux(present, to_word(signed_scale), 0), bfloat)
        words = (self.constants.payload.word_select(n, 32) for n in range(1, self._width))
        factors = [s.register("factor", x) for x in (Mux(kind.embed, embedded, word), *words)]
        factors = [s.next().register("factor", from_word(x.value)) for x in factors]
        integers = [
            s.register("integer", Mux(kind.matmul, product, 1))
            for product in self._products(cursor)
        ]
        rows = [(x, factors[n // config.vector_lanes]) for n, x in enumerate(integers)]
        values = for_each(m, "row_scale", _times_constant, rows, once=self._width > 1)

        s = Stage.after(m, *values).previous()
        scales = for_turn(config, records.elements(self.token_scales), s[turn]) * self._width
        others = [Mux(kind.multiplying, x, constant(1.0)) for x in self._held(m)]
        return [
            multiply(m, value, s.register("token_scale", Mux(kind.matmul, scale, other)))
            for value, scale, other in zip(values, scales, others, strict=True)
        ], s

    def _products(self, cursor: _Cursor) -> list[Value]:
        """The turn's. The first element is the cursor's own."""
        config, every = self._config, list(self.products.payload)
        rows = [
            for_turn(config, every[start:][: config.tokens], cursor.turn)
            for start in range(0, len(every), config.tokens)
        ]
        if bits := config.width_bits:
            rows[0] = [
                Value.cast(Array(x)[cursor.element.value[:bits]]) for x in zip(*rows, strict=True)
            ]
        return [product for row in rows for product in row]

    def _held(self, m: Module) -> list[Value]:
        """What the scratchpad gives. The first element is the one whose address it was given."""
        floats, lanes = records.elements(self.held.values), self._config.vector_lanes
        if bits := self._config.width_bits:
            asked = Stage(m, SCRATCH_LATENCY)[Timed(self.held.address[:bits], name="asked")]
            first = element_of(self._config, self.held.values, asked)
            floats[:lanes] = (first.word_select(lane, FLOAT.width) for lane in range(lanes))
        return floats

    def _send_logits(
        self,
        m: Module,
        kind: _Kind,
        cursor: _Cursor,
        turn: Timed,
        values: list[Timed],
        room: Signal,
        empty: Signal,
    ) -> None:
        logit = Stage(m, 0).wire("logit", cursor.step & kind.head)
        s = Stage.after(m, *values)
        out, has_room, is_empty = outlet(m, "outlet", self.logits, s.time + 1)
        m.d.comb += [
            out.valid.eq(s[logit]),
            out.payload.values.eq(Cat(s[value] for value in values[: self._config.vector_lanes])),
            out.payload.turn.eq(s[turn]),
            out.payload.index.eq(s[cursor.element]),
            room.eq(has_room),
            empty.eq(is_empty),
        ]

    def _read(
        self, m: Module, kind: _Kind, cursor: _Cursor, turn: Timed, sourced: Stage, arrival: Stage
    ) -> _Held:
        """Have an element's source come in the one stage, and its destination in the other."""
        assert (arrival.time - sourced.time) % 2, "the reads of two elements would collide"
        early, s = (x.previous(SCRATCH_LATENCY + 1) for x in (sourced, arrival))
        for_source = early[Stage(m, 0).wire("for_source", cursor.step & kind.multiplying)]
        load = self._fields(Load)
        first = Mux(for_source, load.source, load.destination)
        element = Mux(for_source, Mux(load.scalar, 0, early[cursor.element]), s[cursor.element])
        address = s.register("address", (first + element)[: len(self.held.address)])
        m.d.sync += self.held.turn.eq(Mux(for_source, early[turn], s[turn]))
        m.d.comb += self.held.address.eq(address.value)
        return _Held(address, [arrival.wire("held", x) for x in self._held(m)])

    def _store(
        self,
        m: Module,
        kind: _Kind,
        cursor: _Cursor,
        lanes: Timed,
        turn: Timed,
        values: list[Timed],
        held: _Held,
    ) -> Stage:
        """Epilogue, and write back. Returns the write's stage."""
        write = Stage(m, 0).wire("write", cursor.step & ~kind.head)
        modes = kind.accumulating, kind.sigmoid, kind.epilogue, kind.bare
        rows = [(*x, *modes) for x in zip(values, held.floats, strict=True)]
        results = for_each(
            m, "epilogue", partial(_finish, self._config.uram), rows, once=self._width > 1
        )

        s = Stage.after(m, *results)
        m.d.comb += [
            self.write.values.eq(Cat(s[result] for result in results)),
            self.write.lanes.eq(Mux(s[write], s[lanes], 0)),
            self.write.turn.eq(s[turn]),
            self.write.address.eq(s[held.address]),
        ]
        if self._width > 1:
            first = Cat(s[x] for x in results[: self._config.vector_lanes]).replicate(self._width)
            own = lanes_at(self._config, s[lanes], s[held.address])
            m.d.comb += self.write.lanes.eq(Mux(s[write], Mux(kind.wide, -1, own), 0))
            with m.If(~kind.wide):
                m.d.comb += self.write.values.eq(first)
        return s


def _times_constant(m: Module, integer: Timed, factor: Timed) -> Timed:
    return multiply(m, from_integer(m, integer), factor)


def _finish(
    block_ram: bool,
    m: Module,
    value: Timed,
    held: Timed,
    accumulating: Value,
    which: Value,
    epilogue: Value,
    bare: Value,
) -> Timed:
    """Accumulate, then multiply by whatever makes the activation function."""
    s = Stage.after(m, held)
    value = add(m, value, s.register("addend", Mux(accumulating, s[held], 0)))
    share = sigmoid(m, value, which, block_ram)

    s = Stage.after(m, share)
    factor, v, gate = Signal(FLOAT, reset_less=True), s[value], s[held]
    with m.Switch(epilogue):
        with m.Case(Epilogue.SIGMOID):
            m.d.sync += factor.eq(s[share])
        with m.Case(Epilogue.RELU2):
            m.d.sync += factor.eq(Mux(sign(v), 0, v))
        with m.Case(Epilogue.GATE):
            m.d.sync += factor.eq(gate)
        with m.Default():
            m.d.sync += factor.eq(constant(1.0))
    value = s.register("value", Mux(bare, constant(1.0), v))
    return multiply(m, value, s.next().wire("factor", factor))
