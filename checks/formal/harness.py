"""Surrounds real modules with assertions, assumptions and covers."""

from collections.abc import Callable
from typing import Any, TypeVar

from amaranth import Instance, Module, Signal, Value
from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring

# `ProofHarness.check` or `ProofHarness.assume`: what one module is proved to keep, the next may
# rely on.
Rule = Callable[[str, Any], None]
_Component = TypeVar("_Component", bound=wiring.Component)


class ProofHarness:
    """Every input that the harness does not drive is the solver's to choose, in every cycle.

    So is the reset, which leaves old contents in RAMs and in registers that have none.
    """

    def __init__(self) -> None:
        self.m = Module()
        self.induction_cycles = 0  # if assertions follow from having held this long
        self.cover_cycles = 0  # if Z3 is to reach the covers, which it does within so many
        self.compares_words = False  # which is easy for Z3, and hard for ABC's single bits
        self.assertions: list[str] = []
        self.assumptions: list[str] = []
        self.covers: list[str] = []
        self._inputs: list[Any] = []

    def around(self, component: _Component) -> _Component:
        """Make this the module under proof."""
        self.m.submodules.dut = component  # pyright: ignore[reportArgumentType]
        members = component.signature.flatten(component)
        self._inputs += [Value.cast(x) for _, member, x in members if member.flow == wiring.In]
        return component

    def free(self, name: str, shape: ShapeLike = 1) -> Any:
        """One more input for the solver to choose."""
        signal = Signal(shape, name=name)
        self._inputs.append(Value.cast(signal))
        return signal

    def constant(self, name: str, shape: ShapeLike) -> Any:
        """A value that the solver chooses once."""
        signal = Signal(shape, name=name)
        bits = Value.cast(signal)
        self.m.submodules += Instance("$anyconst", p_WIDTH=len(bits), o_Y=bits)
        return signal

    def past(self, value: Any) -> Signal:
        """The value a cycle ago, or zero after a reset."""
        value = Value.cast(value)
        before = Signal(value.shape(), name=f"past_{getattr(value, 'name', 'value')}")
        self.m.d.sync += before.eq(value)
        return before

    def lasted(self, condition: Any, cycles: int) -> Value:
        """High if the condition has held for this many cycles, counting the present one."""
        if cycles == 1:
            return condition
        return condition & self.past(self.lasted(condition, cycles - 1))

    def tally(self, name: str, most: int, up: Any, down: Any) -> Signal:
        """The ups less the downs of earlier cycles. It is wide enough to pass `most` by one."""
        level = Signal(range(most + 2), name=name)
        self.m.d.sync += level.eq(level + up - down)
        return level

    def check(self, name: str, condition: Any) -> None:
        self._state("assert", self.assertions, name, condition)

    def lemma(self, name: str, condition: Any) -> None:
        """An assertion about a module's named state, which makes the others quick to prove."""
        self.check(name, condition)

    def assume(self, name: str, condition: Any) -> None:
        self._state("assume", self.assumptions, name, condition)

    def cover(self, name: str, condition: Any) -> None:
        self._state("cover", self.covers, name, condition)

    def rtlil(self) -> str:
        ports = {f"{port.name}_{n}": (port, None) for n, port in enumerate(self._inputs)}
        text = rtlil.convert(self.m, name="top", ports=ports, emit_src=False)
        return text.replace("cell \\$", "cell $")  # Amaranth takes them for modules of ours

    def _state(self, kind: str, names: list[str], name: str, condition: Any) -> None:
        # Amaranth's own Assert has no label, and a failure should say which rule broke.
        assert len(condition) == 1, f"{name} is not one bit"
        self.m.submodules[name] = Instance(f"${kind}", i_A=condition, i_EN=1)
        names.append(name)


def implies(condition: Any, consequence: Any) -> Value:
    return ~condition | consequence
