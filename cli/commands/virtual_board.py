"""`tercet virtual-board`: a simulated board for `--port` to connect to."""

import argparse
import contextlib
import signal
from typing import TYPE_CHECKING

from ...spec.config import PRESETS
from ..boards import add_board_arguments, check_link, is_kv260, is_litex, key_from, litex_from
from ..options import add_config_arguments, config_from, refuse
from ..streams import print_json
from ..values import whole_number

if TYPE_CHECKING:
    from ...fpga.simulation import Simulation
    from ...fpga.virtual_kv260 import VirtualKv260

HELP = "simulate a board for --port to connect to, until interrupted"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_board_arguments(parser)
    parser.add_argument(
        "--divisor",
        type=whole_number(2, 100),
        default=2,
        metavar="N",
        help="clock cycles per bit on the serial line (default: 2, the quickest to simulate)",
    )
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    from ...support.process import announce

    name = args.board if args.board.lower().endswith(".py") else args.board.lower()
    with _board(args) as virtual, contextlib.suppress(KeyboardInterrupt):
        announce(f"A virtual {name} is listening. Stop it with Ctrl-C. Use it with")
        announce(f"  tercet run --backend board --port {virtual.port}")
        if args.json:
            print_json({"board": name, "port": virtual.port})
        else:
            print(virtual.port, flush=True)
        signal.pause()
    return {}


def _board(args: argparse.Namespace) -> "Simulation | VirtualKv260":
    check_link(args)
    if is_litex(args):
        from ...fpga.litex.virtual import virtual_board

        target, link, config = litex_from(args)
        if link == "ethernet":
            refuse(args, ["divisor"], "Only --link serial has a serial line")
        return virtual_board(target, config, link, args.divisor, key=key_from(args, link))
    if is_kv260(args):
        from ...export.kit import check_config
        from ...fpga.virtual_kv260 import VirtualKv260

        refuse(args, ["divisor"], "The KV260 has no serial line to its core")
        config = config_from(args, PRESETS["kv260"])
        check_config(config)
        return VirtualKv260(config)

    from ...fpga.board import find_board
    from ...fpga.virtual_board import VirtualBoard

    board = find_board(args.board)
    return VirtualBoard(board, config_from(args, board.config), args.divisor)
