"""RoPE on a stream whose pairs are adjacent. Twin of `rope` in golden/vector.py."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal

from ...spec.numbers import PHASE_BITS
from ..lib.arithmetic import FLOAT, add, magnitude, multiply, sign, sine
from ..lib.pipeline import Stage, Timed
from .flow import Flow


def rope(m: Module, flow: Flow, odd: Timed, frequency: Timed, positions: Sequence[Timed]) -> Flow:
    """One table serves a pair: its first element looks up the cosine, its second the sine."""
    waves = []
    for position in positions:
        s = Stage.after(m, frequency, position)
        low = s.register("low", (s[position] * s[frequency][:16])[:32])
        high = s.register("high", (s[position] * s[frequency][16:])[:16])
        s = s.next()
        angle = s[low] + Cat(s[high][:14], (s[high][14:] + ~s[odd])[:2]).shift_left(16)
        waves.append(sine(m, s.register("phase", angle[32 - PHASE_BITS : 32])))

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
