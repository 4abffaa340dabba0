"""Reading area and logic depth from a netlist in Yosys's JSON, flat but for repeated parts."""

import contextlib
import functools
import json
import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from ...rtl.lib.repeat import PREFIX
from .families import ChipFamily
from .origins import origin_of

_MEMORY = re.compile(r"([^$].*)\.[^.]+\.\d+\.\d+")  # a submodule, a name, and a tile of it
_T = TypeVar("_T")


@dataclass(frozen=True)
class Area:
    luts: int = 0  # carry and distributed-RAM cells count as the LUTs they occupy
    ffs: int = 0
    bram18: int = 0
    uram: int = 0
    dsps: int = 0

    def __add__(self, other: "Area") -> "Area":
        return Area(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class LogicPath:
    levels: int  # LUTs passed; a carry chain counts once and a multiplier not at all
    start: str
    end: str
    multipliers: int


class Netlist:
    def __init__(self, path: Path, family: ChipFamily) -> None:
        modules = json.loads(path.read_text())["modules"]
        top = next(module for module in modules.values() if "top" in module["attributes"])
        self._parts = {
            name: Counter(cell["type"] for cell in module["cells"].values())
            for name, module in modules.items()
            if PREFIX in name
        }
        self.ports: dict[str, dict] = top["ports"]
        self.cells: dict[str, dict] = top["cells"]
        self._cost = functools.cache(lambda kind: _match(family.costs, kind))
        self._levels = functools.cache(lambda kind: _match(family.levels, kind))
        self._driver = {bit: name for name in self.cells for _, bit in self._pins(name, "output")}
        named = {name: net for name, net in top["netnames"].items() if not net["hide_name"]}
        self._names = {bit: name for name, net in named.items() for bit in net["bits"]}

    def area(self) -> Area:
        return self._total(self.cells)

    def area_by_submodule(self) -> dict[str, Area]:
        """Each submodule's own area, without its children's, by dotted path. The top is ""."""
        members = defaultdict(list)
        for cell in self.cells:
            members[self._owners.get(cell, "")].append(cell)
        return {owner: self._total(cells) for owner, cells in sorted(members.items())}

    def deepest_paths(self, count: int) -> list[LogicPath]:
        """The deepest path into each of the `count` worst registers, memories and output ports."""
        arrivals = self._arrivals()
        ends = [(bit, cell) for cell in self.cells for _, bit in self._clocked_inputs(cell)]
        for name, port in self.ports.items():
            ends += [(bit, name) for bit in port["bits"] if port["direction"] == "output"]
        reached = [
            (arrivals[self._driver[b]], e) for b, e in ends if self._driver.get(b) in arrivals
        ]
        paths: dict[str, LogicPath] = {}
        for (levels, multipliers, start), end in sorted(reached, reverse=True):
            if len(paths) == count:
                break
            name = self.describe(end)
            paths.setdefault(name, LogicPath(levels, self._describe_bit(start), name, multipliers))
        return list(paths.values())

    def describe(self, cell: str) -> str:
        """A cell as its designer knows it: storage by its name, logic by what it drives."""
        if cell not in self.cells or _MEMORY.fullmatch(cell):
            return re.sub(r"(\.\d+)+$", "", cell)
        owner = self._owners.get(cell, "")
        if (origin := origin_of(self.cells[cell])) and origin.register:
            return f"{owner}.{origin.register}".lstrip(".")
        names = (self._names[bit] for _, bit in self._pins(cell, "output") if bit in self._names)
        return next(names, f"{owner}.({self.cells[cell]['type']})".lstrip("."))

    def _describe_bit(self, bit: int) -> str:
        if bit in self._driver:
            return self.describe(self._driver[bit])
        return next(
            (name for name, port in self.ports.items() if bit in port["bits"]), "(undriven)"
        )

    def _total(self, cells: Iterable[str]) -> Area:
        totals: dict[str, float] = defaultdict(float)
        kinds = Counter(self.cells[cell]["type"] for cell in cells)
        for part, inside in self._parts.items():
            kinds.update({kind: number * kinds[part] for kind, number in inside.items()})
        for kind, number in kinds.items():
            if cost := self._cost(kind):
                totals[cost[0]] += number * cost[1]
        return Area(**{resource: math.ceil(total) for resource, total in totals.items()})

    def _pins(self, name: str, direction: str) -> Iterator[tuple[str, int]]:
        cell = self.cells[name]
        for port, bits in cell["connections"].items():
            if cell.get("port_directions", {}).get(port) == direction:
                yield from ((port, bit) for bit in bits if isinstance(bit, int))

    @functools.cached_property
    def _owners(self) -> dict[str, str]:
        """Mapping to LUTs loses the marks, so an unmarked cell goes with what it feeds."""
        owners, firsts = {}, {f"{name.rpartition(PREFIX)[2]}_0" for name in self._parts}
        for name, cell in self.cells.items():
            if origin := origin_of(cell):
                owners[name] = origin.submodule
            elif memory := _MEMORY.fullmatch(name):
                steps = (x.removesuffix("_0") if x in firsts else x for x in memory[1].split("."))
                owners[name] = ".".join(steps)
        queue = deque(owners)
        while queue:
            name = queue.popleft()
            for _, bit in self._pins(name, "input"):
                if (source := self._driver.get(bit)) and source not in owners:
                    owners[source] = owners[name]
                    queue.append(source)
        return owners

    def _is_multiplier(self, name: str) -> bool:
        cost = self._cost(self.cells[name]["type"])
        return cost is not None and cost[0] == "dsps"

    def _through(self, name: str) -> dict[str, int]:
        """The cell's inputs that reach its outputs within a cycle, and the levels they add."""
        rules = self._levels(self.cells[name]["type"]) or {}
        ports = {port for port, _ in self._pins(name, "input")} if rules else set()
        if self._is_multiplier(name) and any(port.startswith("CLK") for port in ports):
            return {}
        return {port: levels for port in ports if (levels := _match(rules, port)) is not None}

    def _clocked_inputs(self, name: str) -> Iterator[tuple[str, int]]:
        through = self._through(name)
        return (pin for pin in self._pins(name, "input") if pin[0] not in through)

    def _arrivals(self) -> dict[str, tuple[int, int, int]]:
        """For each cell of logic: the levels, multipliers and first bit of its deepest path."""
        inputs = {
            name: [
                (bit, through[port]) for port, bit in self._pins(name, "input") if port in through
            ]
            for name in self.cells
            if (through := self._through(name))
        }
        sources = {
            name: {self._driver[bit] for bit, _ in pins if self._driver.get(bit) in inputs}
            for name, pins in inputs.items()
        }
        arrivals: dict[str, tuple[int, int, int]] = {}
        for name in _in_order(sources):
            candidates = []
            for bit, added in inputs[name]:
                levels, multipliers, start = arrivals.get(self._driver.get(bit, ""), (0, 0, bit))
                candidates.append((levels + added, multipliers + self._is_multiplier(name), start))
            arrivals[name] = max(candidates)
        return arrivals


def _in_order(sources: dict[str, set[str]]) -> Iterator[str]:
    """Cells after their sources. A loop, which wide cells can seem to form, is left out."""
    sorter = TopologicalSorter(sources)
    with contextlib.suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        yield from ready
        sorter.done(*ready)


def _match(table: dict[str, _T], text: str) -> _T | None:
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, text)), None)
