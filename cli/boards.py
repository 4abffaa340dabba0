"""The BOARD argument of `build` and `virtual-board`, and the core that goes on a LiteX target."""

import argparse
from typing import TYPE_CHECKING

from ..fpga.protocol import LITEX_PREFIX
from ..spec.config import Config
from ..spec.settings import parse_overrides
from ..support.errors import InputError
from . import paths
from .options import add_key_argument

if TYPE_CHECKING:
    from ..fpga.litex.targets import Target


def add_board_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "board",
        type=paths.BOARD,
        metavar="BOARD",
        help="ecpix5, ulx3s, tangnano20k, kv260, litex:TARGET, or your own FILE.py",
    )
    parser.add_argument(
        "--link",
        choices=("ethernet", "serial"),
        help="of a LiteX target, to its host (default: Ethernet, if it has that)",
    )
    add_key_argument(parser)


def is_kv260(args: argparse.Namespace) -> bool:
    return args.board.lower() == "kv260"


def is_litex(args: argparse.Namespace) -> bool:
    return args.board.lower().startswith(LITEX_PREFIX)


def check_link(args: argparse.Namespace) -> None:
    if args.link and (is_kv260(args) or (args.link == "ethernet" and not is_litex(args))):
        raise InputError(
            f"{args.board} has no {args.link} link: leave out --link, or name a litex:TARGET"
        )
    if args.key and not is_litex(args):
        raise InputError(f"{args.board} has no Ethernet: leave out --key, or name a litex:TARGET")


def key_from(args: argparse.Namespace, link: str) -> bytes:
    """It is made if this is the first build."""
    from ..fpga.link.key import ensure_key

    if args.key and link != "ethernet":
        raise InputError(f"--key is not for the {link} link: leave it out, or change --link")
    return ensure_key(args.key) if link == "ethernet" else b""


def litex_from(args: argparse.Namespace) -> tuple["Target", str, Config]:
    """The target, its link, and the core that --config and --set ask for or else that fits."""
    from ..fpga.litex.sizing import configure
    from ..fpga.litex.targets import find_target
    from ..perf.area_model import estimate_area

    overrides, target = parse_overrides(args.set), find_target(args.board)
    link = target.choose_link(args.link)
    return target, link, configure(target, link, args.config, overrides, estimate_area)
