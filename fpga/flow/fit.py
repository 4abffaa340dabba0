"""Refusing a design that cannot fit, before place-and-route spends an hour finding out."""

from collections.abc import Sequence
from typing import Protocol

from ...support.errors import InputError
from ..area.fit import shortage
from .netlist import Area
from .synth import SynthesisReport

_PLACEABLE = 0.95  # of a chip's logic


class Fpga(Protocol):
    """What the flow needs to know of a board, or of a LiteX target."""

    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str: ...

    @property
    def capacity(self) -> Area: ...

    @property
    def loader_names(self) -> Sequence[str]: ...


def check_fit(board: Fpga, report: SynthesisReport) -> None:
    if lack := shortage(board.capacity, report.area, Area(), _PLACEABLE):
        units = {path: getattr(area, lack.resource) for path, area in report.submodules.items()}
        for path in report.submodules:
            units.pop(path.rpartition(".")[0], None)
        largest = max(units, key=units.__getitem__)
        raise InputError(
            f"the design does not fit {board.name}: it needs {lack.needed:,} {lack.name} "
            f"({units[largest]:,} in {largest}) where {lack.room:,} can be used, so lower "
            f"{lack.keys}"
        )
