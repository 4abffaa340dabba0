"""The units, joined by their streams and stepped through the program."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..spec.config import Config
from ..spec.isa import Matmul, Opcode, Quantise
from ..spec.registers import COUNTER_NAMES
from .attention.unit import AttentionUnit
from .bus.arbiter import share_read_port
from .bus.channel import answer_queue, weight_queue
from .bus.constants import ConstantReader
from .bus.narrower import Narrower
from .bus.ports import (
    CONSTANT_LENGTH_BITS,
    WEIGHT_LENGTH_BITS,
    ReadPort,
    read_port,
    side_bus,
    weight_ports,
    widened,
    write_item,
)
from .bus.readers import BeatReader, WordReader
from .control.batch_builder import BatchBuilder
from .control.decoder import LOOKAHEAD, Decoder, queued
from .control.issuer import Issuer
from .control.registers import report_port, request_layout
from .control.skips import SkipExpander
from .lib import records
from .lib.buffers import Queue, RamSize, fired
from .lib.pipeline import registered
from .matmul.unit import MatmulEngine
from .recurrent.convolution import ConvolutionUnit
from .recurrent.unit import RecurrentUnit
from .shortlist.unit import ShortlistUnit
from .vector.router import Router
from .vector.serialiser import serialised
from .vector.unit import VectorUnit
from .verify.unit import Verifier


def _constant_queue(config: Config) -> RamSize:
    """Where attention takes the side bus, so do the constants."""
    parts = config.port_bytes // config.cache_bytes
    return RamSize(8 * config.cache_bytes, parts * config.constant_beats)


class Datapath(wiring.Component):
    """Runs one pass when it leaves reset.

    Weights are fetched far ahead of their instruction, so the memory port stays busy while the
    vector and attention units work between two matrices.
    """

    request: data.View
    states: data.View
    read: ReadPort
    write: stream.Interface
    weight_spans: stream.Interface
    weight_beats: list[stream.Interface]
    writing: Signal
    reports: Any
    malformed: Signal
    placed: Signal
    illegal: Signal
    retired: Signal
    verified: Signal
    accepted: Signal
    events: data.View
    probe: data.View
    probe_address: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        self.batch_builder, self.decoder = BatchBuilder(config), Decoder(config)
        self.issuer = Issuer(config)
        self._own_queue = config.channels == 1  # otherwise each channel has one
        if self._own_queue:
            size = weight_queue(config)
            self.weights = BeatReader(config, size.depth, WEIGHT_LENGTH_BITS, size.uram)
        constants = config.for_attention, _constant_queue(config).depth, CONSTANT_LENGTH_BITS
        reader = ConstantReader if config.vector_width > 1 else WordReader
        self.constants = reader(*constants, config.vector_width)
        self.matmul = MatmulEngine(config, chained=True)
        self.vector = VectorUnit(config, lending=config.has_state or config.has("router"))
        self.state_units: dict[str, Any] = {}
        if config.max_taps:
            self.state_units["convolution"] = ConvolutionUnit(config)
        if config.recurrent_lanes:
            self.state_units["recurrent"] = RecurrentUnit(config)
        self.attention, self.verifier = (
            AttentionUnit(config, chained=True),
            Verifier(config, proposing=True),
        )
        self.shortlist = ShortlistUnit(config)
        super().__init__(
            {
                "request": In(request_layout(config)),
                "states": In(records.states(config)),
                "read": Out(read_port(config)),
                "write": Out(stream.Signature(write_item(config.bus_words))),
                **({} if self._own_queue else weight_ports(config)),
                "writing": In(1),
                "reports": In(report_port(config)),
                "malformed": Out(1),
                "placed": Out(1),
                "illegal": Out(1),
                "retired": Out(1),
                "verified": Out(1),
                "accepted": Out(config.tokens),
                "events": Out(data.StructLayout(dict.fromkeys(COUNTER_NAMES, 1))),
                "probe": Out(records.trace(config)),
                "probe_address": Out(range(config.scratch_words)),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        """Those outside the units."""
        answers = [answer_queue(config)] * (config.channels > 1)
        return [weight_queue(config), _constant_queue(config), *answers]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.batch_builder = self.batch_builder
        m.submodules.decoder = self.decoder
        m.submodules.issuer = self.issuer
        if self._own_queue:
            m.submodules.weights = self.weights
        m.submodules.constants = self.constants
        m.submodules.matmul = self.matmul
        m.submodules.vector = self.vector
        m.submodules.attention = self.attention
        m.submodules.shortlist = self.shortlist
        m.submodules.verify = self.verifier

        self._hand_out_request(m)
        self._share_reads(m)
        self._prefetch(m)
        self._inputs = self._for_tables(m)
        self._issue(m)
        self._join_units(m)
        self._join_state_units(m)
        if self._config.max_experts:
            self._join_router(m)
        self._route_logits(m)
        self._share_writes(m)
        self._report_events(m)
        return m

    def _hand_out_request(self, m: Module) -> None:
        """The program starts once the request's nodes have been made a batch."""
        request, builder, verifier = self.request, self.batch_builder, self.verifier
        given = records.elements(request.nodes)
        users = (self.decoder, self.issuer, self.vector, self.attention, self.shortlist, verifier)
        m.d.comb += [
            self.shortlist.base.eq(request.launch.base),
            self.shortlist.address.eq(request.verification.spill_address),
            builder.nodes.eq(Cat(x.node for x in given)),
            builder.count.eq(request.launch.nodes),
            self.malformed.eq(builder.malformed),
            self.placed.eq(builder.placed),
            self.decoder.enable.eq(builder.placed),
            self.decoder.launch.eq(request.launch),
            *(unit.batch.eq(builder.batch) for unit in users),
            verifier.report_node.eq(self.reports.node),
            verifier.report_word.eq(self.reports.word),
            verifier.proposals.reading.eq(self.reports.proposal),
            verifier.proposals.sequence.eq(self.reports.sequence),
            self.reports.data.eq(verifier.report_data),
            verifier.verification.eq(request.verification),
            verifier.samplers.eq(Cat(x.sampler for x in given)),
            *(verifier.stops[n].eq(word) for n, word in enumerate(request.stops)),
            verifier.drafts.eq(request.drafts),
        ]

    def _share_reads(self, m: Module) -> None:
        config, side = self._config, side_bus(self._config)
        readers = [  # the most urgent first, each with the counter of its beats
            ("constant", self.constants.read),
            ("program", self.decoder.read),
            ("cache", self.attention.reread),
            ("cache", self.attention.read),
            *(("cache", unit.read) for unit in self.state_units.values()),
            ("verify", self.verifier.read),
            ("verify", self.shortlist.read),
        ]
        if self._own_queue:
            readers.append(("weight", self.weights.read))
        else:
            m.d.comb += self.events.weight_beats.eq(fired(self.weight_beats[0]))
        wide, beats = [*readers], [port.response.valid for _, port in readers]
        if side is not config:
            slow = [x for _, x in readers if len(x.response.payload.beat) < 8 * config.port_bytes]
            m.submodules.narrower = narrower = Narrower(config, side)
            served: Any = wiring.flipped(narrower.narrow)
            share_read_port(m, side, served, *slow, name="side_arbiter")
            spent = registered(m, "spent", narrower.spent)
            beats = [x.response.valid & (spent if x in slow else 1) for _, x in readers]
            wide = [(name, port) for name, port in readers if port not in slow]
            wide.insert(0, ("verify", narrower.wide))
        seldom = [index for index, (name, _) in enumerate(wide) if name in ("cache", "verify")]
        share_read_port(m, config, self.read, *(port for _, port in wide), shielded=seldom)
        for counter in dict(readers):
            own = (x for x, (name, _) in zip(beats, readers, strict=True) if name == counter)
            m.d.comb += self.events[f"{counter}_beats"].eq(Cat(own).any())

    def _prefetch(self, m: Module) -> None:
        """Read what the decoder asks for, however far ahead it is. It yields to a REFINE."""
        m.d.comb += self.decoder.gathered.eq(self.shortlist.gathered)
        weights = self.weights.spans if self._own_queue else wiring.flipped(self.weight_spans)
        for name, spans, gathered, reader in (
            ("weight", self.decoder.weights, self.shortlist.weights, weights),
            ("constant", self.decoder.constants, self.shortlist.scales, self.constants.spans),
        ):
            m.submodules[f"{name}_spans"] = queue = Queue(spans.payload.shape(), LOOKAHEAD)
            m.d.comb += [
                queue.i.valid.eq(spans.valid | gathered.valid),
                queue.i.payload.eq(Mux(gathered.valid, gathered.payload, spans.payload)),
                spans.ready.eq(queue.i.ready),
                gathered.ready.eq(queue.i.ready),
            ]
            wiring.connect(m, queue.o, reader)

    def _for_tables(self, m: Module) -> data.View:
        """What the vector unit has quantised, as the tables take it."""
        made = self.vector.activations
        if self._config.vector_width == 1:
            return made.payload
        heads = records.fields_of(self.vector.command.payload, Quantise).to_attention
        return serialised(m, self._config, made, heads, self.attention.heads.ready)

    def _issue(self, m: Module) -> None:
        m.submodules.instructions = queue = Queue(queued(self._config), LOOKAHEAD)
        issuer, verify, proposals = self.issuer, self.verifier.command, self.verifier.proposals
        wiring.connect(m, self.decoder.o, queue.i)
        upcoming = queue.o
        if self._config.max_experts:
            m.submodules.skips = skips = SkipExpander(self._config)
            wiring.connect(m, upcoming, skips.i)
            upcoming = skips.o
        wiring.connect(m, upcoming, issuer.i)
        wiring.connect(m, issuer.vector, self.vector.command)
        wiring.connect(m, issuer.shortlist, self.shortlist.command)
        for command, unit in ((issuer.matmul, self.matmul), (issuer.attention, self.attention)):
            m.d.comb += [
                unit.command.payload.eq(command.payload),
                unit.supplied.eq(issuer.supplied),
            ]
            m.d.comb += [unit.command.valid.eq(command.valid), command.ready.eq(unit.command.ready)]
        m.d.comb += [
            verify.payload.eq(records.fields_of(issuer.verify.payload, Matmul).rows),
            verify.valid.eq(issuer.verify.valid),
            issuer.verify.ready.eq(verify.ready),
            proposals.making.eq(records.opcode(issuer.verify.payload) == Opcode.PROPOSE),
            proposals.level.eq(records.fields_of(issuer.verify.payload, Matmul).destination),
            self.decoder.judged.eq(fired(verify)),
            self.decoder.chosen.eq(proposals.chosen),
            issuer.made.eq(self._inputs),
            issuer.making.eq(self.vector.activations.valid),
            issuer.writing.eq(self.writing),
            self.retired.eq(issuer.retired),
            self.illegal.eq(issuer.illegal),
        ]
        if self._config.foresight:
            op = records.fields_of(issuer.verify.payload, Matmul)
            scales = registered(m, "proposed_scales", self.decoder.launch.base + op.scales)
            m.d.sync += proposals.tokens.eq(scales + 4 * op.rows)

    def _join_units(self, m: Module) -> None:
        matmul, vector, attention, verifier = (
            self.matmul,
            self.vector,
            self.attention,
            self.verifier,
        )
        sources = [self.weights.o] if self._own_queue else map(wiring.flipped, self.weight_beats)
        engines = matmul.weights if self._config.is_wide else [matmul.weights]
        for source, engine in zip(sources, engines, strict=True):
            wiring.connect(m, source, engine)
        takers = [
            x.constants for x in (vector, *self.state_units.values()) if hasattr(x, "constants")
        ]
        m.d.comb += self.constants.o.ready.eq(Cat(x.ready for x in takers).any())
        for taker in takers:
            m.d.comb += [
                taker.valid.eq(self.constants.o.valid),
                taker.payload.eq(self.constants.o.payload),
            ]
        wiring.connect(m, matmul.products, vector.products)
        m.d.comb += [
            vector.attended.payload.eq(attention.attended.payload),
            vector.attended.valid.eq(attention.attended.valid & ~self.issuer.quantising),
            attention.attended.ready.eq(vector.attended.ready & ~self.issuer.quantising),
        ]

        # No buffer ever refuses an element. Those for heads all take a wide item in step.
        to_attention = records.fields_of(vector.command.payload, Quantise).to_attention
        if self._config.vector_width == 1:
            m.d.comb += vector.activations.ready.eq(1)
        for buffer, chosen in (
            (attention.heads, to_attention),
            *((x.heads, to_attention) for x in self.state_units.values() if hasattr(x, "heads")),
            (matmul.activations, ~to_attention),
        ):
            m.d.comb += [
                buffer.valid.eq(vector.activations.valid & chosen),
                buffer.payload.eq(
                    self._inputs if buffer is matmul.activations else vector.activations.payload
                ),
            ]

        # COMMIT needs the verdict of the HEAD before it.
        with m.If(fired(verifier.command) & ~verifier.proposals.making):
            m.d.sync += [self.verified.eq(1), self.accepted.eq(verifier.accepted)]
        m.d.comb += attention.accepted.eq(self.accepted)

    def _join_state_units(self, m: Module) -> None:
        for name, unit in self.state_units.items():
            self._add_guest(m, name, unit)
            m.d.comb += unit.states.eq(self.states)

    def _join_router(self, m: Module) -> None:
        self._add_guest(m, "router", router := Router(self._config))
        routing = records.opcode(router.command.payload) == Opcode.ROUTE
        m.d.comb += [
            self.decoder.routed.eq(fired(router.command) & routing),
            router.asked.eq(self.decoder.expert),
            self.decoder.wanted.eq(router.chosen),
            self.vector.expert_weights.eq(router.expert_weights),
        ]

    def _add_guest(self, m: Module, name: str, unit: Any) -> None:
        """It has the scratchpad while it runs."""
        m.submodules[name], command, vector = unit, getattr(self.issuer, name), self.vector
        m.d.comb += [
            unit.command.payload.eq(command.payload),
            unit.command.valid.eq(command.valid),
            command.ready.eq(unit.command.ready),
            unit.batch.eq(self.batch_builder.batch),
            unit.source.values.eq(vector.guest_source.values),
        ]
        with m.If(command.valid):
            m.d.comb += [
                vector.lent.eq(1),
                vector.guest_source.address.eq(unit.source.address),
                vector.guest_source.turn.eq(unit.source.turn),
                vector.guest_result.eq(unit.result),
            ]

    def _route_logits(self, m: Module) -> None:
        """A HEAD's go straight to the verifier. The others go through the shortlist unit."""
        made, judged, shortlist = self.vector.logits, self.verifier.logits, self.shortlist
        staged = shortlist.command.valid
        m.d.comb += [
            shortlist.i.payload.eq(made.payload),
            shortlist.i.valid.eq(made.valid & staged),
            made.ready.eq(Mux(staged, shortlist.i.ready, judged.ready)),
            judged.payload.eq(Mux(shortlist.refining, shortlist.o.payload, made.payload)),
            judged.valid.eq(Mux(staged, shortlist.o.valid, made.valid)),
            shortlist.o.ready.eq(judged.ready),
            self.probe.eq(Mux(shortlist.refining, shortlist.probe, self.vector.probe)),
            self.probe_address.eq(self.vector.probe_address),
        ]
        if self._config.shortlist and self._config.logit_processing:
            m.d.comb += self.verifier.scoring.eq(shortlist.scoring)
            wiring.connect(m, self.verifier.allowed, shortlist.allowed)
        if self._config.has_sieve:
            m.d.sync += shortlist.bars.eq(self.verifier.bars)

    def _share_writes(self, m: Module) -> None:
        """Only one unit writes at a time."""
        cache, scores, spill = self.attention.write, self.shortlist.write, self.verifier.write

        def item(port: stream.Interface) -> data.View:
            return widened(m, port.payload, self._config.bus_words)

        others = Mux(self.verifier.command.valid, item(spill), item(cache))
        for unit in self.state_units.values():
            others = Mux(unit.command.valid, item(unit.write), others)
        ports = [cache, scores, spill, *(unit.write for unit in self.state_units.values())]
        m.d.comb += [
            self.write.valid.eq(Cat(port.valid for port in ports).any()),
            self.write.payload.eq(Mux(scores.valid, item(scores), others)),
            *(port.ready.eq(self.write.ready) for port in ports),
            *(unit.writing.eq(self.writing) for unit in (self.verifier, self.shortlist)),
        ]

    def _report_events(self, m: Module) -> None:
        """What the counters of spec/registers.py count."""
        matmul, vector, attention, verify = (
            unit.command.valid for unit in (self.matmul, self.vector, self.attention, self.verifier)
        )
        verify |= self.shortlist.command.valid
        routing = self.issuer.router.valid
        events, waits = self.events, self.matmul.waits
        attending = records.opcode(self.attention.command.payload) == Opcode.ATTEND
        attending = (
            attention & attending | Cat(x.command.valid for x in self.state_units.values()).any()
        )
        m.d.comb += [
            events.matmul_cycles.eq(matmul),
            events.vector_cycles.eq(vector & ~matmul & ~attention & ~self.writing | routing),
            events.attention_cycles.eq(attending),
            events.cache_cycles.eq((attention | self.writing) & ~attending & ~verify),
            events.verify_cycles.eq(verify & ~vector),
            events.weight_stalls.eq(waits.weights),
            events.table_stalls.eq(waits.tables),
            events.output_stalls.eq(waits.output),
            events.attention_stalls.eq(self.attention.starved),
        ]
