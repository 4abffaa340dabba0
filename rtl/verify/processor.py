"""The repetition penalty: scales the logits of the tokens that a node has seen."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.sampling import HISTORIES, Penalty
from ..lib.arithmetic import constant, magnitude, multiply, sign
from ..lib.buffers import fired, outlet
from ..lib.layouts import struct
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import batch, elements, layout_of, logits


def penalty_layout(config: Config) -> data.Layout:
    return struct(
        settings=(layout_of(Penalty), "the penalty"),
        histories=(
            data.ArrayLayout(range(HISTORIES), config.tokens),
            "the history of node i, if it is a root",
        ),
    )


class Penaliser(wiring.Component):
    """Twin of golden/verify_penalty.py. It takes a beat a cycle while `open`.

    When `enabled`, `table` must bring the table of histories, a word for every two tokens.
    `ended` pulses after the last logit, and drops the word that an odd vocabulary leaves over.
    """

    i: stream.Interface
    open: Signal
    ended: Signal
    enabled: Signal
    penalty: data.View
    batch: data.View
    table: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(logits(config))),
                "open": In(1),
                "ended": In(1),
                "enabled": In(1),
                "penalty": In(penalty_layout(config)),
                "batch": In(batch(config)),
                "table": In(stream.Signature(data.ArrayLayout(HISTORIES, 2))),
                "o": Out(stream.Signature(logits(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat, lanes = self.i.payload, self._config.vector_lanes
        index, turn = Timed(beat.index, name="index"), Timed(beat.turn, name="turn")
        seen = self._find_seen(m)
        scaled = [
            self._scale(m, Timed(logit, name="logit"), seen[lane::lanes], turn)
            for lane, logit in enumerate(beat.values)
        ]

        s = Stage.after(m, *scaled)
        queue, room, _ = outlet(m, "queue", self.o, s.time + 2)
        admitting = registered(m, "admitting", self.open & room)
        last_of_word = beat.index[0] & (beat.turn == self.batch.last_turn)
        m.d.comb += [
            self.i.ready.eq(admitting & (self.table.valid | ~self.enabled)),
            self.table.ready.eq(self.i.valid & admitting & last_of_word | self.ended),
            queue.valid.eq(s[Timed(fired(self.i), name="taken")]),
            queue.payload.values.eq(Cat(s[x] for x in scaled)),
            queue.payload.index.eq(s[index]),
            queue.payload.turn.eq(s[turn]),
        ]
        return m

    def _find_seen(self, m: Module) -> list[Timed]:
        """For each node, whether it has seen the beat's token."""
        token, nodes, s = self.i.payload.index, elements(self.batch.nodes), Stage(m, 0)
        entry = s.register("entry", Mux(token[0], self.table.payload[1], self.table.payload[0]))
        holders = s.register("holders", Cat(node.token == token for node in nodes))

        s, seen = s.next(), []
        for n, node in enumerate(nodes):
            # Both follow from the last root. `lineage` has a bit for the node and each ancestor.
            lineage = Signal(n + 1, name=f"lineage_{n}", reset_less=True)
            history = Signal(range(HISTORIES), name=f"history_{n}", reset_less=True)
            for root in range(n + 1):
                with m.If(nodes[root].root | (root == 0)):
                    m.d.sync += lineage.eq(node.path << root)
                    m.d.sync += history.eq(self.penalty.histories[root])
            hit = s[entry].bit_select(history, 1) | (s[holders] & lineage).any()
            seen.append(s.register("seen", hit & self.enabled))
        return seen

    def _scale(self, m: Module, logit: Timed, seen: list[Timed], turn: Timed) -> Timed:
        """One lane. `seen` has the node that it serves in each turn."""
        s, settings = Stage.after(m, *seen), self.penalty.settings
        hit: Value = Array(s[x] for x in seen)[s[turn]]
        factor = Mux(sign(s[logit]), settings.negative, settings.positive)
        factor = Mux(hit, Cat(magnitude(factor), 0), constant(1))
        return multiply(m, logit, s.register("factor", factor))
