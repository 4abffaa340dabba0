"""Refusing a design that cannot fit, before place-and-route spends an hour finding out."""

from collections.abc import Sequence
from typing import Protocol

from ...support.errors import InputError
from .netlist import Area
from .synth import SynthesisReport

# Each resource's name, the share of it that can be routed, and the keys that use most of it.
_RESOURCES = {
    "luts": ("LUTs", 0.95, "tokens, attention_lanes or port_bytes"),
    "ffs": ("flip-flops", 0.95, "tokens, attention_lanes or port_bytes"),
    "bram18": ("block RAMs", 1, "tokens, max_hidden, max_ffn or tile_rows"),
    "dsps": ("multipliers", 1, "attention_lanes, vector_lanes or tokens"),
}
RESOURCE_NAMES = {resource: name for resource, (name, *_) in _RESOURCES.items()}
ROUTABLE = 0.85  # the most of a chip's logic that a core is sized to take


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


def check_estimate(chip: str, capacity: Area, area: Area) -> None:
    """For sources that are handed on unsynthesised. An estimate must pass the whole chip."""
    resources = _RESOURCES | {"uram": ("URAMs", 1, "prefetch_beats, max_hidden or max_ffn")}
    problems = [
        f"it needs about {needed:,} {name} where there are {present:,}, so lower {keys}"
        for resource, (name, _, keys) in resources.items()
        if (needed := getattr(area, resource)) > (present := getattr(capacity, resource))
    ]
    if problems:
        raise InputError(f"the design does not fit {chip}: " + "; ".join(problems))


def check_fit(board: Fpga, report: SynthesisReport) -> None:
    problems = []
    for resource, (name, share, keys) in _RESOURCES.items():
        needed, usable = (
            getattr(report.area, resource),
            int(share * getattr(board.capacity, resource)),
        )
        if needed > usable:
            units = {path: getattr(area, resource) for path, area in report.submodules.items()}
            for path in report.submodules:
                units.pop(path.rpartition(".")[0], None)
            largest = max(units, key=units.__getitem__)
            problems.append(
                f"it needs {needed:,} {name} ({units[largest]:,} in {largest}) where {usable:,} "
                f"can be used, so lower {keys}"
            )
    if problems:
        raise InputError(f"the design does not fit {board.name}: " + "; ".join(problems))
