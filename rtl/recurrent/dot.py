"""A short sum of products of floats, a term a cycle. Twin of `dot` in golden/convolution.py."""

from amaranth import Module, Mux, Signal, signed
from amaranth.utils import exact_log2

from ...spec.config import MAX_TAPS
from ...spec.numbers import EXPONENT_BIAS, FRACTION_BITS
from ...spec.state import TAP_STEP
from ..lib.arithmetic import exponent, from_integer, negate_if, sign, significand
from ..lib.pipeline import Stage, Timed

_STEP_BITS = exact_log2(TAP_STEP)
_TERM_BITS = 24 + TAP_STEP
_TOTAL = signed(_TERM_BITS + exact_log2(MAX_TAPS))
_EMPTYING = -(-_TOTAL.width // TAP_STEP)  # steps that leave only the sign


def dot(m: Module, valid: Timed, first: Timed, x: Timed, weight: Timed) -> Timed:
    """The sum so far. A float adder's loop would take seven cycles a term."""
    s = Stage.after(m, x, weight)
    a, b = s[x], s[weight]
    present = exponent(a).any() & exponent(b).any()
    power = s.register("power", Mux(present, exponent(a) + exponent(b), 0))
    sizes = [s.register("size", significand(each)) for each in (a, b)]
    negative = s.register("negative", sign(a) ^ sign(b))

    s = s.next()
    product = s.register("product", (s[sizes[0]] * s[sizes[1]])[8:])
    level = s[power][_STEP_BITS:]
    running = Signal.like(level, name="running", reset_less=True)
    before = Mux(s[first], 0, running)
    with m.If(s[valid]):
        m.d.sync += running.eq(Mux(level > before, level, before))
    lead = s.register("lead", level - before)

    s = s.next()
    size = s.register("size", (s[product] << s[power][:_STEP_BITS])[: _TERM_BITS - 1])
    reached = s.wire("reached", running)
    term_steps, total_steps = (
        s.register("steps", Mux(gap < 0, 0, Mux(gap > _EMPTYING, _EMPTYING, gap))[:3])
        for gap in (-s[lead], s[lead])
    )

    s = s.next()
    term = s.register("term", negate_if(m, s[negative], s[size], _TERM_BITS))

    s = s.next()
    term = s.register("term", s[term] >> s[term_steps].shift_left(_STEP_BITS))

    s = s.next()
    total = Signal(_TOTAL, reset_less=True)
    earlier = Mux(s[first], 0, total >> s[total_steps].shift_left(_STEP_BITS))
    with m.If(s[valid]):
        m.d.sync += total.eq(earlier + s[term])

    s = s.next()
    power = s.wire("power", s[reached].shift_left(_STEP_BITS))
    return from_integer(m, s.wire("total", total), power, 8 - 2 * (EXPONENT_BIAS + FRACTION_BITS))
