"""Readers turn spans of memory into bursts, and hold credit for every beat that they ask for."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.buffers import Queue, fired
from ..lib.pipeline import shared
from .ports import Bus, ReadPort, read_port, span


class Fetcher(wiring.Component):
    """Asks for spans of beats on behalf of a buffer of `capacity` beats.

    Bursts end on multiples of the burst size, so none crosses a 4 KiB boundary. The buffer
    reports on `freed` how many beats it gives back in each cycle. They are `returning`
    for a cycle, and then `credit` again.
    """

    spans: stream.Interface
    request: stream.Interface
    freed: Signal

    def __init__(self, config: Bus, capacity: int, length_bits: int) -> None:
        assert capacity >= config.burst_beats
        self._config = config
        self.credit = Signal(range(capacity + 1), init=capacity)
        self.returning = Signal(range(capacity + 1))
        self.sized = Signal()  # the next burst's size is known
        super().__init__(
            {
                "spans": In(stream.Signature(span(length_bits))),
                "request": read_port(config).members["request"],
                "freed": In(range(capacity + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shift, burst = exact_log2(self._config.port_bytes), self._config.burst_beats
        beat = Signal(32 - shift, reset_less=True)
        left = Signal.like(self.spans.payload.length)
        beats = self.request.payload.beats
        credit = self.credit
        m.d.comb += self.request.payload.address.eq(Cat(Const(0, shift), beat))
        m.d.sync += [
            self.returning.eq(self.freed),
            credit.eq(credit + self.returning - Mux(fired(self.request), beats, 0)),
        ]

        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.spans.ready.eq(1)
                m.d.sync += [
                    beat.eq(self.spans.payload.address[shift:]),
                    left.eq(self.spans.payload.length),
                ]
                with m.If(self.spans.valid):
                    m.next = "size"
            with m.State("size"):
                to_boundary = (burst - beat[: exact_log2(burst)])[: len(beats)]
                m.d.sync += beats.eq(Mux(left < to_boundary, left, to_boundary))
                with m.If(left == 0):
                    m.next = "idle"
                with m.Else():
                    m.next = "request"
            with m.State("request"):
                m.d.comb += self.sized.eq(1)
                m.d.sync += self.request.valid.eq(credit >= beats)
                with m.If(fired(self.request)):
                    m.d.sync += [
                        self.request.valid.eq(0),
                        beat.eq(beat + beats),
                        left.eq(left - beats),
                    ]
                    m.next = "size"
        return m


class BeatReader(wiring.Component):
    """Streams spans of beats, reading up to `depth` beats ahead of its consumer."""

    spans: stream.Interface
    read: ReadPort
    o: stream.Interface

    def __init__(self, config: Bus, depth: int, length_bits: int, uram: bool = False) -> None:
        self.fetcher = Fetcher(config, depth, length_bits)
        self.queue = Queue(8 * config.port_bytes, depth, uram=uram)
        super().__init__(
            {
                "spans": In(stream.Signature(span(length_bits))),
                "read": Out(read_port(config)),
                "o": Out(stream.Signature(8 * config.port_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fetcher = fetcher = self.fetcher
        m.submodules.queue = queue = self.queue
        wiring.connect(m, wiring.flipped(self.spans), fetcher.spans)
        wiring.connect(m, fetcher.request, wiring.flipped(self.read.request))
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        m.d.comb += [
            self.read.response.ready.eq(1),
            queue.i.valid.eq(self.read.response.valid),
            queue.i.payload.eq(self.read.response.payload.beat),
            fetcher.freed.eq(fired(self.o)),
        ]
        return m


class WordReader(wiring.Component):
    """Streams spans of 32-bit words, one a cycle, from any word address. No span may be empty.

    With more `words`, it streams aligned groups of them, and a span's length
    counts groups.
    """

    spans: stream.Interface
    read: ReadPort
    o: stream.Interface

    def __init__(self, config: Bus, depth: int, length_bits: int, words: int = 1) -> None:
        self._port_bytes, self._item_bytes = config.port_bytes, 4 * words
        beats_an_item = max(self._item_bytes // config.port_bytes, 2)
        self._beats = BeatReader(config, depth, length_bits + exact_log2(beats_an_item))
        super().__init__(
            {
                "spans": In(stream.Signature(span(length_bits))),
                "read": Out(read_port(config)),
                "o": Out(stream.Signature(32 * words)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.beats = beats = self._beats
        wiring.connect(m, beats.read, wiring.flipped(self.read))
        m.d.comb += beats.spans.payload.address.eq(self.spans.payload.address)
        advance = shared(m, "advance", self.o.ready | ~self.o.valid)
        if self._port_bytes <= self._item_bytes:
            self._join_beats(m, advance)
        else:
            self._split_beats(m, advance)
        return m

    def _join_beats(self, m: Module, advance: Value) -> None:
        beats, parts = self._beats, self._item_bytes // self._port_bytes
        part = Signal(range(parts))
        m.d.comb += [
            beats.spans.payload.length.eq(self.spans.payload.length * parts),
            beats.spans.valid.eq(self.spans.valid),
            self.spans.ready.eq(beats.spans.ready),
            beats.o.ready.eq(advance),
        ]
        with m.If(advance):
            m.d.sync += self.o.valid.eq(beats.o.valid & (part == parts - 1))
        with m.If(fired(beats.o)):
            shifted = Cat(self.o.payload, beats.o.payload)[-len(self.o.payload) :]
            m.d.sync += [self.o.payload.eq(shifted), part.eq(part + 1)]

    def _split_beats(self, m: Module, advance: Value) -> None:
        beats, words = self._beats, self._port_bytes // self._item_bytes
        shift, wanted = exact_log2(words), self.spans.payload
        first = wanted.address[exact_log2(self._item_bytes) :][:shift]
        layout = data.StructLayout({"first": shift, "length": len(wanted.length)})
        m.submodules.pending = pending = Queue(layout, 16)
        m.d.comb += [
            beats.spans.payload.length.eq((first + (words - 1) + wanted.length)[shift:]),
            beats.spans.valid.eq(self.spans.valid & pending.i.ready),
            self.spans.ready.eq(beats.spans.ready & pending.i.ready),
            pending.i.valid.eq(fired(self.spans)),
            pending.i.payload.first.eq(first),
            pending.i.payload.length.eq(wanted.length),
        ]

        word, left = Signal(shift), Signal.like(wanted.length)
        active, last = Signal(), Signal()
        # A word that `o` cannot take waits in `spare`, so that `o.ready` stays out of the queue.
        spare, spare_full = Signal(8 * self._item_bytes, reset_less=True), Signal()
        take = shared(m, "take", active & beats.o.valid & ~spare_full)
        offered = shared(
            m, "offered", Mux(spare_full, spare, beats.o.payload.word_select(word, len(spare)))
        )
        m.d.comb += [pending.o.ready.eq(~active), beats.o.ready.eq(take & (last | word.all()))]
        m.d.sync += [spare.eq(offered), spare_full.eq((spare_full | take) & ~advance)]
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(spare_full | take), self.o.payload.eq(offered)]
        with m.If(~active):
            m.d.sync += [
                active.eq(pending.o.valid),
                word.eq(pending.o.payload.first),
                left.eq(pending.o.payload.length),
                last.eq(pending.o.payload.length == 1),
            ]
        with m.Elif(take):
            m.d.sync += [active.eq(~last), word.eq(word + 1), left.eq(left - 1), last.eq(left == 2)]
