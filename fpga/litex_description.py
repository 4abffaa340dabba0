"""What a target of litex-boards has. Finding out takes LiteX seconds, so it is kept in the
cache.
"""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from ..support.cache import cached_build
from ..support.errors import InputError
from ..support.sources import source_digest
from .area.chips import Chip
from .flow.netlist import Area
from .gateware.dram_chip import ECPIX5_DIVIDER, TRELLISBOARD_DIVIDER, Divider, MemoryShape

_PACKAGES = ("litex", "litex-boards", "litedram", "liteeth", "migen")
_DIVIDERS = {"lambdaconcept_ecpix5": ECPIX5_DIVIDER, "trellisboard": TRELLISBOARD_DIVIDER}


@dataclass(frozen=True, kw_only=True)
class LitexBoard:
    name: str  # in litex-boards
    options: dict[str, Any]  # arguments of its BaseSoC
    device: str
    chip: Chip | None
    clock_mhz: float
    memory: MemoryShape
    peak_rate: int  # bytes a cycle
    links: tuple[str, ...]  # that it has, the better first
    loader_names: tuple[str, ...]

    @property
    def family(self) -> str:
        return self.chip.family if self.chip else ""

    @property
    def capacity(self) -> Area:
        return self.chip.capacity if self.chip else Area()

    @property
    def divider(self) -> Divider | None:
        return _DIVIDERS.get(self.name) if "-85F" in self.device else None

    def choose_link(self, wanted: str | None) -> str:
        if wanted not in (None, *self.links):
            raise InputError(
                f"{self.name} has no {wanted} link that Tercet can use: give --link {self.links[0]}"
            )
        return wanted or self.links[0]


@cache
def describe(text: str) -> LitexBoard:
    """`text` is litex:NAME, then any options of the target, each as ,KEY=VALUE."""

    def inspect(folder: Path) -> None:
        board = import_module(".litex.boards", __package__).inspect_board(text)
        (folder / "board.json").write_bytes(msgspec.json.encode(board))

    folder = cached_build(
        "litex", [text, *map(version, _PACKAGES), source_digest("fpga/litex/*.py")], inspect
    )
    return msgspec.json.decode((folder / "board.json").read_bytes(), type=LitexBoard)
