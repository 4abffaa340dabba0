"""Between the bytes on the serial line and whole, checked frames."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import fired
from ..protocol import END, ESCAPE, ESCAPED, MAX_PAYLOAD
from .frame_ring import FrameRing

# A frame is its bytes, then one item with `end` set, whose byte means nothing.
FRAME_ITEM = data.StructLayout({"byte": 8, "end": 1})
_RING_ITEMS = 2 * MAX_PAYLOAD


def crc32() -> Any:
    """zlib's CRC-32, over a byte a cycle."""
    return CRC32_ISO_HDLC(8).create()


class Deframer(wiring.Component):
    """Holds each frame back until its CRC has matched. A damaged frame vanishes, as does one for
    which there is no room, and pulses `dropped`. Frames come out with their CRC still on them."""

    i: stream.Interface
    o: stream.Interface
    dropped: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(8, always_ready=True)),
                "o": Out(stream.Signature(FRAME_ITEM)),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = FrameRing(FRAME_ITEM, _RING_ITEMS)
        item, arrived, escaped = ring.i.payload, ring.i.valid, Signal()
        m.d.sync += arrived.eq(self.i.valid & (self.i.payload != ESCAPE))
        with m.If(self.i.valid):
            m.d.sync += escaped.eq(self.i.payload == ESCAPE)
            m.d.sync += [item.byte.eq(self.i.payload), item.end.eq(self.i.payload == END)]
            for byte, code in ESCAPED.items():
                with m.If(escaped & (self.i.payload == code)):
                    m.d.sync += item.byte.eq(byte)

        m.submodules.crc = crc = crc32()
        m.d.comb += [crc.data.eq(item.byte), crc.valid.eq(arrived & ~item.end)]
        m.d.comb += [crc.start.eq(arrived & item.end), self.dropped.eq(ring.dropped)]
        # Bytes arrive many cycles apart, so this is never stale.
        m.d.sync += ring.keep.eq(crc.match_detected)
        wiring.connect(m, ring.o, wiring.flipped(self.o))
        return m


class Framer(wiring.Component):
    """Appends each frame's CRC, escapes it and delimits it."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(FRAME_ITEM)), "o": Out(stream.Signature(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = crc32()
        item, crc_bytes = Signal(FRAME_ITEM), Signal(range(5))
        m.d.comb += crc.data.eq(self.i.payload.byte)

        with m.FSM():
            with m.State("take"), m.If(self.i.valid):
                m.d.sync += item.eq(self.i.payload)
                with m.If(~self.i.payload.end):
                    m.d.comb += [self.i.ready.eq(1), crc.valid.eq(1)]
                with m.Elif(crc_bytes != 4):
                    m.d.sync += item.eq(Cat(crc.crc.word_select(crc_bytes[:2], 8), 0))
                    m.d.sync += crc_bytes.eq(crc_bytes + 1)
                with m.Else():
                    m.d.comb += [self.i.ready.eq(1), crc.start.eq(1)]
                    m.d.sync += crc_bytes.eq(0)
                m.next = "send"
            with m.State("send"):
                m.d.comb += [self.o.valid.eq(1), self.o.payload.eq(item.byte)]
                with m.If(fired(self.o)):
                    m.next = "take"
                with m.If(item.end):
                    m.d.comb += self.o.payload.eq(END)
                for byte, code in ESCAPED.items():
                    with m.Elif(item.byte == byte):
                        m.d.comb += self.o.payload.eq(ESCAPE)
                        with m.If(fired(self.o)):
                            m.d.sync += item.byte.eq(code)
                            m.next = "send"
        return m
