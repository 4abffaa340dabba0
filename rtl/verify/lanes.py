"""The lanes that take the logits at full speed, each with a sampler, totals and top-k lists."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.hdl import Fragment
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.sampling import MAX_LEVELS
from ...spec.verify import UNIFORM_BITS, Purpose
from ..lib.arithmetic import constant, exponent, magnitude
from ..lib.pipeline import Operand, Stage, Timed, registered
from ..lib.records import INDEX_BITS, bars, batch, elements, lane_and_turn, logits, samplers
from .arg_max import Guesses
from .arithmetic import from_order, score
from .gumbel_max import GumbelMax
from .records import ENTRY, SCORED, TOTAL, flow
from .top_k import TopK
from .totals import Totals


class Lanes(wiring.Component):
    """Samples and ranks the logits on `i`, which may flow after `clear` while there is `room`.

    Once `sorted`, the lanes answer for `node`: `replay` enters its draw, `winner` leads it,
    `uniform` is the noise of its ACCEPT test, `vocabulary` is its total weight, and `found` is the
    entry at `rank` in its list.
    `favoured` marks a winner that is one of the node's guesses, and had the margin for it.
    While `proposing`, margins are ignored. Only with `foresight` is there a draw then. It is
    `ahead` by some positions, and takes the noise of the token `key`, which comes with `i`.
    """

    READ_LATENCY = TopK.READ_LATENCY + 1  # from `rank` to `found`

    i: stream.Interface
    batch: data.View
    samplers: data.View
    proposing: Signal
    ahead: Signal
    key: Signal
    last_rank: Signal
    clear: Signal
    room: Signal
    sorted: Signal
    node: Signal
    replay: stream.Interface
    purpose: Signal
    restart: Signal
    winner: Signal
    favoured: Signal
    uniform: Signal
    vocabulary: data.View
    rank: Signal
    found: data.View
    bars: data.View

    latency: int  # from `i` or `replay` to `winner` and `uniform`, known once elaborated

    def __init__(self, config: Config) -> None:
        self._config = config
        foresight = {"ahead": In(range(MAX_LEVELS + 1)), "key": In(INDEX_BITS)}
        super().__init__(
            {
                "i": In(flow(logits(config))),
                "batch": In(batch(config)),
                "samplers": In(samplers(config)),
                "proposing": In(1),
                "last_rank": In(range(config.max_top_k)),
                "clear": In(1),
                "room": Out(1),
                "sorted": Out(1),
                "node": In(range(config.tokens)),
                "replay": In(flow(SCORED)),
                "purpose": In(range(len(Purpose))),
                "restart": In(1),
                "winner": Out(INDEX_BITS),
                "favoured": Out(1),
                "uniform": Out(UNIFORM_BITS),
                "vocabulary": Out(TOTAL),
                "rank": In(range(config.max_top_k)),
                "found": Out(ENTRY),
                **({"bars": Out(bars(config)["keys"].shape)} if config.has_sieve else {}),
                **(foresight if config.foresight else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._draw(m, platform)
        self._rank(m)
        return m

    def _served(self, lane: int) -> range:
        """A lane's nodes, turn by turn."""
        return range(lane, self._config.tokens, self._config.vector_lanes)

    def _inverse_temperature(self, m: Module, lane: int, turn: Timed, warm: Value) -> Operand:
        """A greedy node's score is its logit."""
        own = [self.samplers[n].inverse_temperature for n in self._served(lane)]
        is_warm = Cat(warm[n] for n in self._served(lane)).bit_select(turn.value, 1)
        chosen = Mux(is_warm, Array(own)[turn.value], constant(1.0))
        held = Stage(m, 0).register("inverse_temperature", Cat(magnitude(chosen), 0))
        return held if len(own) > 1 else held.value

    def _draw(self, m: Module, platform: object) -> None:
        config, beat = self._config, self.i.payload
        chosen_lane, chosen_turn = lane_and_turn(config, self.node)
        streaming = Timed(self.i.valid, name="streaming")
        token, turn = Timed(beat.index, name="token"), Timed(beat.turn, name="turn")
        may = ~self.proposing | config.foresight
        warm = Cat(exponent(x.inverse_temperature).any() & may for x in elements(self.samplers))
        warm = registered(m, "warm", warm)
        scores = [
            score(m, Timed(logit), self._inverse_temperature(m, lane, turn, warm))
            for lane, logit in enumerate(beat.values)
        ]

        s = Stage.after(m, *scores)
        first = s.previous().register("first", s.previous()[token] == 0)
        replayed = Mux(self.purpose == Purpose.ACCEPT, 0, self.replay.payload.token)
        key = None
        if config.foresight:
            given = Timed(Mux(self.ahead.any(), self.key, beat.index), name="key")
            key = s.register("entering_key", Mux(s[streaming], s[given], replayed))
        token = s.register("entering_token", Mux(s[streaming], s[token], replayed))
        turn = s.register("entering_turn", Mux(s[streaming], s[turn], chosen_turn))
        m.submodules.guesses = guesses = Guesses(config)
        m.d.comb += [guesses.batch.eq(self.batch), guesses.token.eq(token.value)]
        guessed = Mux((self.purpose == Purpose.SAMPLE) & ~self.proposing, guesses.after, 0)
        draws = [GumbelMax(config) for _ in scores]
        totals = [Totals(config.token_groups) for _ in scores]
        for lane, (sampler, total) in enumerate(zip(draws, totals, strict=True)):
            m.submodules[f"totals{lane}"] = total
            m.submodules[f"gumbel_max{lane}"] = Fragment.get(sampler, platform)
            nodes = [self.batch.nodes[n] for n in self._served(lane)]
            positions = [node.position for node in nodes]
            if key:
                m.d.comb += sampler.key.eq(key.value)
                width = len(sampler.positions[0])
                positions = [registered(m, "later", (x + self.ahead)[:width]) for x in positions]
            entering = Mux(s[streaming], s[scores[lane]], self.replay.payload.score)
            m.d.sync += sampler.i.valid.eq(s[streaming] | self.replay.valid & (chosen_lane == lane))
            m.d.comb += [
                sampler.i.payload.score.eq(s.register("entering_score", entering).value),
                sampler.i.payload.token.eq(token.value),
                sampler.turn.eq(turn.value),
                sampler.seeds.eq(Cat(node.seed for node in nodes)),
                sampler.positions.eq(Cat(positions)),
                sampler.purpose.eq(self.purpose),
                sampler.noisy.eq(Cat(warm[n] for n in self._served(lane))),
                sampler.guessed.eq(Cat(guessed[n] for n in self._served(lane))),
                sampler.margins.eq(Cat(self.samplers[n].margin for n in self._served(lane))),
                sampler.restart.eq(self.restart),
                total.valid.eq(s.next()[streaming]),
                total.first.eq(s.next()[first]),
                total.turn.eq(turn.value),
                total.score.eq(sampler.i.payload.score),
            ]

        winners = Array(x.winners[n] for n in range(config.token_groups) for x in draws)
        favoured = Array(x.favoured[n] for n in range(config.token_groups) for x in draws)
        m.d.sync += [
            self.winner.eq(winners[self.node]),
            self.favoured.eq(favoured[self.node]),
            self.vocabulary.eq(Array(Cat(x.reference, x.total) for x in totals)[chosen_lane]),
            self.uniform.eq(Array(x.uniform for x in draws)[chosen_lane]),
        ]
        self.latency = token.time + draws[0].latency + 1

    def _rank(self, m: Module) -> None:
        config, beat = self._config, self.i.payload
        chosen_lane, chosen_turn = lane_and_turn(config, self.node)
        lists = [TopK(config) for _ in range(config.vector_lanes)]
        for lane, top_k in enumerate(lists):
            m.submodules[f"top_k{lane}"] = top_k
            in_pass = Cat(self.batch.count > n for n in self._served(lane)).bit_select(beat.turn, 1)
            m.d.comb += [
                top_k.i.valid.eq(self.i.valid & in_pass),
                top_k.i.payload.entry.logit.eq(beat.values[lane]),
                top_k.i.payload.entry.token.eq(beat.index),
                top_k.i.payload.turn.eq(beat.turn),
                top_k.clear.eq(self.clear),
                top_k.last_rank.eq(self.last_rank),
                top_k.turn.eq(chosen_turn),
                top_k.rank.eq(self.rank),
            ]
            if config.has_sieve:
                m.d.comb += Cat(self.bars[n] for n in self._served(lane)).eq(top_k.bars)

        found = Signal.like(lists[0].found)
        m.d.comb += found.eq(Array(x.found.as_value() for x in lists)[chosen_lane])
        m.d.sync += [
            self.room.eq(Cat(x.room for x in lists).all()),
            self.sorted.eq(Cat(x.idle for x in lists).all()),
            self.found.logit.eq(from_order(found.key)),
            self.found.token.eq(found.token),
        ]
