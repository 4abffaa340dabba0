"""The first stage of STORE and COMMIT: where each row and scale comes from, and where it goes."""

from typing import NamedTuple

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Store
from ..lib import records
from ..lib.buffers import outlet
from ..lib.pipeline import Stage, Timed, registered
from .geometry import ROW_BITS, Part, by_part, geometry, head_bytes, offset_of, pitch_of


def piece(config: Config) -> data.StructLayout:
    """One node's row of one head, or its pair of scales."""
    return data.StructLayout(
        {
            "part": 2,
            "node": range(config.tokens),
            "head": range(config.head_words),  # STORE's source, in the head buffer
            "source": 32,  # COMMIT's
            "target": 32,
            "joined": 1,  # the next piece's target follows at once
        }
    )


class _Cursor(NamedTuple):
    step: Value
    final: Value
    node: Value
    more_nodes: Value
    part: Value
    head: Value
    offset: Value  # of the head within a segment


class WritePlanner(wiring.Component):
    """Goes head by head, and within each part node by node, so that a chain's rows make one burst.

    STORE takes every node, as soon as the head buffer has been `supplied` with the head. COMMIT
    takes the accepted nodes whose slots are not their positions. It moves them in ascending order
    and always downward, so it never reads a slot that it has written.
    """

    command: stream.Interface
    moving: Signal
    geometry: data.View
    batch: data.View
    accepted: Signal
    supplied: Signal
    pieces: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(records.command(Store)),
                "moving": In(1),  # it is a COMMIT
                "geometry": In(geometry(config)),
                "batch": In(records.batch(config)),
                "accepted": In(config.tokens),
                "supplied": In(records.SUPPLY),
                "pieces": Out(stream.Signature(piece(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        room, drained = Signal(), Signal()
        cursor = self._walk(m, room, drained)
        fields = self._locate(m, cursor)
        start, s = Stage(m, 0), Stage.after(m, *fields.values())
        out, has_room, empty = outlet(m, "outlet", self.pieces, s.time + 1)
        m.d.comb += [out.payload[name].eq(s[value]) for name, value in fields.items()]
        m.d.comb += [out.valid.eq(s[start.wire("step", cursor.step)]), room.eq(has_room)]
        ended = Signal()
        m.d.sync += ended.eq(self.command.valid & (ended | s[start.wire("final", cursor.final)]))
        m.d.comb += drained.eq(ended & empty)
        return m

    def _wanted(self, m: Module) -> Signal:
        depth_bits = (self._config.tokens - 1).bit_length()
        nodes = records.elements(self.batch.nodes)
        astray = Cat(x.slot[:depth_bits] != x.position[:depth_bits] for x in nodes)
        present = Cat(self.batch.count > index for index in range(len(nodes)))
        return registered(m, "wanted", present & Mux(self.moving, self.accepted & astray, -1))

    def _walk(self, m: Module, room: Value, drained: Value) -> _Cursor:
        config, op, wanted = self._config, self.command.payload, self._wanted(m)
        pending, part, step = Signal.like(wanted), Signal(2), Signal()
        head, offset, heads = Signal(range(config.head_words)), Signal(32), Signal.like(op.kv_heads)
        rest = Signal.like(wanted, name="rest")  # those pending but the first

        def await_nodes(nodes: Value) -> None:
            m.d.sync += [pending.eq(nodes), rest.eq(nodes & nodes - 1)]

        node = Signal(range(config.tokens))
        for index in reversed(range(config.tokens)):
            with m.If(pending[index]):
                m.d.comb += node.eq(index)

        last_head = registered(m, "last_head", heads == op.kv_heads)
        head_end = step & ~rest.any() & (part == Part.SCALES.value)
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [head.eq(0), offset.eq(op.offset), heads.eq(0)]
                with m.If(self.command.valid & wanted.any()):
                    m.next = "head"
                with m.Elif(self.command.valid):
                    m.next = "done"
            with m.State("head"), m.If((heads < self.supplied) | self.supplied.all()):
                first = Mux(~self.moving & op["values"], Part.VALUES.value, Part.KEYS.value)
                m.d.sync += [heads.eq(heads + 1), part.eq(first)]
                await_nodes(wanted)
                m.next = "nodes"
            with m.State("nodes"), m.If(room):
                m.d.comb += step.eq(1)
                await_nodes(Mux(rest.any(), rest, wanted))
                with m.If(head_end):
                    m.d.sync += offset.eq(offset + head_bytes(self.geometry))
                    m.d.sync += head.eq(head + self.geometry.words + 1)
                    m.next = "head"
                    with m.If(last_head):
                        m.next = "drain"
                with m.Elif(~rest.any()):
                    both = self.moving & (part == Part.KEYS.value)
                    m.d.sync += part.eq(Mux(both, Part.VALUES.value, Part.SCALES.value))
            with m.State("drain"), m.If(drained):
                m.next = "done"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return _Cursor(step, head_end & last_head, node, rest.any(), part, head, offset)

    def _locate(self, m: Module, cursor: _Cursor) -> dict[str, Timed]:
        """The fields of a `piece`. Twin of `Cache._addresses` in golden/cache.py."""
        op, shape, s = self.command.payload, self.geometry, Stage(m, 0)
        index, part = s.wire("node", cursor.node), s.wire("part", cursor.part)
        head, offset = s.wire("head", cursor.head), s.wire("offset", cursor.offset)
        more = s.wire("more_nodes", cursor.more_nodes & ~self.moving)

        s = s.next()
        node, depth_bits = records.node_at(m, self.batch, s[index]), len(cursor.node)
        roots = Array([*(x.root for x in self.batch.nodes[1:]), 1])
        continues = s.register("continues", s[more] & ~roots[s[index]] & self._dense(s[part]))
        pitch = s.register("pitch", pitch_of(shape, s[part]))

        s = s.next()
        slot = s.register("slot", Mux(self.moving, node.position, node.slot))
        distance = s.register("distance", (node.slot - node.position)[:depth_bits])
        origin = s.register("origin", (node.cache + s[offset])[:32])

        s = s.next()
        segment = s.register("segment", (s[slot][ROW_BITS:] * op.stride)[:32])
        row = s.register("row", s[slot][:ROW_BITS] * s[pitch])
        gap = s.register("gap", s[distance] * s[pitch])
        joined = s.register("joined", s[continues] & ~s[slot][:ROW_BITS].all())

        s = s.next()
        start = s.register("start", (s[origin] + s[segment])[:32])
        within = s.register("within", s[row] + offset_of(shape, s[part]))

        s = s.next()
        target = s.register("target", (s[start] + s[within])[:32])
        s = s.next()
        source = s.register("source", (s[target] + s[gap])[:32])
        return {
            "part": part,
            "node": index,
            "head": head,
            "source": source,
            "target": target,
            "joined": joined,
        }

    def _dense(self, part: Value) -> Value:
        """Whether one node's piece ends where the next one's starts."""
        keys, values = (
            4 * x.words == x.pitch for x in (self.geometry["keys"], self.geometry["values"])
        )
        # A wide write covers a pair of scales, and masks the other one.
        return by_part(part, keys, values, int(self._config.write_words > 1))
