"""Reads the list of `Offset`s in step with the logits."""

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.sampling import Offset, Verification
from ..lib.arithmetic import FLOAT, from_word
from ..lib.pipeline import shared
from ..lib.records import elements, layout_of
from .records import LOAN, Loan


class Offsets(wiring.Component):
    """Starts when `running` rises. While `settled`, `terms` has each node's term for the current
    token, of which there may be `some`. `passed` moves on to the next token.

    With `rushing`, the logits have ended, and it reads what is left until it is `done`.
    """

    running: Signal
    rushing: Signal
    passed: Signal
    address: Signal
    count: Signal
    lineages: data.View
    loan: Loan
    terms: data.View
    some: Signal
    settled: Signal
    done: Signal

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                **dict.fromkeys(("running", "rushing", "passed"), In(1)),
                "address": In(32),
                "count": In(layout_of(Verification)["offset_count"].width),
                "lineages": In(data.ArrayLayout(config.tokens, config.tokens)),
                "loan": Out(LOAN),
                "terms": Out(data.ArrayLayout(FLOAT, config.tokens)),
                **dict.fromkeys(("some", "settled", "done"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spans, words = self.loan.spans, self.loan.words
        offset = layout_of(Offset)(Cat(words.payload, words.payload))
        left, skip, node = (Signal.like(x) for x in (self.count, offset.skip, offset.node))
        takers, due = Signal(len(self.terms)), Signal()
        m.d.comb += spans.payload.address[2:].eq(self.address[2:])
        m.d.comb += spans.payload.length.eq(Cat(Const(0, 1), self.count))
        m.d.sync += takers.eq(Cat(x.bit_select(node, 1) for x in elements(self.lineages)))
        terms = [Signal(FLOAT, name=f"term_{n}", reset_less=True) for n in range(len(takers))]
        arriving = shared(m, "arriving", from_word(offset.term))
        m.d.comb += self.terms.eq(Cat(terms))
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [left.eq(self.count), self.settled.eq(0), self.done.eq(0)]
                with m.If(self.running):
                    m.next = "ask"
            with m.State("ask"):
                m.d.comb += spans.valid.eq(left.any())
                with m.If(spans.ready):
                    m.next = "place"
            with m.State("place"):
                m.d.comb += words.ready.eq(1)
                m.d.sync += [skip.eq(offset.skip), node.eq(offset.node)]
                with m.If(left == 0):
                    m.d.sync += [self.settled.eq(1), self.done.eq(1)]
                    m.next = "done"
                with m.Elif(words.valid):
                    m.d.sync += left.eq(left - 1)
                    m.next = "compare"
            with m.State("compare"):
                m.d.sync += [due.eq(skip == 1), self.settled.eq(skip.any())]
                m.next = "term"
                with m.If(skip.any()):
                    m.next = "skip"
            with m.State("skip"):
                with m.If(self.passed):
                    m.d.sync += [skip.eq(skip - 1), due.eq(skip == 2)]
                with m.If(self.passed & due | self.rushing):
                    m.d.sync += self.settled.eq(0)
                    m.next = "term"
            with m.State("term"), m.If(words.valid):
                m.d.comb += words.ready.eq(1)
                m.d.sync += self.some.eq(1)
                for term, takes in zip(terms, takers, strict=True):
                    with m.If(takes):
                        m.d.sync += term.eq(arriving)
                m.next = "place"
            with m.State("done"), m.If(~self.running):
                m.next = "idle"
        with m.If(self.passed | ~self.running):  # last, so that it is the registers' own reset
            m.d.sync += [x.eq(0) for x in (*terms, self.some)]
        return m
