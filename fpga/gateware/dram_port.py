"""Bursts from several masters, as commands on LiteDRAM's native port."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...rtl.lib.buffers import Queue
from .dram_chip import MemoryShape
from .ports import MemoryPort, NativePort, memory_port, native_port


def is_unbuffered(beat_bytes: int, word_bytes: int) -> bool:
    """Whether masters must take each read beat as it comes.

    A queue of so wide a word lies between the DRAM's pins and the core, and stalls the router.
    """
    return beat_bytes == word_bytes >= 32


class DramPort(wiring.Component):
    """Reads run at the DRAM's full rate, with no gap between bursts. A write takes one command for
    the beats that its burst has in a word, so whole words do not depend on the mask pins. Its beats
    are taken one in three cycles, which is still more than the core writes.

    A word of the DRAM is one or more beats wide. Earlier masters go first, and writes before
    reads. A read that is asked for after a write's response sees that write. A burst beyond the
    memory gets an error and changes nothing.
    """

    masters: list[MemoryPort]
    native: NativePort

    def __init__(self, masters: int, beat_bytes: int, shape: MemoryShape) -> None:
        word_bytes, memory_bytes = shape.word_bytes, shape.bytes
        self._beat_bytes, self._words_in_flight = beat_bytes, shape.words_in_flight
        self._lanes = word_bytes // beat_bytes
        self._beat_bits = exact_log2(beat_bytes)
        self._address_bits = exact_log2(memory_bytes)
        super().__init__(
            {
                "masters": In(memory_port(beat_bytes)).array(masters),
                "native": Out(native_port(word_bytes, memory_bytes // word_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # A queue, so that the controller's slow `ready` reaches nothing else.
        command = data.StructLayout({"write": 1, "address": len(self.native.address)})
        m.submodules.commands = commands = Queue(command, 2)
        m.d.comb += [
            self.native.valid.eq(commands.o.valid),
            self.native.write.eq(commands.o.payload.write),
            self.native.address.eq(commands.o.payload.address),
            commands.o.ready.eq(self.native.ready),
        ]
        write_waits, writing, write_address = self._write(m, commands.i.ready)
        reading, read_address = self._read(m, commands.i.ready & ~write_waits)
        m.d.comb += [
            commands.i.valid.eq(writing | reading),
            commands.i.payload.write.eq(write_waits),
            commands.i.payload.address.eq(Mux(write_waits, write_address, read_address)),
        ]
        return m

    def _take_burst(self, m: Module, channel: str, finishing: Value | int) -> data.View:
        """The burst in progress, replaced by the next one when it is `finishing`."""
        fields = {"valid": 1, "master": range(len(self.masters)), "error": 1, "more_beats": 8}
        fields["beat"] = self._address_bits - self._beat_bits
        burst = Signal(data.StructLayout(fields), name=f"{channel}_burst")
        with m.If(~burst.valid | finishing):
            m.d.sync += burst.valid.eq(0)
            for index, master in enumerate(self.masters):
                request = getattr(master, channel)
                with (m.Elif if index else m.If)(request.valid):
                    m.d.comb += request.ready.eq(1)
                    m.d.sync += [
                        burst.valid.eq(1),
                        burst.master.eq(index),
                        burst.error.eq(request.payload.address[self._address_bits :].any()),
                        burst.more_beats.eq(request.payload.more_beats),
                        burst.beat.eq(request.payload.address[self._beat_bits :]),
                    ]
        return burst

    def _write(self, m: Module, allowed: Value) -> tuple[Signal, Signal, Value]:
        """A word is `full` from its last beat until its command is given."""
        burst = self._take_burst(m, "write", finishing=0)
        lane_bits = exact_log2(self._lanes)
        fields = {"data": 8 * self._beat_bytes, "strobe": self._beat_bytes}
        address = Signal.like(self.native.address)
        full, writing, taking, room = Signal(), Signal(), Signal(), Signal()
        m.d.comb += writing.eq(full & allowed & room)
        with m.If(writing):
            m.d.sync += full.eq(0)

        beat = Signal(data.StructLayout(fields))
        for index, master in enumerate(self.masters):
            # The masters lie far apart, so both `valid` and `ready` pass through a register.
            source, response = master.write_data, master.write_error
            offered, took = Signal(name=f"offered{index}"), Signal(name=f"took{index}")
            m.d.sync += [offered.eq(source.valid & ~took & ~source.ready), source.ready.eq(took)]
            with m.If(response.ready):
                m.d.sync += response.valid.eq(0)
            with m.If(burst.master == index):
                m.d.comb += [
                    took.eq(offered & burst.valid & (writing | ~full) & ~response.valid),
                    taking.eq(took),
                    beat.eq(source.payload),
                ]
            # No read can overtake the last word: its command goes first.
            with m.If(source.ready & ~burst.valid):
                m.d.sync += [response.valid.eq(1), response.payload.eq(burst.error)]
        with m.If(burst.error):
            m.d.comb += beat.strobe.eq(0)
        with m.If(taking):
            m.d.sync += [burst.beat.eq(burst.beat + 1), burst.more_beats.eq(burst.more_beats - 1)]
            m.d.sync += [burst.valid.eq(burst.more_beats != 0), address.eq(burst.beat[lane_bits:])]
            m.d.sync += full.eq(burst.beat[:lane_bits].all() | (burst.more_beats == 0))

        lanes = Cat(taking & (burst.beat[:lane_bits] == lane) for lane in range(self._lanes))
        m.d.sync += room.eq(self._gather(m, beat, lanes, writing))
        return full, writing, address

    def _gather(self, m: Module, beat: data.View, lanes: Value, writing: Value) -> Value:
        """Puts the beat in its lane of a word, and queues the word. Returns whether more may come.

        The word lies by the DRAM's pins, across the chip from the handshakes. So all this runs a
        cycle late, from registers of its own; the controller takes longer still to ask for it.
        """
        layout = {name: data.ArrayLayout(x.shape, self._lanes) for name, x in beat.shape()}
        m.submodules.write_data = queue = Queue(data.StructLayout(layout), 16)
        word = queue.i.payload
        late: Any  # a view, which pyright takes for a plain signal
        late, late_lanes = Signal(beat.shape(), reset_less=True), Signal(self._lanes)
        m.d.sync += [late.eq(beat), late_lanes.eq(lanes), queue.i.valid.eq(writing)]
        with m.If(queue.i.valid):
            m.d.sync += word.strobe.eq(0)
        for lane in range(self._lanes):
            with m.If(late_lanes[lane]):
                m.d.sync += [word.data[lane].eq(late.data), word.strobe[lane].eq(late.strobe)]
        m.d.comb += [
            queue.o.ready.eq(self.native.write_taken),
            self.native.write_data.eq(queue.o.payload.data),
            self.native.write_strobe.eq(queue.o.payload.strobe),
        ]
        return queue.stored < queue.depth - 2  # two words may be on their way

    def _read(self, m: Module, allowed: Value) -> tuple[Signal, Value]:
        lane_bits = exact_log2(self._lanes)
        # What to do with each word on its way. Room here is room for the word.
        plan = data.StructLayout(
            {
                "master": range(len(self.masters)),
                "error": 1,
                "last": 1,
                "first_lane": lane_bits,
                "last_lane": lane_bits,
            }
        )
        m.submodules.plans = plans = Queue(plan, self._words_in_flight)
        words = self._arrivals(m)

        reading, last_word = Signal(), Signal()
        burst = self._take_burst(m, "read", finishing=reading & last_word)
        first_lane = burst.beat[:lane_bits]
        lanes_after = ~first_lane
        m.d.comb += [
            reading.eq(burst.valid & allowed & plans.i.ready),
            last_word.eq(burst.more_beats <= lanes_after),
            plans.i.valid.eq(reading),
            plans.i.payload.master.eq(burst.master),
            plans.i.payload.error.eq(burst.error),
            plans.i.payload.last.eq(last_word),
            plans.i.payload.first_lane.eq(first_lane),
            plans.i.payload.last_lane.eq(Mux(last_word, first_lane + burst.more_beats, -1)),
        ]
        with m.If(reading & ~last_word):
            m.d.sync += burst.beat.eq((burst.beat | self._lanes - 1) + 1)
            m.d.sync += burst.more_beats.eq(burst.more_beats - lanes_after - 1)

        now, sent = plans.o.payload, Signal(lane_bits)
        lane = (now.first_lane + sent)[:lane_bits]
        for index, master in enumerate(self.masters):
            beat = master.read_data
            m.d.comb += [
                beat.valid.eq(words.valid & (now.master == index)),
                beat.payload.data.eq(words.payload.word_select(lane, 8 * self._beat_bytes)),
                beat.payload.last.eq(now.last & (lane == now.last_lane)),
                beat.payload.error.eq(now.error),
            ]
        with m.If(words.valid & Array(each.read_data.ready for each in self.masters)[now.master]):
            m.d.sync += sent.eq(sent + 1)
            with m.If(lane == now.last_lane):
                m.d.comb += [words.ready.eq(1), plans.o.ready.eq(1)]
                m.d.sync += sent.eq(0)
        return reading, burst.beat[lane_bits:]

    def _arrivals(self, m: Module) -> stream.Interface:
        width = len(self.native.read_data)
        if is_unbuffered(self._beat_bytes, width // 8):
            given = taken = stream.Signature(width).create()
        else:
            m.submodules.read_data = queue = Queue(width, self._words_in_flight)
            given, taken = queue.i, queue.o
        m.d.comb += given.valid.eq(self.native.read_valid), given.payload.eq(self.native.read_data)
        return taken
