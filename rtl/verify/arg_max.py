"""Who wins a draw, and which candidates are guesses that lossy acceptance favours."""

from amaranth import Array, Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.numbers import SCORE_BITS
from ...spec.sampling import MARGIN_BITS, MARGIN_SHIFT, NORMALISER_BITS
from ...spec.verify import NOISE_BITS
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import INDEX_BITS, batch

CANDIDATE = data.StructLayout(
    {"token": INDEX_BITS, "score": signed(NORMALISER_BITS), "noise": NOISE_BITS, "guessed": 1}
)


class Guesses(wiring.Component):
    """Bit n of `after`: node n has a child that holds `token` and is not forced."""

    LATENCY = 2

    batch: data.View
    token: Signal
    after: Signal

    def __init__(self, config: Config) -> None:
        super().__init__(
            {"batch": In(batch(config)), "token": In(INDEX_BITS), "after": Out(config.tokens)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        nodes = list(self.batch.nodes)
        open_ = Cat((self.batch.count > n) & ~x.root & ~x.forced for n, x in enumerate(nodes))
        holding = Cat(x.token == self.token for x in nodes) & registered(m, "open", open_)
        holding = registered(m, "holding", holding)
        for n in range(len(nodes)):
            followers = (holding[k] & (x.parent == n) for k, x in enumerate(nodes) if k > n)
            m.d.sync += self.after[n].eq(Cat(followers).any())
        return m


class ArgMax(wiring.Component):
    """The highest sum of score and noise wins, and the lowest token of equals. A guess also beats
    any other token that is less than `margin` ahead of it.

    Each turn has its own race. `restart` forgets the leading sums, but a winner stands until a new
    token arrives. With a margin of 0, no candidate may be `guessed`.
    """

    LATENCY = 2

    valid: Signal
    candidate: data.View
    turn: Signal
    margin: Signal
    restart: Signal
    winners: data.View
    favoured: Signal  # bit n: turn n's winner is a guess

    def __init__(self, turns: int) -> None:
        # A sum, with its margin if it is a guess's and else a step, above a bit for half a step.
        self.key = Signal(signed(SCORE_BITS + 3), reset_less=True)
        self.leads = [Signal.like(self.key, name=f"lead{n}") for n in range(turns)]
        self.started = Signal(turns)
        super().__init__(
            {
                "valid": In(1),
                "candidate": In(CANDIDATE),
                "turn": In(range(turns)),
                "margin": In(MARGIN_BITS),
                "restart": In(1),
                "winners": Out(data.ArrayLayout(INDEX_BITS, turns)),
                "favoured": Out(turns),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        s, candidate = Stage(m, 0), self.candidate
        valid, turn = Timed(self.valid, name="valid"), Timed(self.turn, name="turn")
        token = Timed(candidate.token, name="token")
        bonus = Mux(candidate.guessed, self.margin.shift_left(MARGIN_SHIFT), 1)
        total = (candidate.score + (candidate.noise + bonus))[: SCORE_BITS + 2]
        m.d.sync += self.key.eq(Cat(candidate.guessed, total))

        s, ahead = s.next(), Signal()
        standings = (Cat(~self.winners[n], lead) for n, lead in enumerate(self.leads))
        standing = Array(standings)[s[turn]].as_unsigned().as_signed()
        beats = ~self.started.bit_select(s[turn], 1) | (
            Cat(~s[token], self.key).as_signed() > standing
        )
        m.d.comb += [ahead.eq(s[valid] & beats), self.favoured.eq(Cat(x[0] for x in self.leads))]
        leader = s[token]
        for n, lead in enumerate(self.leads):
            with m.If(ahead & (s[turn] == n)):
                m.d.sync += [lead.eq(self.key), self.winners[n].eq(leader), self.started[n].eq(1)]
        with m.If(self.restart):
            m.d.sync += self.started.eq(0)
        return m
