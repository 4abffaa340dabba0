"""The BOARD argument of `build` and `virtual-board`."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING

from ..spec.config import Config
from ..spec.settings import parse_overrides
from . import paths
from .options import add_key_argument

if TYPE_CHECKING:
    from ..fpga.targets.protocol import Flags, Target

BOARDS = "a preset that names one, tangnano20k, litex:TARGET, or your own FILE.py"


def add_board_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("board", type=paths.BOARD, metavar="BOARD", help=BOARDS)
    parser.add_argument(
        "--link",
        choices=("ethernet", "serial"),
        help="of a LiteX target, to its host (default: Ethernet, if it has that)",
    )
    add_key_argument(parser)


def target_from(args: argparse.Namespace) -> "Target":
    from ..fpga.targets import find_target

    return find_target(args.board, args.link)


def flags_from(args: argparse.Namespace) -> "Flags":
    from ..fpga.targets.protocol import Flags

    given = {x.name: vars(args)[x.name] for x in fields(Flags) if x.name in args}
    return Flags(**given, say=(lambda text: None) if args.json else print)


def core_from(args: argparse.Namespace, target: "Target") -> Config:
    return target.core_for(args.config, parse_overrides(args.set), flags_from(args))
