"""Holds each block of a stream back until its largest magnitude is known."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ..lib import records
from ..lib.arithmetic import FLOAT, magnitude
from ..lib.buffers import Queue, RamSize, fired
from ..lib.pipeline import Stage, Timed
from .flow import Flow, lane_floats


def block_buffer(config: Config, depth: int, uram: bool = False) -> RamSize:
    """Where a `BlockPeak` keeps its elements."""
    values = lane_floats(config, config.vector_width)
    return RamSize(data.StructLayout({"values": values, "last": 1}), depth, uram)


class BlockPeak(wiring.Component):
    """Blocks of `size` items leave in order, each item beside its block's peak.

    The source must keep no more elements inside than `buffer` holds, and at most `blocks` blocks.
    A peak is cut to the top `precision` bits of its magnitude. Elements `wait` so many cycles
    before they enter the buffer.
    """

    size: Signal
    valid: Signal
    values: data.View
    largest: data.View  # of each lane's `values`
    o: stream.Interface

    def __init__(
        self,
        config: Config,
        buffer: RamSize,
        blocks: int,
        precision: int = FLOAT.width - 1,
        wait: int = 0,
    ) -> None:
        floats, self._precision = lane_floats(config), precision
        self._elements, self._wait = Queue.of(buffer), wait
        self._peaks = Queue(floats, blocks)
        self._wide, values = config.vector_width > 1, lane_floats(config, config.vector_width)
        item = data.StructLayout({"values": values, "peaks": floats, "last": 1})
        super().__init__(
            {
                "size": In(range(buffer.depth + 1)),
                "valid": In(1),
                "values": In(values),
                **({"largest": In(floats)} if self._wide else {}),
                "o": Out(stream.Signature(item)),
            }
        )

    def take(self, m: Module, flow: Flow, size: Value) -> None:
        largest = self._largest(m, flow.lanes)
        s = Stage.after(m, *largest)
        if self._wide:
            m.d.comb += self.largest.eq(Cat(s[x] for x in largest))
        values = Cat(s[x] for x in flow.lanes)
        m.d.comb += [self.size.eq(size), self.valid.eq(s[flow.valid]), self.values.eq(values)]

    def _largest(self, m: Module, floats: Sequence[Timed]) -> Sequence[Timed]:
        lanes = len(self._peaks.i.payload)
        while (half := len(floats) // 2) >= lanes:
            s = Stage.after(m, *floats)
            sizes = [magnitude(s[x])[-self._precision :] for x in floats]
            low = Const(0, FLOAT.width - 1 - self._precision)
            pairs = zip(sizes[:half], sizes[half:], strict=True)
            floats = [s.register("larger", Cat(low, Mux(x > y, x, y), 0)) for x, y in pairs]
        return floats

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.elements = elements = self._elements
        m.submodules.peaks = peaks = self._peaks

        number, first = Signal.like(self.size, init=1), Signal(init=1)
        last = number == self.size
        with m.If(self.valid):
            m.d.sync += [number.eq(Mux(last, 1, number + 1)), first.eq(last)]
            offered = records.elements(self.largest if self._wide else self.values)
            for peak, value in zip(peaks.i.payload, offered, strict=True):
                new, best = (magnitude(x)[-self._precision :] for x in (value, peak))
                with m.If(first | (new > best)):
                    m.d.sync += best.eq(new)
        m.d.sync += peaks.i.valid.eq(self.valid & last)
        s = Stage(m, self._wait)
        m.d.comb += [
            elements.i.valid.eq(s[Timed(self.valid, name="valid")]),
            elements.i.payload.values.eq(s[Timed(self.values, name="values")]),
            elements.i.payload.last.eq(s[Timed(last, name="last")]),
            self.o.valid.eq(elements.o.valid & peaks.o.valid),
            self.o.payload.values.eq(elements.o.payload.values),
            self.o.payload.last.eq(elements.o.payload.last),
            self.o.payload.peaks.eq(peaks.o.payload),
            elements.o.ready.eq(fired(self.o)),
            peaks.o.ready.eq(fired(self.o) & self.o.payload.last),
        ]
        return m
