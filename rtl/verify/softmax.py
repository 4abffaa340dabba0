"""Turns one node's logits into weights, and weights into cuts, ratios and residuals.

One of these serves all nodes: none of its work arrives faster than one entry a cycle.
"""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.numbers import SCORE_BITS
from ...spec.sampling import NORMALISER_BITS, PROBABILITY_FRACTION, Sampler
from ...spec.verify import TOTAL_BITS, UNCOMPARED_BITS, UNIFORM_BITS, WEIGHT_FRACTION
from ..lib.arithmetic import magnitude, negate_if
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import layout_of
from .arithmetic import logarithm, score, weight
from .records import SCORED, TOTAL, WEIGHED, Walk, flow

_REFERENCE = signed(NORMALISER_BITS + 2)
# The score of a token that the draft could not have drawn.
_IMPOSSIBLE = -(1 << _REFERENCE.width - 1)


class Softmax(wiring.Component):
    """Twin of golden/verify_distribution.py. `walk` holds still during a walk.

    Probabilities are of the total of the list that TOTAL walked or, with `unlisted`, of the whole
    `vocabulary`. `o` carries the tokens that may still be drawn. The other results are steady
    `latency` cycles after the last entry or change of an input:

    - `kept`, after CUT: how many entries survived.
    - `normaliser`, in TOTAL and CUT: log2 of the total weight, or with a list of the survivors'.
    - `likely`, from PEEK on: its entry passes min-p.
    - `needed`, after SCAN: its entries together fall short of top-p.
    - `ratio`, after TEST: min(1, p/q) in 2^-32. TEST and RESIDUAL need `offset`, the target's
      normaliser less the draft's.
    """

    i: stream.Interface
    sampler: data.View
    walk: enum.EnumView
    unlisted: Signal
    vocabulary: data.View
    offset: Signal
    o: stream.Interface
    kept: Signal
    normaliser: Signal
    likely: Signal
    needed: Signal
    ratio: Signal

    latency: int  # known once elaborated

    def __init__(self, config: Config) -> None:
        self._unused = () if config.sampled_drafts else (Walk.TEST, Walk.RESIDUAL)
        super().__init__(
            {
                "i": In(flow(WEIGHED)),
                "sampler": In(layout_of(Sampler)),
                "walk": In(Walk),
                "unlisted": In(1),
                "vocabulary": In(TOTAL),
                "offset": In(signed(NORMALISER_BITS + 1)),
                "o": Out(flow(SCORED)),
                "kept": Out(range(config.max_top_k + 1)),
                "normaliser": Out(signed(NORMALISER_BITS)),
                "likely": Out(1),
                "needed": Out(1),
                "ratio": Out(UNIFORM_BITS + 1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._during = during = {walk: Signal(name=f"in_{walk.name.lower()}") for walk in Walk}
        m.d.sync += [during[x].eq(self.walk == x) for x in Walk if x not in self._unused]
        item = self.i.payload
        valid = Timed(self.i.valid & ~(during[Walk.SCAN] & item.excluded), name="valid")
        first, excluded = Timed(item.first, name="first"), Timed(item.excluded, name="excluded")
        token = Timed(item.entry.token, name="token")
        inverse_temperature = Cat(magnitude(self.sampler.inverse_temperature), 0)
        scored = score(m, Timed(item.entry.logit), inverse_temperature)

        difference, reference = self._compare(m, valid, first, excluded, scored)
        weighted = weight(m, difference)
        likely = self._apply_min_p(m, valid, first, scored)
        survives, total = self._apply_top_p(m, valid, first, likely, weighted)

        s = Stage.after(m, weighted)
        possible = s.wire("possible", s[valid] & ~s[first] & ~s[excluded])
        with m.If(s[valid]):
            ratio = s[weighted][WEIGHT_FRACTION - UNIFORM_BITS :]
            m.d.sync += self.ratio.eq(Mux(s[possible], ratio, 0))
        residual = during[Walk.RESIDUAL]
        share = ((1 << WEIGHT_FRACTION) - s[weighted])[: WEIGHT_FRACTION + 1]
        positive = s[possible] & ~s[weighted][WEIGHT_FRACTION]
        remains = s.register("remains", residual & positive)
        logged = logarithm(m, s.register("operand", Mux(residual, share, total)))

        s = Stage.after(m, logged)
        m.d.sync += [
            self.normaliser.eq(reference + s[logged]),
            self.o.valid.eq(s[remains] | s[survives]),
            self.o.payload.score.eq(s[scored] + Mux(residual, s[logged], 0)),
            self.o.payload.token.eq(s[token]),
        ]
        self.latency = max(s.time + 1, weighted.time + 4 + 2 * PROBABILITY_FRACTION)
        return m

    def _compare(
        self, m: Module, valid: Timed, first: Timed, excluded: Timed, scored: Timed
    ) -> tuple[Timed, Signal]:
        """Each score less the reference: a list's first, the vocabulary's, or a pair's draft."""
        paired = self._during[Walk.TEST] | self._during[Walk.RESIDUAL]
        s, reference = Stage.after(m, scored), Signal(_REFERENCE, reset_less=True)
        shifted = Mux(s[excluded] & paired, _IMPOSSIBLE, s[scored] + Mux(paired, self.offset, 0))
        starts = s[valid] & s[first]
        with m.If(self.unlisted & ~paired):
            m.d.sync += reference.eq(self.vocabulary.reference)
        with m.Elif(starts):
            m.d.sync += reference.eq(shifted)

        s = s.next()
        lead = s.register("lead", s[scored] - reference)
        s = s.next()
        negated = negate_if(m, self._during[Walk.RESIDUAL], s[lead], len(s[lead]))
        return s.register("difference", negated), reference

    def _apply_min_p(self, m: Module, valid: Timed, first: Timed, scored: Timed) -> Timed:
        """The floor lies below the last `first`, which is the best of all."""
        s, gap = Stage.after(m, scored), self.sampler.min_p_gap
        floor, lowered = Signal(signed(SCORE_BITS + 1), reset_less=True), s[scored] - gap
        starts = s[valid] & s[first]
        with m.If(starts):
            m.d.sync += floor.eq(lowered)
        s = s.next()
        likely = s.register("likely", (s[scored] > floor) | registered(m, "no_min_p", gap == 0))
        peeked = s.next()[valid] & self._during[Walk.PEEK]
        with m.If(peeked):
            m.d.sync += self.likely.eq(likely.value)
        return likely

    def _apply_top_p(
        self, m: Module, valid: Timed, first: Timed, likely: Timed, weighted: Timed
    ) -> tuple[Timed, Signal]:
        """Whether each entry goes on to the draw, and the total that `normaliser` is of."""
        during, s = self._during, Stage.after(m, weighted)
        running, total = (Signal(TOTAL_BITS, name=x, reset_less=True) for x in ("running", "total"))
        limit = self._times_top_p(m, total[UNCOMPARED_BITS:])
        begins, adds = s.previous()[valid] & s.previous()[first], s[valid]
        with m.If(begins | during[Walk.PEEK]):
            m.d.sync += running.eq(0)
        with m.Elif(adds):
            m.d.sync += running.eq(running + s[weighted])
        no_top_p = registered(m, "no_top_p", self.sampler.top_p == 0)
        m.d.sync += self.needed.eq((running[UNCOMPARED_BITS:] < limit) | no_top_p)

        s = s.next()
        stays = (
            during[Walk.CUT] & (s[first] | s[likely] & self.needed) | during[Walk.SCAN] & s[likely]
        )
        survives = s.register("survives", s[valid] & stays)
        so_far = s.register("so_far", running)

        s = s.next()
        counted = Mux(s[first], 1, self.kept + 1)
        with m.If(s[survives]):
            m.d.sync += self.kept.eq(counted)
        with m.If(self.unlisted):
            m.d.sync += total.eq(self.vocabulary.total)
        with m.Elif(during[Walk.TOTAL] | s[survives]):
            m.d.sync += total.eq(s[so_far])
        return survives, total

    def _times_top_p(self, m: Module, total: Value) -> Signal:
        """Rounded down. It is worked out during TOTAL, over and over, a bit of top-p a cycle."""
        place = Signal(range(PROBABILITY_FRACTION))
        product, limit = (Signal(len(total), name=x, reset_less=True) for x in ("product", "limit"))
        adding = registered(m, "adding", self.sampler.top_p.bit_select(place, 1))
        ends = registered(m, "ends", place.all())
        following = (product + Mux(adding, total, 0))[1:]
        m.d.sync += [
            place.eq(Mux(self._during[Walk.TOTAL], place + 1, -1)),
            product.eq(Mux(ends, 0, following)),
        ]
        with m.If(ends & self._during[Walk.TOTAL]):
            m.d.sync += limit.eq(following)
        return limit
