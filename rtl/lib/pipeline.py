"""Feed-forward pipelines whose side signals are delayed for you.

Datapaths here never stall: their sources start an item only when its result has somewhere to
go (see `outlet` in buffers.py). A `Timed` value knows how many cycles after the start it
appears, and a `Stage` delays whatever else it needs to that cycle.
"""

from dataclasses import dataclass, field
from typing import Any

from amaranth import Module, Signal, Value
from amaranth.hdl import Shape, ValueCastable


@dataclass(eq=False)
class Timed:
    value: Any  # a `Value`, or a view of one
    time: int = 0
    name: str = "stage"
    later: "Timed | None" = field(default=None, repr=False)  # shared by all who delay this value


# A plain value is static: it holds still while items are in flight, and is never delayed.
Operand = Timed | Value | ValueCastable | int


class Stage:
    """One cycle of a pipeline."""

    def __init__(self, m: Module, time: int) -> None:
        self.m = m
        self.time = time

    @classmethod
    def after(cls, m: Module, *operands: Operand) -> "Stage":
        """The first cycle in which all the operands are ready."""
        return cls(m, max((x.time for x in operands if isinstance(x, Timed)), default=0))

    def __getitem__(self, operand: Operand) -> Any:
        """The operand, delayed to this cycle."""
        if not isinstance(operand, Timed):
            return Value.cast(operand) if isinstance(operand, int) else operand
        assert operand.time <= self.time, f"{operand.name} is not ready in cycle {self.time}"
        while operand.time < self.time:
            if operand.later is None:
                operand.later = Stage(self.m, operand.time).register(operand.name, operand.value)
            operand = operand.later
        return operand.value

    def next(self) -> "Stage":
        return Stage(self.m, self.time + 1)

    def previous(self, cycles: int = 1) -> "Stage":
        """Where to start something that takes so many cycles and is needed in this one."""
        return Stage(self.m, self.time - cycles)

    def wire(self, name: str, value: Value | ValueCastable) -> Timed:
        """A value computed in this cycle."""
        return Timed(value, self.time, name)

    def register(self, name: str, value: Value | ValueCastable) -> Timed:
        """A value computed in this cycle and ready in the next."""
        assert self.m.d._depth == 0, f"{name} would load only under the enclosing condition"  # pyright: ignore
        # Only single bits, which include every valid flag, need a reset.
        data = len(Value.cast(value)) > 1
        held = Signal(value.shape(), name=f"{name}_{self.time + 1}", reset_less=data)
        self.m.d.sync += held.eq(value)
        return Timed(held, self.time + 1, name)


def registered(m: Module, name: str, value: Value) -> Signal:
    """The value a cycle later, outside any pipeline."""
    return Stage(m, 0).register(name, value).value


def shared(m: Module, name: str, value: Value, shape: Shape | None = None) -> Signal:
    """A named wire. Amaranth writes a bare expression out again for each of its uses.

    A `shape` drops high bits that the value's range never needs.
    """
    wire = Signal(value.shape() if shape is None else shape, name=name)
    m.d.comb += wire.eq(value)
    return wire
