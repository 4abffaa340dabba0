"""What the random cases exercise: Verilator's lines and toggles, and the functional points."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...sim.designs import unit_verilog
from ...sim.harness import Harness, SimulatorBuild
from ...sim.instrument import unit_of, without_scaffolding
from ...spec.config import Config
from ...support.errors import TercetError
from ...support.files import replace_atomically
from ...support.progress import progress_bar
from .case import Case
from .points import all_points
from .run import Fuzzer

DESIGN, DATA = "design.v", "coverage.dat"
_REST = "control and memory"


def measure_coverage(config: Config, cases: Sequence[Case], folder: Path) -> dict:
    """Also writes design.v and coverage.dat to `folder`, for `verilator_coverage --annotate`."""
    verilog = without_scaffolding(unit_verilog("core", config))
    fuzzer = Fuzzer(config, verilog, SimulatorBuild(coverage=True))
    points = Counter(dict.fromkeys(all_points(config), 0))
    with (
        replace_atomically(folder / DESIGN) as design,
        replace_atomically(folder / DATA) as data,
        progress_bar("Covering", len(cases), "cases") as bar,
    ):
        design.write(verilog.encode())
        write = partial(Harness.write_coverage, path=Path(data.name))
        for case in cases:
            verdict = fuzzer.run(case, write if case is cases[-1] else None)
            if verdict.failure:
                raise TercetError(f"case {case} fails, so run `tercet fuzz`: {verdict.failure}")
            points.update(verdict.points)
            bar.update()
    return _summarise((folder / DATA).read_text()) | {"points": dict(points)}


def _summarise(data: str) -> dict:
    tallies: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for key, count in re.findall(r"^C '(.*)' (\d+)$", data, re.MULTILINE):
        fields = dict(re.findall("\x01(\\w+)\x02([^\x01]*)", key))
        kind = "toggles" if fields["page"].startswith("v_toggle") else "lines"
        unit = unit_of(fields["h"]) or _REST
        for name in ("core", unit):
            tallies[name][kind].append(count != "0")
    units = {
        name: {kind: {"covered": sum(x), "total": len(x)} for kind, x in tallies[name].items()}
        for name in (*sorted(tallies.keys() - {"core"}), "core")
    }
    shares = {kind: x["covered"] / x["total"] for kind, x in units["core"].items()}
    return {"line_coverage": shares["lines"], "toggle_coverage": shares["toggles"], "units": units}
