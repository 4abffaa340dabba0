"""The verifier's steps: stream the logits, then sample, resample and report node by node."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream

from ...spec.config import Config
from ...spec.numbers import FLOAT_MAX, SCORE_FRACTION
from ...spec.sampling import DOUBT_FRACTION
from ...spec.verify import Purpose
from ..bus.ports import Bus
from ..lib.arithmetic import constant
from ..lib.pipeline import Stage, Timed, registered
from .lanes import Lanes
from .path import Path
from .records import Walk
from .reports import Reports
from .rereader import Rereader
from .settings import Settings
from .softmax import Softmax
from .spiller import Spiller


class Parts(NamedTuple):
    lanes: Lanes
    spiller: Spiller
    rereader: Rereader
    softmax: Softmax
    path: Path
    reports: Reports

    @classmethod
    def of(cls, config: Config, bus: Bus) -> "Parts":
        return cls(
            Lanes(config),
            Spiller(config),
            Rereader(config, bus),
            Softmax(config),
            Path(config),
            Reports(config),
        )


class Sequence:
    """One state machine, which counts the settings' `node` up.

    `streaming` admits logits, and `draining` follows the last. `listing` sends the entries of a
    top-k list to the softmax, which the lanes have `found` while `listed`. While `weighing`,
    the softmax takes the whole vocabulary's total, whatever the filters.
    """

    def __init__(self, m: Module, config: Config, parts: Parts, settings: Settings) -> None:
        self._judges, self._weighs = config.sampled_drafts, config.block_attention
        self.weighing, self._weighed = Signal(name="weighing"), Signal(name="weighed")
        self._m, self._parts, self._settings, self._node = m, parts, settings, settings.node
        self.streaming, self.draining, self.listing = Signal(), Signal(), Signal()
        self.listed = Stage(m, Lanes.READ_LATENCY)[Timed(self.listing, name="listed")]
        # Enough for an entry to pass from a list or from memory through the softmax and a draw.
        self._settle = Lanes.READ_LATENCY + parts.softmax.latency + parts.lanes.latency
        self._timer, self._settled = Signal(range(self._settle + 1)), Signal(init=1)
        self._rank = Signal.like(parts.lanes.rank)
        self._sample = parts.reports.i.payload.summary.sample
        # The draw among all tokens is in the list; the filters left all the list, and may leave
        # more.
        self._is_listed, self._uncut = Signal(name="is_listed"), Signal(name="uncut")
        self._accepted, self._no_vocabulary = Signal(name="accepted"), Signal(name="no_vocabulary")

    def run(self, command: stream.Interface, ended: Value, drained: Value, writing: Value) -> None:
        m, lanes, reports = self._m, self._parts.lanes, self._parts.reports
        passed = registered(m, "passed", lanes.uniform < self._parts.softmax.ratio)
        m.d.comb += lanes.rank.eq(Mux(reports.i.valid, reports.rank, self._rank))
        with m.If(~self._settled):
            m.d.sync += [self._timer.eq(self._timer - 1), self._settled.eq(self._timer == 1)]
        # These are registers so that few LUTs lie between one state and the next.
        m.d.sync += self._accepted.eq(self._parts.path.accepted.bit_select(self._node, 1))
        m.d.sync += self._no_vocabulary.eq(self._settings.last_token.all())
        m.d.sync += [lanes.restart.eq(0), self._settings.starting.eq(0)]
        with m.If(self.listed & (lanes.found.token == self._sample)):
            m.d.sync += self._is_listed.eq(1)
        whole_list = self._rank == self._settings.last_listed
        m.d.sync += self._uncut.eq(whole_list & ~self._settings.all_listed)
        softmax = self._parts.softmax
        gap = softmax.normaliser - softmax.o.payload.score
        gap = (
            registered(m, "gap", gap.shift_right(SCORE_FRACTION - DOUBT_FRACTION))
            if self._weighs
            else gap
        )
        with m.FSM():
            self._stream_logits(command, ended, drained)
            self._sample_node()
            if self._weighs:
                self._weigh(gap)
            self._search_nucleus(command.payload.vocab, writing)
            if self._judges:
                self._resample(command.payload.vocab, writing, passed)
            self._report(command)

    def _stream_logits(self, command: stream.Interface, ended: Value, drained: Value) -> None:
        m, lanes, settings, node = self._m, self._parts.lanes, self._settings, self._node
        with m.State("idle"), m.If(command.valid):
            self._begin(Walk.TOTAL, Purpose.SAMPLE)
            m.d.sync += [node.eq(0), lanes.restart.eq(1), settings.starting.eq(1)]
            self._go("survey")
        with m.State("survey"):
            m.d.comb += settings.surveying.eq(1)
            m.d.sync += node.eq(node + 1)
            with m.If(node == settings.last_node):
                m.d.sync += node.eq(0)
                self._go("check", Settings.LATENCY)
        with m.State("check"), m.If(self._settled):
            self._go("stream")
            with m.If(self._no_vocabulary):
                self._go("done")
        with m.State("stream"):
            m.d.comb += self.streaming.eq(1)
            with m.If(ended):
                self._go("drain", lanes.latency)
        with m.State("drain"):
            m.d.comb += self.draining.eq(1)
            with m.If(self._settled & drained & lanes.sorted & self._parts.spiller.idle):
                self._go("node")

    def _sample_node(self) -> None:
        """With filters, total the node's list, cut it, and draw again among the survivors."""
        m, lanes, settings = self._m, self._parts.lanes, self._settings
        rank, sample, accepted = self._rank, self._sample, self._accepted
        with m.State("node"), m.If(self._settled):
            m.d.sync += rank.eq(0)
            self._begin(Walk.TOTAL, Purpose.SAMPLE)
            with m.If(settings.filtered):
                self._go("total")
            with m.Elif(settings.nucleus & accepted):
                self._go("limit", self._settle)
            with m.Else():
                self._go("draw", Mux(settings.described, self._settle, Lanes.READ_LATENCY))
            if self._weighs:
                with m.If(settings.weighed & ~self._weighed):
                    m.d.sync += self.weighing.eq(1)
                    self._go("weigh", self._settle)
        with m.State("total"):
            self._walk_list("limit")
        with m.State("limit"), m.If(self._settled):
            self._begin(Walk.CUT, Purpose.SAMPLE)
            m.d.sync += [lanes.restart.eq(1), sample.eq(lanes.winner), self._is_listed.eq(0)]
            self._go("cut")
        with m.State("cut"):
            self._walk_list("last")
        with m.State("last"), m.If(self._settled):
            m.d.sync += rank.eq(self._parts.softmax.kept - 1)
            self._go("draw", Lanes.READ_LATENCY)
        with m.State("draw"), m.If(self._settled):
            raced = Mux(settings.nucleus, accepted, settings.sampled | lanes.favoured)
            self._describe()
            self._go("report")
            with m.If(settings.nucleus & accepted & self._uncut):
                with m.If(~self._is_listed):
                    self._go("suspect")
            with m.Else():
                m.d.sync += sample.eq(Mux(raced, lanes.winner, lanes.found.token))
            if self._judges:
                with m.If(settings.drafted & accepted):
                    self._go("judge")

    def _weigh(self, gap: Value) -> None:
        """The best entry flows through the softmax until its `gap` to the total is steady."""
        m, doubt = self._m, self._parts.reports.i.payload.summary.doubt
        with m.State("weigh"):
            m.d.comb += self.listing.eq(1)
            with m.If(self._settled):
                m.d.sync += doubt.eq(Mux(gap[-1], 0, Mux(gap[len(doubt) :].any(), -1, gap)))
                m.d.sync += [self.weighing.eq(0), self._weighed.eq(1)]
                self._go("node", self._settle)

    def _search_nucleus(self, vocab: Value, writing: Value) -> None:
        """The nucleus outruns the list, and the draw among all tokens fell outside the list too.

        It stands if the likelier tokens fall short of top-p. The scan that adds them up also draws
        among them, with the same noise, and that winner is the next to be tried.
        """
        m, softmax, rereader = self._m, self._parts.softmax, self._parts.rereader
        wanted, bound = rereader.command.payload, self._parts.reports.i.payload.distribution
        with m.State("suspect"), m.If(~writing):
            self._begin(Walk.PEEK, Purpose.SAMPLE)
            m.d.sync += [wanted.first.eq(self._sample), wanted.count.eq(1), wanted.paired.eq(0)]
            self._go("peek")

        def keep_logit() -> None:
            with m.If(rereader.o.valid):
                m.d.sync += bound.last_logit.eq(rereader.o.payload.entry.logit)

        with m.State("peek"):
            keep_logit()
            self._read_back("peeked")
        with m.State("peeked"):
            keep_logit()
            with m.If(self._settled):
                self._begin(Walk.SCAN, Purpose.SAMPLE)
                m.d.sync += [wanted.first.eq(0), wanted.count.eq(vocab)]
                m.d.sync += [bound.last_token.eq(self._sample), self._parts.lanes.restart.eq(1)]
                self._go("scan")
                with m.If(softmax.likely & ~self._settings.has_top_p):
                    self._go("scanned")
        with m.State("scan"):
            self._read_back("scanned")
        with m.State("scanned"), m.If(self._settled):
            m.d.sync += bound.eq(0)
            self._go("report")
            with m.If(~(softmax.likely & softmax.needed)):
                m.d.sync += self._sample.eq(self._parts.lanes.winner)
                self._go("suspect")

    def _resample(self, vocab: Value, writing: Value, passed: Value) -> None:
        """Accept the draft's token with probability p/q, or else draw from p - q."""
        m, lanes, sample = self._m, self._parts.lanes, self._sample
        wanted, draft_token = self._parts.rereader.command.payload, self._settings.draft_token
        with m.State("judge"), m.If(~writing):
            self._begin(Walk.TEST, Purpose.ACCEPT)
            m.d.sync += [wanted.first.eq(draft_token), wanted.count.eq(1), wanted.paired.eq(1)]
            self._go("test")
            with m.If(self._settings.unknown):
                self._go("reject")
        with m.State("test"):
            self._read_back("verdict")
        with m.State("verdict"), m.If(self._settled):
            self._go("reject")
            with m.If(passed):
                self._go("accept")
        with m.State("accept"):
            m.d.sync += sample.eq(draft_token)
            self._go("report")
        with m.State("reject"):
            self._begin(Walk.RESIDUAL, Purpose.RESIDUAL)
            m.d.sync += [wanted.first.eq(0), wanted.count.eq(vocab)]
            m.d.sync += lanes.restart.eq(1)
            self._go("residual")
        with m.State("residual"):
            self._read_back("redraw")
        with m.State("redraw"), m.If(self._settled):
            m.d.sync += sample.eq(lanes.winner)
            self._go("report")

    def _report(self, command: stream.Interface) -> None:
        m, reports, node = self._m, self._parts.reports, self._node
        with m.State("report"):
            m.d.comb += reports.i.valid.eq(1)
            with m.If(reports.i.ready):
                m.d.sync += node.eq(node + 1)
                if self._weighs:
                    m.d.sync += [self._weighed.eq(0), reports.i.payload.summary.doubt.eq(0)]
                self._go("node", Settings.LATENCY - 1)
                with m.If(node == self._settings.last_node):
                    self._go("done")
        with m.State("done"):
            m.d.comb += command.ready.eq(1)
            self._go("idle")

    def _go(self, state: str, wait: Value | int = 0) -> None:
        self._m.d.sync += [self._timer.eq(wait), self._settled.eq(wait == 0)]
        self._m.next = state

    def _begin(self, walk: Walk, purpose: Purpose) -> None:
        self._m.d.sync += [self._parts.softmax.walk.eq(walk), self._parts.lanes.purpose.eq(purpose)]

    def _walk_list(self, then: str) -> None:
        m, rank = self._m, self._rank
        m.d.comb += self.listing.eq(1)
        m.d.sync += rank.eq(rank + 1)
        with m.If(rank == self._settings.last_listed):
            m.d.sync += rank.eq(0)
            self._go(then, self._settle)

    def _read_back(self, then: str) -> None:
        m, reread = self._m, self._parts.rereader.command
        m.d.comb += reread.valid.eq(1)
        with m.If(reread.ready):
            self._go(then, self._settle)

    def _describe(self) -> None:
        m, settings, last = self._m, self._settings, self._parts.lanes.found
        distribution = self._parts.reports.i.payload.distribution
        m.d.sync += distribution.eq(0)
        with m.If(settings.described):
            address = Cat(Const(0, 2), settings.spill_address[2:] + self._node)
            m.d.sync += [
                distribution.logits.eq(address),
                distribution.normaliser.eq(self._parts.softmax.normaliser),
                distribution.last_logit.eq(
                    Mux(settings.filtered, last.logit, constant(-FLOAT_MAX))
                ),
                distribution.last_token.eq(Mux(settings.filtered, last.token, -1)),
            ]
