"""A streaming Hadamard transform of up to `max_hadamard` points. Twin of `rotate` in
golden/vector.py.
"""

from itertools import cycle
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.numbers import EXPONENT_BIAS, FRACTION_BITS, ROTATION_BITS
from ..lib.arithmetic import (
    EXPONENT_BITS,
    exponent,
    from_integer,
    negate_if,
    plus,
    sign,
    significand,
)
from ..lib.buffers import Ram, RamSize
from ..lib.pipeline import Stage, Timed, registered
from ..lib.repeat import for_each
from .flow import Flow
from .peak import BlockPeak, block_buffer

# With `uram`, a delay line of 2^this items takes block RAM, to spare the LUTs.
_LONG_ORDER = 8
# Cycles by which elements may wait in flip-flops for their block's peak, and not in its buffer.
_PEAK_WAIT = 4


def _long_line(config: Config, width: int, order: int) -> RamSize | None:
    values = _points(config, width + 1)["values"].shape
    return RamSize(values, 1 << order) if config.uram and order >= _LONG_ORDER else None


def _orders(config: Config) -> range:
    """The longest delay line comes first, where the numbers are narrowest."""
    return range(config.max_rotation - config.width_bits)[::-1]


def _points(config: Config, width: int) -> data.StructLayout:
    """Integers with their block's exponent. Those that are `negated` have the wrong sign."""
    return data.StructLayout(
        {
            "valid": 1,
            "negated": 1,
            "values": data.ArrayLayout(signed(width), config.vector_width * config.vector_lanes),
            "exponents": data.ArrayLayout(EXPONENT_BITS, config.vector_lanes),
        }
    )


class Butterfly(wiring.Component):
    """Maps the halves (a, b) of every 2^(order + 1) items to (a + b, b - a).

    One delay line holds the a's, and then the differences. Those leave on their own, one a
    cycle, so they are gone before the next b can arrive and the last block needs no flush.

    Neither adder has a multiplexer after it, which halves the LUTs. For that the differences
    leave `negated`, and a stage without `enable` adds its input to a line that it keeps at zero.
    """

    enable: Signal
    i: data.View
    o: data.View

    def __init__(self, config: Config, width: int, order: int) -> None:
        self._order, self._long_line = order, _long_line(config, width, order)
        super().__init__(
            {"enable": In(1), "i": In(_points(config, width)), "o": Out(_points(config, width + 1))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        number, drained, draining = Signal(self._order + 1), Signal(self._order), Signal()
        second = number[-1]
        with m.If(draining):
            m.d.sync += [drained.eq(drained + 1), draining.eq(~drained.all())]
        with m.If(self.i.valid & self.enable):
            m.d.sync += number.eq(number + 1)
            with m.If(number.all()):
                m.d.sync += draining.eq(1)

        # The RAM is asked first, and the items follow once it answers.
        s = Stage(m, Ram.READ_LATENCY if self._long_line else 0)
        oldest, kept = self._line(m, s, Mux(draining, drained, number), number)
        i = data.View(self.i.shape(), s[Timed(self.i.as_value(), name="i")])
        arrives = s[Timed(self.i.valid, name="arrives")]
        second, draining = (s[Timed(x, name="phase")] for x in (second, draining))
        values = Signal(kept.shape(), reset_less=True)
        exponents = Signal.like(i.exponents, reset_less=True)
        for a, b, difference, result in zip(oldest, i.values, kept, values, strict=True):
            m.d.comb += difference.eq(b - Mux(self.enable, Mux(second, a, 0), b))
            m.d.sync += result.eq(plus(a, Mux(draining, 0, b), len(result)))

        passing, valid = arrives & (second | ~self.enable), Signal()
        m.d.sync += valid.eq(passing | draining)
        sums_negated, difference = Signal(), registered(m, "difference", draining)
        with m.If(passing):
            m.d.sync += [exponents.eq(i.exponents), sums_negated.eq(i.negated)]
        m.d.comb += self.o.eq(Cat(valid, sums_negated ^ difference, values, exponents))
        return m

    def _line(self, m: Module, s: Stage, oldest: Value, newest: Value) -> tuple[Any, Any]:
        """What it gives in that stage, and what it takes."""
        layout = self.o.values.shape()
        if self._long_line:
            ram, kept, word = (
                Ram.of(m, "line", self._long_line),
                Signal(layout),
                Signal(layout, reset_less=True),
            )
            ram.write(
                s[Timed(self.i.valid, name="writing")], s[Timed(newest[:-1], name="place")], kept
            )
            m.d.comb += ram.read_port.addr.eq(oldest)
            m.d.sync += word.eq(Mux(self.enable, ram.read_port.data, 0))
            return word, kept
        m.submodules.line = line = Memory(shape=layout, depth=1 << self._order, init=[])
        write, read = line.write_port(), line.read_port(domain="comb")
        m.d.comb += [
            read.addr.eq(oldest),
            write.addr.eq(newest),
            write.en.eq(self.i.valid | ~self.enable),
        ]
        return read.data, write.data


def _peak_wait(config: Config) -> int:
    """So that the longest buffer is no deeper than a block RAM."""
    return _PEAK_WAIT * (config.uram and config.max_hadamard // config.vector_width == 512)


def _rotation_buffer(config: Config) -> RamSize:
    """The longest block, and what arrives while its peak is on its way."""
    return block_buffer(
        config, config.max_hadamard // config.vector_width + 8 * (not _peak_wait(config))
    )


def rotation_rams(config: Config) -> list[RamSize]:
    lines = (_long_line(config, ROTATION_BITS + n, x) for n, x in enumerate(_orders(config), 1))
    return [_rotation_buffer(config), *filter(None, lines)]


def _align(m: Module, config: Config, flow: Flow, rotation: Value) -> data.View:
    """Each block as integers that share the exponent of its peak."""
    wait = _peak_wait(config)
    m.submodules.align = blocks = BlockPeak(
        config, _rotation_buffer(config), 4 + wait, EXPONENT_BITS, wait
    )
    blocks.take(
        m,
        flow,
        registered(m, "points", (1 << rotation)[config.width_bits : config.max_rotation + 1]),
    )
    m.d.comb += blocks.o.ready.eq(1)

    start, values, peaks = Stage(m, 0), [], []
    for x, peak in zip(blocks.o.payload.values, cycle(blocks.o.payload.peaks)):
        gap = (exponent(peak) - exponent(x))[:EXPONENT_BITS]
        distance = start.register("distance", Mux(gap[5:].any(), 31, gap[:5]))
        size = start.register(
            "size", Cat(Const(0, ROTATION_BITS - FRACTION_BITS - 1), significand(x))
        )
        s = start.next()
        aligned = s.register("aligned", s[size] >> s[distance])
        s = s.next()
        negative = s[start.wire("negative", sign(x))]
        values.append(s.register("point", negate_if(m, negative, s[aligned], ROTATION_BITS + 1)))
        peaks.append(start.wire("peak", exponent(peak)))

    s, points = Stage.after(m, *values), Signal(_points(config, ROTATION_BITS + 1))
    m.d.comb += [
        points.valid.eq(s[start.wire("valid", blocks.o.valid)]),
        points.values.eq(Cat(s[value] for value in values)),
        points.exponents.eq(Cat(s[peak] for peak in peaks[: config.vector_lanes])),
    ]
    return points


def rotate(m: Module, config: Config, flow: Flow, rotation: Value) -> Flow:
    points = _align(m, config, flow, rotation)
    for order in _orders(config):
        stage = Butterfly(config, len(points.values[0]), order)
        m.submodules[f"butterfly_{1 << order}"] = stage
        m.d.sync += stage.enable.eq(rotation > order + config.width_bits)
        m.d.comb += stage.i.eq(points)
        points = stage.o

    start, offset = Stage(m, 0), 1 - EXPONENT_BIAS - ROTATION_BITS
    negated = start.wire("negated", points.negated)
    sums = _within_items(m, config, [start.wire("sum", value) for value in points.values])
    powers = cycle([start.wire("power", peak) for peak in points.exponents])

    def to_float(m: Module, value: Timed, power: Timed, negated: Timed) -> Timed:
        return from_integer(m, value, power, offset, negated)

    rows = [(value, power, negated) for value, power in zip(sums, powers, strict=False)]
    results = for_each(m, "rotated", to_float, rows, once=config.vector_width > 1)
    return Flow(start.wire("valid", points.valid), results)


def _within_items(m: Module, config: Config, values: list[Timed]) -> list[Timed]:
    """The last stages, whose halves come side by side."""
    for order in range(config.width_bits):
        s, lanes, results = Stage.after(m, *values), config.vector_lanes, []
        for index, value in enumerate(values):
            element, lane = divmod(index, lanes)
            own, other = s[value], s[values[(element ^ 1 << order) * lanes + lane]]
            results.append(s.register("sum", other - own if element >> order & 1 else own + other))
        values = results
    return values
