"""The total weight of the whole vocabulary, added up as the logits stream."""

from amaranth import Array, Module, Mux, Shape, Signal, Value, signed, unsigned
from amaranth.lib import wiring
from amaranth.lib.memory import Memory, WritePort
from amaranth.lib.wiring import In, Out

from ...spec.numbers import SCORE_BITS
from ...spec.verify import EMPTYING_STEPS, STEP_MASK, TOTAL_BITS, TOTAL_STEP
from ..lib.pipeline import Stage, Timed, shared
from .arithmetic import weight

_STEP_BITS = STEP_MASK.bit_length()


class Totals(wiring.Component):
    """One lane's, for each turn. Twin of `running_total` in golden/verify_distribution.py.

    A total is relative to its `reference`: the best score so far, rounded up to a step. It shifts
    down whenever that rises. Both outputs follow `turn`, valid or not.
    """

    valid: Signal
    first: Signal
    turn: Signal
    score: Signal
    reference: Signal
    total: Signal

    def __init__(self, turns: int) -> None:
        self._turns = turns
        super().__init__(
            {
                "valid": In(1),
                "first": In(1),
                "turn": In(range(turns)),
                "score": In(signed(SCORE_BITS)),
                "reference": Out(signed(SCORE_BITS)),
                "total": Out(TOTAL_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        valid, first = Timed(self.valid, name="valid"), Timed(self.first, name="first")
        turn, score = Timed(self.turn, name="turn"), Timed(self.score, name="score")

        s = Stage(m, 0)
        old, write = self._per_turn(m, "references", signed(SCORE_BITS), s[turn])
        step, old_step = s[score].shift_right(_STEP_BITS), old.shift_right(_STEP_BITS)
        risen = s.register("risen", step - old_step)
        renew = shared(m, "renew", s[valid] & (s[first] | (step > old_step)))
        m.d.comb += [write.en.eq(renew), write.data.eq(s[score] | STEP_MASK)]
        m.d.sync += self.reference.eq(Mux(renew, write.data, old) | STEP_MASK)

        s = s.next()
        empties = s[first] | ~s[risen][-1] & s[risen][3:].any()
        steps = Mux(empties, EMPTYING_STEPS, Mux(s[risen][-1], 0, s[risen][:3]))
        steps = s.register("steps", steps)
        weighted = weight(m, s.register("lead", s[score] - self.reference))

        s = Stage.after(m, weighted)
        old, write = self._per_turn(m, "totals", unsigned(TOTAL_BITS), s[turn])
        shifted = Array([*(old[n * TOTAL_STEP :] for n in range(EMPTYING_STEPS)), 0])[s[steps]]
        m.d.comb += [write.en.eq(s[valid]), write.data.eq(shifted + s[weighted])]
        m.d.sync += self.total.eq(old)
        return m

    def _per_turn(self, m: Module, name: str, shape: Shape, turn: Value) -> tuple[Value, WritePort]:
        """A word for each turn: what it holds in this cycle, and the port that replaces it."""
        memory = Memory(shape=shape, depth=self._turns, init=[])
        m.submodules[name] = memory
        write, read = memory.write_port(), memory.read_port(domain="comb")
        m.d.comb += [write.addr.eq(turn), read.addr.eq(turn)]
        return read.data, write
