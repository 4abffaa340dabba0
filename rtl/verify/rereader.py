"""The second pass: reads a node's logits back from memory, alone or each after a draft's."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.sampling import Distribution
from ..bus.arbiter import share_read_port
from ..bus.ports import Bus, ReadPort, covering_beats, read_port
from ..bus.readers import WordReader
from ..lib.arithmetic import FLOAT, from_word
from ..lib.buffers import fired
from ..lib.records import INDEX_BITS, layout_of
from .arithmetic import order
from .records import LOAN, LOAN_BITS, VOCAB_BITS, WEIGHED, Loan, flow

TOKENS = data.StructLayout({"first": INDEX_BITS, "count": VOCAB_BITS, "paired": 1})


class Rereader(wiring.Component):
    """For each token of a command, the target's entry in `nodes` cycles; if `paired`, after the
    draft's.

    The target's logits are column `node` of the spill at `address`. `command.ready` marks the end.
    While `lending`, its readers serve the `loans`. A core without `sampled_drafts` is never
    `paired`, and needs a second reader only for a second loan.
    """

    command: stream.Interface
    address: Signal
    nodes: Signal
    node: Signal
    target: data.View
    draft: data.View
    read: ReadPort
    o: stream.Interface
    lending: Signal
    loans: list[Loan]

    def __init__(self, config: Config, bus: Bus) -> None:
        self._config, self._bus = config, bus
        super().__init__(
            {
                "command": In(stream.Signature(TOKENS)),
                "address": In(32),
                "nodes": In(range(config.tokens + 1)),
                "node": In(range(config.tokens)),
                "target": In(layout_of(Distribution)),
                "draft": In(layout_of(Distribution)),
                "read": Out(read_port(bus)),
                "o": Out(flow(WEIGHED)),
                "lending": In(1),
                "loans": In(LOAN).array(1 + config.logit_processing),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, depth = self._bus, covering_beats(self._bus)
        length_bits = LOAN_BITS if self._config.logit_processing else VOCAB_BITS + len(self.node)
        m.submodules.target = target = WordReader(bus, depth, length_bits)
        if self._config.sampled_drafts or self._config.logit_processing:
            m.submodules.draft = draft = WordReader(bus, depth, VOCAB_BITS)
            share_read_port(m, bus, self.read, draft.read, target.read)
        else:
            draft = target
            wiring.connect(m, target.read, wiring.flipped(self.read))
        self._ask(m, draft, target)
        token, column, is_draft = self._walk(m, draft, target)
        self._pair(m, draft.o, target.o, token, column, is_draft)
        for loan, reader in zip(self.loans, (draft, target), strict=False):
            self._lend(m, loan, reader)
        return m

    def _ask(self, m: Module, draft: WordReader, target: WordReader) -> None:
        wanted = self.command.payload
        skipped = Signal(INDEX_BITS + len(self.node), reset_less=True)
        m.d.sync += [
            draft.spans.payload.address.eq(Cat(Const(0, 2), self.draft.logits[2:] + wanted.first)),
            draft.spans.payload.length.eq(wanted.count),
            skipped.eq(wanted.first * self.nodes),
            target.spans.payload.address.eq(Cat(Const(0, 2), self.address[2:] + skipped)),
            target.spans.payload.length.eq(wanted.count * self.nodes),
        ]
        for reader in (draft, target):
            with m.If(reader.spans.ready):
                m.d.sync += reader.spans.valid.eq(0)

    def _lend(self, m: Module, loan: Loan, reader: WordReader) -> None:
        spans, words = reader.spans, loan.words
        m.d.comb += [words.valid.eq(reader.o.valid), words.payload.eq(reader.o.payload)]
        m.d.comb += loan.spans.ready.eq(self.lending & ~spans.valid)
        with m.If(self.lending):
            m.d.comb += reader.o.ready.eq(words.ready)
            m.d.sync += spans.payload.eq(spans.payload)
            with m.If(~spans.valid):
                m.d.sync += spans.valid.eq(loan.spans.valid)
                m.d.sync += [
                    spans.payload[x].eq(loan.spans.payload[x]) for x in ("address", "length")
                ]

    def _walk(self, m: Module, draft: WordReader, target: WordReader) -> tuple[Signal, ...]:
        """Take a word of the draft's, then a row of the spill.

        Returns the token, the column, and whether it is the draft's turn.
        """
        wanted = self.command.payload
        token, left = Signal(INDEX_BITS, reset_less=True), Signal(VOCAB_BITS, reset_less=True)
        column = Signal.like(self.nodes)  # counts from 1
        is_draft = Signal()

        def next_token() -> None:
            m.next = "target"
            with m.If(wanted.paired):
                m.next = "draft"

        with m.FSM():
            with m.State("idle"), m.If(self.command.valid):
                m.next = "start"
            with m.State("start"):
                m.d.sync += [draft.spans.valid.eq(wanted.paired), target.spans.valid.eq(1)]
                m.d.sync += [token.eq(wanted.first), left.eq(wanted.count), column.eq(1)]
                next_token()
            with m.State("draft"):
                m.d.comb += [draft.o.ready.eq(1), is_draft.eq(1)]
                with m.If(draft.o.valid):
                    m.next = "target"
            with m.State("target"):
                m.d.comb += target.o.ready.eq(1)
                with m.If(target.o.valid):
                    m.d.sync += column.eq(column + 1)
                    with m.If(column == self.nodes):
                        m.d.sync += [token.eq(token + 1), left.eq(left - 1), column.eq(1)]
                        next_token()
                        with m.If(left == 1):
                            m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return token, column, is_draft

    def _pair(
        self,
        m: Module,
        draft: stream.Interface,
        target: stream.Interface,
        token: Signal,
        column: Signal,
        is_draft: Signal,
    ) -> None:
        """Excludes a token that ranks below the last survivor or, unless paired, is that one."""
        valid, first = Signal(), Signal()
        logit, index = Signal(FLOAT, reset_less=True), Signal.like(token)
        last = Signal(len(logit) + INDEX_BITS, reset_less=True)
        cuts = [Cat(~side.last_token, order(side.last_logit)) for side in (self.draft, self.target)]
        item = self.o.payload
        m.d.sync += [
            valid.eq(draft.valid & is_draft | fired(target) & (column == self.node + 1)),
            first.eq(is_draft),
            logit.eq(from_word(Mux(is_draft, draft.payload, target.payload))),
            index.eq(token),
            last.eq(Mux(is_draft, *cuts)),
            self.o.valid.eq(valid),
            item.entry.logit.eq(logit),
            item.entry.token.eq(index),
            item.first.eq(first),
            item.excluded.eq(Cat(self.command.payload.paired, ~index, order(logit)) < Cat(1, last)),
        ]
