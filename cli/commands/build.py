"""`tercet build`: a bitstream for a board with its reports, or a project for Vivado."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from ...fpga.protocol import BAUD_RATES, DEFAULT_IP
from ...spec.config import Config
from ...spec.settings import parse_overrides
from ...support.errors import InputError
from ...support.printable import one_line
from ...support.process import announce
from .. import paths
from ..boards import add_board_arguments, core_from, flags_from, target_from
from ..options import add_config_arguments, add_output_argument, refuse
from ..values import whole_number

if TYPE_CHECKING:
    from ...fpga.targets.protocol import Flags, Target

HELP = "build a bitstream for a board"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_board_arguments(parser)
    add_output_argument(parser, lambda args: target_from(args).file_names(flags_from(args)))
    parser.add_argument("--program", action="store_true", help="load it with openFPGALoader")
    parser.add_argument(
        "--flash", action="store_true", help="write it to the board's flash, to outlast the power"
    )
    parser.add_argument("--cable", metavar="NAME", help="openFPGALoader's name for a JTAG adapter")
    parser.add_argument(
        "--model", type=paths.MODEL, help="build the fastest core that holds it and fits the board"
    )
    parser.add_argument("--no-route", action="store_true", help="only write the sources")
    parser.add_argument(
        "--ip", metavar="ADDRESS", help=f"of a board on Ethernet (default: {DEFAULT_IP})"
    )
    parser.add_argument(
        "--baud",
        type=whole_number(1),
        choices=BAUD_RATES,
        help=f"of the serial line (default: {BAUD_RATES[0]})",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(1, 2**31 - 1),
        metavar="N",
        help="of the placer; another may meet timing (default: 1)",
    )
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    target, flags = target_from(args), flags_from(args)
    if flags.loads and flags.no_route:
        raise InputError("--no-route makes no bitstream to load: leave it out, or else --program")
    if not flags.loads:
        flags.refuse("Nothing is loaded without --program or --flash", "cable")
    if args.model is None:
        return target.build(core_from(args, target), flags)
    config, speed = _core_for_model(args, target, flags)
    return target.build(config, flags) | {"config": asdict(config), **speed}


def _core_for_model(
    args: argparse.Namespace, target: "Target", flags: "Flags"
) -> tuple[Config, dict]:
    from ...compiler.pipeline import open_model, outline
    from ...perf.estimates.choice import CONTEXT, fastest_core

    refuse(args, ["config"], "--model chooses the core, and --set can fix any of its keys")
    target.check_flags(flags)
    image = outline(open_model(args.model, weights=False))
    chosen = fastest_core(image, target, parse_overrides(args.set))
    plain, drafted = chosen.decode.tokens_per_second, chosen.speculation.tokens_per_second
    announce(
        f"Estimated for {one_line(image.name)} at context {CONTEXT}: {plain:,.1f} tok/s, or "
        f"{drafted:,.1f} with drafts"
    )
    speed = {"tokens_per_second": plain, "speculative_tokens_per_second": drafted}
    return target.core_for(chosen.config, {}, flags), speed | {"basis": "estimated"}


def succeeded(result: dict) -> bool:
    """Only missed timing leaves a routed design without a bitstream."""
    return result["bitstream"] is not None or "timing" not in result
