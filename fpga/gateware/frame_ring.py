"""A queue that shows a frame only once all of it has come and been found good."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import Ram

_SLACK = 2  # items that may come before `room` falls


class FrameRing(wiring.Component):
    """The last item of a frame has `end` set. The frame is kept if `keep` is high with that item,
    and there was room for all of it. Otherwise it vanishes, and pulses `dropped` unless it was
    empty. `i` takes an item every cycle, and `o` gives one every third. `half_empty` is a cycle
    late.
    """

    i: stream.Interface
    keep: Signal
    dropped: Signal
    half_empty: Signal
    o: stream.Interface

    def __init__(self, item: data.StructLayout, depth: int) -> None:
        self._width, self._depth = item.size, depth
        super().__init__(
            {
                "i": In(stream.Signature(item, always_ready=True)),
                "keep": In(1),
                "dropped": Out(1),
                "half_empty": Out(1),
                "o": Out(stream.Signature(item)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ring = Ram(m, "ram", self._width, self._depth)
        tail, kept, head = (Signal(range(self._depth), name=n) for n in ("tail", "kept", "head"))

        room, overflowed, begun = Signal(), Signal(), Signal()
        level = (tail - head)[:-1]
        m.d.sync += [room.eq(level < self._depth - _SLACK), self.half_empty.eq(~level[-1])]
        m.d.sync += self.dropped.eq(0)
        ring.write(self.i.valid & room, tail, self.i.payload)
        with m.If(self.i.valid & self.i.payload.end):
            m.d.sync += [overflowed.eq(0), begun.eq(0)]
            with m.If(self.keep & room & ~overflowed):
                m.d.sync += [tail.eq(tail + 1), kept.eq(tail + 1)]
            with m.Else():
                m.d.sync += [tail.eq(kept), self.dropped.eq(begun)]
        with m.Elif(self.i.valid):
            m.d.sync += [tail.eq(tail + room), overflowed.eq(overflowed | ~room), begun.eq(1)]

        reading = Signal()
        m.d.comb += ring.read_port.addr.eq(head)
        m.d.sync += reading.eq((head != kept) & ~reading & ~self.o.valid)
        with m.If(reading):
            m.d.sync += [self.o.payload.eq(ring.read_port.data), self.o.valid.eq(1)]
            m.d.sync += head.eq(head + 1)
        with m.Elif(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        return m
