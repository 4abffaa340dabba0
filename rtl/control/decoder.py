"""Fetches instructions and asks for their weights and constants long before they run."""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec import isa
from ...spec.config import SCALE_GROUP, Config
from ...spec.isa import Opcode
from ...spec.registers import Launch
from ..bus.ports import (
    CONSTANT_LENGTH_BITS,
    ReadPort,
    constant_span,
    read_port,
    side_bus,
    weight_span,
)
from ..bus.readers import WordReader
from ..lib import records
from ..lib.buffers import fired
from ..lib.pipeline import Stage, Timed, registered

# Instructions decoded ahead: enough to reach from any MATMUL to the next.
LOOKAHEAD = 16
DECODED = data.StructLayout({"bits": records.INSTRUCTION_BITS, "legal": 1})
_WORDS = isa.INSTRUCTION_BYTES // 4
_DROPPED_BITS = 6
_FACTOR_BITS = 18  # what one multiplier takes


def queued(config: Config) -> data.StructLayout:
    """With experts, it says if it is `skipped`, and how many were `dropped` just before it."""
    skips = {"skipped": 1, "dropped": _DROPPED_BITS} if config.max_experts else {}
    return data.StructLayout({**DECODED.members, **skips})


class _Kind(NamedTuple):
    matmul: Timed  # but for REFINE, whose rows are not known yet
    refine: Timed
    embed: Timed
    quantise: Timed
    transfer: Timed
    convolve: Timed


def _settled(m: Module, name: str, value: Value, *inputs: Timed) -> Timed:
    """A register that is right a cycle after its inputs. They hold still, so none is delayed."""
    return Stage.after(m, *inputs).register(name, value)


class Decoder(wiring.Component):
    """Runs the program once `enable` rises. An illegal instruction is the last that it gives.

    After a REFINE it waits for `gathered`, so that later reads queue behind the shortlists' rows.
    An EMBED of the `chosen` rows waits until the verifier has `judged` all that came before it.
    An EXPERT waits until every ROUTE before it has been `routed`, and asks if it is `wanted`.
    """

    enable: Signal
    gathered: Signal
    judged: Signal
    routed: Signal
    expert: Signal
    wanted: Signal
    chosen: data.View
    launch: data.View
    batch: data.View
    read: ReadPort
    weights: stream.Interface
    constants: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        self._spare = Signal(name="spare")  # a word that no instruction uses is not zero
        self._issued = Signal(name="issued")  # and not skipped
        self._dropped = Signal(_DROPPED_BITS, name="dropped")
        experts = {"routed": In(1), "expert": Out(range(config.max_experts)), "wanted": In(1)}
        super().__init__(
            {
                "enable": In(1),
                "gathered": In(1),
                "judged": In(1),
                "chosen": In(data.ArrayLayout(records.INDEX_BITS, config.tokens)),
                "launch": In(records.layout_of(Launch)),
                "batch": In(records.batch(config)),
                "read": Out(read_port(side_bus(config))),
                "weights": Out(stream.Signature(weight_span(config))),
                "constants": Out(stream.Signature(constant_span(config))),
                "o": Out(stream.Signature(queued(config))),
                **(experts if config.max_experts else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        launch, length_bits = self.launch, len(self.launch.instructions) + exact_log2(_WORDS)
        bus = side_bus(self._config)
        reader = WordReader(bus, 2 * bus.burst_beats, length_bits)
        m.submodules.reader = reader
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        m.d.comb += reader.spans.payload.address.eq(launch.program)
        m.d.comb += reader.spans.payload.length.eq(launch.instructions * _WORDS)

        bits = Signal(records.INSTRUCTION_BITS, reset_less=True)
        number = Signal(range(self._config.tokens + 1))  # of the span of constants
        legal, kind = self._check(m, bits), self._classify(m, bits)
        m.d.comb += self.o.payload.bits.eq(bits)
        m.d.comb += self.o.payload.legal.eq(legal.value & ~self._spare)
        weights = self._span_weights(m, bits)
        constants = self._span_constants(m, bits, kind, number)
        repeats = self._count_spans(m, bits, kind)
        latency = Stage.after(m, legal, weights, constants, repeats).time
        self._sequence(m, reader, bits, number, kind, repeats.value, latency)
        return m

    def _check(self, m: Module, bits: Value) -> Timed:
        """Whether the instruction is legal."""
        s, verdicts = Stage(m, 0), []
        for code, kind in isa.INSTRUCTIONS.items():
            rules = isa.requirements(kind, records.fields_of(bits, kind), self._config)
            rules.append(bits & kind.reserved() == 0)
            holds = s.register(
                f"{kind.__name__.lower()}_holds", Cat(Value.cast(rule) for rule in rules)
            )
            verdicts.append((records.opcode(bits) == code) & holds.value.all())
        verdict = s.next().register("verdicts", Cat(verdicts))
        return _settled(m, "legal", verdict.value.any(), verdict)

    def _classify(self, m: Module, bits: Value) -> _Kind:
        code, whole_matrices = (
            records.opcode(bits),
            [x for x in records.MATMULS if x != Opcode.REFINE],
        )
        return _Kind(
            _settled(m, "is_matmul", records.is_one_of(bits, *whole_matrices)),
            _settled(m, "is_refine", code == Opcode.REFINE),
            _settled(m, "is_embed", code == Opcode.EMBED),
            _settled(m, "is_quantise", (code == Opcode.QUANTISE) | (code == Opcode.TRANSFORM)),
            _settled(m, "is_transfer", (code == Opcode.LOAD) | (code == Opcode.FREQUENCIES)),
            _settled(m, "is_convolve", (code == Opcode.CONVOLVE) & (self._config.max_taps > 0)),
        )

    def _span_weights(self, m: Module, bits: Value) -> Timed:
        op, span = records.fields_of(bits, isa.Matmul), self.weights.payload
        base = self.launch.base[exact_log2(self._config.engines) :]
        m.d.sync += [span.address.eq(base + op.weights), span.length.eq(op.beats)]
        if self._config.channels > 1:
            m.d.comb += span.engines.eq(-1)
        return Timed(span, 1)

    def _span_constants(self, m: Module, bits: Value, kind: _Kind, number: Value) -> Timed:
        matmul, quantise, transfer = (
            records.fields_of(bits, x) for x in (isa.Matmul, isa.Quantise, isa.Transfer)
        )
        span, embed = self.constants.payload, kind.embed.value
        own = Array(node.token for node in self.batch.nodes)[number]
        chosen = Array(records.elements(self.chosen))[number]
        token = Mux(records.fields_of(bits, isa.Embed).chosen, chosen, own)
        token = _settled(m, "token", token.as_unsigned())
        groups = transfer.count[exact_log2(SCALE_GROUP) :]
        ternary = records.fields_of(bits, isa.Embed).ternary
        pitch = Mux(ternary, groups * (isa.EMBEDDED_WORDS - 1) + groups, transfer.count[1:])
        pitch = _settled(m, "pitch", pitch[:_FACTOR_BITS])
        row = _settled(m, "row", (token.value * pitch.value)[: len(span.address) - 2], token, pitch)
        # All three kinds keep the address of their constants in the same word.
        address = _settled(m, "address", (self.launch.base + transfer.address)[: len(span.address)])
        gains = _settled(m, "gains", (quantise.blocks * quantise.size)[:CONSTANT_LENGTH_BITS])
        words = Mux(embed, pitch.value, Mux(kind.matmul.value, matmul.rows, transfer.count))
        channels = transfer.count[: self._config.scratch_words.bit_length()]
        taps = records.fields_of(bits, isa.Convolve).taps[: self._config.max_taps.bit_length()]
        taps = _settled(m, "taps", (channels * taps)[:CONSTANT_LENGTH_BITS])
        words = Mux(kind.convolve.value, taps.value, words)
        m.d.sync += span.address.eq(address.value + Mux(embed, row.value * 4, 0))
        m.d.sync += span.length.eq(Mux(kind.quantise.value, gains.value, words))
        if self._config.vector_width > 1:
            m.d.sync += span.wide.eq(records.going_wide(bits, self._config))
        return Timed(span, Stage.after(m, row, address, gains, *kind).time + 1)

    def _count_spans(self, m: Module, bits: Value, kind: _Kind) -> Timed:
        """EMBED reads a row for each node, QUANTISE its gains for each turn, and CONVOLVE its taps
        for each sequence."""
        matmul, _, embed, quantise, transfer, convolve = (x.value for x in kind)
        op = records.fields_of(bits, isa.Quantise)
        norm = quantise & (op.norm | op.gained)
        roots = Cat(x.root & (self.batch.count > n) for n, x in enumerate(self.batch.nodes))
        sequences = registered(m, "sequences", Value.cast(sum(registered(m, "roots", roots))))
        spans = Mux(embed, self.batch.count, Mux(norm, self.batch.last_turn + 1, matmul | transfer))
        return _settled(m, "repeats", Mux(convolve, sequences, spans), *kind)

    def _await_choice(self, m: Module, bits: Value) -> Value:
        """Whether the instruction awaits a choice by the verifier or the router."""

        def unfinished(name: str, codes: Sequence[Opcode], finished: Value) -> Value:
            asks = registered(m, "asks", self._issued & records.is_one_of(bits, *codes))
            count = Signal(range(LOOKAHEAD + 5), name=f"un{name}")
            m.d.sync += count.eq(count + asks - registered(m, name, finished))
            return count.any()

        code = records.opcode(bits)
        needs = (code == Opcode.EMBED) & records.fields_of(bits, isa.Embed).chosen
        needs &= unfinished("judged", records.VERIFIED, self.judged)
        if self._config.max_experts:
            needs |= (code == Opcode.EXPERT) & unfinished("routed", [Opcode.ROUTE], self.routed)
        return registered(m, "awaiting", needs)

    def _skips(self, m: Module, bits: Value, settled: Value) -> Value:
        """Whether the instruction belongs to an expert that no node chose."""
        op, skipping = records.fields_of(bits, isa.Expert), Signal()
        m.d.comb += self.expert.eq(op.expert)
        guards = registered(m, "guards", records.opcode(bits) == Opcode.EXPERT)
        skips = registered(m, "skips", Mux(guards, ~(op.always | self.wanted), skipping))
        with m.If(settled):
            m.d.sync += skipping.eq(skips)
        return skips & self.o.payload.legal

    def _skip(self, m: Module, more: Value) -> None:
        """It goes with the next instruction, unless that may be long in coming, or never come."""
        with m.If(more & ~self._dropped.all()):
            m.d.sync += self._dropped.eq(self._dropped + 1)
            m.next = "fetch"
        with m.Else():
            m.d.comb += [self.o.valid.eq(1), self.o.payload.skipped.eq(1)]
            with m.If(self.o.ready):
                m.next = "fetch"

    def _sequence(
        self,
        m: Module,
        reader: WordReader,
        bits: Signal,
        number: Signal,
        kind: _Kind,
        repeats: Value,
        latency: int,
    ) -> None:
        """Shift an instruction in, outwait `latency`, then send it and its spans on their way."""
        wait, legal = Signal(range(_WORDS)), self.o.payload.legal
        is_matmul, awaiting = kind.matmul.value, self._await_choice(m, bits)
        assert latency + 1 < _WORDS
        settled, skips = Signal(), None
        if self._config.max_experts:
            skips = self._skips(m, bits, settled)
            m.d.comb += self.o.payload.dropped.eq(self._dropped)
            with m.If(fired(self.o)):
                m.d.sync += self._dropped.eq(0)
        with m.FSM():
            with m.State("idle"):
                m.d.comb += reader.spans.valid.eq(self.enable & self.launch.instructions.any())
                with m.If(fired(reader.spans)):
                    m.next = "fetch"
            with m.State("fetch"):
                m.d.comb += reader.o.ready.eq(1)
                with m.If(reader.o.valid):
                    m.d.sync += [wait.eq(wait + 1), number.eq(0)]
                    with m.If(wait < len(bits) // 32):
                        m.d.sync += bits.eq(Cat(bits[32:], reader.o.payload))
                    with m.Elif(reader.o.payload.any()):
                        m.d.sync += self._spare.eq(1)
                    with m.If(wait.all()):
                        m.next = "settle"
            with m.State("settle"):
                m.d.sync += wait.eq(wait + 1)
                with m.If(awaiting):
                    m.d.sync += wait.eq(0)
                with m.Elif(wait == latency + 1):
                    m.d.sync += wait.eq(0)
                    m.d.comb += settled.eq(1)
                    m.next = "issue"
                    with m.If(number.any()):
                        m.next = "constants"
                    if skips is not None:
                        with m.If(skips):
                            m.next = "skip"
            if skips is not None:
                with m.State("skip"):
                    self._skip(m, reader.o.valid)
            with m.State("issue"):
                m.d.comb += [self.o.valid.eq(1), self._issued.eq(self.o.ready)]
                with m.If(self.o.ready & ~legal):
                    m.next = "stopped"
                with m.Elif(self.o.ready & kind.refine.value):
                    m.next = "refine"
                with m.Elif(self.o.ready):
                    m.next = "weights"
            with m.State("refine"), m.If(self.gathered):
                m.next = "fetch"
            with m.State("weights"):
                m.d.comb += self.weights.valid.eq(is_matmul)
                with m.If(self.weights.ready | ~is_matmul):
                    m.next = "constants"
            with m.State("constants"):
                m.d.comb += self.constants.valid.eq(number != repeats)
                with m.If(number == repeats):
                    m.next = "fetch"
                with m.Elif(self.constants.ready):
                    m.d.sync += number.eq(number + 1)
                    m.next = "settle"
            with m.State("stopped"):
                pass
