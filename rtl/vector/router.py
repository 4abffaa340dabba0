"""ROUTE and EXPERT: each node's experts, and its weights for them."""

from typing import NamedTuple

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Expert, Opcode, Route
from ...spec.numbers import ROUTE_BITS, ROUTE_FRACTION, SCORE_FRACTION
from ...spec.verify import WEIGHT_FRACTION
from ..lib import records
from ..lib.arithmetic import FLOAT, from_magnitude, multiply, reciprocal, to_fixed
from ..lib.pipeline import Stage, Timed, registered
from ..verify.arithmetic import weight
from .flow import (
    SCRATCH_LATENCY,
    ScratchRead,
    element_of,
    lane_mask_and_turn,
    lanes_at,
    scratch_read,
    scratch_write,
)

_ONE = 1 << ROUTE_FRACTION


class _Walk(NamedTuple):
    """One node's experts enter the pipeline in order, in the cycles that `step` marks."""

    step: Timed
    last: Timed
    expert: Timed
    node: Signal
    first_round: Signal
    ranking: Signal
    summing: Signal
    writing: Signal


class Router(wiring.Component):
    """Twin of golden/router.py.

    Node by node, it walks the ranks once for each expert that it chooses. Then it walks the
    scores to add up their weights, and again to write them. An EXPERT only fills
    `expert_weights`.
    `chosen` says, a cycle after `asked`, whether any node chose that expert in the last ROUTE.
    """

    command: stream.Interface
    batch: data.View
    source: ScratchRead
    result: data.View
    expert_weights: data.View
    asked: Signal
    chosen: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(records.command()),
                "batch": In(records.batch(config)),
                "source": Out(scratch_read(config)),
                "result": Out(scratch_write(config)),
                "expert_weights": Out(records.expert_weights(config)),
                "asked": In(range(config.max_experts)),
                "chosen": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, self._op = self._config, records.fields_of(self.command.payload, Route)
        step, last, expert = Signal(), Signal(), Signal.like(self.asked)
        flags = (Signal(name=x) for x in _Walk._fields[-4:])
        timed = Timed(step, name="step"), Timed(step & last, name="last"), Timed(expert)
        walk = _Walk(*timed, Signal(range(config.tokens), name="node"), *flags)
        lane, turn = records.lane_and_turn(config, walk.node)
        m.d.comb += self.source.turn.eq(turn)

        s = Stage(m, SCRATCH_LATENCY)
        floats = element_of(config, self.source.values, s[Timed(self.source.address[:3])])
        own = s.register("own", floats.word_select(lane, FLOAT.width))
        fixed = to_fixed(m, own, ROUTE_BITS, ROUTE_FRACTION)
        taken, peak, ranked = self._choose(m, walk, fixed)
        # Walks of the ranks follow one another closely, so they must go no further.
        scores = walk._replace(
            step=Timed(step & ~walk.ranking, name="step"),
            last=Timed(step & last & ~walk.ranking, name="last"),
        )
        self._unite(m, scores, taken)
        weighed = self._write(m, scores, taken, self._weigh(m, fixed, peak))
        loading = Signal()
        loaded = self._load(m, loading, floats)
        self._sequence(m, walk, last, ranked & walk.ranking | weighed, loading, loaded)
        return m

    def _sequence(
        self, m: Module, walk: _Walk, last: Signal, walked: Value, loading: Signal, loaded: Value
    ) -> None:
        op, node, address = self._op, walk.node, self.source.address
        expert, rounds = walk.expert.value, Signal(range(self._config.max_experts + 1))
        count, chosen = op.count[: len(rounds)], op.chosen[: len(rounds)]
        with m.FSM():
            with m.State("idle"):
                m.d.sync += node.eq(0)
                m.d.sync += address.eq(records.fields_of(self.command.payload, Expert).source)
                with m.If(self.command.valid):
                    m.next = "load"
                    with m.If(records.opcode(self.command.payload) == Opcode.ROUTE):
                        m.next = "node"
            with m.State("load"):
                m.d.comb += loading.eq(1)
                m.d.sync += node.eq(node + self._config.vector_lanes)
                with m.If(self.source.turn == self.batch.last_turn):
                    m.next = "land"
            with m.State("land"), m.If(loaded):
                m.next = "done"
            with m.State("node"):
                m.d.sync += [rounds.eq(1), walk.first_round.eq(1), walk.ranking.eq(1)]
                m.next = "start"
            with m.State("start"):
                m.d.sync += [expert.eq(0), last.eq(count == 1)]
                m.d.sync += address.eq(Mux(walk.ranking, op.ranks, op.source))
                m.next = "walk"
            with m.State("walk"):
                m.d.comb += walk.step.value.eq(1)
                m.d.sync += [expert.eq(expert + 1), last.eq(expert + 2 == count)]
                m.d.sync += address.eq(address + 1)
                with m.If(last):
                    m.next = "drain"
            with m.State("drain"), m.If(walked):
                m.d.sync += [rounds.eq(rounds + 1), walk.first_round.eq(0)]
                m.next = "start"
                with m.If(~walk.ranking | (rounds == chosen)):
                    m.d.sync += [walk.summing.eq(walk.ranking), walk.writing.eq(walk.summing)]
                    m.d.sync += walk.ranking.eq(0)
                with m.If(walk.writing):
                    m.d.sync += node.eq(node + 1)
                    m.next = "node"
                    with m.If(node + 1 == self.batch.count):
                        m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"

    def _load(self, m: Module, loading: Value, floats: Value) -> Value:
        """Returns a pulse in the cycle of the last turn's floats."""
        s, lanes = Stage(m, SCRATCH_LATENCY), self._config.vector_lanes
        valid, turn = s[Timed(loading, name="loading")], s[Timed(self.source.turn, name="turn")]
        for node, own in enumerate(records.elements(self.expert_weights)):
            with m.If(valid & (turn == node // lanes)):
                m.d.sync += own.eq(floats.word_select(node % lanes, FLOAT.width))
        return valid & (turn == self.batch.last_turn)

    def _flags(self, m: Module, name: str) -> Memory:
        """A bit for each expert."""
        m.submodules[name] = flags = Memory(shape=1, depth=self._config.max_experts, init=[])
        return flags

    def _choose(self, m: Module, walk: _Walk, fixed: Timed) -> tuple[Timed, Signal, Value]:
        """Whether each expert is the node's, the largest rank, and the end of a round."""
        s, flags = Stage.after(m, fixed).previous(), self._flags(m, "own_experts")
        write, read = flags.write_port(), flags.read_port(domain="comb")
        m.d.comb += read.addr.eq(s[walk.expert])
        taken = s.register("taken", read.data & ~walk.first_round)

        s = s.next()
        best, peak = (Signal.like(s[fixed], name=x, reset_less=True) for x in ("best", "peak"))
        winner, found = Signal.like(self.asked, reset_less=True), Signal()
        ranked, ended = s[walk.step] & walk.ranking, s.next()[walk.last]
        expert = s[walk.expert]
        with m.If(ranked & ~s[taken] & (~found | (s[fixed] > best))):
            m.d.sync += [best.eq(s[fixed]), winner.eq(expert), found.eq(1)]
        with m.If(ended):
            m.d.sync += found.eq(0)
        with m.If(walk.first_round):
            m.d.sync += peak.eq(best)
        m.d.comb += [
            write.en.eq(ended & walk.ranking | ranked & walk.first_round),
            write.addr.eq(Mux(ended, winner, expert)),
            write.data.eq(ended),
        ]
        return taken, peak, ended

    def _unite(self, m: Module, walk: _Walk, taken: Timed) -> None:
        """Flags from `known` on are left over from an earlier ROUTE, or an earlier pass."""
        s, flags = Stage.after(m, taken), self._flags(m, "union")
        write, old, answer = flags.write_port(), *(flags.read_port(domain="comb") for _ in range(2))
        known = Signal(range(self._config.max_experts + 1))
        m.d.comb += [write.addr.eq(s[walk.expert]), old.addr.eq(s[walk.expert])]
        m.d.comb += write.en.eq(s[walk.step] & walk.writing)
        m.d.comb += write.data.eq(s[taken] | old.data & walk.node.any())
        with m.If(walk.writing):
            m.d.sync += known.eq(self._op.count)
        m.d.comb += answer.addr.eq(self.asked)
        m.d.sync += self.chosen.eq(answer.data & (self.asked < known))

    def _weigh(self, m: Module, fixed: Timed, peak: Value) -> Timed:
        s = Stage.after(m, fixed)
        lead = s.register("lead", (s[fixed] - peak).shift_right(ROUTE_FRACTION - SCORE_FRACTION))
        low, high = s[fixed][: ROUTE_FRACTION + 1], s[fixed][ROUTE_FRACTION + 1 :]
        plain = s.register("plain", Mux(high[-1], 0, Mux(high.any(), 2 * _ONE - 1, low)))
        power = weight(m, lead)
        s = Stage.after(m, power)
        cut = s[power][WEIGHT_FRACTION - ROUTE_FRACTION :]
        return s.register("weight", Mux(self._op.softmax, cut, s[plain])[: len(low)])

    def _write(self, m: Module, walk: _Walk, taken: Timed, weights: Timed) -> Value:
        """One multiplier takes the total, and then each weight. Returns the end of either walk."""
        s, op, config = Stage.after(m, weights), self._op, self._config
        total = Signal(range(2 * _ONE * config.max_experts), reset_less=True)
        counts = s[walk.step] & op.normalise & (s[taken] | op.among_all)
        with m.If(~walk.summing):
            m.d.sync += total.eq(Mux(op.normalise, 0, _ONE))
        with m.Elif(counts):
            m.d.sync += total.eq(total + s[weights])

        s, share = s.next(), Signal(FLOAT, reset_less=True)
        size = s.register("size", Mux(walk.summing, total, Mux(s[taken], s[weights], 0)))
        factor = registered(m, "factor", Mux(walk.summing, op.divisor, share))
        product = multiply(m, from_magnitude(m, 0, size, offset=-ROUTE_FRACTION), factor)
        inverse = reciprocal(m, product)
        with m.If(walk.summing):
            m.d.sync += share.eq(inverse.value)

        s, address = Stage.after(m, product), Signal.like(self.result.address, reset_less=True)
        valid, (lanes, turn) = s[walk.step] & walk.writing, lane_mask_and_turn(config, walk.node)
        m.d.sync += address.eq(Mux(walk.writing, address + valid, op.source))
        m.d.comb += [
            self.result.values.eq(s[product].replicate(len(self.result.lanes))),
            self.result.lanes.eq(Mux(valid, lanes_at(config, lanes, address), 0)),
            self.result.turn.eq(turn),
            self.result.address.eq(address),
        ]
        return Stage.after(m, inverse)[walk.last]
