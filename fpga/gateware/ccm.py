"""CCM (NIST SP 800-38C): a counter's keystream encrypts a message, and a CBC-MAC signs it."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import Queue
from ...rtl.lib.pipeline import Stage, Timed, registered
from .aes import Aes


class MessagePart(enum.Enum, shape=2):
    NONE = 0
    HEADER = 1
    PAYLOAD = 2
    TAG = 3


CCM_WORD = data.StructLayout({"word": 32, "part": MessagePart, "last": 1})
_COUNTER_FLAGS = 1  # the count takes two bytes


class Ccm(wiring.Component):
    """Seals or opens a message, with a nonce of 13 bytes, a tag of 16 and no associated data.

    `i` takes the standard's first block, then a payload of under 4,080 bytes in whole blocks, then
    a tag. `o` gives the same first block, the payload with the keystream added, and the sum of that
    tag and the right one. So a sealer gives zeros for the tag, and an opener wants zeros back.

    A block takes `Aes.PERIOD` cycles, in which its MAC and the next block's keystream are made.
    Once a message has begun, `i` must keep up and `opening` must hold still.
    """

    i: stream.Interface
    opening: Signal
    o: stream.Interface

    def __init__(self, key: bytes) -> None:
        self._aes = Aes(key)
        super().__init__(
            {
                "i": In(stream.Signature(32)),
                "opening": In(1),
                "o": Out(stream.Signature(CCM_WORD, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.aes = aes = self._aes
        m.submodules.words = words = Queue(32, 8)
        wiring.connect(m, wiring.flipped(self.i), words.i)
        word, part, taking = words.o.payload, Signal(MessagePart), words.o.ready
        header, tag = part == MessagePart.HEADER, part == MessagePart.TAG
        third = taking & (aes.phase[:2] == 3)
        count = self._count_blocks(m, part, words, header & third)
        m.d.sync += taking.eq(
            (taking & ~third) | (aes.phase == Aes.PERIOD - 1) & (part != MessagePart.NONE)
        )

        # The last period's MAC, and its keystream four cycles behind, meet the block's words.
        earlier = Stage(m, 4)[Timed(aes.o, name="mac")]
        mac = registered(m, "mac", Mux(header, 0, earlier))
        keystream = registered(m, "keystream", Mux(header, 0, aes.o))
        plain = word ^ Mux(self.opening, keystream, 0)
        m.d.sync += [
            aes.i.eq(
                Mux(taking, plain ^ mac, self._counter_block(m, word, header & taking, count))
            ),
            self.o.valid.eq(taking),
            self.o.payload.word.eq(word ^ keystream ^ Mux(tag, mac, 0)),
            self.o.payload.part.eq(part),
            self.o.payload.last.eq(tag & third),
        ]
        return m

    def _count_blocks(
        self, m: Module, part: "enum.EnumView[MessagePart]", words: Queue, has_length: Value
    ) -> Value:
        """Steps `part` just before each block. Returns the count for the next block's keystream."""
        blocks, done = Signal(8), Signal(8)
        length = Cat(words.o.payload[24:], words.o.payload[16:24])
        with m.If(has_length):
            m.d.sync += blocks.eq(length[4:] + length[:4].any())
        ending = registered(m, "ending", done == blocks)
        with m.If(self._aes.phase == Aes.PERIOD - 2):
            m.d.sync += [
                done.eq(done + 1),
                part.eq(Mux(ending, MessagePart.TAG, MessagePart.PAYLOAD)),
            ]
            with m.If((part == MessagePart.NONE) | (part == MessagePart.TAG)):
                whole_block = words.o.valid & (words.stored >= 3)
                m.d.sync += [
                    done.eq(0),
                    part.eq(Mux(whole_block, MessagePart.HEADER, MessagePart.NONE)),
                ]
        return registered(m, "count", Mux(ending, 0, (done + 1)[:8]))

    def _counter_block(self, m: Module, word: Value, is_header: Value, count: Value) -> Value:
        """The first block circles through four registers. Its flags and length are replaced."""
        entering, column = Signal(32, reset_less=True), self._aes.phase[:2]
        held = Stage(m, 3)[Timed(entering, name="nonce")]
        m.d.sync += entering.eq(Mux(is_header, word, held))
        return Cat(
            Mux(column == 0, Const(_COUNTER_FLAGS, 8), held[:8]),
            held[8:16],
            Mux(column == 3, Cat(Const(0, 8), count), held[16:]),
        )
