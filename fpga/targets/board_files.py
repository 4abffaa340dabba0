"""Boards that a `Board` describes: those of boards/, and users' files."""

import importlib
import os
import pkgutil
from pathlib import Path
from typing import Any

from ...rtl.core import Core
from ...spec.config import Config
from ...support.errors import InputError
from ...support.files import make_folder
from ...support.python_file import definitions_in
from .. import boards
from ..area.fit import check_estimate
from ..area.model import area_by_unit
from ..board import Board
from ..flow.netlist import Area
from ..protocol import BAUD_RATES
from .protocol import Flags, Target, deliver, write_sources


def board_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(boards.__path__))


def is_board_file(name: str) -> bool:
    return name.lower().endswith(".py")


def find_board(name: str) -> Board:
    if not is_board_file(name):
        return importlib.import_module(f"{boards.__name__}.{name.lower()}").BOARD
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if not isinstance(board := definitions_in(path).get("BOARD"), Board):
        raise InputError(f"{path} does not define BOARD as a Board: see docs/boards.md")
    return board


class BoardTarget(Target):
    around = Area(luts=4100, ffs=3000, bram18=1)  # the DRAM controller and the serial link

    def __init__(self, board: Board) -> None:
        self._board, self.name, self.family, self.capacity = (
            board,
            board.name,
            board.family,
            board.capacity,
        )

    @property
    def config(self) -> Config:
        return self._board.config

    def check(self, config: Config) -> None:
        self._board.check(config)

    def check_flags(self, flags: Flags) -> None:
        if flags.link == "ethernet" or flags.key or flags.ip:
            flags.refuse(
                f"{self.name} has no Ethernet, unless you name a litex:TARGET", "link", "key", "ip"
            )
        if flags.no_route:
            flags.refuse("--no-route places nothing", "seed")

    def file_names(self, flags: Flags) -> list[str]:
        from ..flow.bitstream import file_names, source_names

        return (source_names if flags.no_route else file_names)(self._board)

    def build(self, config: Config, flags: Flags) -> dict[str, Any]:
        from ..flow.bitstream import build_bitstream, elaborate_board
        from ..flow.tools import require_tool

        board, baud = self._board, flags.baud or BAUD_RATES[0]
        board.check_baud(baud, config)
        if flags.loads:
            require_tool("openFPGALoader")
        if not flags.no_route:
            make_folder(flags.output)
            return deliver(build_bitstream(board, config, baud, flags.seed or 1), flags)
        if board.core is Core:
            self._check_estimate(config)
        else:
            check_estimate(self.name, self.capacity, area_by_unit(config, self.family)["matmul"])
        design = elaborate_board(board, config, baud)
        texts = design.rtlil, design.dram, design.constraints
        files = dict(zip(self.file_names(flags), texts, strict=True))
        return {"files": write_sources(files, flags), "bitstream": None}

    def virtual(self, config: Config, flags: Flags) -> Any:
        from ..virtual_board import VirtualBoard

        return VirtualBoard(self._board, config, flags.divisor or 2)
