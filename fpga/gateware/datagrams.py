"""The stores on either side of the cipher: between datagrams, its words and the bridge's frames."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import Queue, fired
from ...spec.config import next_power_of_two, round_up
from ..protocol import (
    ANSWER_PREFIX,
    BLOCK_BYTES,
    DATAGRAMS_IN_FLIGHT,
    MAX_PAYLOAD,
    REQUEST,
    REQUEST_PREFIX,
    RESPONSE,
)
from .frame_ring import FrameRing
from .framing import FRAME_ITEM
from .ports import DatagramPort, datagram_port

PEER = data.StructLayout({"ip_address": 32, "udp_port": 16})
# In a ring, a datagram follows two words for its peer, and has an item for its end.
WORD_ITEM = data.StructLayout({"word": 32, "end": 1})
# Here the last word is itself marked.
LAST_WORD = data.StructLayout({"word": 32, "last": 1})
_BLOCK_WORDS = BLOCK_BYTES // 4
_FEWEST_BODY, _MOST_BODY = (round_up(REQUEST.size + n, BLOCK_BYTES) for n in (0, MAX_PAYLOAD))
_MOST_WORDS = _MOST_BODY // 4 + 2 * _BLOCK_WORDS
_MOST_ANSWER = round_up(RESPONSE.size + MAX_PAYLOAD, BLOCK_BYTES)


def _relay() -> Queue:
    """The Ethernet's pins may lie across the chip from the DRAM's, too far for one handshake.

    It holds three items and every frame has more, so no frame is parted from its peer.
    """
    return Queue(FRAME_ITEM, 2)


class Inbox(wiring.Component):
    """Keeps each datagram that starts as a request does, and is as long as it says.

    `i` waits only four cycles a datagram, however slow `o` is: an Ethernet receiver cannot be held
    up, so what finds no room is dropped.
    """

    i: DatagramPort
    o: stream.Interface
    dropped: Signal

    def __init__(self) -> None:
        super().__init__(
            {"i": In(datagram_port()), "o": Out(stream.Signature(WORD_ITEM)), "dropped": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        items = next_power_of_two(DATAGRAMS_IN_FLIGHT * (_MOST_WORDS + 3))
        m.submodules.ring = ring = FrameRing(WORD_ITEM, items)
        wiring.connect(m, ring.o, wiring.flipped(self.o))
        m.d.comb += self.dropped.eq(ring.dropped)
        item, arrived = ring.i.payload, Signal()
        m.d.sync += [ring.i.valid.eq(0), arrived.eq(0), item.eq(Cat(self.i.data, 0))]

        words, blocks, sound = Signal(range(_MOST_WORDS + 1)), Signal(8), Signal()
        length = Cat(item.word[24:], item.word[16:24])
        with m.If(arrived):
            m.d.sync += words.eq(words + 1)
            with m.If((words == 0) & (item.word[:16] != int.from_bytes(REQUEST_PREFIX, "little"))):
                m.d.sync += sound.eq(0)
            with m.If(words == _BLOCK_WORDS - 1):
                m.d.sync += blocks.eq(length[4:])
                with m.If(length[:4].any() | length[12:].any() | (length < _FEWEST_BODY)):
                    m.d.sync += sound.eq(0)
            with m.If(words == _MOST_WORDS):
                m.d.sync += sound.eq(0)

        with m.FSM():
            with m.State("address"), m.If(self.i.valid):
                m.d.sync += [ring.i.valid.eq(1), item.word.eq(self.i.ip_address)]
                m.next = "port"
            with m.State("port"):
                m.d.sync += [ring.i.valid.eq(1), item.word.eq(self.i.udp_port)]
                m.d.sync += [words.eq(0), sound.eq(1)]
                m.next = "words"
            with m.State("words"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += [ring.i.valid.eq(self.i.valid), arrived.eq(self.i.valid)]
                with m.If(self.i.valid & self.i.last):
                    m.next = "count"
            with m.State("count"):
                m.next = "judge"
            with m.State("judge"):
                m.d.sync += [ring.i.valid.eq(1), item.end.eq(1)]
                m.d.sync += ring.keep.eq(sound & (words == (blocks + 2) * _BLOCK_WORDS))
                m.next = "address"
        return m


class Unpacker(wiring.Component):
    """Gives a ring's frames a byte a cycle. `peer` sent the frame that `o` has begun."""

    i: stream.Interface
    o: stream.Interface
    peer: data.View

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(WORD_ITEM)),
                "o": Out(stream.Signature(FRAME_ITEM)),
                "peer": Out(PEER),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.relay = relay = _relay()
        wiring.connect(m, relay.o, wiring.flipped(self.o))
        items, request = self.i, relay.i
        sender, word, end = Signal(PEER), Signal(32, reset_less=True), request.payload.end
        unsent = Signal(4)  # a one for each byte of `word`
        m.d.comb += [request.valid.eq(unsent[0]), request.payload.byte.eq(word)]
        with m.If(fired(request)):
            m.d.sync += [word.eq(word >> 8), unsent.eq(unsent >> 1)]

        with m.FSM():
            for state, target, then in (
                ("address", sender.ip_address, "port"),
                ("port", sender.udp_port, "words"),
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

        begun = Signal()
        with m.If(fired(self.o)):
            m.d.sync += begun.eq(~self.o.payload.end)
            # Only now has the request before this one been answered.
            with m.If(~begun):
                m.d.sync += self.peer.eq(sender)
        return m


class Packer(wiring.Component):
    """Makes each frame a message for the cipher: a first block with a fresh nonce, the frame in
    whole blocks, and a blank tag. `to` and `length` are the datagram's, and hold while `o` gives
    it.

    The first block has the length, so the frame is stored whole. One that is too long is cut.
    """

    i: stream.Interface
    peer: data.View
    random: Signal
    o: stream.Interface
    to: data.View
    length: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(FRAME_ITEM)),
                "peer": In(PEER),
                "random": In(8),
                "o": Out(stream.Signature(LAST_WORD)),
                "to": Out(PEER),
                "length": Out(range(4 * _MOST_WORDS + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.relay = relay = _relay()
        wiring.connect(m, wiring.flipped(self.i), relay.i)
        m.submodules.words = words = Queue(LAST_WORD, next_power_of_two(_MOST_WORDS))
        item, length = words.i.payload, self.length
        ends_block = length[:4].all()
        m.d.sync += [words.i.valid.eq(0), item.last.eq(0)]

        def put(byte: Value | int) -> None:
            m.d.sync += [item.word.eq(Cat(item.word[8:], byte)), length.eq(length + 1)]
            m.d.sync += words.i.valid.eq(length[:2].all())

        sent = Signal(_BLOCK_WORDS)  # a one for each of the first words
        body = Cat((length - 2 * BLOCK_BYTES)[: len(length)], 0, 0, 0, 0, 0)[:16]
        said = Mux(sent[-2] & ~sent[-1], Cat(body[8:], body[:8]) << 16, 0)
        m.d.comb += self.o.payload.eq(words.o.payload.as_value() | said)

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [self.to.eq(self.peer), length.eq(0), sent.eq(0)]
                with m.If(relay.o.valid):
                    m.next = "header"
            with m.State("header"):
                prefix = Mux(length[0], *reversed(ANSWER_PREFIX))
                put(Mux(length[1:4] == 0, prefix, Mux(length[1:4] == 7, 0, self.random)))
                with m.If(ends_block):
                    m.next = "body"
            with m.State("body"):
                m.d.comb += relay.o.ready.eq(1)
                with m.If(relay.o.valid & relay.o.payload.end):
                    m.next = "pad"
                with m.Elif(relay.o.valid & (length != BLOCK_BYTES + _MOST_ANSWER)):
                    put(relay.o.payload.byte)
            with m.State("pad"):
                with m.If(length[:4].any()):
                    put(0)
                with m.Else():
                    m.next = "tag"
            with m.State("tag"):
                put(0)
                with m.If(ends_block):
                    m.d.sync += item.last.eq(1)
                    m.next = "give"
            with m.State("give"):
                m.d.comb += [self.o.valid.eq(words.o.valid), words.o.ready.eq(self.o.ready)]
                with m.If(fired(self.o)):
                    m.d.sync += sent.eq(Cat(1, sent))
                    with m.If(self.o.payload.last):
                        m.next = "idle"
        return m


class Outbox(wiring.Component):
    """Sends one datagram once all of it is there, since a frame on the wire cannot pause.

    `begin` takes `to` and `length`, and is for when it is not `busy`.
    """

    begin: Signal
    to: data.View
    length: Signal
    i: stream.Interface
    busy: Signal
    o: DatagramPort

    def __init__(self) -> None:
        super().__init__(
            {
                "begin": In(1),
                "to": In(PEER),
                "length": In(16),
                "i": In(stream.Signature(LAST_WORD, always_ready=True)),
                "busy": Out(1),
                "o": Out(datagram_port()),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = Queue(LAST_WORD, next_power_of_two(_MOST_WORDS))
        whole, o = Signal(), self.o
        m.d.comb += [
            words.i.valid.eq(self.i.valid),
            words.i.payload.eq(self.i.payload),
            Cat(o.data, o.last).eq(words.o.payload),
            o.valid.eq(words.o.valid & whole),
            words.o.ready.eq(o.ready & whole),
        ]
        with m.If(self.begin):
            m.d.sync += [Cat(o.ip_address, o.udp_port).eq(self.to), o.length.eq(self.length)]
            m.d.sync += self.busy.eq(1)
        with m.If(self.i.valid & self.i.payload.last):
            m.d.sync += whole.eq(1)
        with m.If(fired(words.o) & o.last):
            m.d.sync += [whole.eq(0), self.busy.eq(0)]
        return m
