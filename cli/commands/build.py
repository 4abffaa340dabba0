"""`tercet build`: a bitstream for a board with its reports, or a project for Vivado."""

import argparse

from ...fpga.protocol import BAUD_RATES, DEFAULT_IP
from ...support.errors import InputError
from ..boards import add_board_arguments, core_from, flags_from, target_from
from ..options import add_config_arguments, add_output_argument
from ..values import whole_number

HELP = "build a bitstream for a board"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_board_arguments(parser)
    add_output_argument(parser, lambda args: target_from(args).file_names(flags_from(args)))
    parser.add_argument("--program", action="store_true", help="load it with openFPGALoader")
    parser.add_argument(
        "--flash", action="store_true", help="write it to the board's flash, to outlast the power"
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
    return target.build(core_from(args, target), flags)


def succeeded(result: dict) -> bool:
    """Only missed timing leaves a routed design without a bitstream."""
    return result["bitstream"] is not None or "timing" not in result
