"""Pipelined arithmetic on 24-bit floats (see spec/numbers.py). Twin of golden/arithmetic.py.

Every function adds its logic to `m`, takes one item a cycle and returns a registered result.
"""

from amaranth import Cat, Const, Module, Mux, Value, signed, unsigned
from amaranth.hdl import Shape
from amaranth.lib import data
from amaranth.lib.memory import Memory

from ...spec.activations import TAILS
from ...spec.curves import INVERSE_ROOT, RECIPROCAL, SINE, Curve
from ...spec.numbers import (
    EXPONENT_BIAS,
    FLOAT_BITS,
    FLOAT_MAX,
    FRACTION_BITS,
    SIGMOID_FRACTION,
    float_bits,
)
from .buffers import RamSize
from .pipeline import Operand, Stage, Timed, shared

FLOAT = unsigned(FLOAT_BITS)
EXPONENT_BITS = FLOAT_BITS - 1 - FRACTION_BITS
# A biased exponent before it is flushed or saturated.
_WIDE_EXPONENT = signed(EXPONENT_BITS + 2)
_LARGEST = Const(float_bits(FLOAT_MAX), FLOAT_BITS - 1)


def constant(value: float) -> Const:
    return Const(float_bits(value), FLOAT)


def sign(x: Value) -> Value:
    return x[-1]


def magnitude(x: Value) -> Value:
    """Everything but the sign. Magnitudes order as unsigned integers do."""
    return x[:-1]


def exponent(x: Value) -> Value:
    return x[FRACTION_BITS:-1]


def significand(x: Value) -> Value:
    """16 bits with the leading one, or 0 for zero."""
    return Cat(x[:FRACTION_BITS], exponent(x).any())


def from_word(word: Value) -> Value:
    """The float in a word of memory, with subnormals and -0 made +0."""
    x = word[-FLOAT_BITS:]
    return Mux(exponent(x).any(), x, 0)


def to_word(x: Value) -> Value:
    """A float, or the top bits of one, as a float32."""
    return Cat(Const(0, 32 - len(x)), x)


def negate_if(m: Module, negative: Value, value: Value, width: int) -> Value:
    """±value as a signed number, on one carry chain."""
    return shared(m, "signed", (value ^ negative.replicate(width)) + negative, signed(width))


def plus(plain: Value, other: Value, width: int, carry: Value | int = 0) -> Value:
    """The low bits of plain + other + carry. The logic behind `other` joins the adder's own LUTs.

    An UltraScale carry chain takes one operand as it is. Yosys picks either operand of a sum for
    that, but always the first of a difference.
    """
    a, b = (
        Cat(x, x[-1].replicate(width * x.shape().signed), Const(0, width)) for x in (plain, other)
    )
    return (Cat(Value.cast(carry), a[:width]) - Cat(1, ~b[:width]))[1 : width + 1]


def _round(m: Module, biased: Value, bits: Value) -> Value:
    """An exponent above a fraction. `bits` is that fraction with one more bit below it."""
    return shared(
        m, "rounded", Cat(bits[1:], biased) + bits[0], unsigned(FRACTION_BITS + len(biased))
    )


def normalise(m: Module, value: Timed, keep: int) -> tuple[Timed, Timed]:
    """Shift an unsigned value left until its top bit is set: its top `keep` bits, and the shift."""
    s = Stage.after(m, value)
    bits, count = s[value], Cat()
    steps = [1 << n for n in reversed(range((len(bits) - 1).bit_length()))]
    # A long step looks at many bits, so the longest has a cycle to itself.
    shares = iter({5: (1, 2, 2), 6: (1, 2, 3)}.get(len(steps), (2,) * len(steps)))
    while True:
        share = next(shares)
        for step in steps[:share]:
            empty = shared(m, "empty", ~bits[-step:].any())
            # Later steps shift by less than this one in all, so lower bits cannot matter.
            bits = Mux(empty, Cat(Const(0, step), bits[:-step]), bits)[-(keep + step - 1) :]
            bits, count = shared(m, "shifted", bits), Cat(empty, count)
        shifted, shift = s.register("normal", bits), s.register("shift", count)
        steps, s = steps[share:], s.next()
        if not steps:
            return shifted, shift
        bits, count = s[shifted], s[shift]


def from_magnitude(
    m: Module, negative: Operand, size: Timed, power: Timed | None = None, offset: int = 0
) -> Timed:
    """±size * 2^(power + offset), for an unsigned size. Twin of `scale`."""
    width = len(size.value)
    bits, shift = normalise(m, size, FRACTION_BITS + 2)
    base = Const(offset + EXPONENT_BIAS + width - 1)
    if power is not None:
        early = Stage(m, max(bits.time - 1, power.time))
        base = early.register("power", early[power] + base)
    s = Stage.after(m, bits, negative, base)
    top = Cat(Const(0, FRACTION_BITS + 2), s[bits])[-(FRACTION_BITS + 2) :]
    shape = signed(max(len(s[base]) + 1, _WIDE_EXPONENT.width))
    rounded = _round(m, shared(m, "biased", s[base] - s[shift], shape), top[:-1])

    flush, result = ~top[-1], rounded[: FLOAT_BITS - 1]
    always_in_range = power is None and -EXPONENT_BIAS < offset <= EXPONENT_BIAS - width
    if not always_in_range:
        biased = rounded[FRACTION_BITS:]
        flush |= biased[-1] | ~biased.any()
        result = Mux(biased[EXPONENT_BITS:].any() | biased[:EXPONENT_BITS].all(), _LARGEST, result)
    return s.register("float", Mux(flush, 0, Cat(result, s[negative][0])))


def from_integer(
    m: Module, value: Timed, power: Timed | None = None, offset: int = 0, negate: Operand = 0
) -> Timed:
    """±value * 2^(power + offset), for a signed value. Twin of `scale`."""
    s = Stage.after(m, value)
    x = s[value]
    size = s.register("size", negate_if(m, x[-1], x, len(x)).as_unsigned())
    return from_magnitude(m, s.wire("negative", x[-1] ^ s[negate]), size, power, offset)


def scale_down(m: Module, x: Timed, places: Operand) -> Timed:
    """x / 2^places, for unsigned places. Twin of `scale`."""
    s = Stage.after(m, x, places)
    lowered = exponent(s[x]) - s[places]
    result = Cat(s[x][:FRACTION_BITS], lowered[:EXPONENT_BITS], sign(s[x]))
    return s.register("float", Mux(lowered > 0, result, 0))


def multiply(m: Module, a: Operand, b: Operand) -> Timed:
    """It saturates in one cycle and flushes in the next: a register's set or reset costs no LUT."""
    s = Stage.after(m, a, b)
    x, y = s[a], s[b]
    product = s.register("product", Cat(x[:FRACTION_BITS], 1) * Cat(y[:FRACTION_BITS], 1))
    # The bias is 128 - 1, and inverting the top bit takes 128 off.
    lowered = Cat(exponent(y)[:-1], ~exponent(y)[-1]).as_signed()
    power = s.register("power", plus(exponent(x), lowered, _WIDE_EXPONENT.width, carry=1))
    negative = s.register("negative", sign(x) ^ sign(y))
    zero = s.register("zero", ~exponent(x).any() | ~exponent(y).any())

    s = s.next()
    # The leading one is the top bit or the next. Keep the fraction below it, and a bit to round.
    carry, kept = s[product][-1], FRACTION_BITS + 1
    high, low = s[product][:-1][-kept:], s[product][:-2][-kept:]
    # Whether the rounded product reaches 2. It never reaches 4.
    doubles = shared(m, "doubles", carry | low.all())
    biased, (beyond, below) = s[power][:EXPONENT_BITS], s[power][EXPONENT_BITS:]
    saturate = beyond | biased[1:].all() & (biased[0] | doubles)
    flush = s.register("flush", s[zero] | below | ~(beyond | biased.any() | doubles))
    exact = Cat(Mux(carry, high, low), (biased + carry)[:EXPONENT_BITS])
    size = s.register("size", Mux(saturate, Cat(0, _LARGEST), exact))

    s = s.next()
    rounded = _round(m, s[size][kept:], s[size][:kept])
    return s.register("float", Mux(s[flush], 0, Cat(rounded, s[negative])))


def add(m: Module, a: Operand, b: Operand) -> Timed:
    guard = 3  # two exact bits and a sticky one round every sum correctly
    s = Stage.after(m, a, b)
    swap = magnitude(s[a]) < magnitude(s[b])
    large = s.register("large", Mux(swap, s[b], s[a]))
    small = s.register("small", magnitude(Mux(swap, s[a], s[b])))
    subtract = s.register("subtract", sign(s[a]) ^ sign(s[b]))

    s = s.next()
    gap = shared(m, "gap", exponent(s[large]) - s[small][FRACTION_BITS:], unsigned(EXPONENT_BITS))
    # The low bits of the gap come early, and their shift loses nothing.
    addend = s.register("addend", Cat(Const(0, guard), significand(Cat(s[small], 0))) >> gap[:2])
    distance = s.register("distance", Mux(gap[5:].any(), 7, gap[2:5]))

    s = s.next()
    bits = s[addend]
    for far, step in zip(s[distance], (4, 8, 16), strict=True):
        shifted = Cat(bits[: step + 1].any(), bits[step + 1 :])
        bits = shared(m, "shifted", Mux(far, shifted, bits))
    aligned = s.register("aligned", bits)

    s = s.next()
    width = FRACTION_BITS + guard + 2
    term = s[aligned] ^ s[subtract].replicate(width)
    augend = Cat(Const(0, guard), significand(s[large]))
    total = s.register("total", plus(augend, term, width, carry=s[subtract]))
    negative, power = s.wire("negative", sign(s[large])), s.wire("power", exponent(s[large]))
    return from_magnitude(m, negative, total, power, -EXPONENT_BIAS - FRACTION_BITS - guard)


def to_magnitude(m: Module, x: Timed, width: int, fraction: int = 0) -> Timed:
    """|x| as an unsigned fixed-point number, rounded and saturated."""
    s = Stage.after(m, x)
    # With this exponent the leading one lands on the top bit.
    places = shared(m, "places", EXPONENT_BIAS + width - 1 - fraction - exponent(s[x]))
    overflow = s.register("overflow", places < 0)
    reach = (width + 1).bit_length()
    distance = s.register("distance", Mux(places[reach:].any(), (1 << reach) - 1, places[:reach]))
    bits = s.register("bits", Cat(Const(0, width), significand(s[x]))[-(width + 1) :])

    s = s.next()
    halves = s.register("halves", s[bits] >> s[distance])

    s = s.next()
    rounded = shared(m, "rounded", s[halves][1:] + s[halves][0])
    return s.register("fixed", Mux(s[overflow] | rounded[-1], (1 << width) - 1, rounded[:-1]))


def to_fixed(m: Module, x: Timed, width: int, fraction: int = 0) -> Timed:
    size = to_magnitude(m, x, width - 1, fraction)
    negative = Stage.after(m, x).wire("negative", sign(x.value))
    s = Stage.after(m, size)
    return s.register("fixed", negate_if(m, s[negative], s[size], width))


def _curve_entry(curve: Curve) -> data.StructLayout:
    slopes = curve.table[1].tolist()
    return data.StructLayout(
        {
            "base": range(curve.lowest, curve.highest + 1),
            "slope": range(min(*slopes, -1), max(slopes) + 1),
        }
    )


def curve_rom(curve: Curve) -> RamSize:
    return RamSize(_curve_entry(curve), len(curve.table[0]))


def interpolate(m: Module, curve: Curve, x: Timed, block_ram: bool = False) -> Timed:
    """Twin of `interpolate` in golden/arithmetic.py."""
    bases, slopes = (column.tolist() for column in curve.table)
    entry = _curve_entry(curve)
    shape = Shape.cast(entry["base"].shape)
    entries = [
        entry.const({"base": base, "slope": slope}).as_bits()
        for base, slope in zip(bases, slopes, strict=True)
    ]
    # Small tables would waste most of a block RAM, and the lookup engine wants them all.
    attrs = {"rom_style": "logic"} if curve.index_bits <= 7 else {}
    attrs = {"rom_style": "block"} if block_ram else attrs
    table = Memory(shape=entry.size, depth=len(entries), init=entries, attrs=attrs)
    m.submodules += table
    port = table.read_port()

    s = Stage.after(m, x)
    m.d.comb += port.addr.eq(s[x][curve.fraction_bits :])
    fraction = s.wire("fraction", s[x][: curve.fraction_bits])

    s = s.next()
    base = s.register("base", entry(port.data).base)
    slope = s.register("slope", entry(port.data).slope)

    s = s.next()
    rise = s.register("rise", s[slope] * s[fraction])

    s = s.next()
    halves = s[rise].shift_right(curve.fraction_bits - 1)
    rounded = shared(m, "rounded", (s[base].shift_left(1) + 1 + halves)[1:], shape)
    return s.register("curve", rounded)


def reciprocal(m: Module, x: Timed) -> Timed:
    s = Stage.after(m, x)
    biased = s.register("biased", 2 * EXPONENT_BIAS - 1 - exponent(s[x]))
    y = interpolate(m, RECIPROCAL, s.wire("fraction", s[x][:FRACTION_BITS]))
    s = Stage.after(m, y)
    result = Cat(s[y][:FRACTION_BITS], s[biased][:EXPONENT_BITS], 0)
    return s.register("float", Mux(s[biased] > 0, result, 0))


def inverse_root(m: Module, x: Timed) -> Timed:
    s = Stage.after(m, x)
    power = exponent(s[x]) - EXPONENT_BIAS
    biased = s.register("biased", (EXPONENT_BIAS - 1 - power.shift_right(1))[:EXPONENT_BITS])
    odd = ~exponent(s[x])[0]
    y = interpolate(m, INVERSE_ROOT, s.wire("fraction", Cat(s[x][:FRACTION_BITS], odd)))
    s = Stage.after(m, y)
    return s.wire("float", Cat(s[y][:FRACTION_BITS], s[biased], 0))


def sigmoid(m: Module, x: Timed, which: Operand = 0, block_ram: bool = False) -> Timed:
    negative = Stage.after(m, x).wire("negative", sign(x.value))
    place = to_magnitude(m, x, 15, SIGMOID_FRACTION)
    s = Stage.after(m, place, which)
    tail = interpolate(m, TAILS, s.wire("place", Cat(s[place], s[which])), block_ram)
    s = Stage.after(m, tail)
    # The tail itself, or 1 less the tail.
    mirrored = ~s[negative]
    size = s.register("size", (s[tail] ^ mirrored.replicate(17)) + mirrored)
    return from_magnitude(m, 0, size, offset=-17)


def sine(m: Module, phase: Timed) -> Timed:
    s = Stage.after(m, phase)
    angle = s.wire("angle", Mux(s[phase][-2], ~s[phase][:-2], s[phase][:-2]))
    negative = s.wire("negative", s[phase][-1])
    return from_magnitude(m, negative, interpolate(m, SINE, angle), offset=-16)
