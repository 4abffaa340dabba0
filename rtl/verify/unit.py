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
    Sampler,
)
from ...spec.verify import GUMBEL
from ..bus.ports import ReadPort, read_port, side_bus, write_item
from ..lib.arithmetic import curve_rom, exponent
from ..lib.buffers import RamSize, fired
from ..lib.layouts import struct
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import INDEX_BITS, bars, batch, elements, layout_of, logits
from .lanes import Lanes
from .path import STOPS
from .penalty import Penaliser, penalty_layout
from .records import VOCAB_BITS
from .reports import Reports, report_ram
from .rereader import Rereader
from .sequence import Parts, Sequence, Settings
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
    sampler: data.View
    stops: data.View
    drafts: data.View
    penalty: data.View
    proposals: Any
    bars: data.View
    logits: stream.Interface
    read: ReadPort
    write: stream.Interface
    writing: Signal
    accepted: Signal
    report_node: Signal
    report_word: Signal
    report_data: Signal

    def __init__(self, config: Config, *, proposing: bool = False) -> None:
        """With `proposing`, as in a core, it has the port `proposals` for a draft head, and reads
        from the side bus."""
        self._config, self._has_proposals = config, proposing
        self._bus = side_bus(config) if proposing else config
        super().__init__(
            {
                "command": In(stream.Signature(COMMAND)),
                "batch": In(batch(config)),
                "sampler": In(layout_of(Sampler)),
                "stops": In(STOPS),
                "drafts": In(data.ArrayLayout(layout_of(Distribution), config.tokens)),
                "penalty": In(penalty_layout(config)),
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
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        in_a_lane = (list_ram(config), curve_rom(GUMBEL))
        return [*(x._replace(copies=config.vector_lanes) for x in in_a_lane), report_ram(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        parts = Parts.of(self._config, self._bus)
        # Elaborated here and now, since the sequence needs their latencies.
        m.submodules.lanes = Fragment.get(parts.lanes, platform)
        m.submodules.softmax = Fragment.get(parts.softmax, platform)
        m.submodules.spiller, m.submodules.rereader = parts.spiller, parts.rereader
        m.submodules.path, m.submodules.reports = parts.path, parts.reports

        node = Signal(range(self._config.tokens))
        # A PROPOSE filters nothing, and touches neither the spill nor the accepted path.
        making = self.proposals.making if self._has_proposals else Const(0)
        self._proposing = registered(m, "proposing", making)
        self._drawing = None
        if self._has_proposals and self._config.foresight:
            warm = exponent(self.sampler.inverse_temperature).any()
            self._drawing = registered(m, "drawing", making & warm)
        settings = self._decode(m, parts, node)
        sequence = Sequence(m, self._config, parts, settings, node)
        penaliser = self._penalise(m, parts.rereader, settings, sequence.streaming)
        source = self._with_tokens(m, penaliser.o, parts, sequence.streaming)
        ended = self._take_logits(m, source, parts, settings)
        m.d.comb += penaliser.ended.eq(ended)
        self._feed_softmax(m, parts, sequence.listed)
        self._share_state(m, parts, settings, node, sequence.starting)
        if self._has_proposals:
            self._propose(m, parts, node)
        if self._has_proposals and self._config.has_sieve:
            self._show_bars(m, parts.lanes, settings)
        sequence.run(self.command, ended, self.writing)
        return m

    def _decode(self, m: Module, parts: Parts, node: Signal) -> Settings:
        sampler, most = self.sampler, self._config.max_top_k
        vocab = self.command.payload.vocab
        warm = exponent(sampler.inverse_temperature).any() & ~self._proposing
        filtered = registered(m, "filtered", warm & sampler.top_k.any())
        cuts = ~sampler.top_k.any() & (sampler.top_p.any() | sampler.min_p_gap.any())
        cuts = registered(m, "cuts", exponent(sampler.inverse_temperature).any() & cuts)
        nucleus = registered(m, "nucleus", cuts & ~self._proposing)
        self._spill = registered(m, "spill", (sampler.spill | cuts) & ~self._proposing)
        described = warm & sampler.spill & ~cuts & self._config.sampled_drafts
        described = registered(m, "described", described)
        whole_list = (sampler.top_k > most) | (sampler.top_k == 0)
        top_k = registered(m, "top_k", Mux(whole_list, most, sampler.top_k))
        listed = registered(m, "listed", Mux(vocab < top_k, vocab, top_k)[: len(top_k)])
        last_node, last_listed = Signal.like(node), Signal(range(most))
        summary, listing = parts.reports.i.payload.summary, filtered | nucleus
        m.d.sync += [
            last_node.eq(self.batch.count - 1),
            last_listed.eq(listed - 1),
            parts.lanes.last_rank.eq(Mux(listing & (top_k > CANDIDATES), top_k, CANDIDATES) - 1),
            summary.candidates.eq(Mux(vocab < CANDIDATES, vocab, CANDIDATES)),
        ]
        has_draft, draft_token = self._find_draft(m, parts.rereader, node)
        return Settings(
            sampled=registered(
                m, "sampled", warm if self._drawing is None else warm | self._drawing
            ),
            filtered=filtered,
            nucleus=nucleus,
            has_top_p=registered(m, "has_top_p", sampler.top_p.any()),
            all_listed=registered(m, "all_listed", vocab <= most),
            described=described,
            spill_address=sampler.spill_address,
            last_token=registered(m, "last_token", (vocab - 1)[:VOCAB_BITS]),
            last_node=last_node,
            last_listed=last_listed,
            drafted=registered(m, "drafted", described & sampler.resample & has_draft),
            draft_token=draft_token,
            unknown=registered(m, "unknown", draft_token >= vocab),
        )

    def _show_bars(self, m: Module, lanes: Lanes, settings: Settings) -> None:
        """Twin of `Sampler.needs_only_lists`."""
        listed = Mux(settings.sampled, settings.filtered, self.sampler.margin == 0)
        m.d.comb += self.bars["keys"].eq(lanes.bars)
        m.d.comb += self.bars.suffice.eq(listed & ~self.sampler.spill & ~self.sampler.penalise)

    def _find_draft(self, m: Module, rereader: Rereader, node: Signal) -> tuple[Value, Value]:
        """Whether the next node is a draft that follows this one, and its token."""
        nodes = list(self.batch.nodes)
        drafted = Cat(
            (self.batch.count > n) & ~child.root & ~child.forced & (child.parent == n - 1)
            for n, child in enumerate(nodes[1:], 1)
        )
        tokens = Array(child.token for child in (*nodes[1:], nodes[-1]))
        # The last node has no draft, and repeating an input makes the multiplexer smaller.
        last = max(len(nodes) - 2, 0)
        drafts = Array(self.drafts[min(n, last)].as_value() for n in range(len(nodes)))
        if self._config.sampled_drafts:
            m.d.sync += rereader.draft.eq(drafts[node])
        return drafted.bit_select(node, 1), registered(m, "draft_token", tokens[node])

    def _penalise(
        self, m: Module, rereader: Rereader, settings: Settings, streaming: Value
    ) -> Penaliser:
        m.submodules.penaliser = penaliser = Penaliser(self._config)
        wiring.connect(m, wiring.flipped(self.logits), penaliser.i)
        words = Signal(VOCAB_BITS, reset_less=True)
        enabled = self.sampler.penalise & ~self._proposing
        m.d.sync += [
            penaliser.enabled.eq(enabled),
            rereader.lending.eq(streaming & enabled),
            words.eq(settings.last_token[1:] + 1),
        ]
        m.d.comb += [
            rereader.loan.length.eq(words),
            penaliser.open.eq(streaming),
            penaliser.penalty.eq(self.penalty),
            penaliser.batch.eq(self.batch),
            penaliser.table.valid.eq(rereader.lent.valid),
            penaliser.table.payload.eq(rereader.lent.payload),
            rereader.lent.ready.eq(penaliser.table.ready),
            rereader.loan.address[2:].eq(penaliser.penalty.settings.histories[2:]),
        ]
        return penaliser

    def _with_tokens(
        self, m: Module, source: stream.Interface, parts: Parts, streaming: Value
    ) -> stream.Interface:
        """A PROPOSE that draws borrows the penalty's reader, for the token of each row."""
        if (drawing := self._drawing) is None:
            return source
        joined, rereader = stream.Signature(source.payload.shape()).create(), parts.rereader
        present = rereader.lent.valid | ~drawing
        m.d.comb += [
            joined.payload.eq(source.payload),
            joined.valid.eq(source.valid & present),
            source.ready.eq(joined.ready & present),
            parts.reports.drawn.eq(drawing),
        ]
        m.d.sync += [
            parts.lanes.key.eq(rereader.lent.payload),
            parts.lanes.ahead.eq(Mux(drawing, self.proposals.level + 1, 0)),
        ]
        with m.If(drawing):
            last_turn = source.payload.turn == self.batch.last_turn
            m.d.sync += rereader.lending.eq(streaming)
            m.d.comb += [
                rereader.loan.address.eq(Cat(Const(0, 2), self.proposals.tokens[2:])),
                rereader.loan.length.eq(self.command.payload.vocab),
                rereader.lent.ready.eq(source.valid & joined.ready & last_turn),
            ]
        return joined

    def _take_logits(
        self, m: Module, source: stream.Interface, parts: Parts, settings: Settings
    ) -> Value:
        """Returns a pulse after the last."""
        lanes, spiller, spill = parts.lanes, parts.spiller, self._spill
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

    def _share_state(
        self, m: Module, parts: Parts, settings: Settings, node: Value, starting: Value
    ) -> None:
        lanes, spiller, rereader, softmax, path, reports = parts
        heading = reports.i.payload
        target, draft = rereader.target.normaliser, rereader.draft.normaliser
        m.d.sync += softmax.offset.eq(target.as_signed() - draft.as_signed())
        m.d.sync += lanes.margin.eq(Mux(self._proposing, 0, self.sampler.margin))
        m.d.comb += [
            *(part.node.eq(node) for part in (lanes, rereader, path, reports)),
            lanes.batch.eq(self.batch),
            lanes.inverse_temperature.eq(self.sampler.inverse_temperature),
            lanes.sampled.eq(settings.sampled),
            spiller.starting.eq(starting),
            spiller.address.eq(self.sampler.spill_address),
            spiller.last_node.eq(settings.last_node),
            spiller.last_token.eq(settings.last_token),
            rereader.address.eq(self.sampler.spill_address),
            rereader.nodes.eq(self.batch.count),
            rereader.target.eq(heading.distribution),
            softmax.sampler.eq(self.sampler),
            softmax.unlisted.eq(~settings.filtered),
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
