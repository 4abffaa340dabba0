"""`tercet virtual-board`: a simulated board for `--port` to connect to."""

import argparse
import contextlib
import signal
from itertools import cycle, islice

from ...support.errors import InputError
from ..boards import add_board_arguments, core_from, flags_from, target_from
from ..options import add_config_arguments
from ..streams import print_json
from ..values import number, whole_number

HELP = "simulate a board for --port to connect to, until interrupted"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_board_arguments(parser)
    parser.add_argument(
        "--divisor",
        type=whole_number(2, 100),
        metavar="N",
        help="clock cycles per bit on the serial line (default: 2, the quickest to simulate)",
    )
    parser.add_argument(
        "--channel-rates",
        type=lambda text: [*map(number(0.01, 1), text.split(","))],
        metavar="X,Y",
        help="of a card: the share of its rate that each channel keeps, repeated over them all",
    )
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    from ...support.process import announce

    name = args.board if args.board.lower().endswith(".py") else args.board.lower()
    target = target_from(args)
    config, rates = core_from(args, target), args.channel_rates
    if rates and (config.channels == 1 or len(rates) > config.channels):
        raise InputError(
            f"--channel-rates needs a core of several channels, and one for each rate; this has "
            f"{config.channels}"
        )
    with (
        target.virtual(config, flags_from(args)) as virtual,
        contextlib.suppress(KeyboardInterrupt),
    ):
        if rates:
            virtual.harness.slow_down(islice(cycle(rates), config.channels))
        announce(f"A virtual {name} is listening. Stop it with Ctrl-C. Use it with")
        announce(f"  tercet run --backend board --port {virtual.port}")
        if args.json:
            print_json({"board": name, "port": virtual.port})
        else:
            print(virtual.port, flush=True)
        signal.pause()
    return {}
