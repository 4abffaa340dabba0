"""Pipelined adder trees, in logic or in the adders of Xilinx's DSP slices."""

from collections.abc import Sequence

from amaranth import Cat, Module, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .pipeline import Stage, Timed, registered


class SimdAdder(wiring.Component):
    """Signed sums that share a DSP slice, in the shape of Vivado's template. They take a cycle."""

    a: data.View
    b: data.View
    sums: data.View

    def __init__(self, lanes: int, width: int) -> None:
        terms, sums = (data.ArrayLayout(signed(x), lanes) for x in (width - 1, width))
        super().__init__({"a": In(terms), "b": In(terms), "sums": Out(sums)})

    def elaborate(self, platform: object) -> Module:
        m, sums = Module(), []
        for lane in range(len(self.a)):
            a, b = self.a[lane], self.b[lane]
            total = Signal((a + b).shape(), attrs={"use_dsp": "simd"})
            m.d.comb += total.eq(a + b)
            sums.append(registered(m, "sum", total))
        m.d.comb += self.sums.eq(Cat(sums))
        return m


def add_tree(m: Module, terms: Sequence[Timed], name: str, *, simd: bool = False) -> Timed:
    """The sum of the terms, one level of a balanced tree a cycle.

    With `simd`, signed sums of a level share DSP slices where they can. The cycles are the same.
    """
    while len(terms) > 1:
        s = Stage.after(m, *terms)
        pairs = [(s[a], s[b]) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        sums = _in_slices(s, name, pairs) if simd else []
        sums += [s.register(name, a + b) for a, b in pairs[len(sums) :]]
        terms = [*sums, *terms[2 * len(sums) :]]
    return terms[0]


def _in_slices(s: Stage, name: str, pairs: list[tuple[Value, Value]]) -> list[Timed]:
    """The sums of as many pairs as fill slices, each with four of 12 bits or two of 24."""
    width = max(len(a + b) for a, b in pairs)
    if width > 24:
        return []
    # Yosys would take the top bit of 13 from the carry out of 12, which is wrong for signed sums.
    padding = int(width == 13)
    lanes, sums = 4 if width <= 12 else 2, []
    for start in range(0, len(pairs) - lanes + 1, lanes):
        s.m.submodules += (adder := SimdAdder(lanes, width + padding))
        for k, pair in enumerate(pairs[start : start + lanes]):
            a, b = (x.shift_left(padding) for x in pair)
            s.m.d.comb += [adder.a[k].eq(a), adder.b[k].eq(b)]
            sums.append(s.next().wire(name, Value.cast(adder.sums[k]).shift_right(padding)))
    return sums
