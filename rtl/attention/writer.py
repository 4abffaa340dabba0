"""The second stage of STORE and COMMIT: fetching each piece, and writing it to the cache."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ..bus.ports import Bus, ReadPort, read_port, write_item
from ..bus.readers import WordReader
from ..lib.buffers import Queue, fired
from ..lib.pipeline import registered
from .geometry import Part, by_part, divide_up, geometry, to_nibbles, word_counts
from .heads import head_request, word_group
from .planner import piece

# Pieces between the request for their words and their writing: enough to cover a read's latency.
_PIECES_IN_FLIGHT = 16


class _Size(NamedTuple):
    groups: Value  # of `write_words` words, in the cache
    narrowed: Value  # each comes from two of the head buffer's


class CacheWriter(wiring.Component):
    """Moves `write_words` words a cycle: from the head buffer, or if `moving` from the cache."""

    moving: Signal
    storing_values: Signal
    geometry: data.View
    pieces: stream.Interface
    request: stream.Interface
    heads: stream.Interface
    read: ReadPort
    write: stream.Interface
    idle: Signal

    def __init__(self, config: Config, bus: Bus) -> None:
        self._bus = bus
        self._config, self._width = config, config.write_words
        super().__init__(
            {
                "moving": In(1),
                "storing_values": In(1),
                "geometry": In(geometry(config)),
                "pieces": In(stream.Signature(piece(config))),
                "request": Out(stream.Signature(head_request(config))),
                "heads": In(word_group(config)),
                "read": Out(read_port(bus)),
                "write": Out(stream.Signature(write_item(config.write_words))),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, length_bits = self._bus, len(self.request.payload.groups)
        depth = 2 * bus.burst_beats
        m.submodules.reader = reader = WordReader(bus, depth, length_bits, words=self._width)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        asked = self._ask(m, reader.spans)
        m.submodules.out = out = Queue(self.write.payload.shape(), 2)
        wiring.connect(m, out.o, wiring.flipped(self.write))
        self._copy(m, asked.o, reader.o, out.i)
        busy = Cat(x.stored.any() | x.o.valid for x in (asked, out)).any()
        m.d.comb += self.idle.eq(~busy)
        return m

    def _size(self, m: Module, part: Value) -> _Size:
        keys, values = self.geometry["keys"], self.geometry["values"]
        key, value = (
            registered(m, "groups", divide_up(x.words, self._width)) for x in (keys, values)
        )
        # COMMIT moves both scales of a pair.
        scales = 1 + self.moving if self._width == 1 else 1
        narrowed = ~self.moving & by_part(part, keys.narrow, values.narrow, 0)
        return _Size(by_part(part, key, value, scales), narrowed)

    def _ask(self, m: Module, spans: stream.Interface) -> Queue:
        """Ask for each piece's words, and queue what the writing needs to know of it."""
        given, wanted = self.pieces.payload, self.request.payload
        size, is_scale = self._size(m, given.part), given.part == Part.SCALES.value
        pair_bits = max(exact_log2(self._width) - 1, 0)
        layout = {"part": 2, "target": 32, "joined": 1, "pair": pair_bits, "narrowed": 1}
        layout["groups"] = word_counts(self._config).stop.bit_length() + 1
        m.submodules.asked = asked = Queue(data.StructLayout(layout), _PIECES_IN_FLIGHT)
        offered, noted = self.pieces.valid & asked.i.ready, asked.i.payload
        m.d.comb += [
            spans.valid.eq(offered & self.moving),
            spans.payload.address.eq(given.source),
            spans.payload.length.eq(size.groups),
            self.request.valid.eq(offered & ~self.moving),
            wanted.node.eq(given.node),
            wanted.address.eq(given.head + ~is_scale),
            wanted.words.eq(Mux(is_scale, 1, self.geometry.words)),
            wanted.groups.eq(size.groups << size.narrowed),
            self.pieces.ready.eq(asked.i.ready & Mux(self.moving, spans.ready, self.request.ready)),
            asked.i.valid.eq(fired(self.pieces)),
            *(noted[name].eq(given[name]) for name in ("part", "target", "joined")),
            noted.pair.eq(given.source[3:]),
            noted.narrowed.eq(size.narrowed),
            noted.groups.eq(size.groups),
        ]
        return asked

    def _copy(
        self, m: Module, pieces: stream.Interface, moved: stream.Interface, out: stream.Interface
    ) -> None:
        current, count, second_half = pieces.payload, Signal.like(pieces.payload.groups), Signal()
        arrived = pieces.valid & Mux(self.moving, moved.valid, self.heads.valid)
        last = count + 1 == current.groups
        m.d.comb += [
            moved.ready.eq(pieces.valid & out.ready),
            self.heads.ready.eq(pieces.valid & out.ready),
            out.valid.eq(arrived & (second_half | ~current.narrowed)),
            pieces.ready.eq(fired(out) & last),
            out.payload.last.eq(last & ~current.joined),
        ]
        nibbles = to_nibbles(self.heads.payload)
        first_half = Signal(len(nibbles), reset_less=True)
        with m.If(arrived & out.ready):
            m.d.sync += [second_half.eq(current.narrowed & ~second_half), first_half.eq(nibbles)]
        with m.If(fired(out)):
            m.d.sync += count.eq(Mux(last, 0, count + 1))

        stored = Mux(current.narrowed, Cat(first_half, nibbles), self.heads.payload)
        address = current.target + count * (4 * self._width)
        m.d.comb += out.payload.word.eq(Mux(self.moving, moved.payload, stored))
        is_scale = current.part == Part.SCALES.value
        if self._width == 1:
            second_of_pair = is_scale & self.storing_values
            m.d.comb += out.payload.address.eq(address | second_of_pair << 2)
        else:
            m.d.comb += out.payload.address.eq(address | 4 * (self._width - 1))
            m.d.comb += out.payload.mask.eq(Mux(last, self._tail(m, current.part), -1))
            with m.If(is_scale):
                self._place_scales(m, current, moved.payload, out.payload)

    def _tail(self, m: Module, part: Value) -> Value:
        """The words of a row's last group."""
        bits = exact_log2(self._width)
        keys, values = (
            registered(m, "tail", Cat((x.words - 1)[:bits] >= k for k in range(self._width)))
            for x in (self.geometry["keys"], self.geometry["values"])
        )
        return by_part(part, keys, values, 0)

    def _place_scales(self, m: Module, current: data.View, moved: Value, item: data.View) -> None:
        """A pair of scales is part of a group. STORE writes one of the two."""
        pair = Mux(
            self.moving, moved.word_select(current.pair, 64), self.heads.payload[:32].replicate(2)
        )
        chosen = Mux(self.moving, Const(0b11), Cat(~self.storing_values, self.storing_values))
        place = current.target[3:][: len(current.pair)]
        m.d.comb += [
            item.address.eq(current.target | 4),
            item.word.eq(pair.replicate(self._width // 2)),
            item.mask.eq(chosen << Cat(0, place)),
        ]
