"""Synthesis with Yosys, cached: area, area by submodule, and logic depth."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from amaranth.lib import wiring

from ...rtl.lib.convert import to_rtlil
from ...rtl.lib.repeat import PREFIX
from ...support.cache import cached_build
from ...support.errors import InputError
from ...support.process import announce
from ...support.tables import table
from .families import find_family
from .netlist import Area, LogicPath, Netlist
from .origins import mark_origins, marking_commands
from .tools import require_tool

Design = wiring.Component | str  # a component, or Verilog text
NETLIST = "netlist.json"
# A repeated part is mapped once. Its first copy is then flattened, to show the paths through it.
_REPEATED = rf"^module \\(\S+\.{re.escape(PREFIX)}\w+)\s"
# Beside repeated parts, these get a process each, since
# the packaged Yosys fails on a card's whole core.
_LARGE_UNITS = r"^module \\(\S+\.datapath\.(?:attention|recurrent|convolution|vector))\s"
_ONE_COPY_IN_PLACE = (f"setattr -set keep_hierarchy 1 t:*.{PREFIX}* c:*_0 %d", "flatten")


@dataclass(frozen=True)
class SynthesisReport:
    area: Area
    submodules: dict[str, Area]  # by dotted path, children included
    deepest_paths: list[LogicPath]
    log: Path

    def to_json(self) -> dict:
        details = asdict(self)
        return {**details.pop("area"), **details, "log": str(self.log)}

    def __str__(self) -> str:
        paths = [
            f"{path.levels:>3} LUTs{' and a multiplier' * bool(path.multipliers)}: "
            f"{path.start} -> {path.end}"
            for path in self.deepest_paths
        ]
        table = area_table({**self.submodules, "total": self.area})
        return "\n".join([table, "", "Deepest paths:", *paths])


def synthesise(design: Design, family: str) -> Area:
    """The area of a design in `ecp5`, `ice40`, `gowin`, `xc7` or `xcup`, by Yosys's count."""
    return read_netlist(map_design(design, family), family).area()


def synthesis_report(design: Design, family: str, depth: int = 1) -> SynthesisReport:
    """The same run in detail, with submodules listed `depth` levels down."""
    return report_on(map_design(design, family), family, depth)


def report_on(
    folder: Path, family: str, depth: int, rename: Callable[[str], str] = str
) -> SynthesisReport:
    netlist = read_netlist(folder, family)
    submodules: dict[str, Area] = defaultdict(Area)
    for owner, area in netlist.area_by_submodule().items():
        if area == Area():
            continue
        parts = (rename(owner) or "(top)").split(".")
        for length in range(1, min(depth, len(parts)) + 1):
            submodules[".".join(parts[:length])] += area
    paths = netlist.deepest_paths(10)
    return SynthesisReport(netlist.area(), dict(submodules), paths, folder / "yosys.log")


def area_table(rows: Mapping[str, Area]) -> str:
    return table(([name, *astuple(x)] for name, x in rows.items()), ["", *asdict(Area())])


def read_netlist(folder: Path, family: str) -> Netlist:
    return Netlist(folder / NETLIST, find_family(family))


def map_design(design: Design, family: str) -> Path:
    """Synthesise a design whose ports are not pins, and return the folder of its netlist."""
    options = find_family(family).out_of_context
    if isinstance(design, str):
        return map_sources({"design.v": design}, _top_module(design), family, options)
    return map_sources({"design.il": to_rtlil(design, "top")}, "top", family, options)


def map_sources(sources: Mapping[str, str], top: str, family: str, options: str = "") -> Path:
    """Synthesise Verilog (`.v`) and RTLIL (`.il`) files, given by name and text. Any others are
    there for the Verilog to read."""
    yosys = require_tool("yosys")
    flow = find_family(family)
    verilog = {name: text for name, text in sources.items() if name.endswith(".v")}
    rtlil = {
        name: mark_origins(text, top) for name, text in sources.items() if name.endswith(".il")
    }
    if found := _modules(_REPEATED, sources):
        found |= _modules(_LARGE_UNITS, sources)
    parts = {f"part{index}": name for index, name in enumerate(sorted(found))}

    def mapping(module: str, options: str) -> list[str]:
        others = [f"blackbox {name}" for name in parts.values() if name != module]
        return [
            *(f"read_rtlil {name}" for name in rtlil),
            *(f"read_verilog {name}" for name in verilog),
            *[*others, f"hierarchy -top {module}"] * bool(parts),
            "proc",
            *(step for text in verilog.values() for step in marking_commands(text, top)),
            *flow.script(f"{options} -top {module}"),
        ]

    apart = {
        part: [
            *mapping(name, flow.out_of_context),
            "setattr -mod -unset top",
            f"select {name}",
            f"write_rtlil -selected {part}.il",
        ]
        for part, name in parts.items()
    }
    script = [
        *mapping(top, options),
        *(f"read_rtlil -overwrite {part}.il" for part in parts),
        *_ONE_COPY_IN_PLACE * bool(parts),
        "delete t:$scopeinfo",
        "blackbox =A:whitebox",
        "check -noinit",
        "stat",
        f"write_json {NETLIST}",
    ]

    def build(folder: Path) -> None:
        announce(f"Synthesising for {family} (log: {folder / 'yosys.log'})")
        for name, text in {**sources, **rtlil, "synth.ys": "\n".join(script)}.items():
            (folder / name).write_text(text)
        for part, steps in apart.items():
            (folder / f"{part}.ys").write_text("\n".join(steps))
            yosys.run([f"{part}.ys"], folder / f"{part}.log")
        yosys.run(["synth.ys"], folder / "yosys.log")

    return cached_build("synthesis", [yosys.identity, *script, *sources.values()], build)


def _modules(pattern: str, sources: Mapping[str, str]) -> set[str]:
    return {x for text in sources.values() for x in re.findall(pattern, text, re.M)}


def _top_module(verilog: str) -> str:
    """The one module that no other uses."""
    code = re.sub(r"//.*|/\*(?s:.*?)\*/", "", verilog)
    names = re.findall(r"\bmodule\s+([A-Za-z_]\w*)", code)
    used = re.findall(r"\b(?!module\b)(\w+)(?:\s*#|\s+\\?[\w.$]+)\s*\(", code)
    tops = sorted(set(names) - set(used))
    if len(tops) != 1:
        found = ", ".join(tops) or "none"
        raise InputError(f"the Verilog must have exactly one top module, and has {found}")
    return tops[0]
