"""RoPE on a stream whose pairs are adjacent. Twin of `rope` in golden/vector.py."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal

from ...spec.numbers import PHASE_BITS
from ..lib.arithmetic import FLOAT, add, magnitude, multiply, sign, sine
from ..lib.pipeline import Operand, Stage, Timed
from ..lib.repeat import for_each
from .flow import Flow


def _wave(m: Module, frequency: Timed, position: Timed, odd: Operand) -> Timed:
    """The sine if `odd`, or else the cosine."""
    s = Stage.after(m, frequency, position)
    low = s.register("low", (s[position] * s[frequency][:16])[:32])
    high = s.register("high", (s[position] * s[frequency][16:])[:16])
    s = s.next()
    angle = s[low] + Cat(s[high][:14], (s[high][14:] + ~s[odd])[:2]).shift_left(16)
    return sine(m, s.register("phase", angle[32 - PHASE_BITS : 32]))


def _turn_pair(m: Module, even: Timed, odd: Timed, frequency: Timed, position: Timed) -> Timed:
    cos, sin = (_wave(m, frequency, position, x) for x in (0, 1))
    negated = Timed(Cat(magnitude(sin.value), ~sign(sin.value)), sin.time, "negated")
    first = add(m, multiply(m, even, cos), multiply(m, odd, negated))
    second = add(m, multiply(m, odd, cos), multiply(m, even, sin))
    return Timed(Cat(first.value, second.value), first.time, "pair")


def wide_rope(
    m: Module, flow: Flow, frequencies: Sequence[Timed], positions: Sequence[Timed]
) -> Flow:
    """The elements of a pair come side by side."""
    lanes = len(positions)
    rows = [
        (*flow.lanes[2 * pair * lanes + lane :: lanes][:2], frequency, position)
        for pair, frequency in enumerate(frequencies)
        for lane, position in enumerate(positions)
    ]
    pairs = for_each(m, "rope", _turn_pair, rows, once=True)
    results = [
        Timed(pair.value.word_select(element % 2, FLOAT.width), pair.time, "turned")
        for element in range(2 * len(frequencies))
        for pair in pairs[element // 2 * lanes :][:lanes]
    ]
    return Flow(flow.valid, results)


def rope(m: Module, flow: Flow, odd: Timed, frequency: Timed, positions: Sequence[Timed]) -> Flow:
    """One table serves a pair: its first element looks up the cosine, its second the sine."""
    waves = []
    for position in positions:
        waves.append(_wave(m, frequency, position, odd))

    # A pair's two results start in the two cycles after its second element.
    s = Stage.after(m, *waves, *flow.lanes)
    complete = s.wire("complete", s[flow.valid] & s[odd])
    starting = s[complete] | s.register("second", s[complete]).value
    valid = s.register("valid", starting)
    results = []
    for x, wave in zip(flow.lanes, waves, strict=True):
        even, cos_ahead, own, other, cos, sin = (
            Signal(FLOAT, name=name, reset_less=True)
            for name in ("even", "cos_ahead", "own", "other", "cos", "sin")
        )
        latest = [even.eq(s[x]), cos_ahead.eq(s[wave])]
        with m.If(s[flow.valid]):
            m.d.sync += latest
        wave_now = Mux(s[complete], s[wave], sin)
        with m.If(s[complete]):
            m.d.sync += cos.eq(cos_ahead)
        with m.If(starting):
            m.d.sync += [
                own.eq(Mux(s[complete], even, other)),
                other.eq(Mux(s[complete], s[x], own)),
                sin.eq(Cat(magnitude(wave_now), ~sign(wave_now))),
            ]
        pair = s.next()
        terms = (multiply(m, pair.wire("x", a), b) for a, b in ((own, cos), (other, sin)))
        results.append(add(m, *terms))
    return Flow(valid, results)
