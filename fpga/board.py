"""What Tercet needs to know about a board. Each file in boards/ gives one, and so can a user's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..rtl.core import Core
from ..spec.config import Config
from ..support.errors import InputError
from .flow.netlist import Area
from .gateware.dram_chip import DramChip, check_ratio
from .protocol import check_baud

__all__ = ["Area", "Board", "DramChip", "Pins"]

_FAMILIES = ("ecp5", "gowin")
_SLOWEST_MHZ, _FASTEST_MHZ = 15, 133  # the limits of refresh, and of SDRAM


@dataclass(frozen=True, kw_only=True)
class Pins:
    """Ports from `platform.request(..., dir="-")`."""

    crystal: Any
    reset: Any  # a button
    rx: Any
    tx: Any
    leds: Sequence[Any]  # up to four are used
    dram: Mapping[str, Any]  # raw I/O values, by LiteDRAM's names
    held_high: Sequence[Any] = ()
    held_low: Sequence[Any] = ()
    released: Sequence[Any] = ()  # not driven, so their PULLMODE sets them


@dataclass(frozen=True, kw_only=True)
class Board:
    """docs/boards.md describes the fields."""

    name: str
    config: Config  # the core that is built unless the user chooses another
    core: Callable[[Config], Any] = Core
    family: str  # ecp5 or gowin
    capacity: Area
    platform: Callable[[], Any]  # makes the Amaranth platform
    pins: Callable[[Any], Pins]  # requests the pins from it
    crystal_mhz: float
    dram: DramChip
    fastest_baud: int
    loader_name: str | Sequence[str]  # for openFPGALoader; several are tried in turn

    def __post_init__(self) -> None:
        # It names files, and goes into the bitstream.
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", self.name, re.A):
            raise InputError(f"name is {self.name!r:.80}: use letters, digits, and any of _ . -")
        if self.family not in _FAMILIES:
            raise InputError(f"family is {self.family!r:.80}: choose {' or '.join(_FAMILIES)}")
        for key, kind in {"config": Config, "capacity": Area, "dram": DramChip}.items():
            if not isinstance(value := getattr(self, key), kind):
                raise InputError(f"{key} is {value!r:.80}: give it a {kind.__name__}")
        for key in ("crystal_mhz", "fastest_baud"):
            if not isinstance(value := getattr(self, key), int | float) or not value > 0:
                raise InputError(f"{key} is {value!r:.80}: give a number above 0")
        if not self.loader_name or not all(isinstance(x, str) for x in self.loader_names):
            raise InputError(f"loader_name is {self.loader_name!r:.80}: give one name, or a list")
        if self.dram.ddr3 and self.family != "ecp5":
            raise InputError("a board file can have DDR3 only on an ECP5: use SDRAM, or LiteX")

    @property
    def loader_names(self) -> Sequence[str]:
        return [self.loader_name] if isinstance(self.loader_name, str) else self.loader_name

    def check(self, config: Config) -> None:
        """Refuse a core that this board's memory cannot serve."""
        self.dram.shape.check(config, self.name)
        check_ratio(config, self.dram.divider, self.name)
        if not _SLOWEST_MHZ <= config.clock_mhz <= _FASTEST_MHZ:
            raise InputError(
                f"clock_mhz is {config.clock_mhz:g}, which the DRAM of {self.name} cannot use: "
                f"choose from {_SLOWEST_MHZ} to {_FASTEST_MHZ}"
            )

    def check_baud(self, baud: int, config: Config) -> None:
        check_baud(baud, config.clock_mhz, self.name, self.fastest_baud)
