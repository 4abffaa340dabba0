"""Takes a command through the sequences of a pass, one after another."""

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.state import STATE_ALIGNMENT
from ..lib import records

_LOW_BITS = exact_log2(STATE_ALIGNMENT)


def sequence(config: Config) -> data.StructLayout:
    """Its nodes as masks over those of the pass, and its share of its two buffers."""
    masks = dict.fromkeys(("nodes", "settled", "replay"), config.tokens)
    ends = dict.fromkeys(("root", "last_settled", "last"), range(config.tokens))
    return data.StructLayout({**masks, **ends, "fresh": 1, "held": 32, "next": 32})


class Sequences(wiring.Component):
    """Each sequence holds still on `o` until it is taken. `command.ready` follows the last."""

    command: stream.Interface
    batch: data.View
    states: data.View
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(stream.Signature(32)),  # the offset within a buffer
                "batch": In(records.batch(config)),
                "states": In(records.states(config)),
                "o": Out(stream.Signature(sequence(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, found = self._config, self.o.payload
        index, number = Signal(range(config.tokens + 1)), Signal(range(config.tokens))
        node, own = records.node_at(m, self.batch, index), (1 << index)[: config.tokens]
        buffers = Signal.like(self.states[0], name="buffers", reset_less=True)
        m.d.sync += buffers.eq(Array(x.as_value() for x in records.elements(self.states))[number])
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [index.eq(0), number.eq(0), found.nodes.eq(0)]
                with m.If(self.command.valid):
                    m.next = "select"
            with m.State("select"):
                m.next = "add"
                with m.If(index == self.batch.count):
                    m.next = "offer"
            with m.State("add"):
                m.d.sync += [found.nodes.eq(found.nodes | own), found.last.eq(index)]
                m.d.sync += index.eq(index + 1)
                m.next = "select"
                with m.If(~found.nodes.any()):
                    self._begin(m, index, node, buffers)
                    m.d.sync += found.settled.eq(own)
                with m.Elif(node.root):
                    m.d.sync += [x.eq(x) for x in (found.nodes, found.last, index)]
                    m.next = "offer"
                with m.Elif(
                    node.forced & (node.parent == found.last) & (found.last == found.last_settled)
                ):
                    m.d.sync += [
                        found.settled.eq(found.settled | own),
                        found.last_settled.eq(index),
                    ]
            with m.State("offer"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.d.sync += [found.nodes.eq(0), number.eq(number + 1)]
                    m.next = "select"
                    with m.If(index == self.batch.count):
                        m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return m

    def _begin(self, m: Module, index: Signal, root: data.View, buffers: data.View) -> None:
        found, fresh = self.o.payload, root.position == 0
        m.d.sync += [found.root.eq(index), found.last_settled.eq(index), found.fresh.eq(fresh)]
        m.d.sync += found.replay.eq(Mux(fresh, 0, buffers.replay & ~1))
        for name in ("held", "next"):
            start = buffers[name][_LOW_BITS:] + self.command.payload[_LOW_BITS:]
            m.d.sync += found[name].eq(Cat(Const(0, _LOW_BITS), start))
