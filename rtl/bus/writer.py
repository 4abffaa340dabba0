"""Gathers words into whole bursts."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ..lib.buffers import Queue
from .ports import write_item


class BurstGatherer(wiring.Component):
    """A burst is announced only once all its beats are queued, so it can always be finished.

    A beat is put together at the input of `beat_queue`, and is `full` until that takes it.
    The next word may start a `new_beat` or a `new_burst`. On a port of two bytes it goes
    `half` by half.
    """

    i: stream.Interface
    beats: stream.Interface
    bursts: stream.Interface
    empty: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        beat = data.StructLayout(
            {"data": 8 * config.port_bytes, "strobe": config.port_bytes, "last": 1}
        )
        burst = data.StructLayout({"address": 32, "extra_beats": range(config.burst_beats)})
        # On the chips that have URAM, a RAM in LUTs is 32 deep anyway.
        depth = max(config.burst_beats, 32 * config.uram)
        self.beat_queue, self.burst_queue = Queue(beat, depth), Queue(burst, 8)
        self.full, self.new_beat, self.new_burst = Signal(), Signal(init=1), Signal(init=1)
        self._size = min(config.port_bytes, 4)  # bytes a lane
        self.half = Signal(exact_log2(4 // self._size))
        super().__init__(
            {
                "i": In(stream.Signature(write_item(config.bus_words))),
                "beats": Out(stream.Signature(beat)),
                "bursts": Out(stream.Signature(burst)),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.beats = beats = self.beat_queue
        m.submodules.bursts = bursts = self.burst_queue
        wiring.connect(m, beats.o, wiring.flipped(self.beats))
        wiring.connect(m, bursts.o, wiring.flipped(self.bursts))

        item, size = self.i.payload, exact_log2(self._size)
        place = _address(self._config, self._size)(Cat(Const(0, size), self.half, item.address[2:]))
        with m.If(self._take(m)):
            self._fill_beat(m, place.lane)
            self._count_beats(m, place)
        return m

    def _take(self, m: Module) -> Value:
        """Queue a full beat. Returns whether the input can go into the next."""
        beats, bursts, full = self.beat_queue, self.burst_queue, self.full
        space = beats.i.ready & bursts.i.ready
        m.d.comb += [
            self.i.ready.eq((space | ~full) & self.half.all()),
            beats.i.valid.eq(full & space),
            bursts.i.valid.eq(full & space & beats.i.payload.last),
            self.empty.eq(
                ~self.i.valid & ~full & ~bursts.stored.any() & ~bursts.o.valid & self.new_burst
            ),
        ]
        with m.If(space):
            m.d.sync += full.eq(0)
        return self.i.valid & (space | ~full)

    def _fill_beat(self, m: Module, lane: Value) -> None:
        beat, item = self.beat_queue.i.payload, self.i.payload
        size, words = self._size, self._config.bus_words
        for k in range(self._config.port_bytes // size):
            if words == 1:
                written, part = lane == k, item.word.word_select(self.half, 8 * size)
            else:
                group, word = divmod(k, words)
                written = (lane[exact_log2(words) :] == group) & item.mask[word]
                part = item.word.word_select(word, 32)
            strobe = beat.strobe.word_select(k, size)
            m.d.sync += strobe.eq(Mux(written, -1, Mux(self.new_beat, 0, strobe)))
            with m.If(written):
                m.d.sync += beat.data.word_select(k, 8 * size).eq(part)

    def _count_beats(self, m: Module, place: data.View) -> None:
        beat, burst = self.beat_queue.i.payload, self.burst_queue.i.payload
        last = self.i.payload.last & self.half.all()
        beat_end, burst_end = last | place.lane.all(), last | place.lane.all() & place.beat.all()
        m.d.sync += [self.half.eq(self.half + 1), self.full.eq(beat_end), beat.last.eq(burst_end)]
        m.d.sync += [self.new_beat.eq(beat_end), self.new_burst.eq(burst_end)]
        with m.If(self.new_burst):
            in_beats = burst.address[exact_log2(self._config.port_bytes) :]
            m.d.sync += [in_beats.eq(Cat(place.beat, place.burst)), burst.extra_beats.eq(0)]
        with m.Elif(self.new_beat):
            m.d.sync += burst.extra_beats.eq(burst.extra_beats + 1)


def _address(config: Config, lane_bytes: int) -> data.StructLayout:
    """An address, cut at the boundaries of lanes, beats and longest bursts."""
    return data.StructLayout(
        {
            "byte": range(lane_bytes),
            "lane": range(config.port_bytes // lane_bytes),
            "beat": range(config.burst_beats),
            "burst": 32 - exact_log2(config.burst_beats * config.port_bytes),
        }
    )
