"""What the random cases exercise: Verilator's lines and toggles, and the functional points."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..spec.config import Config
from ..spec.errors import TercetError
from ..spec.progress import progress_bar
from .designs import unit_verilog
from .fuzz.case import Case
from .fuzz.points import all_points
from .fuzz.run import Fuzzer
from .harness import Build
from .instrument import unit_of, without_scaffolding

_HEADER = "# SystemC::Coverage-3\n"
_REST = "control and memory"


def measure_coverage(config: Config, cases: Sequence[Case], folder: Path) -> dict:
    """Also writes design.v and coverage.dat to `folder`, for `verilator_coverage --annotate`."""
    verilog = without_scaffolding(unit_verilog("core", config))
    fuzzer, data = Fuzzer(config, verilog, Build(coverage=True)), folder / "coverage.dat"
    counts: Counter[str] = Counter()
    points = Counter(dict.fromkeys(all_points(config), 0))
    with progress_bar("Covering", len(cases), "cases") as bar:
        for case in cases:
            verdict = fuzzer.run(case, lambda harness: harness.write_coverage(data))
            if verdict.failure:
                raise TercetError(f"case {case} fails, so run `tercet fuzz`: {verdict.failure}")
            points.update(verdict.points)
            lines = data.read_text().splitlines()[1:]
            for key, _, count in (line.rpartition(" ") for line in lines):
                counts[key] += int(count)
            bar.update()
    data.write_text(_HEADER + "".join(f"{key} {count}\n" for key, count in counts.items()))
    (folder / "design.v").write_text(verilog)
    return _summarise(counts) | {"points": dict(points)}


def _summarise(counts: Counter[str]) -> dict:
    tallies: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for key, count in counts.items():
        fields = dict(re.findall("\x01(\\w+)\x02([^\x01']*)", key))
        kind = "toggles" if fields["page"].startswith("v_toggle") else "lines"
        unit = unit_of(fields["h"]) or _REST
        for name in ("core", unit):
            tallies[name][kind].append(count > 0)
    units = {
        name: {kind: {"covered": sum(x), "total": len(x)} for kind, x in tallies[name].items()}
        for name in (*sorted(tallies.keys() - {"core"}), "core")
    }
    shares = {kind: x["covered"] / x["total"] for kind, x in units["core"].items()}
    return {"line_coverage": shares["lines"], "toggle_coverage": shares["toggles"], "units": units}
