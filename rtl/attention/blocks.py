"""The first stage of ATTEND: which rows to fetch, well ahead of the lanes."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import SEGMENT, Config
from ...spec.isa import Attend
from ..bus.ports import span
from ..lib import records
from ..lib.pipeline import Stage, Timed, registered, shared
from .geometry import ROW_BITS, Part, divide_up, geometry, head_bytes, offset_of, pitch_of
from .records import block

# The order in which the lanes need them.
_PARTS = (Part.SCALES, Part.KEYS, Part.VALUES)


def first_visible(m: Module, position: Value, window: Value) -> Value:
    """The first position that a query sees. A window of 0 wraps round to the longest."""
    reach = registered(m, "reach", (window - 1)[: len(window)])
    first = shared(m, "first", position - reach)
    return Mux(first < 0, 0, first[: len(position)])


def ends_walk(config: Config, op: data.View, segment: Value, slot: Value) -> Value:
    """Whether a segment is the last to be taken, of those up to this slot's."""
    top = slot[ROW_BITS:]
    return segment == (Mux(op.within.any(), top.any(), top) if config.value_pages else top)


class BlockFetcher(wiring.Component):
    """Steps through every sequence, KV head and segment, and asks for each block once.

    Rows before the root's window or past the last slot are never fetched. A block is passed on
    once the head buffer has been `supplied` with its queries. `command` ends with the last.
    To skip pages, it takes the first segment, and then the others from the last one down.
    """

    command: stream.Interface
    geometry: data.View
    batch: data.View
    supplied: Signal
    spans: list[stream.Interface]  # by `Part`
    blocks: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(records.command(Attend)),
                "geometry": In(geometry(config)),
                "batch": In(records.batch(config)),
                "supplied": In(records.SUPPLY),
                "spans": Out(stream.Signature(span(17))).array(len(_PARTS)),
                "blocks": Out(stream.Signature(block(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, op, out = self._config, self.command.payload, self.blocks.payload
        index = Signal(range(config.tokens + 1))
        node = records.node_at(m, self.batch, index)
        first, last = Signal.like(node.slot), Signal.like(node.slot)  # the slots that are seen
        first_of_node = first_visible(m, node.start, op.window)
        segment, part = Signal.like(last[ROW_BITS:]), Signal(2)
        head_address, address = Signal(32, reset_less=True), Signal(32, reset_less=True)
        heads_left, last_query = Signal.like(op.kv_heads), Signal(records.SUPPLY)
        skip, beats = self._locate(m, first, last, segment, part, address)
        wait = Signal(range(beats.time + 1))
        following = self._follow(m, last, segment, address)

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [out.root.eq(0), index.eq(0)]
                with m.If(self.command.valid):
                    m.next = "look at a node"
            with m.State("look at a node"):
                m.next = "find the sequence's end"
            with m.State("find the sequence's end"):
                with m.If((index == self.batch.count) | node.root & (index != out.root)):
                    m.d.sync += [heads_left.eq(op.kv_heads), last_query.eq(-1), segment.eq(0)]
                    m.d.sync += out.first_head.eq(1)
                    m.next = "skip to the window"
                with m.Else():
                    m.d.sync += [first.eq(first_of_node), last.eq(node.slot), out.end.eq(index)]
                    m.d.sync += [head_address.eq(node.cache + op.offset), index.eq(index + 1)]
                    m.next = "look at a node"
            with m.State("skip to the window"):
                with m.If(segment == first[ROW_BITS:]):
                    m.next = "head"
                with m.Else():
                    m.d.sync += [segment.eq(segment + 1), head_address.eq(head_address + op.stride)]
            with m.State("head"):
                m.d.sync += [segment.eq(first[ROW_BITS:]), address.eq(head_address)]
                m.d.sync += head_address.eq(head_address + head_bytes(self.geometry))
                m.d.sync += [heads_left.eq(heads_left - 1), last_query.eq(last_query + op.group)]
                m.next = f"locate {_PARTS[0].name}"
            after = [*(f"locate {x.name}" for x in _PARTS[1:]), "wait for queries"]
            for each, then in zip(_PARTS, after, strict=True):
                with m.State(f"locate {each.name}"):
                    m.d.sync += [part.eq(each.value), wait.eq(wait + 1)]
                    with m.If(wait == beats.time):
                        m.next = f"fetch {each.name}"
                with m.State(f"fetch {each.name}"):
                    extent = out[each.name.lower()]
                    m.d.comb += self.spans[each.value].valid.eq(1)
                    m.d.sync += [wait.eq(0), extent.skip.eq(skip), extent.beats.eq(beats.value)]
                    with m.If(self.spans[each.value].ready):
                        m.next = then
            with m.State("wait for queries"), m.If(last_query < self.supplied):
                m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.blocks.valid.eq(1)
                with m.If(self.blocks.ready):
                    m.next = "next"
            with m.State("next"):
                m.d.sync += Cat(segment, address).eq(following)
                with m.If(~out.last_segment):
                    m.next = f"locate {_PARTS[0].name}"
                with m.Elif(heads_left.any()):
                    m.d.sync += out.first_head.eq(0)
                    m.next = "head"
                with m.Elif(index != self.batch.count):
                    m.d.sync += out.root.eq(index)
                    m.next = "look at a node"
                with m.Else():
                    m.d.comb += self.command.ready.eq(1)
                    m.next = "idle"
        return m

    def _follow(self, m: Module, last: Value, segment: Value, address: Value) -> Value:
        """The next segment, and above it its address."""
        stride, step = self.command.payload.stride, Const(1)
        if self._config.value_pages:
            paging, top = self.command.payload.within.any(), last[ROW_BITS:]
            step = Mux(paging, Mux(segment.any(), -1, top), 1)
            step = registered(m, "step", step[: len(top) + 1].as_signed())
            stride = registered(m, "leap", (step * stride)[:32])
        return Cat((segment + step)[: len(segment)], address + stride)

    def _locate(
        self, m: Module, first: Value, last: Value, segment: Value, part: Value, address: Value
    ) -> tuple[Value, Timed]:
        """The span of one part of the block. Returns its extent."""
        out, port_bytes, s = self.blocks.payload, self._config.port_bytes, Stage(m, 0)
        beat_bits, is_last = exact_log2(port_bytes), last[ROW_BITS:] == segment
        top = s.register("top", Mux(first[ROW_BITS:] == segment, first[:ROW_BITS], 0))
        bottom = s.register("bottom", Mux(is_last, last[:ROW_BITS], SEGMENT - 1))
        pitch = s.register("pitch", pitch_of(self.geometry, part))
        origin = s.register("origin", (address + offset_of(self.geometry, part))[:32])
        m.d.sync += [
            out.first.eq(segment.shift_left(ROW_BITS) | top.value),
            out.last_row.eq(bottom.value - top.value),
            out.last_segment.eq(ends_walk(self._config, self.command.payload, segment, last)),
        ]

        s = s.next()
        start = s.register("start", s[top] * s[pitch])
        final = s.register("final", s[bottom] * s[pitch])

        s = s.next()
        stop = s.register("stop", divide_up(s[final] + pitch.value, port_bytes))
        begin = s.register("begin", (origin.value + s[start])[:32])

        s = s.next()
        beats = s.register("beats", (s[stop] - start.value[beat_bits:]).as_unsigned())
        for spans in self.spans:
            m.d.comb += [
                spans.payload.address.eq(begin.value),
                spans.payload.length.eq(beats.value),
            ]
        return start.value[:beat_bits], beats
