"""`tercet cosim`: run cocotb benches against the golden model."""

import argparse

from ..sim.designs import UNITS
from . import options

HELP = "run a unit's cocotb bench against the golden model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_unit_arguments(parser, default=None)
    parser.add_argument("--waves", action="store_true", help="keep a VCD waveform")
    parser.add_argument(
        "--seed",
        type=options.whole_number(0, 2**32 - 1),
        default=0,
        metavar="N",
        help="of the random data and traffic (default: 0)",
    )


def run(args: argparse.Namespace) -> dict:
    from ..sim.cosim import cosimulate

    config, units = options.config_from(args), {}
    for unit in [args.unit] if args.unit else UNITS:
        result = cosimulate(unit, config, args.seed, args.waves)
        waves = str(result.waves) if result.waves else None
        units[unit] = result._asdict() | {"log": str(result.log), "waves": waves}
        if not args.json:
            print(f"{unit}: {result.passed} passed, {result.failed} failed (log: {result.log})")
            for name, message in result.failures.items():
                print(f"  {name}, seed {args.seed}: {message}")
            if waves:
                print(f"  waves: {waves}")
    totals = {key: sum(unit[key] for unit in units.values()) for key in ("passed", "failed")}
    return totals | {"units": units}


def succeeded(result: dict) -> bool:
    return result["failed"] == 0
