"""Gumbel-max: every token adds noise to its score, and the highest sum wins."""

from amaranth import Array, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.sampling import MARGIN_BITS, MAX_LEVELS
from ...spec.verify import UNIFORM_BITS, Purpose
from ..lib.pipeline import Stage, Timed
from ..lib.records import INDEX_BITS, elements
from .arg_max import ArgMax, Guesses
from .arithmetic import gumbel, threefry
from .records import SCORED, flow


class GumbelMax(wiring.Component):
    """One lane's draws, one token a cycle. Twin of `Choices.draw`.

    The arrays have an element for each turn. `guessed` comes `Guesses.LATENCY` cycles after its
    token. With `foresight`, `key` chooses the noise in the token's place. `uniform`
    follows the inputs, valid or not. `ArgMax` explains the rest.
    """

    i: stream.Interface
    turn: Signal
    key: Signal
    seeds: data.View
    positions: data.View
    purpose: Signal
    noisy: Signal
    guessed: Signal
    margins: data.View
    restart: Signal
    winners: data.View
    favoured: Signal
    uniform: Signal

    latency: int  # from `i` to `winners`, known once elaborated

    def __init__(self, config: Config) -> None:
        self._turns = turns = config.token_groups
        self._has_key, reach = config.foresight, config.max_context + MAX_LEVELS * config.foresight
        super().__init__(
            {
                "i": In(flow(SCORED)),
                "turn": In(range(turns)),
                "seeds": In(data.ArrayLayout(32, turns)),
                "positions": In(data.ArrayLayout(range(reach), turns)),
                **({"key": In(INDEX_BITS)} if config.foresight else {}),
                "purpose": In(range(len(Purpose))),
                "noisy": In(turns),
                "guessed": In(turns),
                "margins": In(data.ArrayLayout(MARGIN_BITS, turns)),
                "restart": In(1),
                "winners": Out(data.ArrayLayout(INDEX_BITS, turns)),
                "favoured": Out(turns),
                "uniform": Out(UNIFORM_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        s, candidate = Stage(m, 0), self.i.payload
        valid, turn = Timed(self.i.valid, name="valid"), Timed(self.turn, name="turn")
        token, score = Timed(candidate.token, name="token"), Timed(candidate.score, name="score")
        if self._turns == 1:
            seed, position = self.seeds[0], self.positions[0]
        else:
            seed = s.register("seed", Array(elements(self.seeds))[self.turn])
            position = s.register("position", Array(elements(self.positions))[self.turn])
        key = Timed(self.key, name="key") if self._has_key else token
        bits = threefry(m, (key, seed), (position, self.purpose))
        m.d.comb += self.uniform.eq(bits.value)
        noise = gumbel(m, bits)

        s = Stage(m, Guesses.LATENCY)
        guessed = s.register("guessed", self.guessed.bit_select(s[turn], 1))

        s, margin = Stage.after(m, noise).previous(2), self.margins[0]
        if self._turns > 1:
            margin = s.register("margin", Array(elements(self.margins))[s[turn]].as_unsigned())
        s = s.next()
        guessed = s.register("guessed", s[guessed] & s[margin].any())
        noisy = s.register("noisy", self.noisy.bit_select(s[turn], 1))

        s = Stage.after(m, noise)
        m.submodules.race = race = ArgMax(self._turns)
        m.d.comb += [
            race.valid.eq(s[valid]),
            race.turn.eq(s[turn]),
            race.candidate.token.eq(s[token]),
            race.candidate.score.eq(s[score]),
            race.candidate.noise.eq(Mux(s[noisy], s[noise], 0)),
            race.candidate.guessed.eq(s[guessed]),
            race.margin.eq(s[margin]),
            race.restart.eq(self.restart),
            self.winners.eq(race.winners),
            self.favoured.eq(race.favoured),
        ]
        # As if the turn always had to be chosen, so that the cost of a node is one figure.
        self.latency = s.time + ArgMax.LATENCY + (self._turns == 1)
        return m
