"""On-chip copies of the blocks, and the order in which the lanes visit their rows."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import SEGMENT, Config
from ...spec.layout import SCALE_PAIR_BYTES, SCALE_RING_ROWS, ring_bytes
from ..bus.ports import ReadPort, read_port, span
from ..bus.readers import Fetcher
from ..lib.buffers import Ram, RamSize, fired
from ..lib.pipeline import Stage, Timed, registered
from .geometry import from_nibbles, max_chunks, max_pitch
from .records import beat_counts


def _banks(config: Config, width: int, step: int, size: int, uram: bool) -> RamSize:
    """Banks from which `width` bytes can be read at any multiple of `step`."""
    bank, across = min(config.port_bytes, step), max(config.port_bytes, width)
    return RamSize(8 * bank, size // across, uram, copies=across // bank)


def row_banks(config: Config) -> RamSize:
    lanes = config.attention_lanes
    step = config.kv_alignment
    if config.narrow_cache:
        step = min(config.narrow_kv_alignment, lanes // 2)
    return _banks(config, lanes, step, ring_bytes(config), config.uram)


def scale_banks(config: Config) -> RamSize:
    pair = SCALE_PAIR_BYTES
    return _banks(config, pair, pair, SCALE_RING_ROWS * pair, uram=False)


class Ring(wiring.Component):
    """Fetched beats in a circular buffer. `data` is `width` bytes from `address`.

    Rows are packed in memory, so the ring is built of narrow banks and can read across beats.
    """

    LATENCY = 1 + Ram.READ_LATENCY + 1

    spans: stream.Interface
    read: ReadPort
    freed: Signal
    address: Signal
    data: Signal

    def __init__(self, config: Config, banks: RamSize, width: int, pitch: int) -> None:
        self._config, self._banks = config, banks
        self._bank_bits = int(banks.shape)  # pyright: ignore[reportArgumentType]
        size = self._bank_bits // 8 * banks.copies * banks.depth
        self.beats = size // config.port_bytes
        length_bits = beat_counts(config, pitch)[-1].bit_length()
        self._fetcher = Fetcher(config, self.beats, length_bits)
        super().__init__(
            {
                "spans": In(stream.Signature(span(length_bits))),
                "read": Out(read_port(config)),
                "freed": In(length_bits),
                "address": In(range(size)),
                "data": Out(8 * width),
            }
        )

    @classmethod
    def for_rows(cls, config: Config) -> "Ring":
        return cls(config, row_banks(config), config.attention_lanes, max_pitch(config))

    @classmethod
    def for_scales(cls, config: Config) -> "Ring":
        return cls(config, scale_banks(config), SCALE_PAIR_BYTES, SCALE_PAIR_BYTES)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        banks = [Ram.of(m, f"bank_{index}", self._banks) for index in range(self._banks.copies)]
        self._fill(m, banks)

        s, bits, select = Stage(m, 0), self._bank_bits, exact_log2(len(banks))
        start = self.address[exact_log2(bits // 8) :]
        first = s.wire("first", start[:select])
        words = [
            bank.read(s.register("row", (start + (len(banks) - 1 - index))[select : len(start)]))
            for index, bank in enumerate(banks)
        ]

        s = Stage.after(m, *words)
        rotated: Value = Cat(s[word] for word in words)
        for level in range(select):
            rotated = Mux(s[first][level], rotated.rotate_right(bits << level), rotated)
        result = s.register("data", rotated[: len(self.data)])
        m.d.comb += self.data.eq(Stage(m, self.LATENCY)[result])
        return m

    def _fill(self, m: Module, banks: list[Ram]) -> None:
        m.submodules.fetcher = fetcher = self._fetcher
        wiring.connect(m, wiring.flipped(self.spans), fetcher.spans)
        wiring.connect(m, fetcher.request, wiring.flipped(self.read.request))
        response, tail = self.read.response, Signal(range(self.beats))
        m.d.comb += [response.ready.eq(1), fetcher.freed.eq(self.freed)]
        m.d.sync += tail.eq(tail + response.valid)
        per_beat = 8 * self._config.port_bytes // self._bank_bits
        split = exact_log2(len(banks) // per_beat)
        for index, bank in enumerate(banks):
            part = response.payload.beat.word_select(index % per_beat, self._bank_bits)
            bank.write(response.valid & (tail[:split] == index // per_beat), tail[split:], part)


class Visit:
    """Steps through a job's block: chunk by chunk, and within a chunk row by row.

    A chunk starts once the block is in its rings and `may_start` is high. Its last row waits for
    `may_end`, and an idle cycle follows that row.
    """

    def __init__(self, m: Module, config: Config, job: stream.Interface, shape: data.View) -> None:
        self._m, self._config, self._job = m, config, job
        self.may_start, self.may_end = Signal(), Signal(init=1)
        self.starting, self.active = Signal(), Signal()
        self.step, self.starved = Signal(), Signal()
        self.row, self.last_row = Signal(range(SEGMENT)), Signal()
        self.chunk = Signal(range(max_chunks(config)))
        self.first_chunk, self.last_chunk = Signal(init=1), Signal()

        # Each ring may clear `_complete`; it is stale for a cycle after a job.
        self._complete, present, active = Signal(init=1), Signal(), self.active
        m.d.sync += [
            present.eq(job.valid & self._complete & ~job.ready),
            self.starved.eq(job.valid & ~self._complete),
        ]
        m.d.comb += [
            self.starting.eq(~active & present & self.may_start),
            self.step.eq(active & (self.may_end | ~self.last_row)),
            job.ready.eq(self.step & self.last_row & self.last_chunk),
        ]
        last = job.payload.last_row
        with m.If(self.starting):
            m.d.sync += [active.eq(1), self.row.eq(0), self.last_row.eq(last == 0)]
            m.d.sync += self.last_chunk.eq(self.chunk == shape.last_chunk)
        with m.Elif(self.step):
            m.d.sync += [self.row.eq(self.row + 1), self.last_row.eq(self.row + 1 == last)]
            with m.If(self.last_row):
                m.d.sync += [active.eq(0), self.first_chunk.eq(self.last_chunk)]
                m.d.sync += self.chunk.eq(Mux(self.last_chunk, 0, self.chunk + 1))

    def hold(self, unknown: Value) -> None:
        """While the block's extent is not known."""
        with self._m.If(unknown):
            self._m.d.comb += self._complete.eq(0)

    def rows(
        self,
        ring: Ring,
        extent: data.View,
        shape: data.View,
        due: int = 0,
        shift: Timed | None = None,
    ) -> Timed:
        """Each step's chunk of its row, as int8, no sooner than `due` cycles after the step.

        The row lies so many beats further on as `shift` says.
        """
        m, lanes = self._m, self._config.attention_lanes
        column = Mux(shape.narrow, self.chunk * (lanes // 2), self.chunk * lanes)
        stored = self.read(ring, extent, shape.pitch, column, due - 1, shift)
        s = Stage.after(m, stored)
        return s.register("row", Mux(shape.narrow, from_nibbles(s[stored][: 4 * lanes]), s[stored]))

    def read(
        self,
        ring: Ring,
        extent: data.View,
        pitch: Value | int,
        column: Value | int,
        due: int = 0,
        shift: Timed | None = None,
    ) -> Timed:
        """The oldest block of a ring is the job's, and leaves when a job releases it."""
        m, job = self._m, self._job
        head, level = Signal(range(ring.beats)), Signal(range(ring.beats + 1))
        leaving = fired(job) & job.payload.release
        m.d.sync += level.eq(level + ring.read.response.valid)
        with m.If(leaving):
            m.d.sync += head.eq(head + extent.beats)
            m.d.sync += level.eq(level + ring.read.response.valid - extent.beats)
        with m.If(level < extent.beats):
            m.d.comb += self._complete.eq(0)

        origin = registered(m, "origin", Cat(extent.skip, head))
        address = Signal.like(ring.address, reset_less=True)
        with m.If(self.starting):
            m.d.sync += address.eq(origin + column)
        with m.Elif(self.step):
            m.d.sync += address.eq(address + pitch)

        s, reading = Stage(m, 0), Stage(m, max(due - Ring.LATENCY, 0))
        left, beats = s.wire("left", leaving), s.wire("beats", extent.beats)
        place = s.wire("address", address)
        if shift:
            s = Stage.after(m, shift)
            place = s.register(
                "moved", (s[place] + s[shift].shift_left(len(extent.skip)))[: len(address)]
            )
        m.d.comb += ring.address.eq(reading[place])
        m.d.sync += ring.freed.eq(Mux(reading[left], reading[beats], 0))
        return Timed(ring.data, reading.time + Ring.LATENCY, "stored")
