"""The core with all that any board puts around it, up to the DRAM controller and the wire."""

from dataclasses import dataclass, field
from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...rtl.bus.axi import Axi
from .bridge import Bridge
from .channel import Channel
from .dram_chip import MemoryShape
from .dram_port import DramPort
from .framing import Deframer, Framer
from .ports import (
    DatagramPort,
    LevellingPort,
    MemoryPort,
    NativePort,
    RegisterPort,
    datagram_port,
    levelling_port,
    native_port,
    register_port,
)
from .randomness import Randomness
from .registers import BoardRegisters, RegisterArbiter
from .uart import Uart

_DECERR = 0b11


@dataclass(frozen=True)
class SerialLink:
    """The host is on `rx` and `tx`."""

    cycles_per_bit: float


@dataclass(frozen=True)
class UdpLink:
    """The host is on `received` and `sent`, and `noise` is a free-running oscillator."""

    key: bytes = field(repr=False)


class Accelerator(wiring.Component):
    """`core` has the ports `m_axi`, `s_axil` and `irq`.

    Its registers and the board's can be reached both over the `link` and from `bus`. `talking` is
    high while a request is being received, carried out or answered.
    """

    native: NativePort
    levelling: LevellingPort
    bus: RegisterPort
    irq: Signal
    memory_ready: Signal
    talking: Signal
    rx: Signal
    tx: Signal
    received: DatagramPort
    sent: DatagramPort
    noise: Signal

    def __init__(
        self,
        name: str,
        core: Any,
        memory: MemoryShape,
        clock_mhz: float,
        link: SerialLink | UdpLink | None,
    ) -> None:
        self._core, self._memory, self._link = core, memory, link
        self._name, self._clock_mhz = name, clock_mhz
        members = {
            "native": Out(native_port(memory.word_bytes, memory.bytes // memory.word_bytes)),
            "levelling": Out(levelling_port(memory.lanes)),
            "bus": In(register_port()),
            "irq": Out(1),
            "memory_ready": Out(1),
            "talking": Out(1),
        }
        if isinstance(link, SerialLink):
            members |= {"rx": In(1, init=1), "tx": Out(1, init=1)}
        if isinstance(link, UdpLink):
            members |= {
                "received": In(datagram_port()),
                "sent": Out(datagram_port()),
                "noise": In(1),
            }
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = self._core
        beat_bytes, memory = len(core.m_axi.rdata) // 8, self._memory
        m.submodules.registers = registers = BoardRegisters(self._name, memory, self._clock_mhz)
        m.submodules.dram_port = port = DramPort(2 if self._link else 1, beat_bytes, memory)
        wiring.connect(m, port.native, wiring.flipped(self.native))
        wiring.connect(m, registers.levelling, wiring.flipped(self.levelling))
        _connect_memory(m, core.m_axi, port.masters[-1])
        _connect_control(m, registers.core, core.s_axil)
        m.d.sync += self.irq.eq(core.irq)
        m.d.comb += [registers.interrupt.eq(self.irq), self.memory_ready.eq(registers.memory_ready)]
        if not self._link:
            wiring.connect(m, wiring.flipped(self.bus), registers.bus)
            return m

        m.submodules.bridge = bridge = Bridge(beat_bytes, memory.word_bytes)
        m.submodules.arbiter = arbiter = RegisterArbiter()
        m.d.comb += [bridge.interrupt.eq(self.irq), registers.newest.eq(bridge.newest)]
        wiring.connect(m, bridge.memory, port.masters[0])
        wiring.connect(m, bridge.registers, arbiter.masters[0])
        wiring.connect(m, wiring.flipped(self.bus), arbiter.masters[1])
        wiring.connect(m, arbiter.o, registers.bus)
        if isinstance(self._link, SerialLink):
            self._add_serial(m, self._link, bridge, registers)
        else:
            self._add_udp(m, self._link, bridge, registers)
        return m

    def _add_serial(
        self, m: Module, link: SerialLink, bridge: Bridge, registers: BoardRegisters
    ) -> None:
        m.submodules.uart = uart = Uart(link.cycles_per_bit)
        m.submodules.deframer = deframer = Deframer()
        m.submodules.framer = framer = Framer()
        wiring.connect(m, uart.o, deframer.i)
        wiring.connect(m, deframer.o, bridge.i)
        wiring.connect(m, bridge.o, framer.i)
        wiring.connect(m, framer.o, uart.i)
        m.d.comb += [
            uart.rx.eq(self.rx),
            bridge.seeded.eq(1),  # nobody replays a serial line
            self.tx.eq(uart.tx),
            registers.framing_error.eq(uart.framing_error),
            registers.dropped_frame.eq(deframer.dropped | bridge.dropped),
        ]
        m.d.sync += self.talking.eq(uart.o.valid | ~bridge.idle | uart.i.valid)

    def _add_udp(self, m: Module, link: UdpLink, bridge: Bridge, registers: BoardRegisters) -> None:
        m.submodules.randomness = randomness = Randomness()
        m.submodules.channel = channel = Channel(link.key)
        wiring.connect(m, wiring.flipped(self.received), channel.received)
        wiring.connect(m, channel.requests, bridge.i)
        wiring.connect(m, bridge.o, channel.answers)
        wiring.connect(m, channel.sent, wiring.flipped(self.sent))
        m.d.comb += [randomness.noise.eq(self.noise), channel.random.eq(randomness.byte)]
        m.d.sync += [
            bridge.random.eq(randomness.byte),
            bridge.seeded.eq(randomness.seeded),
            registers.dropped_frame.eq(channel.dropped | bridge.dropped),
            self.talking.eq(self.received.valid | channel.busy | ~bridge.idle),
        ]


def _connect_memory(m: Module, axi: Axi, port: MemoryPort) -> None:
    for prefix, burst in (("ar", port.read), ("aw", port.write)):
        m.d.comb += [
            burst.valid.eq(getattr(axi, f"{prefix}valid")),
            burst.payload.address.eq(getattr(axi, f"{prefix}addr")),
            burst.payload.more_beats.eq(getattr(axi, f"{prefix}len")),
            getattr(axi, f"{prefix}ready").eq(burst.ready),
        ]
    m.d.comb += [
        axi.rvalid.eq(port.read_data.valid),
        axi.rdata.eq(port.read_data.payload.data),
        axi.rlast.eq(port.read_data.payload.last),
        axi.rresp.eq(Mux(port.read_data.payload.error, _DECERR, 0)),
        port.read_data.ready.eq(axi.rready),
        port.write_data.valid.eq(axi.wvalid),
        port.write_data.payload.data.eq(axi.wdata),
        port.write_data.payload.strobe.eq(axi.wstrb),
        axi.wready.eq(port.write_data.ready),
        axi.bvalid.eq(port.write_error.valid),
        axi.bresp.eq(Mux(port.write_error.payload, _DECERR, 0)),
        port.write_error.ready.eq(axi.bready),
    ]


def _connect_control(m: Module, bus: RegisterPort, axi: Axi) -> None:
    under_way = Signal()
    m.d.sync += under_way.eq(bus.valid & ~bus.done)
    starting = bus.valid & ~under_way
    m.d.sync += [
        axi.arvalid.eq(starting & ~bus.write | axi.arvalid & ~axi.arready),
        axi.awvalid.eq(starting & bus.write | axi.awvalid & ~axi.awready),
        axi.wvalid.eq(starting & bus.write | axi.wvalid & ~axi.wready),
    ]
    m.d.comb += [
        axi.araddr.eq(bus.address),
        axi.awaddr.eq(bus.address),
        axi.wdata.eq(bus.write_data),
        axi.wstrb.eq(0b1111),
        axi.rready.eq(1),
        axi.bready.eq(1),
        bus.read_data.eq(axi.rdata),
        bus.done.eq(axi.rvalid | axi.bvalid),
    ]
