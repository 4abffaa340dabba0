"""Keeps each node's best logits in order.

Only about k ln(vocabulary / k) logits ever enter a list of k, so a threshold turns most away at
full speed, and an insertion sort in RAM has time for the rest.
"""

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.numbers import FLOAT_BITS
from ..lib.buffers import Queue, Ram, RamSize
from ..lib.pipeline import Stage, Timed
from ..lib.records import INDEX_BITS
from .arithmetic import order
from .records import ENTRY, flow

# An entry whose logit is in the form that `order` gives.
RANKED = data.StructLayout({"key": FLOAT_BITS, "token": INDEX_BITS})
_QUEUE_DEPTH = 16
# Entries that may still reach the queue after `room` has fallen.
_IN_FLIGHT = 8


def list_ram(config: Config) -> RamSize:
    return RamSize(RANKED, config.token_groups * config.max_top_k)


class TopK(wiring.Component):
    """One lane's lists, one for each turn, of `last_rank + 1` entries. Twin of `rank`.

    Tokens must ascend. An insertion takes 5 cycles and one more for each entry that it passes.
    While `idle`, `found` is the entry at `turn` and `rank`, READ_LATENCY cycles on.
    """

    READ_LATENCY = Ram.READ_LATENCY

    i: stream.Interface
    clear: Signal
    room: Signal
    idle: Signal
    last_rank: Signal
    turn: Signal
    rank: Signal
    found: data.View
    bars: Signal

    def __init__(self, config: Config) -> None:
        self._turns, self._ranks = config.token_groups, config.max_top_k
        self._lists, self._shows_bars = list_ram(config), config.has_sieve
        turn = range(self._turns)
        super().__init__(
            {
                "i": In(flow(data.StructLayout({"entry": ENTRY, "turn": turn}))),
                "clear": In(1),
                "room": Out(1),
                "idle": Out(1),
                "last_rank": In(range(self._ranks)),
                "turn": In(turn),
                "rank": In(range(self._ranks)),
                "found": Out(RANKED),
                **({"bars": Out(FLOAT_BITS * self._turns)} if config.has_sieve else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layout = data.StructLayout({"ranked": RANKED, "turn": range(self._turns)})
        m.submodules.queue = queue = Queue(layout, _QUEUE_DEPTH)
        # The key at the end of each list, or 0, which is below every float, until it is full.
        bars = Array(Signal(FLOAT_BITS, name=f"bar{n}") for n in range(self._turns))

        offered, arrival, arrived = self.i.payload, Signal(layout, reset_less=True), Signal()
        m.d.sync += [
            arrived.eq(self.i.valid),
            arrival.ranked.key.eq(order(offered.entry.logit)),
            arrival.ranked.token.eq(offered.entry.token),
            arrival.turn.eq(offered.turn),
            queue.i.valid.eq(arrived & (arrival.ranked.key > bars[arrival.turn])),
            queue.i.payload.eq(arrival),
            self.room.eq(queue.stored < _QUEUE_DEPTH - _IN_FLIGHT),
        ]
        if self._shows_bars:
            m.d.comb += self.bars.eq(Cat(*bars))
        busy = self._insert(m, queue.o, bars)
        waiting = self.i.valid | arrived | queue.i.valid | queue.stored.any() | queue.o.valid
        m.d.sync += self.idle.eq(~(waiting | busy))
        return m

    def _insert(self, m: Module, source: stream.Interface, bars: Array) -> Signal:
        """Move a hole up from the end of the list until the newcomer belongs in it."""
        lists = Ram.of(m, "lists", self._lists)
        rank_bits = len(self.rank)
        lengths = Array(Signal(rank_bits + 1, name=f"length{n}") for n in range(self._turns))
        newcomer = Signal.like(source.payload, reset_less=True)
        busy, hole = Signal(), Signal(rank_bits + 1)
        cursor = Signal(rank_bits)  # reads run ahead of the hole
        primed = Signal(self.READ_LATENCY + 1)

        address = Signal(range(self._lists.depth))
        m.d.comb += address.eq(Cat(self.rank, self.turn))
        with m.If(busy):
            m.d.comb += address.eq(Cat(cursor, newcomer.turn))
        found = lists.read(Timed(address))
        m.d.comb += [self.found.eq(found.value), source.ready.eq(~busy)]
        s = Stage.after(m, found)
        beaten = s.register("beaten", newcomer.ranked.key > s[found].key)
        s = s.next()

        moves, filler = s[beaten] & hole.any(), Signal(RANKED)
        m.d.comb += filler.eq(Mux(moves, s[found], newcomer.ranked))
        acting = busy & primed[-1]
        lists.write(acting & (hole <= self.last_rank), Cat(hole[:-1], newcomer.turn), filler)

        m.d.sync += [cursor.eq(cursor - 1), primed.eq(Cat(1, primed))]
        with m.If(~busy):
            length = lengths[source.payload.turn]
            m.d.sync += [
                busy.eq(source.valid),
                newcomer.eq(source.payload),
                hole.eq(length),
                cursor.eq(length - 1),
                primed.eq(0),
            ]
        with m.If(busy & ~primed[0] & (hole <= self.last_rank)):
            m.d.sync += lengths[newcomer.turn].eq(hole + 1)
        with m.If(acting):
            m.d.sync += [hole.eq(hole - 1), busy.eq(moves)]
            with m.If(hole == self.last_rank):
                m.d.sync += bars[newcomer.turn].eq(filler.key)
        with m.If(self.clear):
            m.d.sync += [state.eq(0) for state in (*bars, *lengths)]
        return busy
