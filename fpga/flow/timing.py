"""Reading nextpnr's report: the clock reached, the critical path and the worst endpoints."""

import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from .netlist import Netlist

_LISTED_ENDPOINTS = 25
_PHY_CLOCK = re.compile(r"(?<![a-z])phy_clk$")
_SKEW_NS = 0.5  # allowed between the two dividers


@dataclass(frozen=True)
class PathStep:
    cell: str
    arrival_ns: float  # at the cell's input


@dataclass(frozen=True)
class Endpoint:
    """A register or memory that signals reach too late."""

    name: str
    slack_ns: float  # of its worst pin
    pins: int  # how many are late


@dataclass(frozen=True)
class Timing:
    fmax_mhz: float
    target_mhz: float
    logic_ns: float
    routing_ns: float
    critical_path: list[PathStep]
    failing: list[Endpoint]  # worst first
    utilisation: dict[str, tuple[int, int]]  # nextpnr's cells, used and available
    log: Path
    clocks: dict[str, tuple[float, float]]  # every clock's MHz, reached and wanted
    # At 1:4, the longest path each way between the controller's clock and the PHY's, and its limit.
    crossings_ns: dict[str, tuple[float, float]]

    @property
    def met(self) -> bool:
        crossings = all(took <= limit for took, limit in self.crossings_ns.values())
        return self.fmax_mhz >= self.target_mhz and crossings

    def to_json(self) -> dict:
        return {**asdict(self), "met": self.met, "log": str(self.log)}

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        lines = [
            f"Routed at {self.fmax_mhz:.1f} MHz; target {self.target_mhz:g} MHz {verdict}",
            ", ".join(f"{kind} {n:,}/{of:,}" for kind, (n, of) in self.utilisation.items()),
            *(f"Clock {x}: {got} MHz for {need:g}" for x, (got, need) in self.clocks.items()),
            *(f"From {x}: {got} ns of {most}" for x, (got, most) in self.crossings_ns.items()),
            f"Critical path ({self.logic_ns:.1f} ns logic, {self.routing_ns:.1f} ns routing):",
            *(f"  {step.arrival_ns:6.2f} ns  {step.cell}" for step in self.critical_path),
        ]
        if self.failing:
            lines.append(f"{len(self.failing)} late endpoints, worst first:")
            for end in self.failing[:_LISTED_ENDPOINTS]:
                lines.append(f"  {end.slack_ns:6.2f} ns  {end.name} ({end.pins} pins)")
        return "\n".join(lines)


def read_timing(report_file: Path, netlist: Netlist, log: Path, mhz: float | None = None) -> Timing:
    """The timing of the design's tightest clock or, if all are met, of the one nearest `mhz`."""
    report = json.loads(report_file.read_text())
    clocks = sorted(report["fmax"].items(), key=lambda c: c[1]["achieved"] / c[1]["constraint"])
    clock, speed = clocks[0]
    if mhz and speed["achieved"] >= speed["constraint"]:
        clock, speed = min(clocks, key=lambda c: round(abs(c[1]["constraint"] - mhz)))
    edge = f"posedge {clock}"
    path = next(p["path"] for p in report["critical_paths"] if p["from"] == p["to"] == edge)

    def describe(packed: str) -> str:
        return netlist.describe(re.sub(r"\$(CCU2_COMB|DPRAM_COMB|RAMW_SLICE)\w*$", "", packed))

    steps = [PathStep(describe(path[0]["to"]["cell"]), 0.0)]
    elapsed = routing = 0.0
    for segment in path:
        elapsed += segment["delay"]
        if segment["type"] == "routing":
            routing += segment["delay"]
            step = PathStep(describe(segment["to"]["cell"]), round(elapsed, 2))
            if step.cell == steps[-1].cell and len(steps) > 1:
                steps.pop()
            steps.append(step)

    period = 1000 / speed["constraint"]
    slacks = defaultdict(list)
    for net in report.get("detailed_net_timings", ()):
        for end in net["endpoints"]:
            if net["event"] == end["event"] == edge and max(end["delay"]) > period:
                slacks[describe(end["cell"])].append(period - max(end["delay"]))
    failing = [Endpoint(name, round(min(late), 2), len(late)) for name, late in slacks.items()]
    return Timing(
        fmax_mhz=round(speed["achieved"], 2),
        target_mhz=round(speed["constraint"], 1),
        logic_ns=round(elapsed - routing, 2),
        routing_ns=round(routing, 2),
        critical_path=steps,
        failing=sorted(failing, key=lambda end: end.slack_ns),
        utilisation={
            kind: (count["used"], count["available"])
            for kind, count in report["utilization"].items()
            if count["used"]
        },
        log=log,
        clocks={name: (round(x["achieved"], 1), round(x["constraint"], 1)) for name, x in clocks},
        crossings_ns=_crossings(report),
    )


def _crossings(report: dict) -> dict[str, tuple[float, float]]:
    """nextpnr takes the two clocks for unrelated. The host finds an edge that leaves each path one
    of the PHY's cycles."""
    fast = next((x for x in report["fmax"] if _PHY_CLOCK.search(x)), None)
    if fast is None:
        return {}
    mhz, found = report["fmax"][fast]["constraint"], {}
    slow = next(
        x for x, speed in report["fmax"].items() if abs(2 * speed["constraint"] - mhz) < 0.1
    )
    for name, ends in {
        "controller to PHY": (slow, fast),
        "PHY to controller": (fast, slow),
    }.items():
        edges = [f"posedge {clock}" for clock in ends]
        path = next(x["path"] for x in report["critical_paths"] if [x["from"], x["to"]] == edges)
        found[name] = round(sum(x["delay"] for x in path), 2), round(1000 / mhz - _SKEW_NS, 2)
    return found
