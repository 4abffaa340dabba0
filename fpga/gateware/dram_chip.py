"""A board's DRAM chip, as both its Amaranth wrapper and its Migen controller need to know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...spec.config import Config
from ...support.errors import InputError
from ..protocol import ECP5_BITSLIPS, ECP5_DELAYS

# The Verilog module that one generates and the other instantiates.
MODULE_NAME = "dram"


class Divider(NamedTuple):
    """A spare divider of an ECP5's edge clocks, on the PLL's side, by nextpnr's names."""

    synchroniser: str
    site: str
    bridged: bool = False  # the DRAM's pins lie across the chip


ECPIX5_DIVIDER = Divider("X0/Y47/ECLKSYNC1_BK6", "X0/Y46/CLKDIV1")
TRELLISBOARD_DIVIDER = ECPIX5_DIVIDER._replace(bridged=True)


def check_ratio(config: Config, divider: Divider | None, board: str) -> None:
    if config.ddr3_ratio == 4 and not divider:
        raise InputError(
            f"ddr3_ratio is 4, which only the 85F ECPIX-5 and the TrellisBoard have the clocks "
            f"for: set it to 2 for {board}"
        )


def check_one_channel(config: Config, board: str) -> None:
    if config.channels > 1:
        raise InputError(
            f"channels is {config.channels}, and the memory of {board} has one: set engines and "
            "channels to 1, or choose the board ypcb or fk33"
        )


@dataclass(frozen=True, kw_only=True)
class MemoryShape:
    """What the gateware needs to know of the memory behind a native port."""

    bytes: int
    word_bytes: int  # what one command moves
    lanes: int  # byte lanes that the host must level
    delays: int
    bitslips: int
    words_in_flight: int = 16  # to cover the controller's latency; 16 fill one distributed RAM
    simulated: bool = False
    crossed: bool = False  # an ECP5's DDR3 at 1:4

    def check(self, config: Config, board: str) -> None:
        """Refuse a core that this memory cannot serve."""
        check_one_channel(config, board)
        for key, limit in {"port_bytes": self.word_bytes, "memory_bytes": self.bytes}.items():
            if (value := getattr(config, key)) > limit:
                raise InputError(
                    f"{key} is {value}, and the DRAM of {board} allows {limit}: lower {key}"
                )


@dataclass(frozen=True, kw_only=True)
class DramChip:
    """docs/boards.md describes the fields."""

    part: str  # the name of a class of `litedram.modules`
    ddr3: bool  # or else SDR
    data_bits: int
    bytes: int
    refresh_ns: float | None = None  # tRFC, if the chip is certain; or else the largest chip's
    phy_options: Mapping[str, Any] = field(default_factory=dict)  # arguments of LiteDRAM's PHY
    termination: bool = True  # DDR3's own, on its data pins
    divider: Divider | None = None  # with one, its DDR3 can run at 1:4

    def __post_init__(self) -> None:
        if not isinstance(self.part, str):
            raise InputError(f"part is {self.part!r:.80}: give the class's name, in quotes")
        if self.data_bits not in (8, 16, 32, 64):
            raise InputError(f"data_bits is {self.data_bits!r:.80}: choose 8, 16, 32 or 64")
        if self.bytes not in [1 << bits for bits in range(20, 32)]:
            raise InputError(f"bytes is {self.bytes!r:.80}: give a power of two, 1 MiB to 2 GiB")

    @property
    def word_bytes(self) -> int:
        """What one command moves: a burst of eight for DDR3."""
        return self.data_bits if self.ddr3 else self.data_bits // 8

    @property
    def lanes(self) -> int:
        """Byte lanes that need read levelling."""
        return self.data_bits // 8 if self.ddr3 else 0

    @property
    def shape(self) -> MemoryShape:
        return MemoryShape(
            bytes=self.bytes,
            word_bytes=self.word_bytes,
            lanes=self.lanes,
            delays=ECP5_DELAYS,
            bitslips=ECP5_BITSLIPS,
        )
