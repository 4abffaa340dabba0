"""Instructions that an EXPERT skips. They take no room in the queue, but each still retires."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ..lib import records
from .decoder import DECODED, queued


class SkipExpander(wiring.Component):
    """Gives a legal instruction with no opcode, which starts no unit, for each that was skipped."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        super().__init__(
            {"i": In(stream.Signature(queued(config))), "o": Out(stream.Signature(DECODED))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        item, out = self.i.payload, Signal(DECODED, reset_less=True)
        given = Signal.like(item.dropped)
        due, advance = given == item.dropped, self.o.ready | ~self.o.valid
        m.d.comb += [self.i.ready.eq(advance & due), self.o.payload.eq(out)]
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(self.i.valid), out.bits.eq(item.bits)]
            m.d.sync += out.legal.eq(item.legal | ~due)
            with m.If(item.skipped | ~due):
                m.d.sync += records.opcode(out.bits).eq(0)
            with m.If(self.i.valid):
                m.d.sync += given.eq(Mux(due, 0, given + 1))
        return m
