"""Draws docs/units/*.svg, each unit's handshakes, from a simulation of its Verilog on `tiny`."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import matplotlib
from handshakes.diagram import Cycle, diagram

from tercet.export.ports import ports_of
from tercet.sim.cocotb_runner import run_bench
from tercet.sim.designs import UNITS, is_core, top_name, unit_verilog
from tercet.spec.presets import PRESETS

PAGES = Path(__file__).parent.parent / "docs" / "units"
CONFIG = PRESETS["tiny"]
DRAWN = [unit for unit in UNITS if not is_core(unit)]
# Text stays text, and the same simulation gives the same file.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "tercet"}


def handshake_ports(unit: str) -> list[str]:
    valids = [port.name for port in ports_of(unit, CONFIG) if port.name.endswith("_tvalid")]
    return [x.removesuffix("tvalid") + wire for x in valids for wire in ("tvalid", "tready")]


def simulate(unit: str) -> list[Cycle]:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        environment = {
            "TERCET_BENCH_CONFIG": json.dumps(asdict(CONFIG)),
            "COCOTB_TEST_FILTER": f"{unit}_scene",
            "HANDSHAKE_PORTS": json.dumps(handshake_ports(unit)),
            "HANDSHAKE_TRACE": str(trace),
        }
        verilog = unit_verilog(unit, CONFIG)
        result = run_bench(verilog, top_name(unit), "handshakes.scenes", environment)
        if result.failed:
            sys.exit(f"The scene of {unit} failed; see {result.log}")
        return [Cycle(k, *cycle) for k, cycle in enumerate(json.loads(trace.read_text()))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unit", choices=DRAWN, help="default: all")
    parser.add_argument("-o", type=Path, default=PAGES, metavar="DIR", help="default: docs/units")
    args = parser.parse_args()
    args.o.mkdir(parents=True, exist_ok=True)
    for unit in [args.unit] if args.unit else DRAWN:
        figure = diagram(handshake_ports(unit), simulate(unit))
        with matplotlib.rc_context(SVG_STYLE):
            figure.savefig(args.o / f"{unit}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
