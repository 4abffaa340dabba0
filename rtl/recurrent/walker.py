"""The order in which one head's words meet its tokens."""

from amaranth import Array, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Recur
from ...spec.state import TILE_WORDS
from ..lib import records as common
from ..lib.buffers import count, fired
from ..lib.pipeline import registered
from . import records
from .sequences import sequence


def visit(config: Config) -> data.StructLayout:
    """A word's place, and where it comes from: memory, or else the `parent` slot."""
    fields = {"place": records.place(config), "from_memory": 1, "parent": range(config.tokens)}
    return data.StructLayout(fields)


class Walker(wiring.Component):
    """Tile by tile: the replayed tokens, and then the nodes, each from its parent's tile.

    A word is offered only once the step before has `written` it. `command.ready` follows the last.
    """

    command: stream.Interface
    op: data.View
    job: data.View
    batch: data.View
    written: Signal
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(stream.Signature(0)),
                "op": In(common.layout_of(Recur)),
                "job": In(sequence(config)),
                "batch": In(common.batch(config)),
                "written": In(1),
                "o": Out(stream.Signature(visit(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, at = self._config, self.o.payload.place
        chunks = records.measure(m, config, self.op).chunks
        fitting = Array(TILE_WORDS // max(n, 1) for n in range(records.max_chunks(config) + 1))
        most = registered(m, "most", Value.cast(fitting[chunks]))
        first_column, unwalked = Signal.like(at.column), Signal.like(self.op.value_size)
        width, words, left = (
            Signal(range(TILE_WORDS + 1), name=x) for x in ("width", "words", "left")
        )
        replay, in_flight = Signal(config.tokens), Signal(range(TILE_WORDS + 1))
        count(m, in_flight, fired(self.o), self.written)

        def begin_step() -> None:
            m.d.sync += [at.address.eq(0), at.column.eq(first_column), left.eq(words)]
            self._choose_entry(m, replay)

        with m.FSM():
            with m.State("idle"), m.If(self.command.valid):
                m.d.sync += [first_column.eq(0), unwalked.eq(self.op.value_size)]
                m.d.sync += [at.chunk.eq(0), at.last.eq(chunks == 1)]
                m.next = "size"
            with m.State("size"):
                m.d.sync += width.eq(Mux(unwalked < most, unwalked, most))
                m.d.sync += [replay.eq(self.job.replay), at.entry.own.eq(0)]
                m.next = "tile"
            with m.State("tile"):
                m.d.sync += [words.eq(width * chunks), unwalked.eq(unwalked - width)]
                m.next = "first"
            with m.State("first"):
                begin_step()
                m.d.sync += self.o.payload.from_memory.eq(1)
                m.next = "walk"
            with m.State("walk"):
                m.d.comb += self.o.valid.eq(in_flight < words)
                with m.If(fired(self.o)):
                    m.d.sync += [at.address.eq(at.address + 1), left.eq(left - 1)]
                    m.d.sync += at.column.eq(at.column + at.last)
                    m.d.sync += at.chunk.eq(Mux(at.last, 0, at.chunk + 1))
                    m.d.sync += at.last.eq(Mux(at.last, 1, at.chunk + 2) == chunks)
                    with m.If((left == 1) & at.entry.own & (at.entry.node == self.job.last)):
                        m.d.sync += first_column.eq(first_column + width)
                        m.next = "size"
                        with m.If(unwalked == 0):
                            m.next = "drain"
                    with m.Elif(left == 1):
                        begin_step()
                        m.d.sync += self.o.payload.from_memory.eq(0)
            with m.State("drain"), m.If(in_flight == 0):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return m

    def _choose_entry(self, m: Module, replay: Signal) -> None:
        """The next that is left to `replay`, which goes in the root's slot, or else the next
        node.
        """
        job, at, parent = self.job, self.o.payload.place, self.o.payload.parent
        node = Mux(at.entry.own, at.entry.node + 1, job.root)[: len(at.slot)]
        parents = Array(x.parent for x in self.batch.nodes)
        m.d.sync += [
            at.entry.node.eq(node),
            at.entry.own.eq(1),
            at.slot.eq(node),
            at.saved.eq(node == job.last_settled),
            parent.eq(Mux(at.entry.own, parents[node], job.root)),
        ]
        with m.If(replay.any()):
            m.d.sync += [at.entry.own.eq(0), at.saved.eq(0), replay.eq(replay & replay - 1)]
            for index in reversed(range(len(replay))):
                with m.If(replay[index]):
                    m.d.sync += at.entry.node.eq(index)
