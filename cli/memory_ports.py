"""--axi-ports and --port-shares: how many memory ports the core has, and how evenly they run."""

import argparse

from ..sim.designs import usual_ports
from ..spec.config import Config
from ..support.errors import InputError
from .values import number, whole_number


def add_count_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--axi-ports",
        type=whole_number(1),
        choices=(1, 4),
        help="AXI masters of the core (default: 4 for a port of 64 bytes, as the KV260 needs)",
    )


def add_arguments(parser: argparse._ActionsContainer) -> None:
    add_count_argument(parser)
    parser.add_argument(
        "--port-shares",
        type=_shares,
        metavar="A,B,C,D",
        help="divide memory_rate among the ports in these proportions (default: evenly)",
    )


def has_four(args: argparse.Namespace, config: Config) -> bool:
    """Whether UNIT is the core with four ports."""
    if args.unit != "core" and args.axi_ports:
        raise InputError(f"only the core has AXI masters; leave out --axi-ports for {args.unit}")
    _check_count(args, config)
    return (
        args.unit == "core"
        and config.channels == 1
        and (args.axi_ports or usual_ports(config)) == 4
    )


def shares_from(args: argparse.Namespace, config: Config) -> list[float]:
    """Each port's part of the sustained rate."""
    _check_count(args, config)
    shares = args.port_shares or [1.0] * (args.axi_ports or usual_ports(config))
    if args.port_shares and len(shares) != (
        count := 4 if config.channels == 1 else config.channels
    ):
        raise InputError(
            f"--port-shares has {len(shares)} numbers; give one for each of {count} ports"
        )
    if args.axi_ports not in (None, len(shares)):
        raise InputError("--port-shares is for four ports; leave out --axi-ports 1")
    fastest = config.memory_rate * max(shares) / sum(shares)
    width = config.channels * config.axi_bytes / len(shares)
    if args.port_shares and fastest > width:
        raise InputError(
            f"--port-shares asks {fastest:.3g} bytes a cycle of a port that is {width:g} wide; "
            "make the shares more even, or lower memory_rate"
        )
    return shares


def _check_count(args: argparse.Namespace, config: Config) -> None:
    if args.axi_ports and config.channels > 1:
        raise InputError("this core has an AXI master for each channel; leave out --axi-ports")


def _shares(text: str) -> list[float]:
    if len(parts := text.split(",")) < 2:
        raise argparse.ArgumentTypeError(f"'{text:.40}' is not a share a port, such as 4,3,4,3")
    return [number(0.1, 100)(part) for part in parts]
