"""Pipelined noise, scores and weights (see spec/verify.py). Twin of golden/verify_arithmetic.py."""

from amaranth import Cat, Const, Module, Mux, Value, signed

from ...spec.curves import EXP2
from ...spec.numbers import FRACTION_BITS, SCORE_BITS, SCORE_FRACTION
from ...spec.verify import (
    GUMBEL,
    LOG2,
    LOG2_BITS,
    OCTAVE_BITS,
    THREEFRY_PARITY,
    THREEFRY_ROTATIONS,
    THREEFRY_ROUNDS,
    WEIGHT_FRACTION,
)
from ..lib.arithmetic import interpolate, magnitude, multiply, normalise, plus, sign, to_fixed
from ..lib.pipeline import Operand, Stage, Timed, shared


def order(logit: Value) -> Value:
    """A float as an unsigned number that sorts alike."""
    return Cat(Mux(sign(logit), ~magnitude(logit), magnitude(logit)), ~sign(logit))


def from_order(key: Value) -> Value:
    return Cat(Mux(key[-1], key[:-1], ~key[:-1]), ~key[-1])


def threefry(m: Module, counter: tuple[Operand, Operand], key: tuple[Operand, Operand]) -> Timed:
    """The first word of the result.

    A round makes a + b and rotated(b) ^ (a + b). That XOR waits for the next cycle, where it
    cancels against the XOR of the adder: a ^ b is then rotated(b), straight from its register.
    """
    s = Stage.after(m, *counter, *key)
    a, b = (_word(s[word]) for word in counter)
    for number in range(THREEFRY_ROUNDS):
        addend = b
        if number % 4 == 0:
            # (a + first) + (b + second), in an order that keeps that saving.
            injection = number // 4
            keys = (s[key[0]], s[key[1]], s[key[0]] ^ s[key[1]] ^ THREEFRY_PARITY)
            first, second = keys[injection % 3], keys[(injection + 1) % 3] + injection
            sums = plus(a, b, 32), plus(second, b, 32), (first + second)[:32]
            a, b, addend = (
                s.register(*x).value for x in zip(("a", "b", "keys"), sums, strict=True)
            )
            s = s.next()
        a = s.register("a", plus(a, addend, 32)).value
        rotated = s.register("rotated", b.rotate_left(THREEFRY_ROTATIONS[number % 8])).value
        s, b = s.next(), shared(m, "b", rotated ^ a)
    return s.wire("uniform", a)


def _word(value: Value) -> Value:
    return Cat(value, Const(0, 32))[:32]


def gumbel(m: Module, bits: Timed) -> Timed:
    s = Stage.after(m, bits)
    upper = s.wire("upper", s[bits][-1])
    place, octave = normalise(m, s.wire("distance", Cat(1, s[bits][:-1])), OCTAVE_BITS + 1)
    s = Stage.after(m, place)
    return interpolate(m, GUMBEL, s.wire("place", Cat(s[place][:-1], s[octave], s[upper])))


def score(m: Module, logit: Timed, inverse_temperature: Operand) -> Timed:
    return to_fixed(m, multiply(m, logit, inverse_temperature), SCORE_BITS, SCORE_FRACTION)


def weight(m: Module, difference: Timed) -> Timed:
    """min(1, 2^difference)."""
    s = Stage.after(m, difference)
    x = s[difference]
    whole = x[SCORE_FRACTION:]
    fraction = s.register("fraction", Mux(x[-1], x[:SCORE_FRACTION], 0))
    near = whole[6:].all() & whole[:6].any()
    places = s.register("places", Mux(x[-1], Mux(near, (-whole[:6])[:6], 63), 0))
    power = interpolate(m, EXP2, fraction)
    s = Stage.after(m, power)
    return s.register("weight", s[power].shift_left(WEIGHT_FRACTION - FRACTION_BITS) >> s[places])


def logarithm(m: Module, value: Timed) -> Timed:
    """The score of a positive weight."""
    bits, shift = normalise(m, value, LOG2_BITS + 1)
    s = Stage.after(m, bits)
    octave = len(value.value) - 1 - WEIGHT_FRACTION - s[shift]
    whole = s.register("whole", shared(m, "octave", octave, signed(7)))
    fraction = interpolate(m, LOG2, s.wire("fraction", s[bits][:-1]))
    s = Stage.after(m, fraction)
    return s.register("logarithm", s[whole].shift_left(SCORE_FRACTION) + s[fraction])
