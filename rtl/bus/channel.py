"""One memory channel of a wide core."""

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import MAX_OUTSTANDING, Config
from ..lib.buffers import Queue, RamSize, count, fired
from .arbiter import ReadArbiter
from .axi import Axi, axi4, drive_constants
from .ports import WEIGHT_LENGTH_BITS, ReadPort, SideBus, span
from .readers import BeatReader

BURST_LENGTH_BITS = 5


def weight_queue(config: Config) -> RamSize:
    return RamSize(8 * config.slice_bytes, config.prefetch_beats, config.uram, config.channels)


def answer_queue(config: Config) -> RamSize:
    """With those of the other engines, it covers a read's latency."""
    bursts = max(2, 8 // config.engines)
    return RamSize(8 * config.slice_bytes, bursts * config.burst_beats, copies=config.channels)


def written_slice(config: Config) -> data.StructLayout:
    """`address` and `extra_beats` are its burst's, and count with the `last`."""
    beat = {"data": 8 * config.slice_bytes, "strobe": config.slice_bytes, "last": 1}
    return data.StructLayout({**beat, "address": 32, "extra_beats": range(config.burst_beats)})


class Channel(wiring.Component):
    """It holds a slice of each beat of one engine's stripes. Addresses are the channel's own.

    It reads `weight_spans` far ahead into `weights`, and `reads` more urgently into `answers`.
    It takes every beat that the memory offers, so a slow channel holds up no other. Each burst
    of `writes` ends as an item of `written`. Under `halt` it asks for no more weights.
    """

    weight_spans: stream.Interface
    weights: stream.Interface
    reads: stream.Interface
    answers: stream.Interface
    writes: stream.Interface
    written: stream.Interface
    halt: Signal
    quiet: Signal
    reading: Signal
    failed: Signal
    m_axi: Axi

    def __init__(self, config: Config) -> None:
        self._config, self._parts = config, config.slice_bytes // config.axi_bytes
        super().__init__(
            {
                "weight_spans": In(stream.Signature(span(WEIGHT_LENGTH_BITS))),
                "weights": Out(stream.Signature(8 * config.slice_bytes)),
                "reads": In(stream.Signature(span(BURST_LENGTH_BITS))),
                "answers": Out(stream.Signature(8 * config.slice_bytes)),
                "writes": In(stream.Signature(written_slice(config))),
                "written": Out(stream.Signature(0)),
                "halt": In(1),
                "quiet": Out(1),
                "reading": Out(1),
                "failed": Out(1),
                "m_axi": Out(axi4(config.axi_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus = self._config, self.m_axi
        side = SideBus(config.slice_bytes, config.burst_beats, config.channel_bursts)
        m.submodules.arbiter = arbiter = ReadArbiter(side, 2)
        for name, size, spans, out, client in (
            ("answers", answer_queue(config), self.reads, self.answers, arbiter.clients[0]),
            ("weights", weight_queue(config), self.weight_spans, self.weights, arbiter.clients[1]),
        ):
            reader = BeatReader(side, size.depth, len(spans.payload.length), size.uram)
            m.submodules[name], m.submodules[f"{name}_spans"] = (
                reader,
                (waiting := Queue(spans.payload.shape(), 4)),
            )
            wiring.connect(m, wiring.flipped(spans), waiting.i)
            wiring.connect(m, waiting.o, reader.spans)
            wiring.connect(m, reader.read, client)
            wiring.connect(m, reader.o, wiring.flipped(out))
        with m.If(self.halt):
            m.d.comb += arbiter.clients[1].request.valid.eq(0)

        drive_constants(m, bus)
        m.d.comb += [bus.rready.eq(1), bus.bready.eq(1)]
        m.d.sync += self.failed.eq(bus.rvalid & bus.rresp[1] | bus.bvalid & bus.bresp[1])
        m.d.sync += self.quiet.eq(self.halt & (arbiter.outstanding == 0) & ~arbiter.owners.i.valid)
        m.d.sync += self.reading.eq(arbiter.outstanding.any())
        self._read(m, arbiter.read)
        self._write(m)
        return m

    def _length(self, extra_beats: Value) -> Value:
        return Cat(Const(self._parts - 1, exact_log2(self._parts)), extra_beats)

    def _read(self, m: Module, port: ReadPort) -> None:
        bus, request, response = self.m_axi, port.request, port.response
        m.d.comb += request.ready.eq(~bus.arvalid)
        with m.If(~bus.arvalid):
            m.d.sync += [bus.arvalid.eq(request.valid), bus.araddr.eq(request.payload.address)]
            m.d.sync += bus.arlen.eq(self._length((request.payload.beats - 1)[:BURST_LENGTH_BITS]))
        with m.Elif(bus.arready):
            m.d.sync += bus.arvalid.eq(0)

        part, beat = Signal(range(self._parts)), response.payload.beat
        m.d.sync += [
            response.valid.eq(bus.rvalid & part.all()),
            response.payload.last.eq(bus.rlast),
        ]
        with m.If(bus.rvalid):
            m.d.sync += [part.eq(part + 1), beat.eq(Cat(beat[len(bus.rdata) :], bus.rdata))]

    def _write(self, m: Module) -> None:
        """A burst is announced once all its beats are here, so that it holds up no read."""
        bus, given, config = self.m_axi, self.writes.payload, self._config
        beat, burst = (
            data.StructLayout({x: given.shape().members[x] for x in names})
            for names in (("data", "strobe", "last"), ("address", "extra_beats"))
        )
        m.submodules.beats = beats = Queue(beat, 2 * config.burst_beats)
        m.submodules.bursts = bursts = Queue(burst, MAX_OUTSTANDING)
        m.d.sync += self.writes.ready.eq(beats.stored < beats.depth - 1)
        m.d.comb += [
            beats.i.valid.eq(fired(self.writes)),
            bursts.i.valid.eq(fired(self.writes) & given.last),
            Cat(beats.i.payload, bursts.i.payload).eq(given),
            bus.awvalid.eq(bursts.o.valid),
            bus.awaddr.eq(bursts.o.payload.address),
            bus.awlen.eq(self._length(bursts.o.payload.extra_beats)),
            bursts.o.ready.eq(bus.awready),
        ]
        part, head = Signal(range(self._parts)), beats.o.payload
        m.d.comb += [
            bus.wvalid.eq(beats.o.valid),
            bus.wdata.eq(head.data.word_select(part, len(bus.wdata))),
            bus.wstrb.eq(head.strobe.word_select(part, len(bus.wstrb))),
            bus.wlast.eq(head.last & part.all()),
            beats.o.ready.eq(bus.wready & part.all()),
        ]
        m.d.sync += part.eq(part + (bus.wvalid & bus.wready))

        answered = Signal(range(MAX_OUTSTANDING + 1))
        count(m, answered, bus.bvalid, fired(self.written))
        m.d.comb += self.written.valid.eq(answered.any())
