"""An 8N1 serial port. A phase accumulator keeps the rate exact whatever the clock."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

_PHASE_BITS = 14


class Uart(wiring.Component):
    """Sends the bytes of `i` on `tx`, and gives those of `rx` on `o`. A bit is 2 cycles or more.

    A byte without its stop bit is dropped, and pulses `framing_error`.
    """

    rx: Signal
    tx: Signal
    framing_error: Signal
    i: stream.Interface
    o: stream.Interface

    def __init__(self, cycles_per_bit: float) -> None:
        self._step = round(2**_PHASE_BITS / cycles_per_bit)
        super().__init__(
            {
                "rx": In(1, init=1),
                "tx": Out(1, init=1),
                "framing_error": Out(1),
                "i": In(stream.Signature(8)),
                "o": Out(stream.Signature(8, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._receive(m)
        self._transmit(m)
        return m

    def _receive(self, m: Module) -> None:
        line = Signal(init=1)
        m.submodules.synchroniser = FFSynchronizer(self.rx, line, init=1)
        phase = Signal(_PHASE_BITS, name="rx_phase")
        bits_left = Signal(range(11), name="rx_bits_left")
        advanced = phase + self._step
        m.d.sync += [phase.eq(advanced), self.o.valid.eq(0), self.framing_error.eq(0)]
        with m.If(bits_left == 0):
            m.d.sync += phase.eq(2 ** (_PHASE_BITS - 1))  # so that samples fall in mid-bit
            with m.If(~line):
                m.d.sync += bits_left.eq(10)
        with m.Elif(advanced[_PHASE_BITS]):
            m.d.sync += bits_left.eq(bits_left - 1)
            with m.If((bits_left == 10) & line):  # a glitch, not a start bit
                m.d.sync += bits_left.eq(0)
            with m.Elif(bits_left == 1):
                m.d.sync += [self.o.valid.eq(line), self.framing_error.eq(~line)]
            with m.Else():
                m.d.sync += self.o.payload.eq(Cat(self.o.payload[1:], line))

    def _transmit(self, m: Module) -> None:
        phase = Signal(_PHASE_BITS + 1, name="tx_phase")
        unsent = Signal(9, name="tx_unsent")  # the data bits and the stop bit, then zeros
        m.d.sync += phase.eq(phase[:_PHASE_BITS] + self._step)
        with m.If(phase[_PHASE_BITS]):
            with m.If(unsent.any()):
                m.d.sync += [self.tx.eq(unsent[0]), unsent.eq(unsent >> 1)]
            with m.Else():
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [self.tx.eq(0), unsent.eq(Cat(self.i.payload, 1))]
