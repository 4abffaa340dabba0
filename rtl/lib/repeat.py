"""A part that a design has many of, elaborated and synthesised once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from amaranth import ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .pipeline import Operand, Timed

# Starts the name of each such module. convert.py puts the top module's name before it.
PREFIX = "repeated."
_PARTS: ContextVar[dict[str, wiring.Component]] = ContextVar("parts")


@contextmanager
def collecting() -> Iterator[dict[str, wiring.Component]]:
    """The parts that are repeated by whatever is elaborated meanwhile, by their modules' names."""
    token = _PARTS.set(parts := {})
    try:
        yield parts
    finally:
        _PARTS.reset(token)


def flat_ports(component: Any) -> Iterator[tuple[str, bool, Value]]:
    """Each wire's name, whether it is an input, and the wire."""
    for path, member, value in component.signature.flatten(component):
        # The constant `valid` or `ready` of a stream that never waits is not a wire.
        if len(signal := Value.cast(value)) and not isinstance(signal, Const):
            yield "_".join(map(str, path)), member.flow == wiring.In, signal


def repeated(m: Module, name: str, part: wiring.Component, count: int) -> list[Any]:
    """The ports of so many copies. Their reset comes a cycle late, from a register."""
    parts = _PARTS.get({})
    assert PREFIX + name not in parts, f"two repeated parts are named {name}"
    parts[PREFIX + name], copies = part, []
    for index in range(count):
        reset = Signal(init=1, name=f"{name}_{index}_reset")
        m.d.sync += reset.eq(0)
        copies.append(copy := part.signature.create(path=(f"{name}_{index}",)))
        ports = [("io"[not is_input], port, x) for port, is_input, x in flat_ports(copy)]
        ports += [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        m.submodules[f"{name}_{index}"] = Instance(PREFIX + name, *ports)  # type: ignore
    return copies


class _Pipeline(wiring.Component):
    """`function`, on operands that are shaped and timed as these are."""

    def __init__(self, function: Callable[..., Timed], operands: Sequence[Operand]) -> None:
        self._m, wires = Module(), [Signal(_wire(x).shape(), name="operand") for x in operands]
        pairs = zip(operands, wires, strict=True)
        self.result = function(
            self._m, *(Timed(y, x.time, x.name) if isinstance(x, Timed) else y for x, y in pairs)
        )
        inputs = {f"i{n}": In(x.shape()) for n, x in enumerate(wires)}
        super().__init__({**inputs, "o": Out(self.result.value.shape())})
        self._m.d.comb += [x.eq(getattr(self, name)) for x, name in zip(wires, inputs, strict=True)]
        self._m.d.comb += getattr(self, "o").eq(self.result.value)  # noqa: B009

    def elaborate(self, platform: object) -> Module:
        return self._m


def for_each(
    m: Module,
    name: str,
    function: Callable[..., Timed],
    rows: Sequence[Sequence[Operand]],
    once: bool,
) -> list[Timed]:
    """A pipeline for each row of operands. To be elaborated `once`, it must use nothing else."""
    if not once:
        return [function(m, *row) for row in rows]
    part = _Pipeline(function, rows[0])
    copies = repeated(m, name, part, len(rows))
    for copy, row in zip(copies, rows, strict=True):
        m.d.comb += [getattr(copy, f"i{n}").eq(_wire(x)) for n, x in enumerate(row)]
    return [Timed(copy.o, part.result.time, name) for copy in copies]


def _wire(operand: Operand) -> Value:
    return Value.cast(operand.value if isinstance(operand, Timed) else operand)
