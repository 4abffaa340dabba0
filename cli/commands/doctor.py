"""`tercet doctor`: which tools are found, and where."""

import argparse
import platform
import re
import sys
from pathlib import Path

from ...support.tables import table

HELP = "show which tools are found, and where"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        choices=("verilator", "c++", "iverilog", "vvp"),
        help="print only this tool's path, for scripts; a missing tool is installed first",
    )


def run(args: argparse.Namespace) -> dict:
    from ...support.cache import cache_root

    if args.where:
        path = _required(args.where)
        if not args.json:
            print(path)
        return {"location": str(path)}
    tools = {
        "python": _found(platform.python_version(), sys.executable),
        **_simulation_tools(),
        "iverilog": _icarus(),
        "yosys-abc": _prover(),
        **_fpga_tools(),
    }
    if not args.json:
        rows = [
            (name, x.get("version", "missing"), x["location" if x["found"] else "remedy"])
            for name, x in tools.items()
        ]
        print(table([*rows, ("cache", "", cache_root())]))
    return {"tools": tools, "cache": str(cache_root())}


def _required(name: str) -> Path:
    from ...sim.icarus import icarus_program
    from ...sim.tools import require_verilator

    if name in ("iverilog", "vvp"):
        return icarus_program(name)
    verilator = require_verilator()
    return verilator.executable if name == "verilator" else verilator.compiler


def _simulation_tools() -> dict[str, dict]:
    from ...sim.tools import MINIMUM_VERILATOR, find_verilator
    from ...support.conda import downloads_allowed

    if verilator := find_verilator():
        versions = re.findall(r"\d+\.\d+\.\d+", verilator.compiler_version) or ["unknown"]
        return {
            "verilator": _found(verilator.version, verilator.executable),
            "c++": _found(versions[-1], verilator.compiler),
        }
    if downloads_allowed():
        return {"verilator": _missing("the first simulation installs it into the cache")}
    remedy = f"install {MINIMUM_VERILATOR} or later and a C++ compiler, or unset TERCET_NO_DOWNLOAD"
    return {"verilator": _missing(remedy)}


def _icarus() -> dict:
    from ...sim.icarus import find_icarus, icarus_version
    from ...support.conda import downloads_allowed

    if compiler := find_icarus():
        return _found(icarus_version(compiler), compiler)
    if downloads_allowed():
        return _missing("`cosim --simulator icarus` installs it into the cache")
    return _missing("only `cosim --simulator icarus` needs it")


def _prover() -> dict:
    from ...checks.formal.tools import find_prover
    from ...support.conda import downloads_allowed

    if prover := find_prover():
        return _found(prover.version, prover.abc)
    if downloads_allowed():
        return _missing("the first proof installs it into the cache")
    return _missing("only `prove` needs it")


def _fpga_tools() -> dict[str, dict]:
    from ...fpga.flow.tools import PACKAGED, find_tool, remedy_for

    return {
        name: _found(tool.version, tool.location)
        if (tool := find_tool(name))
        else _missing(remedy_for(name))
        for name in (*PACKAGED, "openFPGALoader")
    }


def _found(version: str, location: object) -> dict:
    return {"found": True, "version": version, "location": str(location)}


def _missing(remedy: str) -> dict:
    return {"found": False, "remedy": remedy}
