"""The write channels of one of the interleaver's ports."""

from amaranth import Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In

from ...spec.config import MAX_OUTSTANDING
from ..lib.buffers import Queue, count, fired
from .axi import Axi

PARTS = 4  # narrow beats in a wide one


def half_beat(wide_bytes: int) -> data.StructLayout:
    return data.StructLayout({"data": 4 * wide_bytes, "strobe": wide_bytes // 2})


class WritePort(wiring.Component):
    """It holds a whole burst's `halves`, so that the next burst can go to another port meanwhile.

    While `draining` it drops them, and finishes its bursts with beats that write nothing.
    """

    bursts: stream.Interface
    halves: stream.Interface
    draining: Signal

    def __init__(self, port: Axi, wide_bytes: int) -> None:
        self._port = port
        self.unanswered = Signal(range(MAX_OUTSTANDING + 1))
        self.unsent = Queue(range(256 // PARTS), MAX_OUTSTANDING)  # their lengths, in wide beats
        self.held = Queue(half_beat(wide_bytes), 32)
        burst = data.StructLayout({"address": len(port.awaddr), "extra_beats": 8})
        super().__init__(
            {
                "bursts": In(stream.Signature(burst)),
                "halves": In(stream.Signature(half_beat(wide_bytes))),
                "draining": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.unsent = self.unsent
        m.submodules.held = ResetInserter(self.draining)(self.held)
        wiring.connect(m, wiring.flipped(self.halves), self.held.i)
        self._send_addresses(m)
        self._send_beats(m)
        return m

    def _send_addresses(self, m: Module) -> None:
        port, unsent, burst = self._port, self.unsent.i, self.bursts.payload
        count(m, self.unanswered, unsent.valid, port.bvalid & port.bready)
        m.d.comb += [
            self.bursts.ready.eq(~port.awvalid & (self.unanswered != MAX_OUTSTANDING)),
            unsent.valid.eq(fired(self.bursts)),
            unsent.payload.eq(burst.extra_beats),
        ]
        m.d.sync += port.awvalid.eq(unsent.valid | port.awvalid & ~port.awready)
        with m.If(~port.awvalid):
            m.d.sync += port.awaddr.eq(burst.address)
            m.d.sync += port.awlen.eq(burst.extra_beats * PARTS + (PARTS - 1))

    def _send_beats(self, m: Module) -> None:
        port, burst, half = self._port, self.unsent.o, self.held.o
        sent = Signal(data.StructLayout({"part": range(PARTS), "beat": len(burst.payload)}))
        advance = port.wready | ~port.wvalid
        offered = burst.valid & (half.valid | self.draining)
        last, part = sent.part.all() & (sent.beat == burst.payload), sent.part[0]
        m.d.comb += half.ready.eq(advance & burst.valid & part)
        m.d.comb += burst.ready.eq(advance & offered & last)
        with m.If(advance):
            strobes = half.payload.strobe.word_select(part, len(port.wstrb))
            m.d.sync += [
                port.wvalid.eq(offered),
                port.wdata.eq(half.payload.data.word_select(part, len(port.wdata))),
                port.wstrb.eq(Mux(self.draining, 0, strobes)),
                port.wlast.eq(last),
                sent.eq(Mux(fired(burst), 0, sent.as_value() + offered)),
            ]
