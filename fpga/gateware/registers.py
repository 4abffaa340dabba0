"""The board's own registers, and the way through to the core's."""

import struct

from amaranth import Array, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..protocol import MAGIC, NAME_BYTES, VERSION, Crossing, Register
from .dram_chip import MemoryShape
from .ports import LevellingPort, RegisterPort, levelling_port, register_port


class BoardRegisters(wiring.Component):
    """Answers the addresses of `Register`, and passes lower ones on to `core`.

    The pulses of `framing_error` and `dropped_frame` are counted, modulo 65,536.
    """

    bus: RegisterPort
    core: RegisterPort
    levelling: LevellingPort
    interrupt: Signal
    memory_ready: Signal
    framing_error: Signal
    dropped_frame: Signal
    newest: Signal

    def __init__(self, name: str, memory: MemoryShape, clock_mhz: float) -> None:
        words = struct.iter_unpack("<I", name.encode()[:NAME_BYTES].ljust(NAME_BYTES, b"\0"))
        self._constants = {
            Register.MAGIC: MAGIC,
            Register.VERSION: VERSION,
            Register.MEMORY_BYTES: memory.bytes,
            Register.CLOCK_KHZ: round(1000 * clock_mhz),
            Register.LANES: memory.lanes,
            Register.VIRTUAL: int(memory.simulated),
            Register.DELAYS: memory.delays,
            Register.BITSLIPS: memory.bitslips,
            Register.CROSSINGS: 1 << Crossing.BITS * memory.crossed,
            **{Register.NAME + 4 * index: word for index, (word,) in enumerate(words)},
        }
        super().__init__(
            {
                "bus": In(register_port()),
                "core": Out(register_port()),
                "levelling": Out(levelling_port(memory.lanes)),
                "interrupt": In(1),
                "memory_ready": Out(1),
                "framing_error": In(1),
                "dropped_frame": In(1),
                "newest": In(64),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, core = self.bus, self.core
        own = bus.address[-1]
        starting = Signal()
        m.d.comb += [
            starting.eq(bus.valid & ~bus.done & ~core.valid),
            core.write.eq(bus.write),
            core.address.eq(bus.address),
            core.write_data.eq(bus.write_data),
        ]
        m.d.sync += [
            core.valid.eq(starting & ~own | core.valid & ~core.done),
            bus.done.eq(starting & own | core.done),
            bus.read_data.eq(core.read_data),
            self.levelling.adjust.eq(0),
        ]

        tested_mib = Signal(range(4096))
        m.d.sync += self.memory_ready.eq(tested_mib.any())
        settings = {
            Register.TESTED_MIB: tested_mib,
            Register.LANE_SELECT: self.levelling.select,
            Register.LANE_ADJUST: self.levelling.adjust,
            Register.CROSSING: self.levelling.crossing,
        }
        inputs: dict[int, Value] = {
            Register.INTERRUPT: self.interrupt,
            Register.LANE_BURSTS: self.levelling.bursts,
            Register.NEWEST: self.newest[:32],
            Register.NEWEST + 4: self.newest[32:],
        }
        for address, event in (
            (Register.FRAMING_ERRORS, self.framing_error),
            (Register.DROPPED_FRAMES, self.dropped_frame),
        ):
            inputs[address] = count = Signal(16, name=address.name.lower())
            m.d.sync += count.eq(count + event)
        with m.If(own), m.Switch(bus.address[2:7]):
            for address, value in {**self._constants, **settings, **inputs}.items():
                with m.Case((address - Register.MAGIC) // 4):
                    m.d.sync += bus.read_data.eq(value)
                    if address in settings:
                        with m.If(starting & bus.write):
                            m.d.sync += value.eq(bus.write_data)
        return m


class RegisterArbiter(wiring.Component):
    """Two masters take turns on `o`."""

    masters: list[RegisterPort]
    o: RegisterPort

    def __init__(self) -> None:
        super().__init__({"masters": In(register_port()).array(2), "o": Out(register_port())})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = Signal()
        for index, master in enumerate(self.masters):
            m.d.comb += master.read_data.eq(self.o.read_data)
            with m.If(owner == index):
                m.d.comb += [
                    self.o.valid.eq(master.valid),
                    self.o.write.eq(master.write),
                    self.o.address.eq(master.address),
                    self.o.write_data.eq(master.write_data),
                    master.done.eq(self.o.done),
                ]
        other_waits = Array(master.valid for master in self.masters)[~owner]
        with m.If(other_waits & (self.o.done | ~self.o.valid)):
            m.d.sync += owner.eq(~owner)
        return m
