"""The board's end of the Ethernet link: only requests sealed under its key reach the bridge."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import fired
from .ccm import Ccm, MessagePart
from .datagrams import WORD_ITEM, Inbox, Outbox, Packer, Unpacker
from .frame_ring import FrameRing
from .framing import FRAME_ITEM
from .ports import DatagramPort, datagram_port

# Half of it holds two of the longest requests, which are opened while the bridge sums memory.
_OPENED_ITEMS = 1024


class Channel(wiring.Component):
    """received ─► inbox ─► cipher ─► opened ─► unpacker ─► requests
       answers ─► packer ─► cipher ─► outbox ─► sent

    The two directions take turns at one cipher, and answers go first. A request stays in `opened`
    until its tag has matched. Replays are the bridge's to refuse.
    """

    received: DatagramPort
    requests: stream.Interface
    answers: stream.Interface
    sent: DatagramPort
    random: Signal
    dropped: Signal
    busy: Signal

    def __init__(self, key: bytes) -> None:
        self._cipher = Ccm(key)
        super().__init__(
            {
                "received": In(datagram_port()),
                "requests": Out(stream.Signature(FRAME_ITEM)),
                "answers": In(stream.Signature(FRAME_ITEM)),
                "sent": Out(datagram_port()),
                "random": In(8),
                "dropped": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.inbox = inbox = Inbox()
        m.submodules.cipher = cipher = self._cipher
        m.submodules.opened = opened = FrameRing(WORD_ITEM, _OPENED_ITEMS)
        m.submodules.unpacker = unpacker = Unpacker()
        m.submodules.packer = packer = Packer()
        m.submodules.outbox = outbox = Outbox()
        wiring.connect(m, wiring.flipped(self.received), inbox.i)
        wiring.connect(m, opened.o, unpacker.i)
        wiring.connect(m, unpacker.o, wiring.flipped(self.requests))
        wiring.connect(m, wiring.flipped(self.answers), packer.i)
        wiring.connect(m, outbox.o, wiring.flipped(self.sent))
        made = cipher.o.payload
        m.d.comb += [
            packer.peer.eq(unpacker.peer),
            packer.random.eq(self.random),
            outbox.to.eq(packer.to),
            outbox.length.eq(packer.length),
            outbox.i.valid.eq(cipher.o.valid & ~cipher.opening),
            outbox.i.payload.word.eq(made.word),
            outbox.i.payload.last.eq(made.last),
            self.dropped.eq(inbox.dropped | opened.dropped),
        ]
        m.d.sync += [
            opened.i.valid.eq(cipher.o.valid & cipher.opening & (made.part == MessagePart.PAYLOAD)),
            opened.i.payload.word.eq(made.word),
            opened.i.payload.end.eq(0),
        ]
        with m.If(cipher.o.valid & (made.part == MessagePart.TAG) & made.word.any()):
            m.d.sync += opened.keep.eq(0)
        self._take_turns(m, inbox.o, opened, packer.o, outbox)
        return m

    def _take_turns(
        self,
        m: Module,
        request: stream.Interface,
        opened: FrameRing,
        answer: stream.Interface,
        outbox: Outbox,
    ) -> None:
        cipher = self._cipher
        m.d.comb += cipher.i.payload.eq(answer.payload.word)
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [cipher.opening.eq(~answer.valid), opened.keep.eq(1)]
                with m.If(answer.valid & ~outbox.busy):
                    m.d.comb += outbox.begin.eq(1)
                    m.next = "seal"
                with m.Elif(~answer.valid & request.valid & opened.half_empty):
                    m.next = "address"
            with m.State("seal"):
                m.d.comb += [cipher.i.valid.eq(answer.valid), answer.ready.eq(cipher.i.ready)]
                with m.If(fired(answer) & answer.payload.last):
                    m.next = "finish"
            for state, then in (("address", "port"), ("port", "open")):
                with m.State(state), m.If(request.valid):
                    m.d.comb += request.ready.eq(1)
                    m.d.sync += [opened.i.valid.eq(1), opened.i.payload.eq(request.payload)]
                    m.next = then
            with m.State("open"):
                m.d.comb += [
                    cipher.i.valid.eq(request.valid & ~request.payload.end),
                    cipher.i.payload.eq(request.payload.word),
                    request.ready.eq(cipher.i.ready),
                ]
                with m.If(fired(request) & request.payload.end):
                    m.next = "finish"
            with m.State("finish"), m.If(cipher.o.valid & cipher.o.payload.last):
                m.d.sync += [opened.i.valid.eq(cipher.opening), opened.i.payload.end.eq(1)]
                m.next = "idle"
        m.d.sync += self.busy.eq(~fsm.ongoing("idle") | request.valid | outbox.busy)
