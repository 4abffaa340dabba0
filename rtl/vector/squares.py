"""RMSNorm's sum of squares in one pass, without knowing the largest element first."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value

from ...spec.numbers import EXPONENT_BIAS, FRACTION_BITS, SQUARE_STEP
from ..lib.arithmetic import exponent, from_magnitude, plus, significand
from ..lib.pipeline import Stage, Timed, shared

_TERM_BITS = 30
_LEVEL_BITS = 6
# Steps that hold any total, and that leave nothing of it or of a carry out of it.
_TOTAL_STEPS, _EMPTYING = 6, 7


def _term(square: Value, within: Value, steps: Value) -> Value:
    return (square[8:] << (within * 2)[:3])[:_TERM_BITS] >> steps.shift_left(3)


def sum_of_squares(m: Module, valid: Timed, first: Timed, x: Timed, max_size: int) -> Timed:
    """The sum of the block so far, above its level. Twin of the function in golden/vector.py."""
    s = Stage.after(m, x)
    size = s.register("size", significand(s[x]))
    within, level = s.wire("within", exponent(s[x])[:2]), s.wire("level", exponent(s[x])[2:])
    running = Signal(_LEVEL_BITS, reset_less=True)
    before = Mux(s[first], 0, running)
    with m.If(s[valid]):
        m.d.sync += running.eq(Mux(s[level] > before, s[level], before))
    lead = s.register("lead", s[level] - running)

    s = s.next()
    square = s.register("square", s[size] * s[size])
    reached = s.wire("reached", running)
    # Steps that the term, or else the total, must shift down. Seven leave nothing of either.
    lag = -s[lead]
    term_steps = s.register("term_steps", Mux(s[first] | (lag < 0), 0, Mux(lag > 7, 7, lag))[:3])
    rise = Mux(s[first] | (s[lead] > 7), 7, Mux(s[lead] < 0, 0, s[lead]))
    total_steps = s.register("total_steps", rise[:3])

    s = s.next()
    term = _term(s[square], s[within], s[term_steps])
    term = s.register("term", term)

    s = s.next()
    total = Signal(_TERM_BITS + (max_size - 1).bit_length(), reset_less=True)
    following = plus(s[term], total >> s[total_steps].shift_left(3), len(total))
    with m.If(s[valid]):
        m.d.sync += total.eq(following)
    return s.next().wire("sum", Cat(s.next()[reached], total))


def sum_of_groups(m: Module, valid: Timed, first: Timed, *group: Timed, max_size: int) -> Timed:
    """The same bits as `sum_of_squares`, from several elements a cycle.

    The total drops bits at each rise of the level, so the order of the terms matters. But a
    group's whole effect is total = ((total + dropped) >> steps) + kept, and those three follow
    from the group alone: `dropped` is what its own terms lose at its rises.
    """
    reached = _levels_reached(m, valid, first, group)
    s, total_bits = Stage.after(m, *reached), _TERM_BITS + (max_size - 1).bit_length()
    kept = dropped = steps = s.wire("none", Const(0, 3))
    blocked = first
    for x, before, level in zip(group, reached, reached[1:], strict=False):
        s = Stage.after(m, level)
        size = s.register("size", significand(s[x]))
        rise = s.register("rise", _few(s[level] - s[before]))
        lag = s.register("lag", _few(s[level] - exponent(s[x])[2:]))
        s = s.next()
        square, within = (
            s.register("square", s[size] * s[size]),
            s.wire("within", exponent(s[x])[:2]),
        )
        s = s.next()
        term = s.register("term", _term(s[square], s[within], s[lag]))

        s = Stage.after(m, term, kept)
        own = Cat(s[kept], Const(0, 64))
        lost = [Mux(s[rise] > n, own.word_select(n, 8), 0)[:8] for n in range(_EMPTYING)]
        # Above the total's own bits, a carry out of them passes only through ones.
        stops = (
            (s[rise] > n) & (s[steps] >= _TOTAL_STEPS - n) & ~own.word_select(n, 8).all()
            for n in range(_EMPTYING)
        )
        blocked = s.register("blocked", s[blocked] | Cat(stops).any())
        moved = (Cat(lost) << s[steps].shift_left(3))[: 8 * _TOTAL_STEPS]
        dropped = s.register("dropped", s[dropped] | moved)
        shifted = s[kept] >> s[rise].shift_left(3)
        kept = s.register("kept", (shifted + s[term])[: _TERM_BITS + len(group).bit_length()])
        steps = s.register("steps", _few(s[steps] + s[rise], _TOTAL_STEPS))

    # A group's `kept` joins the next one's `dropped`, so that the loop has one adder.
    s = Stage.after(m, kept)
    last_kept = Signal.like(kept.value, name="last_kept", reset_less=True)
    addend = s.register("addend", last_kept + s[dropped])
    places = s.register("places", Mux(s[blocked], _EMPTYING, s[steps])[:3])
    last_places = Signal(3, reset_less=True)
    unshifted = Signal(8 * _TOTAL_STEPS + 1, reset_less=True)
    earlier = shared(m, "earlier", (unshifted >> last_places.shift_left(3))[:total_bits])
    arriving, adding, *terms = s[valid], *(s.next()[x] for x in (valid, addend, places))
    with m.If(arriving):
        m.d.sync += last_kept.eq(s[kept])
    with m.If(adding):
        m.d.sync += [unshifted.eq(earlier + terms[0]), last_places.eq(terms[1])]
    s = s.next().next()
    total = s.register("total", (earlier + s[kept])[:total_bits])
    s = s.next()
    return s.wire("sum", Cat(s[reached[-1]], s[total]))


def _levels_reached(m: Module, valid: Timed, first: Timed, group: Sequence[Timed]) -> list[Timed]:
    """The running level before the group, and after each of its elements."""
    s = Stage.after(m, *group)
    levels, reach = [s.wire("level", exponent(s[x])[2:]) for x in group], 1
    while reach < len(group):
        s = Stage.after(m, *levels)
        pairs = zip(levels[reach:], levels, strict=False)
        levels[reach:], reach = (
            [s.register("level", _larger(s[x], s[y])) for x, y in pairs],
            2 * reach,
        )
    s, running = Stage.after(m, *levels), Signal(_LEVEL_BITS, reset_less=True)
    before = shared(m, "before", Mux(s[first], 0, running))
    after, present = [_larger(before, s[x]) for x in levels], s[valid]
    with m.If(present):
        m.d.sync += running.eq(after[-1])
    return [s.register("reached", x) for x in (before, *after)]


def _larger(x: Value, y: Value) -> Value:
    return Mux(x > y, x, y)


def _few(steps: Value, most: int = _EMPTYING) -> Value:
    return Mux(steps > most, most, steps)[:3]


def sum_as_float(m: Module, squares: Timed) -> Timed:
    s = Stage.after(m, squares)
    total = s.wire("total", s[squares][_LEVEL_BITS:])
    power = s.wire("power", s[squares][:_LEVEL_BITS] * SQUARE_STEP)
    return from_magnitude(m, 0, total, power, 8 - 2 * (EXPONENT_BIAS + FRACTION_BITS))
