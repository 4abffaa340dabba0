"""`tercet synth`: the area of a unit, and on ECP5 the clock that it routes at."""

import argparse

from ...sim.designs import ZYNQ_CORE, build_unit
from ...support.errors import InputError
from .. import memory_ports, options

HELP = "synthesise a unit and report its area"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_unit_arguments(parser)
    memory_ports.add_count_argument(parser)
    parser.add_argument(
        "--family",
        choices=("ecp5", "ice40", "gowin", "xcup", "xc7"),
        default="ecp5",
        help="(default: ecp5)",
    )
    parser.add_argument(
        "--route",
        action="store_true",
        help="also place and route it alone on an LFE5UM5G-85F of speed grade 8",
    )
    parser.add_argument(
        "--depth",
        type=options.whole_number(1),
        default=2,
        metavar="N",
        help="levels of submodules to list (default: 2)",
    )


def run(args: argparse.Namespace) -> dict:
    from dataclasses import replace

    from ...fpga.flow.route import route
    from ...fpga.flow.synth import synthesis_report

    config = options.config_from(args)
    if args.route and args.family != "ecp5":
        raise InputError(f"--route needs --family ecp5, not {args.family}")
    if args.family != "xcup":
        config = replace(config, uram=False)  # only UltraScale+ has it
    unit = ZYNQ_CORE if memory_ports.has_four(args, config) else args.unit
    report = synthesis_report(build_unit(unit, config), args.family, args.depth)
    result, lines = report.to_json(), [f"{unit} for {args.family}, synthesised:", str(report)]
    if args.unit == "matmul":
        result["macs_per_cycle"] = macs = config.macs_per_cycle
        lines.append(f"\n{macs:,} MACs a cycle, at {report.area.luts / macs:.1f} LUTs each")
    if args.route:
        timing = route(build_unit(unit, config), config.clock_mhz)
        result |= timing.to_json()
        lines += ["\nRouted:", str(timing)]
    if not args.json:
        print("\n".join(lines))
    return result


def succeeded(result: dict) -> bool:
    return result.get("fmax_mhz", 0) >= result.get("target_mhz", 0)
