"""`tercet virtual-board`: a simulated board for `--port` to connect to."""

import argparse
import contextlib
import signal

from ..boards import add_board_arguments, core_from, flags_from, target_from
from ..options import add_config_arguments
from ..streams import print_json
from ..values import whole_number

HELP = "simulate a board for --port to connect to, until interrupted"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_board_arguments(parser)
    parser.add_argument(
        "--divisor",
        type=whole_number(2, 100),
        metavar="N",
        help="clock cycles per bit on the serial line (default: 2, the quickest to simulate)",
    )
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    from ...support.process import announce

    name = args.board if args.board.lower().endswith(".py") else args.board.lower()
    target = target_from(args)
    with (
        target.virtual(core_from(args, target), flags_from(args)) as virtual,
        contextlib.suppress(KeyboardInterrupt),
    ):
        announce(f"A virtual {name} is listening. Stop it with Ctrl-C. Use it with")
        announce(f"  tercet run --backend board --port {virtual.port}")
        if args.json:
            print_json({"board": name, "port": virtual.port})
        else:
            print(virtual.port, flush=True)
        signal.pause()
    return {}
