"""Carries out the host's requests, one at a time, and answers each."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib.buffers import fired
from ..protocol import ECHO_BYTES, REQUEST, RESPONSE, LinkStatus, Operation
from .byte_access import ByteAccess
from .framing import FRAME_ITEM, crc32
from .ports import MemoryPort, RegisterPort, memory_port, register_port

_HEADER = data.StructLayout(
    {"connection": 64, "number": 64, "operation": 8, "sequence": 8, "address": 32, "count": 16}
)


class Bridge(wiring.Component):
    """It serves one connection, and takes only its requests that are numbered above `newest`.

    They are carried out in sequence. A repeated write is acknowledged but not repeated. Of other
    connections it answers a PING, and takes an OPEN whose number is the very next. So no request
    works twice, provided that `newest` starts afresh: until `seeded`, it is drawn from `random`.

    A beat of `memory` has `beat_bytes`, and a word of the DRAM behind it `word_bytes`.
    """

    i: stream.Interface
    o: stream.Interface
    memory: MemoryPort
    registers: RegisterPort
    interrupt: Signal
    random: Signal
    seeded: Signal
    newest: Signal
    dropped: Signal
    idle: Signal

    def __init__(self, beat_bytes: int, word_bytes: int) -> None:
        self._beat_bytes, self._word_bytes = beat_bytes, word_bytes
        self._header, self._status = Signal(_HEADER, reset_less=True), Signal(LinkStatus)
        # A register's value or a checksum, which comes or goes a byte at a time.
        self._word = Signal(32, reset_less=True)
        self._position = Signal(range(REQUEST.size))  # within the header, the answer or the word
        super().__init__(
            {
                "i": In(stream.Signature(FRAME_ITEM)),
                "o": Out(stream.Signature(FRAME_ITEM)),
                "memory": Out(memory_port(beat_bytes)),
                "registers": Out(register_port()),
                "interrupt": In(1),
                "random": In(8),
                "seeded": In(1),
                "newest": Out(64),
                "dropped": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.access = access = ByteAccess(self._beat_bytes, self._word_bytes)
        m.submodules.checksum = checksum = crc32()
        wiring.connect(m, access.memory, wiring.flipped(self.memory))

        m.d.comb += [
            access.address.eq(self._header.address),
            access.count.eq(self._header.count),
            access.i.payload.eq(self.i.payload),
            checksum.data.eq(access.o.payload),
            self.registers.address.eq(self._header.address),
            self.registers.write_data.eq(self._word),
        ]
        m.d.sync += self.dropped.eq(0)
        with m.FSM():
            self._take_header(m)
            self._decide(m)
            self._write(m, access)
            self._answer(m)
            self._read(m, access, checksum)
            self._end(m)
        return m

    def _take_header(self, m: Module) -> None:
        header = self._header
        with m.State("seed"):
            m.d.sync += [header.eq(self._shifted), self.newest.eq(header.number)]
            with m.If(self.seeded):
                m.next = "header"
        with m.State("header"):
            m.d.comb += [self.i.ready.eq(1), self.idle.eq(~self.i.valid)]
            with m.If(self.i.valid):
                m.d.sync += header.eq(self._shifted)
            self._count_bytes(m, self.i, REQUEST.size, "subtract")
            with m.If(self._ended):
                m.d.sync += [self.dropped.eq(1), self._position.eq(0)]
                m.next = "header"

    def _decide(self, m: Module) -> None:
        """Set the status. Only the request that is next in sequence goes on to write."""
        header, opened, expected, lead = self._header, Signal(), Signal(8), Signal(8)
        connection, skipped = (Signal(64, name=x, reset_less=True) for x in ("holder", "skipped"))
        own, fresh, is_next = Signal(), Signal(), Signal()
        with m.State("subtract"):
            m.d.sync += [
                skipped.eq(header.number + ~self.newest),
                lead.eq(header.sequence - expected),
            ]
            m.next = "compare"
        with m.State("compare"):
            m.d.sync += own.eq(opened & (header.connection == connection))
            m.d.sync += [fresh.eq(~skipped[-1]), is_next.eq(skipped == 0)]
            m.next = "admit"
        with m.State("admit"):
            m.next = "ignore"
            with m.If(Mux(self._asked(Operation.OPEN), is_next, own & fresh)):
                m.next = "decide"
            with m.Elif(self._asked(Operation.PING) & ~own):
                m.d.sync += self._status.eq(Mux(opened, LinkStatus.TAKEN, LinkStatus.CLOSED))
                m.next = "skip"
            with m.Else():
                m.d.sync += self.dropped.eq(1)
        with m.State("ignore"):
            m.d.comb += self.i.ready.eq(1)
            with m.If(self._ended):
                m.next = "header"
        with m.State("decide"):
            m.d.sync += [self._status.eq(LinkStatus.DONE), self.newest.eq(header.number)]
            m.d.sync += connection.eq(header.connection)
            m.next = "skip"
            with m.If(self._asked(Operation.OPEN, Operation.CLOSE)):
                m.d.sync += [opened.eq(self._asked(Operation.OPEN)), expected.eq(0)]
                m.next = "ignore"
            with m.Elif(~self._asked(*Operation)):
                m.d.sync += self._status.eq(LinkStatus.MALFORMED)
            with m.Elif(self._asked(Operation.PING) | lead[-1]):  # a negative lead is a repeat
                pass
            with m.Elif(lead.any()):
                m.d.sync += self._status.eq(LinkStatus.EARLY)
            with m.Else():
                m.d.sync += expected.eq(expected + 1)
                with m.If(self._asked(Operation.WRITE_MEMORY, Operation.WRITE_REGISTERS)):
                    m.next = "next write"

    def _write(self, m: Module, access: ByteAccess) -> None:
        word, byte = self._word, self.i.payload.byte
        with m.State("next write"):
            with m.If(~self._more):
                m.next = "skip"
            with m.Elif(self._asked(Operation.WRITE_MEMORY)):
                m.d.comb += access.start_writing.eq(1)
                m.next = "write memory"
            with m.Else():
                m.next = "gather word"

        with m.State("write memory"):
            m.d.comb += [access.i.valid.eq(self.i.valid), self.i.ready.eq(access.i.ready)]
            with m.If(~access.busy):
                m.next = "skip"
                with m.If(access.cut_short):
                    m.d.sync += self._status.eq(LinkStatus.MALFORMED)

        with m.State("gather word"):
            m.d.comb += self.i.ready.eq(1)
            with m.If(self.i.valid):
                m.d.sync += word.eq(Cat(word[8:], byte))
            self._count_bytes(m, self.i, 4, "write register")
            with m.If(self._ended):
                m.d.sync += [self._status.eq(LinkStatus.MALFORMED), self._position.eq(0)]
                m.next = "answer"

        with m.State("write register"):
            m.d.comb += [self.registers.valid.eq(1), self.registers.write.eq(1)]
            with m.If(self.registers.done):
                self._advance(m)
                m.next = "next write"

    def _answer(self, m: Module) -> None:
        """Drop what is left of the request, and send the response's header."""
        with m.State("skip"):
            m.d.comb += self.i.ready.eq(1)
            with m.If(self._ended):
                m.next = "wait"

        with m.State("wait"):
            waiting = self._asked(Operation.WAIT) & (self._status == LinkStatus.DONE)
            with m.If(~waiting | self.interrupt | self.i.valid):
                m.next = "answer"

        with m.State("answer"):
            echo = self._header.as_value()[: 8 * ECHO_BYTES]
            m.d.comb += self.o.valid.eq(1)
            m.d.comb += self.o.payload.byte.eq(
                Mux(self._position == ECHO_BYTES, self._status, echo)
            )
            with m.If(self.o.ready):
                m.d.sync += echo.eq(self._shifted)
            self._count_bytes(m, self.o, RESPONSE.size, "next read")

    def _read(self, m: Module, access: ByteAccess, checksum: Any) -> None:
        header, word, summing = self._header, self._word, Signal()
        m.d.sync += summing.eq(self._asked(Operation.CHECKSUM))
        with m.State("next read"):
            m.d.comb += checksum.start.eq(1)
            m.next = "end"
            with m.If(
                ((self._status == LinkStatus.DONE) | self._asked(Operation.PING)) & self._more
            ):
                with m.If(self._asked(Operation.READ_REGISTERS, Operation.PING, Operation.WAIT)):
                    m.next = "read register"
                with m.If(self._asked(Operation.READ_MEMORY, Operation.CHECKSUM)):
                    m.d.comb += access.start_reading.eq(1)
                    m.next = "read memory"

        with m.State("read register"):
            m.d.comb += self.registers.valid.eq(1)
            m.d.sync += word.eq(self.registers.read_data)
            with m.If(self.registers.done):
                self._advance(m)
                m.next = "send word"

        with m.State("read memory"):
            m.d.comb += [
                checksum.valid.eq(access.o.valid),
                self.o.valid.eq(access.o.valid & ~summing),
                self.o.payload.byte.eq(access.o.payload),
                access.o.ready.eq(self.o.ready | summing),
            ]
            with m.If(~access.busy):
                m.d.sync += [word.eq(checksum.crc), header.count.eq(0)]
                m.next = "end"
                with m.If(summing):
                    m.next = "send word"

        with m.State("send word"):
            m.d.comb += [self.o.valid.eq(1), self.o.payload.byte.eq(word)]
            with m.If(self.o.ready):
                m.d.sync += word.eq(word >> 8)
            self._count_bytes(m, self.o, 4, "next read")

    def _end(self, m: Module) -> None:
        with m.State("end"):
            m.d.comb += [self.o.valid.eq(1), self.o.payload.end.eq(1)]
            with m.If(self.o.ready):
                m.next = "header"

    @property
    def _shifted(self) -> Value:
        """The header with one more byte."""
        return Cat(self._header.as_value()[8:], Mux(self.seeded, self.i.payload.byte, self.random))

    @property
    def _ended(self) -> Value:
        return self.i.valid & self.i.payload.end

    @property
    def _more(self) -> Value:
        return self._header.count.any()

    def _asked(self, *operations: Operation) -> Value:
        return self._header.operation.matches(*map(int, operations))

    def _advance(self, m: Module) -> None:
        header = self._header
        m.d.sync += [header.address.eq(header.address + 4), header.count.eq(header.count - 1)]

    def _count_bytes(self, m: Module, port: stream.Interface, length: int, then: str) -> None:
        with m.If(fired(port)):
            m.d.sync += self._position.eq(self._position + 1)
            with m.If(self._position == length - 1):
                m.d.sync += self._position.eq(0)
                m.next = then
