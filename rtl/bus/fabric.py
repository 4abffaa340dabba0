"""Joins a wide core to its memory channels. spec/channels.py has the map of addresses."""

from collections.abc import Sequence
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.channels import round_bytes, stripe_bytes
from ...spec.config import FAR_START, MAX_OUTSTANDING, Config
from ..lib.buffers import Queue, fired
from ..lib.pipeline import registered
from ..lib.repeat import repeated
from .axi import Axi, axi4
from .channel import Channel
from .ports import weight_ports


class Fabric(wiring.Component):
    """Each engine reads its weights from its own channels. All else comes by `bus`, whose bursts
    go to the engine's channels that hold them, and are answered in order.

    Weights are held to `limit` unless they are far. `halt` and the outputs are as in `AxiMaster`,
    which checks the rest and must be quiet too.
    """

    bus: Axi
    weight_spans: stream.Interface
    weight_beats: list[stream.Interface]
    channels: list[Axi]
    limit: Signal
    halt: Signal
    out_of_range: Signal
    bus_error: Signal
    quiet: Signal
    reading: Signal  # bit n: channel n owes a read

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "bus": In(axi4(config.port_bytes)),
                **{name: x.flip() for name, x in weight_ports(config).items()},
                "channels": Out(axi4(config.axi_bytes)).array(config.channels),
                "limit": In(32),
                "halt": In(1),
                "out_of_range": Out(1),
                "bus_error": Out(1),
                "quiet": Out(1),
                "reading": Out(config.channels),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, each = self._config, self._config.engine_channels
        channels = repeated(m, "channel", Channel(config), config.channels)
        self._groups = [channels[n : n + each] for n in range(0, len(channels), each)]
        halt = registered(m, "halt", self.halt)
        for channel, port in zip(channels, self.channels, strict=True):
            wiring.connect(m, channel.m_axi, wiring.flipped(port))
            m.d.comb += channel.halt.eq(halt)
        m.d.sync += self.bus_error.eq(Cat(x.failed for x in channels).any())
        m.d.sync += self.quiet.eq(Cat(x.quiet for x in channels).all())
        m.d.comb += self.reading.eq(Cat(x.reading for x in channels))
        self._ask_for_weights(m)
        for group, out in zip(self._groups, self.weight_beats, strict=True):
            slices = [x.weights for x in group]
            m.d.comb += [out.valid.eq(_all_valid(slices)), out.payload.eq(_joined(slices))]
            m.d.comb += [x.ready.eq(fired(out)) for x in slices]
        self._read(m)
        self._write(m)
        return m

    def _place(self, address: Value) -> tuple[Value, Value]:
        """The engine whose channels hold a beat, and its address on them."""
        low, high = (exact_log2(x(self._config)) for x in (stripe_bytes, round_bytes))
        return address[low:high], self._on_channel(Cat(address[:low], address[high:]))

    def _on_channel(self, address: Value) -> Value:
        """From an address within one engine's stripes."""
        config = self._config
        return Cat(
            Const(0, exact_log2(config.slice_bytes)), address[exact_log2(config.port_bytes) :]
        )

    def _offer(self, m: Module, name: str, engines: Value, valid: Value, payloads: Any) -> Value:
        """An item for these engines' channels, once all of them can take it. Returns when."""
        ports = [[getattr(x, name) for x in group] for group in self._groups]
        taken = Signal(name=f"{name}_taken")
        ready = Cat(Cat(x.ready for x in group).all() for group in ports)
        m.d.comb += taken.eq(valid & (ready | ~engines).all())
        for chosen, group in zip(engines, ports, strict=True):
            for port, payload in zip(group, payloads, strict=True):
                m.d.comb += [port.valid.eq(taken & chosen), port.payload.eq(payload)]
        return taken

    def _one_hot(self, engine: Value) -> Value:
        return (1 << engine)[: self._config.engines]

    def _ask_for_weights(self, m: Module) -> None:
        config, given = self._config, self.weight_spans
        held, end = Signal.like(given.payload, reset_less=True), Signal(40, reset_less=True)
        beat_bits, stripe_bits = exact_log2(config.port_bytes), exact_log2(config.burst_beats)
        limit = self.limit[exact_log2(round_bytes(config)) :].shift_left(stripe_bits)
        offering, place = Signal(), Cat(self._on_channel(held.address), Const(0, 32))[:32]
        payloads = [Cat(place, held.length)] * config.engine_channels
        taken = self._offer(m, "weight_spans", held.engines, offering, payloads)
        with m.FSM():
            with m.State("idle"):
                m.d.comb += given.ready.eq(1)
                m.d.sync += held.eq(given.payload)
                m.d.sync += end.eq(given.payload.address[beat_bits:] + given.payload.length)
                with m.If(given.valid):
                    m.next = "check"
            with m.State("check"):
                m.d.sync += offering.eq(1)
                m.next = "offer"
                with m.If((end > limit) & (held.address < FAR_START // config.engines)):
                    m.d.sync += [offering.eq(0), self.out_of_range.eq(1)]
            with m.State("offer"), m.If(taken):
                m.d.sync += offering.eq(0)
                m.next = "idle"

    def _read(self, m: Module) -> None:
        config, bus, count = self._config, self.bus, Signal(range(self._config.burst_beats))
        burst = data.StructLayout({"engine": range(config.engines), "extra_beats": len(count)})
        m.submodules.order = order = Queue(burst, MAX_OUTSTANDING)
        engine, address = self._place(bus.araddr)
        wanted = Cat(Cat(address, Const(0, 32))[:32], bus.arlen + 1)
        taken = self._offer(
            m, "reads", self._one_hot(engine), bus.arvalid, [wanted] * config.engine_channels
        )
        m.d.comb += [bus.arready.eq(taken), order.i.valid.eq(taken)]
        m.d.comb += order.i.payload.eq(Cat(engine, bus.arlen))

        oldest = order.o.payload
        step = self._take(m, "answers", oldest.engine, order.o.valid)
        last = count == oldest.extra_beats
        beats = Array(_joined([x.answers for x in group]) for group in self._groups)
        m.d.comb += order.o.ready.eq(step & last)
        m.d.sync += [bus.rvalid.eq(step), bus.rlast.eq(last), bus.rdata.eq(beats[oldest.engine])]
        with m.If(step):
            m.d.sync += count.eq(Mux(last, 0, count + 1))

    def _take(self, m: Module, name: str, engine: Value, wanted: Value) -> Value:
        """An item from each of an engine's channels, once all of them have one. Returns when."""
        taken = []
        for index, group in enumerate(self._groups):
            ports, step = [getattr(x, name) for x in group], Signal(name=f"{name}_{index}_taken")
            m.d.comb += step.eq(wanted & (engine == index) & _all_valid(ports))
            m.d.comb += [x.ready.eq(step) for x in ports]
            taken.append(step)
        return Cat(taken).any()

    def _write(self, m: Module) -> None:
        config, bus = self._config, self.bus
        engine, address = self._place(bus.awaddr)
        fields = {"address": 32, "extra_beats": range(config.burst_beats)}
        burst = data.StructLayout({**fields, "engines": config.engines})
        m.submodules.unsent = unsent = Queue(burst, MAX_OUTSTANDING)
        m.submodules.unanswered = unanswered = Queue(range(max(config.engines, 2)), MAX_OUTSTANDING)
        m.d.comb += [
            bus.awready.eq(1),  # the master has no more under way than the queues hold
            *(x.i.valid.eq(bus.awvalid) for x in (unsent, unanswered)),
            unsent.i.payload.address.eq(address),
            unsent.i.payload.extra_beats.eq(bus.awlen),
            unsent.i.payload.engines.eq(self._one_hot(engine)),
            unanswered.i.payload.eq(engine),
        ]
        size, own = config.slice_bytes, unsent.o.payload
        common = Cat(bus.wlast, own.address, own.extra_beats)
        slices = [
            Cat(bus.wdata.word_select(n, 8 * size), bus.wstrb.word_select(n, size), common)
            for n in range(config.engine_channels)
        ]
        taken = self._offer(m, "writes", own.engines, bus.wvalid & unsent.o.valid, slices)
        m.d.comb += [bus.wready.eq(taken), unsent.o.ready.eq(taken & bus.wlast)]
        answered = self._take(m, "written", unanswered.o.payload, unanswered.o.valid)
        m.d.comb += unanswered.o.ready.eq(answered)
        m.d.sync += bus.bvalid.eq(answered)


def _all_valid(slices: Sequence[stream.Interface]) -> Value:
    return Cat(x.valid for x in slices).all()


def _joined(slices: Sequence[stream.Interface]) -> Value:
    return Cat(x.payload for x in slices)
