"""The proof of `ArgMax` in rtl/verify/arg_max.py: what lossy acceptance may take for a sample."""

from typing import Any

from amaranth import Array, Mux, Signal, Value

from ...rtl.lib.records import elements
from ...rtl.verify.arg_max import CANDIDATE, ArgMax
from ...spec.sampling import MARGIN_SHIFT
from .harness import ProofHarness, implies

# Of a score, its noise and the margin. At their real widths, no solver here ends.
_BITS = 5


def beats(winner: Any, other: Any, margin: Value) -> Value:
    """The rule, for two candidates. `margin` is in a score's steps."""
    lead = winner.score + winner.noise - other.score - other.noise
    unequal = Mux(winner.guessed, -lead < margin, lead >= margin)
    equal = (lead > 0) | (lead == 0) & (winner.token <= other.token)
    return Mux(winner.guessed == other.guessed, equal, unequal)[0]


def race(h: ProofHarness, turns: int) -> None:
    """The solver picks a turn, its winner, and any other candidate."""
    m, dut = h.m, h.around(ArgMax(turns))
    winner, other = h.constant("winner", CANDIDATE), h.constant("other", CANDIDATE)
    turn, margin = h.constant("turn", range(turns)), h.constant("margin", _BITS - MARGIN_SHIFT)
    m.d.comb += dut.margin.eq(margin)
    steps, entering = margin << MARGIN_SHIFT, dut.valid & (dut.turn == turn)

    for name, x in (("winner", winner), ("other", other), ("candidate", dut.candidate)):
        small = (x.score == x.score[:_BITS].as_signed()) & (x.noise == x.noise[:_BITS])
        h.assume(f"{name}_is_small", small)
        h.assume(f"{name}_needs_a_margin", implies(x.guessed, margin.any()))
    same = implies(dut.candidate.token == winner.token, dut.candidate == winner)
    h.assume("a_token_has_one_score", implies(entering, same))

    entered = Signal(name="entered")
    m.d.sync += entered.eq(~dut.restart & (entered | h.past(entering & (dut.candidate == other))))
    started = dut.started.bit_select(turn, 1)
    won = started & (Array(elements(dut.winners))[turn] == winner.token)
    h.check("winner_beats_every_entrant", implies(won & entered, beats(winner, other, steps)))
    h.check("guess_is_marked", implies(won, dut.favoured.bit_select(turn, 1) == winner.guessed))

    def key(x: Any) -> Value:
        return 2 * (x.score + x.noise) + Mux(x.guessed, 2 * steps + 1, 2)

    lead = Array(dut.leads)[turn]
    h.lemma("lead_is_the_winners", implies(won, lead == key(winner)))
    holder = Array(elements(dut.winners))[turn]
    stays_ahead = (lead > key(other)) | (lead == key(other)) & (holder <= other.token)
    h.lemma("lead_only_rises", implies(entered, started & stays_ahead))
    h.induction_cycles, h.cover_cycles, h.compares_words = 5, 6, True

    behind = winner.score + winner.noise < other.score + other.noise
    h.cover("guess_wins_from_behind", won & entered & behind)
    h.cover("guess_loses", won & entered & other.guessed & ~winner.guessed)
