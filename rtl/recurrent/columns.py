"""The arithmetic of one step on one column. Twin of `update` in golden/recurrent.py.

A column is seen twice. The first look sums it against the key and finds its peak, from which follow
its coefficients. The second makes the new column, and sums that against the query.
"""

from collections.abc import Callable, Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from ...spec.numbers import FRACTION_BITS
from ...spec.state import (
    CHANGE_BITS,
    DECAY_BITS,
    EXPONENT_ROWS,
    PEAK_SHIFT,
    STATE_BIAS,
    STATE_BITS,
    UPDATE_FRACTION,
)
from ..lib.adders import add_tree
from ..lib.arithmetic import (
    EXPONENT_BITS,
    add,
    constant,
    exponent,
    from_integer,
    from_magnitude,
    magnitude,
    multiply,
    sign,
    to_fixed,
    to_magnitude,
)
from ..lib.pipeline import Stage, Timed, shared

COEFFICIENTS = data.StructLayout(
    {"decay": DECAY_BITS, "change": signed(CHANGE_BITS), "exponent": EXPONENT_BITS}
)
_SUM = signed(32)


def without_exponent(word: Sequence[Value], first: Value) -> list[Value]:
    """The integers of a word, which may be the `first` of its column."""
    return [
        Cat(x[0] & ~first, x[1:]).as_signed() if k < EXPONENT_ROWS else x
        for k, x in enumerate(word)
    ]


def sum_column(
    m: Module, valid: Timed, first: Timed, integers: Sequence[Timed], codes: Timed
) -> Timed:
    """Their product with a key or a query, over the column's words so far."""
    s = Stage.after(m, codes, *integers)
    products = [
        s.register("product", s[x] * s[codes].word_select(k, 8).as_signed())
        for k, x in enumerate(integers)
    ]
    total = add_tree(m, products, "sum")
    return _over_column(m, valid, first, total, _SUM, lambda x, y: x + y)


def peak_of(m: Module, valid: Timed, first: Timed, integers: Sequence[Timed]) -> Timed:
    """The top bits of the largest magnitude, over the column's words so far."""
    s = Stage.after(m, *integers)
    tops = [s.wire("top", (s[x] ^ s[x][-1].replicate(STATE_BITS))[PEAK_SHIFT:-1]) for x in integers]

    def larger(x: Value, y: Value) -> Value:
        return Mux(x > y, x, y)

    while len(tops) > 1:
        s = Stage.after(m, *tops)
        tops = [
            s.register("top", larger(s[x], s[y]))
            for x, y in zip(tops[::2], tops[1::2], strict=True)
        ]
    return _over_column(m, valid, first, tops[0], tops[0].value.shape(), larger)


def _over_column(
    m: Module, valid: Timed, first: Timed, term: Timed, shape: object, combine: Callable
) -> Timed:
    s, so_far = Stage.after(m, term), Signal(shape, name="so_far", reset_less=True)  # type: ignore
    following, adding = combine(Mux(s[first], 0, so_far), s[term]), s[valid]
    with m.If(adding):
        m.d.sync += so_far.eq(following)
    return s.next().wire("so_far", so_far)


def coefficients(
    m: Module, recalled: Timed, peak: Timed, power: Timed, value: Timed, scalars: Sequence[Timed]
) -> Timed:
    """`recalled` is the column times the key, and `power` its exponent."""
    decay, gain, recall = scalars
    memory = multiply(m, from_integer(m, recalled, power, -STATE_BIAS), recall)
    change = multiply(m, add(m, value, memory), gain)

    s = Stage.after(m, peak)
    top = s.register("top", ((s[peak] + 1) * 257)[:13])
    decay = Timed(Cat(magnitude(decay.value), 0), decay.time, "decay")
    kept = multiply(m, from_magnitude(m, 0, top, power, PEAK_SHIFT - 8 - STATE_BIAS), decay)
    s = Stage.after(m, change)
    added = multiply(m, s.wire("size", Cat(magnitude(s[change]), 0)), constant(128.0))
    bound = add(m, kept, added)

    s = Stage.after(m, bound)
    raised = s.register("raised", (exponent(s[bound]) + 1)[:EXPONENT_BITS])
    s = s.next()
    a = to_magnitude(
        m, _times_two_to(s, s[decay], s[power] - s[raised]), DECAY_BITS, UPDATE_FRACTION
    )
    b = to_fixed(
        m, _times_two_to(s, s[change], STATE_BIAS - s[raised]), CHANGE_BITS, UPDATE_FRACTION
    )
    s = Stage.after(m, a, b)
    return s.wire("coefficients", Cat(s[a], s[b], s[raised]))


def _times_two_to(s: Stage, x: Value, power: Value) -> Timed:
    """For a conversion to fixed point, which will saturate or vanish long before a float does."""
    moved = shared(s.m, "moved", exponent(x) + power)
    clamped = Mux(moved[EXPONENT_BITS:].any(), -1, moved)[:EXPONENT_BITS]
    result = Cat(x[:FRACTION_BITS], clamped, sign(x))
    return s.register("float", Mux(exponent(x).any() & (moved > 0), result, 0))


def updated(
    m: Module, integers: Sequence[Timed], key: Timed, first: Timed, factors: Timed
) -> list[Timed]:
    """decay x integer + change x key, rounded. Those that will carry the exponent are even."""
    s, news = Stage.after(m, key, factors, *integers), []
    a, b = COEFFICIENTS(s[factors]).decay, COEFFICIENTS(s[factors]).change
    for k, x in enumerate(integers):
        kept = s.register("kept", s[x] * a)
        added = s.register("added", s[key].word_select(k, 8).as_signed() * b)
        then = s.next()
        even = then[first] if k < EXPONENT_ROWS else Const(0)
        half = Cat(Const(0, UPDATE_FRACTION - 1), ~even, even)
        new = shared(m, "new", (then[kept] + then[added] + half)[UPDATE_FRACTION:][:STATE_BITS])
        news.append(then.register("new", Cat(new[0] & ~even, new[1:]).as_signed()))
    return news
