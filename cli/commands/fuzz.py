"""`tercet fuzz`: random cases on the RTL against the golden model."""

import argparse
import shlex
from pathlib import Path

from ...support.textfile import read_text
from .. import options

HELP = "run random cores, models, programs, trees and bus timing against the golden model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_case_arguments(parser)
    parser.add_argument(
        "--case", metavar="seed=1,...", help="run this one case, as a failure printed it"
    )
    core = parser.add_mutually_exclusive_group()
    core.add_argument(
        "--random-cores", action="store_true", help="draw and build a new core every 125 seeds"
    )
    core.add_argument("--verilog", type=Path, metavar="FILE.v", help="test this core")


def run(args: argparse.Namespace) -> dict:
    from ...checks.fuzz.campaign import run_cases
    from ...checks.fuzz.case import Case, draw_cases
    from ...checks.fuzz.run import Fuzzer

    if args.case is not None:
        options.refuse(args, ["cases", "seed", "random_cores"], "--case is one whole case")
    fuzzer = Fuzzer(options.config_from(args), read_text(args.verilog) if args.verilog else None)
    drawn = draw_cases(args.seed, args.cases, args.random_cores)
    tally = run_cases(fuzzer, drawn if args.case is None else [Case.parse(args.case)])
    reproduce = _command(args, str(tally.simplest)) if tally.failure else None
    if not args.json:
        work = f"{tally.instructions:,} instructions, {tally.cycles:,} cycles"
        print(f"{tally.passed:,} cases passed: {work}")
        print(f"{len(+tally.points)} of {len(tally.points)} functional points reached")
        if tally.failure:
            print(f"FAILED: {tally.failure}\nTo run it again:\n  {reproduce}")
    result = {key: getattr(tally, key) for key in ("passed", "instructions", "cycles", "failure")}
    return result | {"reproduce": reproduce, "points": dict(tally.points)}


def succeeded(result: dict) -> bool:
    return result["failure"] is None


def _command(args: argparse.Namespace, case: str) -> str:
    flags = [("config", args.config), *(("set", x) for x in args.set), ("verilog", args.verilog)]
    words = [f"--{name}={value}" for name, value in flags if value]
    return shlex.join(["tercet", "fuzz", *words, "--case", case])
