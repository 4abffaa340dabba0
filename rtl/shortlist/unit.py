"""The shortlist unit: it stands between the dequantiser and the verifier."""

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Matmul, Opcode
from ..bus.ports import ReadPort, span, weight_span, write_item
from ..lib import records
from ..lib.arithmetic import to_word
from ..lib.buffers import Queue, RamSize, fired
from ..lib.pipeline import registered
from .buckets import Buckets, bucket_ram
from .gatherer import LISTED, Gatherer
from .scores import ScoreReader, ScoreWriter, area, score_ports
from .sieve import sieve_queue

# Rows between the asking for their scales and their logits.
_ROWS_IN_FLIGHT = 32


class ShortlistUnit(wiring.Component):
    """Twin of golden/shortlist.py; docs/units/shortlist.md describes it.

    In SCORE, the logits on `i` go to memory, and to the buckets if they are `allowed`. In REFINE it
    names the rows to read on `weights` and `scales`, pulses `gathered`, writes their logits from
    `i` over the coarse ones, and then gives all of them on `o`.

    Without `config.shortlist` it is empty.
    """

    command: stream.Interface
    batch: data.View
    base: Signal
    address: Signal
    i: stream.Interface
    o: stream.Interface
    weights: stream.Interface
    scales: stream.Interface
    gathered: Signal
    read: ReadPort
    bars: data.View
    write: stream.Interface
    writing: Signal
    scoring: Signal
    allowed: stream.Interface
    refining: Signal
    probe: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        masks = {"scoring": Out(1), "allowed": In(stream.Signature(config.vector_lanes))}
        super().__init__(
            {
                "command": In(records.command()),
                "batch": In(records.batch(config)),
                "base": In(32),
                "address": In(32),
                "i": In(stream.Signature(records.logits(config))),
                "o": Out(stream.Signature(records.logits(config))),
                "weights": Out(stream.Signature(weight_span(config, 3))),
                "scales": Out(stream.Signature(span(1))),
                "gathered": Out(1),
                **score_ports(config),
                "write": Out(stream.Signature(write_item(config.write_words))),
                "writing": In(1),
                **(masks if config.logit_processing else {}),
                "refining": Out(1),
                "probe": Out(records.trace(config)),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [bucket_ram(config), sieve_queue(config)] * config.shortlist

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if not self._config.shortlist:
            return m
        config, op = self._config, records.fields_of(self.command.payload, Matmul)
        m.submodules.buckets = buckets = Buckets(config)
        m.submodules.gatherer = gatherer = Gatherer(config)
        m.submodules.listed = listed = Queue(LISTED, _ROWS_IN_FLIGHT)
        m.submodules.writer = writer = ScoreWriter(config)
        m.submodules.reader = reader = ScoreReader(config)
        self._admit(m, writer.i, buckets)
        wiring.connect(m, writer.write, wiring.flipped(self.write))
        wiring.connect(m, gatherer.weights, wiring.flipped(self.weights))
        wiring.connect(m, gatherer.scales, wiring.flipped(self.scales))
        wiring.connect(m, gatherer.listed, listed.i)
        wiring.connect(m, listed.o, writer.listed)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        wiring.connect(m, reader.o, wiring.flipped(self.o))

        place = Signal(area(config), reset_less=True)
        m.d.sync += [place.last_token.eq(op.rows - 1), place.last_node.eq(self.batch.count - 1)]
        m.d.sync += place.address.eq(self.address)
        m.d.comb += [
            writer.area.eq(place),
            reader.area.eq(place),
            writer.refining.eq(self.refining),
            buckets.entry.eq(gatherer.entry),
            gatherer.token.eq(buckets.token),
            gatherer.command.payload.eq(self.command.payload),
            gatherer.base.eq(self.base),
            gatherer.nodes.eq(self.batch.count),
        ]
        m.d.sync += self.gathered.eq(gatherer.command.ready)
        if config.has_sieve:
            m.d.comb += reader.bars.eq(self.bars)
        self._sequence(m, gatherer.command, writer, reader)
        self._trace(m)
        return m

    def _admit(self, m: Module, writer: stream.Interface, buckets: Buckets) -> None:
        """A token that a mask forbids gets the lowest of all ranks."""
        beat, present = Signal.like(self.i.payload, reset_less=True), Const(1)
        m.d.sync += beat.eq(self.i.payload)
        if self._config.logit_processing:
            present, is_score = self.allowed.valid | self.refining, ~self._is_refine()
            m.d.sync += self.scoring.eq(self.command.valid & is_score)
            m.d.comb += self.allowed.ready.eq(fired(self.i) & ~self.refining)
            for logit, allowed in zip(beat.values, self.allowed.payload, strict=True):
                with m.If(~allowed):
                    m.d.sync += logit.eq(-1)
        m.d.comb += [
            writer.payload.eq(self.i.payload),
            writer.valid.eq(self.i.valid & present),
            self.i.ready.eq(writer.ready & present),
            buckets.i.valid.eq(registered(m, "scored", fired(self.i) & ~self.refining)),
            buckets.i.payload.eq(beat),
        ]

    def _is_refine(self) -> Value:
        return records.opcode(self.command.payload) == Opcode.REFINE

    def _sequence(
        self, m: Module, gather: stream.Interface, writer: ScoreWriter, reader: ScoreReader
    ) -> None:
        refine = self._is_refine()
        with m.If(gather.ready):
            m.d.sync += gather.valid.eq(0)
        with m.FSM():
            with m.State("idle"), m.If(self.command.valid):
                m.d.sync += [self.refining.eq(refine), gather.valid.eq(refine)]
                m.next = "write"
            with m.State("write"), m.If(writer.finished):
                m.next = "done"
                with m.If(self.refining):
                    m.next = "land"
            with m.State("land"), m.If(~self.writing):
                m.d.comb += reader.start.eq(1)
                m.next = "read"
            with m.State("read"), m.If(reader.finished):
                m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.d.sync += self.refining.eq(0)
                m.next = "idle"

    def _trace(self, m: Module) -> None:
        beat = self.o.payload
        m.d.sync += self.probe.lanes.eq(fired(self.o).replicate(len(beat.values)))
        m.d.sync += [
            self.probe.turn.eq(beat.turn),
            self.probe.words.eq(Cat(map(to_word, beat.values))),
        ]
