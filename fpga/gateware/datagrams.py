"""Between UDP datagrams and the bridge's frames.

A network may lose, repeat and reorder. The inbox drops every datagram that is not newer than the
last it took, which leaves only loss: the bridge sees what it would see on a serial line.
"""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import Queue, fired
from ...spec.config import ceil_div, next_power_of_two
from ..protocol import DATAGRAMS_IN_FLIGHT, MAX_PAYLOAD, NUMBER, REQUEST, RESPONSE, Operation
from .frame_ring import FrameRing
from .framing import FRAME_ITEM, crc32
from .ports import DatagramPort, datagram_port

PEER = data.StructLayout({"ip_address": 32, "udp_port": 16})
_WORD_ITEM = data.StructLayout({"word": 32, "end": 1})
_FEWEST_WORDS = ceil_div(NUMBER.size + REQUEST.size, 4) + 1
# In the ring, a datagram follows two words for its peer, and has an item for its end.
_RING_ITEMS = next_power_of_two(DATAGRAMS_IN_FLIGHT * (_FEWEST_WORDS + MAX_PAYLOAD // 4 + 3))
_MOST_ANSWER_WORDS = ceil_div(NUMBER.size + RESPONSE.size + MAX_PAYLOAD, 4)  # before the CRC
# With these, no frame needs LiteEth's padding, which skips the frame after one of 57 to 59 bytes.
_FEWEST_ANSWER_BYTES = 16


def _relay() -> Queue:
    """The Ethernet's pins may lie across the chip from the DRAM's, too far for one handshake.

    It holds three items and every frame has more, so no frame is parted from its peer.
    """
    return Queue(FRAME_ITEM, 2)


class Inbox(wiring.Component):
    """Gives the request of each intact datagram whose number is above `newest`, a byte a cycle.

    A PING passes whatever its number, and leaves `newest` alone, so a new host can ask for it.
    `peer` sent the request that `o` has begun. `i` waits only five cycles a datagram, however slow
    `o` is: an Ethernet receiver cannot be held up, so what finds no room is dropped.
    """

    i: DatagramPort
    o: stream.Interface
    peer: data.View
    newest: Signal
    dropped: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(datagram_port()),
                "o": Out(stream.Signature(FRAME_ITEM)),
                "peer": Out(PEER),
                "newest": Out(32),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = FrameRing(_WORD_ITEM, _RING_ITEMS)
        m.d.comb += self.dropped.eq(ring.dropped)
        self._admit(m, ring)
        m.submodules.relay = relay = _relay()
        wiring.connect(m, relay.o, wiring.flipped(self.o))
        self._name_peer(m, self._unpack(m, ring.o, relay.i))
        return m

    def _admit(self, m: Module, ring: FrameRing) -> None:
        m.submodules.crc = crc = crc32(32)
        item, number, fresh, ping = ring.i.payload, Signal(32), Signal(), Signal()
        words = Signal(_FEWEST_WORDS)  # a one for each so far
        m.d.sync += [ring.i.valid.eq(0), crc.valid.eq(0), item.eq(Cat(self.i.data, 0))]
        m.d.comb += crc.data.eq(item.word)
        m.d.sync += fresh.eq((self.newest - number)[31])
        with m.If(crc.valid):
            m.d.sync += words.eq(Cat(1, words))
            with m.If(~words[0]):
                m.d.sync += number.eq(item.word)
            with m.Elif(~words[1]):
                m.d.sync += ping.eq(item.word[:8] == Operation.PING)

        with m.FSM(name="admit"):
            with m.State("address"), m.If(self.i.valid):
                m.d.sync += [ring.i.valid.eq(1), item.word.eq(self.i.ip_address)]
                m.next = "port"
            with m.State("port"):
                m.d.comb += crc.start.eq(1)
                m.d.sync += [ring.i.valid.eq(1), item.word.eq(self.i.udp_port), words.eq(0)]
                m.next = "words"
            with m.State("words"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += [ring.i.valid.eq(self.i.valid), crc.valid.eq(self.i.valid)]
                with m.If(self.i.valid & self.i.last):
                    m.next = "sum"
            with m.State("sum"):
                m.next = "judge"
            with m.State("judge"):
                m.d.sync += [ring.i.valid.eq(1), item.end.eq(1)]
                m.d.sync += ring.keep.eq(crc.match_detected & words[-1] & (fresh | ping))
                m.next = "note"
            with m.State("note"):
                with m.If(ring.keep & ~ping):
                    m.d.sync += self.newest.eq(number)
                m.next = "address"

    def _unpack(self, m: Module, items: stream.Interface, request: stream.Interface) -> Value:
        """Returns the sender, which holds until the request's end has gone."""
        sender, word, end = Signal(PEER), Signal(32, reset_less=True), request.payload.end
        unsent = Signal(4)  # a one for each byte of `word`
        m.d.comb += [request.valid.eq(unsent[0]), request.payload.byte.eq(word)]
        with m.If(fired(request)):
            m.d.sync += [word.eq(word >> 8), unsent.eq(unsent >> 1)]

        with m.FSM(name="unpack"):
            for state, target, then in (
                ("address", sender.ip_address, "port"),
                ("port", sender.udp_port, "number"),
                ("number", Signal(0), "words"),
            ):
                with m.State(state), m.If(items.valid & ~request.valid):
                    m.d.comb += items.ready.eq(1)
                    m.d.sync += target.eq(items.payload.word)
                    m.next = then
            with m.State("words"), m.If(items.valid & (~unsent[0] | ~unsent[1] & request.ready)):
                m.d.comb += items.ready.eq(1)
                m.d.sync += [word.eq(items.payload.word), end.eq(items.payload.end)]
                m.d.sync += unsent.eq(Mux(items.payload.end, 0b0001, 0b1111))
                with m.If(items.payload.end):
                    m.next = "address"
        return sender.as_value()

    def _name_peer(self, m: Module, sender: Value) -> None:
        begun = Signal()
        with m.If(fired(self.o)):
            m.d.sync += begun.eq(~self.o.payload.end)
            # Only now has the request before this one been answered.
            with m.If(~begun):
                m.d.sync += self.peer.eq(sender)


class Outbox(wiring.Component):
    """Sends each frame to `peer` after the number `newest`, padded, and with its CRC.

    UDP gives the length first, so the frame is stored whole. One that is too long is cut.
    """

    i: stream.Interface
    peer: data.View
    newest: Signal
    o: DatagramPort

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(FRAME_ITEM)),
                "peer": In(PEER),
                "newest": In(32),
                "o": Out(datagram_port()),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.relay = relay = _relay()
        wiring.connect(m, wiring.flipped(self.i), relay.i)
        m.submodules.crc = crc = crc32()
        m.submodules.words = words = Queue(33, next_power_of_two(_MOST_ANSWER_WORDS + 1))
        word, last = words.i.payload[:32], words.i.payload[32]
        length = Signal(range(4 * _MOST_ANSWER_WORDS + 5))
        too_long = length[2:] == _MOST_ANSWER_WORDS
        m.d.comb += [Cat(self.o.data, self.o.last).eq(words.o.payload), self.o.length.eq(length)]
        m.d.sync += words.i.valid.eq(0)

        def put(byte: Value | int) -> None:
            m.d.comb += [crc.data.eq(byte), crc.valid.eq(1)]
            m.d.sync += [word.eq(Cat(word[8:], crc.data)), length.eq(length + 1)]
            m.d.sync += words.i.valid.eq(length[:2] == 3)

        with m.FSM():
            with m.State("idle"):
                m.d.comb += crc.start.eq(1)
                m.d.sync += [word.eq(self.newest), last.eq(0), length.eq(0)]
                m.d.sync += Cat(self.o.ip_address, self.o.udp_port).eq(self.peer)
                with m.If(relay.o.valid):
                    m.next = "number"
            with m.State("number"):
                put(word[:8])
                with m.If(length[:2] == 3):
                    m.next = "body"
            with m.State("body"):
                m.d.comb += relay.o.ready.eq(1)
                with m.If(relay.o.valid & relay.o.payload.end):
                    m.next = "pad"
                with m.Elif(relay.o.valid & ~too_long):
                    put(relay.o.payload.byte)
            with m.State("pad"):
                with m.If(length[:2].any() | (length < _FEWEST_ANSWER_BYTES)):
                    put(0)
                with m.Else():
                    m.d.sync += [word.eq(crc.crc), last.eq(1), words.i.valid.eq(1)]
                    m.d.sync += length.eq(length + 4)
                    m.next = "send"
            with m.State("send"):
                m.d.comb += [self.o.valid.eq(words.o.valid), words.o.ready.eq(self.o.ready)]
                with m.If(self.o.valid & self.o.ready & self.o.last):
                    m.next = "idle"
        return m
