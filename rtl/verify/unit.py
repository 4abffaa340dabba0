"""The verifier: samples a token after every node of a pass, and finds the accepted path."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import Fragment
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.sampling import (
    CANDIDATES,
    MAX_LEVELS,
    PROPOSED_SEQUENCES,
    REPORT_WORDS,
    Distribution,
    Verification,
)
from ...spec.verify import GUMBEL
from ..bus.ports import ReadPort, read_port, side_bus, write_item
from ..lib.arithmetic import curve_rom
from ..lib.buffers import RamSize, fired
from ..lib.layouts import struct
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import INDEX_BITS, bars, batch, elements, layout_of, logits, samplers
from .lanes import Lanes
from .marks import mask_ram
from .path import STOPS
from .processor import Processor
from .records import VOCAB_BITS
from .reports import Reports, report_ram
from .sequence import Parts, Sequence
from .settings import Settings
from .top_k import list_ram

COMMAND = struct(vocab=(VOCAB_BITS, "the logits that each node will get"))


def _proposals(config: Config) -> wiring.Signature:
    """What a draft head needs of the verifier."""
    return wiring.Signature(
        {
            "making": Out(1),  # the command is a PROPOSE
            "level": Out(range(MAX_LEVELS)),
            "reading": Out(1),  # the proposals of `sequence`, in place of `report_node`
            "sequence": Out(range(PROPOSED_SEQUENCES)),
            # Each node's sample, or its best row, in the last command.
            "chosen": In(data.ArrayLayout(INDEX_BITS, config.tokens)),
            **({"tokens": Out(32)} if config.foresight else {}),  # the address of the rows' tokens
        }
    )


class Verifier(wiring.Component):
    """Twin of golden/verify.py; docs/units/verify.md describes the ports.

    The lanes take the logits as they stream. Then the nodes are finished one by one, in order.
    `writing` must be high from the cycle after `write` takes a word until a read would see it.
    """

    REPORT_LATENCY = Reports.LATENCY

    command: stream.Interface
    batch: data.View
    samplers: data.View
    verification: data.View
    stops: data.View
    drafts: data.View
    proposals: Any
    bars: data.View
    scoring: Signal
    allowed: stream.Interface
    logits: stream.Interface
    read: ReadPort
    write: stream.Interface
    writing: Signal
    accepted: Signal
    report_node: Signal
    report_word: Signal
    report_data: Signal

    def __init__(self, config: Config, *, proposing: bool = False) -> None:
        """With `proposing`, as in a core, it has the port `proposals` for a draft head, serves
        the shortlist unit, and reads from the side bus."""
        self._config, self._has_proposals = config, proposing
        self._bus = side_bus(config) if proposing else config
        self._masks_scores = proposing and config.shortlist and config.logit_processing
        masks = {"scoring": In(1), "allowed": Out(stream.Signature(config.vector_lanes))}
        super().__init__(
            {
                "command": In(stream.Signature(COMMAND)),
                "batch": In(batch(config)),
                "samplers": In(samplers(config)),
                "verification": In(layout_of(Verification)),
                "stops": In(STOPS),
                "drafts": In(data.ArrayLayout(layout_of(Distribution), config.tokens)),
                "logits": In(stream.Signature(logits(config))),
                "read": Out(read_port(self._bus)),
                "write": Out(stream.Signature(write_item(config.write_words))),
                "writing": In(1),
                "accepted": Out(config.tokens),
                "report_node": In(range(config.tokens)),
                "report_word": In(range(REPORT_WORDS)),
                "report_data": Out(32),
                **({"proposals": In(_proposals(config))} if proposing else {}),
                **({"bars": Out(bars(config))} if proposing and config.has_sieve else {}),
                **(masks if self._masks_scores else {}),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        in_a_lane = (list_ram(config), curve_rom(GUMBEL))
        in_lanes = (x._replace(copies=config.vector_lanes) for x in in_a_lane)
        return [*in_lanes, mask_ram(config), report_ram(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        parts = Parts.of(self._config, self._bus)
        # Elaborated here and now, since the sequence needs their latencies.
        m.submodules.lanes = Fragment.get(parts.lanes, platform)
        m.submodules.softmax = Fragment.get(parts.softmax, platform)
        m.submodules.spiller, m.submodules.rereader = parts.spiller, parts.rereader
        m.submodules.path, m.submodules.reports = parts.path, parts.reports

        # A PROPOSE filters nothing, and touches neither the spill nor the accepted path.
        making = self.proposals.making if self._has_proposals else Const(0)
        self._proposing = registered(m, "proposing", making)
        given = self.batch, self.samplers, self.verification, self.command.payload.vocab
        settings = Settings(m, self._config, *given, self._proposing)
        sequence = Sequence(m, self._config, parts, settings)
        processor = self._process(m, parts, settings, sequence)
        source = processor.o
        if self._has_proposals and self._config.foresight:
            source = self._with_tokens(m, source, parts, settings, sequence.streaming)
        ended = self._take_logits(m, source, parts, settings)
        self._feed_softmax(m, parts, sequence.listed)
        self._share_state(m, parts, settings)
        m.d.comb += parts.softmax.unlisted.eq(~settings.filtered | sequence.weighing)
        if self._has_proposals:
            self._propose(m, parts, settings.node)
        if self._has_proposals and self._config.has_sieve:
            self._show_bars(m, parts.lanes, settings)
        sequence.run(self.command, ended, processor.done, self.writing)
        return m

    def _show_bars(self, m: Module, lanes: Lanes, settings: Settings) -> None:
        """Twin of `Pass.needs_only_lists`."""
        wanted = self.verification
        whole = wanted.spill | wanted.penalise
        if self._config.logit_processing:
            whole |= wanted.masked | wanted.offset_count.any()
        if self._config.block_attention:
            whole |= wanted.confidence
        m.d.comb += self.bars["keys"].eq(lanes.bars)
        m.d.comb += self.bars.suffice.eq(settings.lists_suffice & ~registered(m, "whole", whole))

    def _process(
        self, m: Module, parts: Parts, settings: Settings, sequence: Sequence
    ) -> Processor:
        m.submodules.processor = processor = Processor(self._config)
        wiring.connect(m, wiring.flipped(self.logits), processor.i)
        for pair in zip(processor.loans, parts.rereader.loans, strict=True):
            wiring.connect(m, *pair)
        m.d.comb += [
            processor.streaming.eq(sequence.streaming),
            processor.draining.eq(sequence.draining),
            processor.bypass.eq(self._proposing),
            processor.verification.eq(self.verification),
            processor.samplers.eq(self.samplers),
            processor.batch.eq(self.batch),
            processor.last_token.eq(settings.last_token),
            processor.last_node.eq(settings.last_node),
        ]
        if self._masks_scores:
            m.d.comb += processor.scoring.eq(self.scoring)
            wiring.connect(m, processor.allowed, wiring.flipped(self.allowed))
        lending = sequence.streaming | sequence.draining | processor.scoring
        m.d.sync += parts.rereader.lending.eq(lending)
        return processor

    def _with_tokens(
        self,
        m: Module,
        source: stream.Interface,
        parts: Parts,
        settings: Settings,
        streaming: Value,
    ) -> stream.Interface:
        """A PROPOSE that draws borrows the marker's reader, for the token of each row."""
        drawing = registered(m, "drawing", self._proposing & settings.some_sampled)
        joined, loan = stream.Signature(source.payload.shape()).create(), parts.rereader.loans[0]
        present, asked = loan.words.valid | ~drawing, Signal()
        m.d.comb += [
            joined.payload.eq(source.payload),
            joined.valid.eq(source.valid & present),
            source.ready.eq(joined.ready & present),
            parts.reports.drawn.eq(settings.sampled),
        ]
        m.d.sync += [
            parts.lanes.key.eq(loan.words.payload),
            parts.lanes.ahead.eq(Mux(drawing, self.proposals.level + 1, 0)),
            asked.eq(streaming & (asked | loan.spans.ready)),
        ]
        with m.If(drawing):
            last_turn = source.payload.turn == self.batch.last_turn
            m.d.comb += [
                loan.spans.valid.eq(streaming & ~asked),
                loan.spans.payload.address.eq(Cat(Const(0, 2), self.proposals.tokens[2:])),
                loan.spans.payload.length.eq(self.command.payload.vocab),
                loan.words.ready.eq(source.valid & joined.ready & last_turn),
            ]
        return joined

    def _take_logits(
        self, m: Module, source: stream.Interface, parts: Parts, settings: Settings
    ) -> Value:
        """Returns a pulse after the last."""
        lanes, spiller, spill = parts.lanes, parts.spiller, settings.spills
        m.d.comb += [
            source.ready.eq(lanes.room & (spiller.i.ready | ~spill)),
            spiller.i.valid.eq(source.valid & lanes.room & spill),
            spiller.i.payload.eq(source.payload),
        ]
        m.d.sync += [lanes.i.valid.eq(fired(source)), lanes.i.payload.eq(source.payload)]
        wiring.connect(m, spiller.write, wiring.flipped(self.write))
        beat = lanes.i.payload
        last = (beat.index == settings.last_token) & (beat.turn == self.batch.last_turn)
        return registered(m, "ended", lanes.i.valid & last)

    def _feed_softmax(self, m: Module, parts: Parts, listed: Value) -> None:
        """From a top-k list, or from memory."""
        lanes, rereader, softmax = parts.lanes, parts.rereader, parts.softmax
        item = softmax.i.payload
        first = Stage(m, Lanes.READ_LATENCY)[Timed(lanes.rank == 0, name="first")]
        m.d.sync += [softmax.i.valid.eq(rereader.o.valid | listed), item.eq(rereader.o.payload)]
        with m.If(listed):
            m.d.sync += [item.entry.eq(lanes.found), item.first.eq(first)]
        wiring.connect(m, softmax.o, lanes.replay)
        wiring.connect(m, rereader.read, wiring.flipped(self.read))

    def _propose(self, m: Module, parts: Parts, node: Value) -> None:
        """Every accepted node files its proposals, so a sequence keeps those of its last."""
        reports, proposals, nodes = parts.reports, self.proposals, list(self.batch.nodes)
        earlier = Cat(x.root & (node >= n) for n, x in enumerate(nodes))
        earlier = registered(m, "earlier_roots", earlier)
        sequence = Signal(range(len(nodes) + PROPOSED_SEQUENCES))
        m.d.sync += [
            sequence.eq(sum(earlier[1:])),
            reports.place.level.eq(proposals.level),
            reports.place.sequence.eq(sequence),
            reports.wanted.eq(
                parts.path.accepted.bit_select(node, 1) & (sequence < PROPOSED_SEQUENCES)
            ),
        ]
        m.d.comb += [
            reports.proposing.eq(self._proposing),
            reports.read_proposal.eq(proposals.reading),
            reports.read_sequence.eq(proposals.sequence),
        ]
        for n, chosen in enumerate(elements(proposals.chosen)):
            with m.If(reports.i.valid & (node == n)):
                m.d.sync += chosen.eq(reports.i.payload.summary.sample)
        if self._config.foresight:
            proposed = Signal()
            m.d.sync += proposed.eq(proposed | reports.i.valid & self._proposing)
            for x, chosen in zip(nodes, elements(proposals.chosen), strict=True):
                with m.If(x.foreseen & ~proposed & ~(reports.i.valid & self._proposing)):
                    m.d.sync += chosen.eq(x.seed)

    def _share_state(self, m: Module, parts: Parts, settings: Settings) -> None:
        lanes, spiller, rereader, softmax, path, reports = parts
        heading, node, starting = reports.i.payload, settings.node, settings.starting
        target, draft = rereader.target.normaliser, rereader.draft.normaliser
        m.d.sync += softmax.offset.eq(target.as_signed() - draft.as_signed())
        vocab, count = self.command.payload.vocab, len(self.drafts)
        m.d.sync += heading.summary.candidates.eq(Mux(vocab < CANDIDATES, vocab, CANDIDATES))
        if self._config.sampled_drafts:
            # The last node has no draft, and repeating an input makes the multiplexer smaller.
            drafts = (self.drafts[min(n, max(count - 2, 0))].as_value() for n in range(count))
            m.d.sync += rereader.draft.eq(Array(drafts)[node])
        m.d.comb += [
            *(part.node.eq(node) for part in (lanes, rereader, path, reports)),
            lanes.batch.eq(self.batch),
            lanes.samplers.eq(self.samplers),
            lanes.proposing.eq(self._proposing),
            lanes.last_rank.eq(settings.last_rank),
            spiller.starting.eq(starting),
            spiller.address.eq(settings.spill_address),
            spiller.last_node.eq(settings.last_node),
            spiller.last_token.eq(settings.last_token),
            rereader.address.eq(settings.spill_address),
            rereader.nodes.eq(self.batch.count),
            rereader.target.eq(heading.distribution),
            softmax.sampler.eq(settings.sampler),
            softmax.vocabulary.eq(lanes.vocabulary),
            lanes.clear.eq(starting),
            path.clear.eq(starting & ~self._proposing),
            path.batch.eq(self.batch),
            path.stops.eq(self.stops),
            path.sample.eq(heading.summary.sample),
            path.decide.eq(reports.i.ready & ~self._proposing),
            self.accepted.eq(path.accepted),
            reports.found.eq(lanes.found),
            reports.read_node.eq(self.report_node),
            reports.read_word.eq(self.report_word),
            self.report_data.eq(reports.read_data),
        ]
