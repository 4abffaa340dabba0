"""Serves a narrow read port from a wide one."""

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.buffers import Queue, fired
from ..lib.pipeline import shared
from .ports import Bus, ReadPort, read_port
from .readers import BeatReader


class Narrower(wiring.Component):
    """Slow readers share it, so only one queue has the wide port's width.

    `spent` marks each narrow beat that is the last to come from its wide beat.
    """

    narrow: ReadPort
    wide: ReadPort
    spent: Signal

    def __init__(self, wide: Bus, narrow: Bus) -> None:
        self._wide, self._narrow = wide, narrow
        super().__init__(
            {"narrow": In(read_port(narrow)), "wide": Out(read_port(wide)), "spent": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, response = self.narrow.request, self.narrow.response
        parts, wanted = self._wide.port_bytes // self._narrow.port_bytes, request.payload
        first = wanted.address[exact_log2(self._narrow.port_bytes) :][: exact_log2(parts)]
        burst = data.StructLayout({"part": len(first), "left": len(wanted.beats)})
        depth = max(self._wide.burst_beats, 64 // parts)  # enough to cover a read's latency
        m.submodules.beats = beats = BeatReader(self._wide, depth, burst.size)
        m.submodules.bursts = bursts = Queue(burst, self._narrow.outstanding_bursts)
        wiring.connect(m, beats.read, wiring.flipped(self.wide))
        m.d.comb += [
            beats.spans.payload.address.eq(wanted.address),
            beats.spans.payload.length.eq((first + (parts - 1) + wanted.beats)[len(first) :]),
            beats.spans.valid.eq(request.valid & bursts.i.ready),
            request.ready.eq(beats.spans.ready & bursts.i.ready),
            bursts.i.valid.eq(fired(request)),
            bursts.i.payload.part.eq(first),
            bursts.i.payload.left.eq(wanted.beats),
        ]

        now, active, last = Signal(burst, reset_less=True), Signal(), Signal()
        take = shared(m, "take", active & beats.o.valid)
        m.d.comb += [bursts.o.ready.eq(~active), beats.o.ready.eq(active & (last | now.part.all()))]
        with m.If(~active):
            m.d.sync += [active.eq(bursts.o.valid), now.eq(bursts.o.payload)]
            m.d.sync += last.eq(bursts.o.payload.left == 1)
        with m.Elif(take):
            m.d.sync += [now.part.eq(now.part + 1), now.left.eq(now.left - 1)]
            m.d.sync += [active.eq(~last), last.eq(now.left == 2)]
        beat = response.payload.beat
        m.d.sync += [beat.eq(beats.o.payload.word_select(now.part, len(beat)))]
        m.d.sync += [response.valid.eq(take), response.payload.last.eq(last)]
        m.d.sync += self.spent.eq(fired(beats.o))
        return m
