"""The AXI4 master: the one place where addresses are checked and leave the core."""

from amaranth import Module, Signal, Value
from amaranth.lib import enum, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import MAX_OUTSTANDING, Config
from ...spec.registers import WINDOW_SHIFT
from ..lib.buffers import count, fired
from .axi import Axi, axi4, drive_constants
from .ports import ReadPort, read_port, write_item
from .writer import BurstGatherer


class BurstStep(enum.Enum, shape=2):
    """Where an address channel is with its next burst."""

    IDLE = 0
    CHECK = 1
    REFUSED = 2  # until the reset
    OFFER = 3


class AxiMaster(wiring.Component):
    """Nothing is read at or above `limit`, and nothing is written outside `writable`..`limit`.

    A burst that would be is dropped, with a pulse on `out_of_range`. Under `halt` no new burst
    starts, but those under way finish: the core may be reset once `quiet` is high.

    An address that has passed its check goes out with `window`, a number of pages, added.

    Write addresses run ahead of their data, one in three cycles, so that several short bursts wait
    for the memory together.
    """

    read: ReadPort
    write: stream.Interface
    m_axi: Axi
    writable: Signal
    limit: Signal
    window: Signal
    halt: Signal
    out_of_range: Signal
    bus_error: Signal
    writing: Signal
    quiet: Signal

    def __init__(self, config: Config, address_bits: int = 32) -> None:
        self._config = config
        self.gatherer = BurstGatherer(config)
        self.read_step, self.write_step = Signal(BurstStep), Signal(BurstStep)
        self.reads_outstanding = Signal(range(MAX_OUTSTANDING + 1))
        self.writes_outstanding = Signal(range(MAX_OUTSTANDING + 1))
        self.unsent = Signal(range(MAX_OUTSTANDING + 1))  # passed their check, and have beats to go
        super().__init__(
            {
                "read": In(read_port(config)),
                "write": In(stream.Signature(write_item(config.bus_words))),
                "m_axi": Out(axi4(config.port_bytes, address_bits)),
                "writable": In(32),
                "limit": In(32),
                "window": In(address_bits - WINDOW_SHIFT),
                "halt": In(1),
                "out_of_range": Out(1),
                "bus_error": Out(1),
                "writing": Out(1),  # some accepted word has not been acknowledged
                "quiet": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, shift = self.m_axi, exact_log2(self._config.port_bytes)
        drive_constants(m, bus)
        m.d.comb += [bus.rready.eq(1), bus.bready.eq(1)]
        m.d.sync += self.bus_error.eq(bus.rvalid & bus.rresp[1] | bus.bvalid & bus.bresp[1])
        m.d.sync += self.out_of_range.eq(0)
        m.d.sync += self.quiet.eq(self.halt & self._read(m, shift) & self._write(m, shift))
        return m

    def _read(self, m: Module, shift: int) -> Value:
        bus, request, response = self.m_axi, self.read.request, self.read.response
        step, outstanding = self.read_step, self.reads_outstanding
        end = Signal(33 - shift, reset_less=True)
        count(m, outstanding, bus.arvalid & bus.arready, bus.rvalid & bus.rlast)
        m.d.sync += [response.valid.eq(bus.rvalid), response.payload.beat.eq(bus.rdata)]
        m.d.sync += response.payload.last.eq(bus.rlast)
        with m.Switch(step):
            with m.Case(BurstStep.IDLE):
                m.d.comb += request.ready.eq(~self.halt)
                m.d.sync += [
                    bus.araddr[shift:].eq(request.payload.address[shift:]),
                    bus.arlen.eq(request.payload.beats - 1),
                    end.eq(request.payload.address[shift:] + request.payload.beats),
                ]
                with m.If(fired(request)):
                    m.d.sync += step.eq(BurstStep.CHECK)
            with m.Case(BurstStep.CHECK):
                self._move_into_window(m, bus.araddr)
                with m.If(end > self.limit[shift:]):
                    m.d.sync += [self.out_of_range.eq(1), step.eq(BurstStep.REFUSED)]
                with m.Else():
                    m.d.sync += [bus.arvalid.eq(1), step.eq(BurstStep.OFFER)]
            with m.Case(BurstStep.OFFER), m.If(bus.arready):
                m.d.sync += [bus.arvalid.eq(0), step.eq(BurstStep.IDLE)]
        return ((step == BurstStep.IDLE) | (step == BurstStep.REFUSED)) & (outstanding == 0)

    def _write(self, m: Module, shift: int) -> Value:
        m.submodules.gatherer = gatherer = self.gatherer
        wiring.connect(m, wiring.flipped(self.write), gatherer.i)
        bus, bursts = self.m_axi, gatherer.bursts
        step, outstanding = self.write_step, self.writes_outstanding
        last, approved = Signal(33 - shift, reset_less=True), Signal()
        count(m, outstanding, bus.awvalid & bus.awready, bus.bvalid)
        self._send_beats(m, approved)
        with m.Switch(step):
            with m.Case(BurstStep.IDLE):
                m.d.comb += bursts.ready.eq(~self.halt & (outstanding != MAX_OUTSTANDING))
                m.d.sync += [
                    bus.awaddr.eq(bursts.payload.address),
                    bus.awlen.eq(bursts.payload.extra_beats),
                    last.eq(bursts.payload.address[shift:] + bursts.payload.extra_beats),
                ]
                with m.If(fired(bursts)):
                    m.d.sync += step.eq(BurstStep.CHECK)
            with m.Case(BurstStep.CHECK):
                self._move_into_window(m, bus.awaddr)
                with m.If((bus.awaddr[:32] < self.writable) | (last >= self.limit[shift:])):
                    m.d.sync += [self.out_of_range.eq(1), step.eq(BurstStep.REFUSED)]
                with m.Else():
                    m.d.comb += approved.eq(1)
                    m.d.sync += [bus.awvalid.eq(1), step.eq(BurstStep.OFFER)]
            with m.Case(BurstStep.OFFER), m.If(bus.awready):
                m.d.sync += [bus.awvalid.eq(0), step.eq(BurstStep.IDLE)]
        settled = gatherer.empty & (step == BurstStep.IDLE) & (outstanding == 0)
        m.d.comb += self.writing.eq(~settled)
        return ((step == BurstStep.IDLE) | (step == BurstStep.REFUSED)) & (outstanding == 0)

    def _move_into_window(self, m: Module, address: Signal) -> None:
        m.d.sync += address[WINDOW_SHIFT:].eq(address[WINDOW_SHIFT:32] + self.window)

    def _send_beats(self, m: Module, approved: Value) -> None:
        bus, beats, sending = self.m_axi, self.gatherer.beats, self.unsent.any()
        count(m, self.unsent, approved, fired(beats) & beats.payload.last)
        m.d.comb += [
            bus.wdata.eq(beats.payload.data),
            bus.wstrb.eq(beats.payload.strobe),
            bus.wlast.eq(beats.payload.last),
            bus.wvalid.eq(sending & beats.valid),
            beats.ready.eq(sending & bus.wready),
        ]
