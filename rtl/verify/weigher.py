"""Turns logits into weights, and weights into totals, cuts, ratios and residuals.

One weigher serves all nodes: none of its work arrives faster than one entry a cycle.
"""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.numbers import SCORE_BITS
from ...spec.sampling import NORMALISER_BITS, PROBABILITY_FRACTION, Sampler
from ...spec.verify import (
    MAX_TOTAL_STEPS,
    STEP_MASK,
    TOTAL_BITS,
    TOTAL_STEP,
    UNIFORM_BITS,
    WEIGHT_FRACTION,
)
from ..arithmetic import narrow, negate_if
from ..pipeline import Stage, Timed
from ..records import layout_of
from .arithmetic import logarithm, score, weight
from .records import RUNNER, Walk, flow, weighed

_STEP_BITS = STEP_MASK.bit_length()
_DROPPED = WEIGHT_FRACTION - PROBABILITY_FRACTION
_REFERENCE = signed(NORMALISER_BITS + 2)
# The score of a token that the draft could not have drawn.
_IMPOSSIBLE = -(1 << _REFERENCE.width - 1)


class Weigher(wiring.Component):
    """Twin of golden/verify_distribution.py. `walk` and `node` hold still during a walk.

    `o` carries the tokens that stay in the race. The other results are steady LATENCY cycles
    after the last entry or change of `walk` or `node`:

    - `kept`, after CUT: how many entries survived.
    - `normaliser`, in SPILL, TOTAL and CUT: log2 of the node's total weight.
    - `ratio`, after TEST: min(1, p/q) in 2^-32. TEST and RESIDUAL need `offset`, the target's
      normaliser less the draft's.
    """

    LATENCY = 27

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(flow(weighed(config))),
                "sampler": In(layout_of(Sampler)),
                "walk": In(Walk),
                "node": In(range(config.tokens)),
                "offset": In(signed(NORMALISER_BITS + 1)),
                "o": Out(flow(RUNNER)),
                "kept": Out(range(config.max_top_k + 1)),
                "normaliser": Out(signed(NORMALISER_BITS)),
                "ratio": Out(UNIFORM_BITS + 1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._during = {walk: Signal(name=f"in_{walk.name.lower()}") for walk in Walk}
        m.d.sync += [flag.eq(self.walk == walk) for walk, flag in self._during.items()]
        item = self.i.payload
        valid, node = Timed(self.i.valid, name="valid"), Timed(item.node, name="node")
        first, excluded = Timed(item.first, name="first"), Timed(item.excluded, name="excluded")
        token = Timed(item.entry.token, name="token")
        scored = score(m, Timed(item.entry.logit), self.sampler.sharpness)

        difference, steps, reference = self._compare(m, valid, node, first, excluded, scored)
        weighted = weight(m, difference)
        survives, total = self._add_up(m, valid, node, first, steps, weighted)

        s = Stage.after(m, weighted)
        possible = s.wire("possible", s[valid] & ~s[first] & ~s[excluded])
        with m.If(s[valid]):
            ratio = s[weighted][WEIGHT_FRACTION - UNIFORM_BITS :]
            m.d.sync += self.ratio.eq(Mux(s[possible], ratio, 0))
        residual = self._during[Walk.RESIDUAL]
        share = ((1 << WEIGHT_FRACTION) - s[weighted])[: WEIGHT_FRACTION + 1]
        positive = s[possible] & ~s[weighted][WEIGHT_FRACTION]
        remains = s.register("remains", residual & positive)
        logged = logarithm(m, s.register("operand", Mux(residual, share, total)))

        s = Stage.after(m, logged)
        m.d.sync += [
            self.normaliser.eq(reference + s[logged]),
            self.o.valid.eq(s[remains] | s[survives] & self._during[Walk.CUT]),
            self.o.payload.score.eq(s[scored] + Mux(residual, s[logged], 0)),
            self.o.payload.token.eq(s[token]),
        ]
        assert s.time < self.LATENCY
        return m

    def _compare(
        self, m: Module, valid: Timed, node: Timed, first: Timed, excluded: Timed, scored: Timed
    ) -> tuple[Timed, Timed, Signal]:
        """Each score less its reference, the steps that this rose by, and `self.node`'s reference.

        A total's reference is its best score so far, and a pair's is the draft's score.
        """
        during, nodes = self._during, range(self._config.tokens)
        references = Array(
            Signal(signed(SCORE_BITS), name=f"reference{n}", reset_less=True) for n in nodes
        )
        paired = during[Walk.TEST] | during[Walk.RESIDUAL]
        s = Stage.after(m, scored)
        old = Signal(signed(SCORE_BITS))
        # Between entries, the one read port shows the node that is being finished.
        m.d.comb += old.eq(references[Mux(s[valid], s[node], self.node)])
        rise = s[scored].shift_right(_STEP_BITS) - old.shift_right(_STEP_BITS)
        renew = Signal()
        m.d.comb += renew.eq(s[first] | during[Walk.SPILL] & (rise > 0))
        ceiling = narrow(m, s[scored] | Mux(during[Walk.SPILL], STEP_MASK, 0), old.shape())
        with m.If(s[valid] & renew & ~paired):
            m.d.sync += references[s[node]].eq(ceiling)
        draft = Signal(_REFERENCE, reset_less=True)
        shifted = Mux(s[excluded], _IMPOSSIBLE, s[scored] + self.offset)
        with m.If(s[valid] & s[first]):
            m.d.sync += draft.eq(shifted)
        reference = s.register("reference", Mux(paired, draft, Mux(renew, ceiling, old)))
        risen = s.register("risen", rise)
        shown = s.register("shown", old)

        s = s.next()
        far = s[risen] > MAX_TOTAL_STEPS
        steps = s.register("steps", Mux(s[risen] < 0, 0, Mux(far, MAX_TOTAL_STEPS, s[risen][:3])))
        lead = s.register("lead", narrow(m, s[scored] - s[reference], signed(32)))

        s = s.next()
        difference = s.register("difference", negate_if(m, during[Walk.RESIDUAL], s[lead], 32))
        return difference, steps, shown.value

    def _add_up(
        self, m: Module, valid: Timed, node: Timed, first: Timed, steps: Timed, weighted: Timed
    ) -> tuple[Timed, Signal]:
        """Whether each entry survives the filters, and `self.node`'s total."""
        during, sampler = self._during, self.sampler
        totals = Array(
            Signal(TOTAL_BITS, name=f"total{n}", reset_less=True)
            for n in range(self._config.tokens)
        )
        total = Signal(TOTAL_BITS, reset_less=True)
        # A list's total and its running sum, in the format of top_p.
        bits = PROBABILITY_FRACTION + len(self.kept)
        whole, running = Signal(bits, reset_less=True), Signal(_DROPPED + bits, reset_less=True)
        with m.If(during[Walk.TOTAL]):
            m.d.sync += whole.eq(running[_DROPPED:])
        limit = Stage(m, 0).register("limit", whole * sampler.top_p).value

        s = Stage.after(m, weighted)
        grown = Mux(s[first], 0, running) + s[weighted]
        with m.If(s[valid]):
            m.d.sync += running.eq(grown)
        before = Cat(Const(0, PROBABILITY_FRACTION), running[_DROPPED:])
        likely = s.register("likely", s[weighted][_DROPPED:] >= sampler.min_p)
        needed = s.register("needed", (before < limit) | (sampler.top_p == 0))

        s = s.next()
        passes = s[first] | s[likely] & s[needed]
        survives = s.register(
            "survives", s[valid] & (during[Walk.SPILL] | during[Walk.CUT] & passes)
        )

        s = s.next()
        old = Signal(TOTAL_BITS)
        m.d.comb += old.eq(totals[Mux(s[survives], s[node], self.node)])
        m.d.sync += total.eq(old)
        shifted = Mux(s[first], 0, old >> s[steps].shift_left(exact_log2(TOTAL_STEP)))
        grown = narrow(m, shifted + s[weighted], old.shape(), "grown")
        with m.If(s[survives]):
            m.d.sync += [
                totals[s[node]].eq(grown),
                self.kept.eq(Mux(s[first], 0, self.kept) + 1),
            ]
        return survives, total
