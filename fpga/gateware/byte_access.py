"""Memory as a stream of bytes at any alignment, for the bridge."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from .dram_port import is_unbuffered
from .framing import FRAME_ITEM
from .ports import MemoryPort, memory_port

_BLOCK_BITS = 8


class ByteAccess(wiring.Component):
    """Moves `count` bytes at `address`, one a cycle: from `i` after `start_writing`, and to `o`
    after `start_reading`. Both must hold still while it is `busy`.

    It walks through whole words of the DRAM to write, and whole blocks to read, and passes over
    the bytes that are not wanted. A write that meets the frame's end leaves that in `i`, and is
    `cut_short`.
    """

    address: Signal
    count: Signal
    start_writing: Signal
    start_reading: Signal
    busy: Signal
    cut_short: Signal
    i: stream.Interface
    o: stream.Interface
    memory: MemoryPort

    def __init__(self, beat_bytes: int, word_bytes: int) -> None:
        self._lane_bits, self._word_bits = exact_log2(beat_bytes), exact_log2(word_bytes)
        self._wide = is_unbuffered(beat_bytes, word_bytes)
        self._block_bits = self._lane_bits if self._wide else _BLOCK_BITS  # what it can take
        self._beat = Signal(8 * beat_bytes, reset_less=True)  # bytes enter high and leave low
        self._at = Signal(32, reset_less=True)
        self._to_skip, self._wanted = Signal(_BLOCK_BITS), Signal(16)
        self._skipping, self._more = Signal(), Signal()  # those two are not zero
        super().__init__(
            {
                "address": In(32),
                "count": In(16),
                "start_writing": In(1),
                "start_reading": In(1),
                "busy": Out(1),
                "cut_short": Out(1),
                "i": In(stream.Signature(FRAME_ITEM)),
                "o": Out(stream.Signature(8)),
                "memory": Out(memory_port(beat_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.FSM() as fsm:
            with m.State("idle"):
                with m.If(self.start_writing):
                    self._begin(m, self._word_bits)
                    m.next = "ask to write"
                with m.If(self.start_reading):
                    self._begin(m, self._block_bits)
                    m.next = "ask to read"
            self._write(m)
            self._read(m)
        m.d.comb += self.busy.eq(~fsm.ongoing("idle") | self.o.valid)
        return m

    def _begin(self, m: Module, aligned_bits: int) -> None:
        low = self.address[:aligned_bits]
        m.d.sync += [self._at.eq(self.address[aligned_bits:] << aligned_bits), self.cut_short.eq(0)]
        m.d.sync += [self._to_skip.eq(low), self._skipping.eq(low.any())]
        m.d.sync += [self._wanted.eq(self.count), self._more.eq(self.count.any())]

    def _step(self, m: Module) -> None:
        beat, at = self._beat, self._at
        if self._wide:
            # Bits that lie 32 apart share a pin of the DRAM, so a shift by words has short wires.
            word = Cat(beat[8:32], self.i.payload.byte)
            with m.If(at[:2].all()):
                m.d.sync += beat.eq(Cat(beat[32:], word))
            with m.Else():
                m.d.sync += beat[:32].eq(word)
        else:
            m.d.sync += beat.eq(Cat(beat[8:], self.i.payload.byte))
        m.d.sync += at.eq(at + 1)
        with m.If(self._skipping):
            m.d.sync += [self._to_skip.eq(self._to_skip - 1), self._skipping.eq(self._to_skip != 1)]
        with m.Elif(self._more):
            m.d.sync += [self._wanted.eq(self._wanted - 1), self._more.eq(self._wanted != 1)]

    def _ask(self, m: Module, request: stream.Interface, bits: int, then: str) -> None:
        m.d.comb += [
            request.valid.eq(1),
            request.payload.address.eq(self._at),
            request.payload.more_beats.eq((1 << bits - self._lane_bits) - 1),
        ]
        with m.If(request.ready):
            m.next = then

    def _write(self, m: Module) -> None:
        memory, beat = self.memory, self.memory.write_data
        taking, strobe = self._inside, beat.payload.strobe
        m.d.comb += [beat.payload.data.eq(self._beat), memory.write_error.ready.eq(1)]
        with m.State("ask to write"):
            self._ask(m, memory.write, self._word_bits, "gather")

        with m.State("gather"):
            with m.If(taking & self.i.valid & self.i.payload.end):
                m.d.sync += [self._more.eq(0), self.cut_short.eq(1)]
            with m.Elif(~taking | self.i.valid):
                m.d.comb += self.i.ready.eq(taking)
                m.d.sync += strobe.eq(Cat(strobe[1:], taking))
                self._step(m)
                with m.If(self._ends_beat):
                    m.next = "give beat"

        with m.State("give beat"):
            m.d.comb += beat.valid.eq(1)
            with m.If(beat.ready & self._at[: self._word_bits].any()):
                m.next = "gather"
            with m.Elif(beat.ready):
                m.next = "written"

        with m.State("written"), m.If(memory.write_error.valid):
            m.next = "idle"
            with m.If(self._more):
                m.next = "ask to write"

    def _read(self, m: Module) -> None:
        beats, last = self.memory.read_data, Signal()
        with m.State("ask to read"):
            self._ask(m, self.memory.read, self._block_bits, "take beat")

        with m.State("take beat"):
            m.d.comb += beats.ready.eq(1)
            m.d.sync += [self._beat.eq(beats.payload.data), last.eq(beats.payload.last)]
            with m.If(beats.valid):
                m.next = "scatter"

        with m.State("scatter"), m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [self.o.payload.eq(self._beat), self.o.valid.eq(self._inside)]
            self._step(m)
            with m.If(self._ends_beat):
                m.next = "take beat"
                with m.If(last):
                    m.next = "block read"

        with m.State("block read"):
            m.next = "idle"
            with m.If(self._more):
                m.next = "ask to read"

    @property
    def _inside(self) -> Value:
        return self._more & ~self._skipping

    @property
    def _ends_beat(self) -> Value:
        return self._at[: self._lane_bits].all()
