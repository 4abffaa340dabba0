"""What every command can ask of a board, however it is described and built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...spec.config import Config
from ...spec.presets import PRESETS
from ...spec.settings import load_config
from ...support.errors import InputError
from ...support.files import make_folder, write_files
from ...support.process import announce
from ..area.fit import check_estimate, routable, shortage
from ..area.model import estimate_area
from ..flow.netlist import Area

if TYPE_CHECKING:
    from ..flow.bitstream import Build

Source = Config | str | Path | None
_BOARD_KEYS = ("memory_bytes", "memory_rate", "memory_latency", "clock_mhz")


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Those of `build` and `virtual-board`. None or False is one that was not given."""

    output: Path = Path("build")
    no_route: bool = False
    program: bool = False
    flash: bool = False
    cable: str | None = None
    link: str | None = None
    key: Path | None = None
    ip: str | None = None
    baud: int | None = None
    seed: int | None = None
    divisor: int | None = None
    say: Callable[[str], object] = announce

    @property
    def loads(self) -> bool:
        return self.program or self.flash

    def refuse(self, why: str, *names: str) -> None:
        if given := [f"--{name}" for name in names if getattr(self, name)]:
            raise InputError(f"{why}. Leave out {', '.join(given)}.")


class Target(ABC):
    name: str
    family: str  # of its chip
    capacity: Area
    around: Area  # what the system takes beside the core

    @property
    @abstractmethod
    def config(self) -> Config:
        """Its usual core, whose memory and clock are the board's."""

    @abstractmethod
    def check(self, config: Config) -> None:
        """Refuse a core that the board's memory cannot serve."""

    @abstractmethod
    def check_flags(self, flags: Flags) -> None:
        """Refuse those that mean nothing here."""

    @abstractmethod
    def file_names(self, flags: Flags) -> list[str]:
        """What `build` may write."""

    @abstractmethod
    def build(self, config: Config, flags: Flags) -> dict[str, Any]:
        """What `tercet build --json` prints."""

    @abstractmethod
    def virtual(self, config: Config, flags: Flags) -> Any:
        """A context manager that simulates the board, and has the `port` to reach it by."""

    def core_for(self, source: Source, overrides: Mapping[str, Any], flags: Flags) -> Config:
        """The core to build."""
        self.check_flags(flags)
        self.check(config := load_config(source or self.config, overrides))
        return config

    def configure(self, source: Source, overrides: Mapping[str, Any]) -> Config:
        """A core to estimate: the board brings its memory and clock, and `overrides` come last.

        Values that a user chose stay, if the board can give them. Those of a preset do not.
        """
        base, own = load_config(source or self.config), self.config
        config = load_config(base, {x: overrides[x] for x in overrides if x not in _BOARD_KEYS})
        width, own_width = (x.channels * x.axi_bytes for x in (config, own))
        rate = own.memory_rate * min(width / own_width, 1)
        brought = {key: getattr(own, key) for key in _BOARD_KEYS} | {"memory_rate": rate}
        if config.ddr3_ratio != own.ddr3_ratio:
            if self.mismatch(replace(config, **brought | {"memory_rate": config.memory_rate})):
                brought["ddr3_ratio"] = own.ddr3_ratio
            elif config.port_bytes * own.ddr3_ratio == own.port_bytes * config.ddr3_ratio:
                # It is made for this memory, whose speed goes with the ratio.
                brought |= {x: getattr(config, x) for x in ("memory_rate", "memory_latency")}
        differences = (
            [key for key in _BOARD_KEYS if getattr(base, key) != getattr(preset, key)]
            for preset in (own, *PRESETS.values())
        )
        chosen = {key: getattr(config, key) for key in min(differences, key=len)}
        if self.mismatch(replace(config, **brought | chosen)):
            chosen = {}
        return load_config(replace(config, **brought | chosen), overrides)

    def mismatch(self, config: Config) -> str | None:
        try:
            return self.check(config)
        except InputError as error:
            return str(error)

    def area_of(self, config: Config) -> Area:
        return estimate_area(config, self.family)

    @property
    def logic_share(self) -> float:
        return routable(self.family)

    def overflow(self, area: Area) -> str | None:
        """Why a core of this area would not route, if it would not."""
        if lack := shortage(self.capacity, area, self.around, self.logic_share):
            needs = f"the core needs about {lack.needed:,} {lack.name}"
            return f"{needs}, and {self.name} has {lack.room:,} for it"
        return None

    def _check_estimate(self, config: Config) -> None:
        """For sources that are handed on unsynthesised."""
        check_estimate(self.name, self.capacity, self.area_of(config) + self.around)


def write_sources(files: Mapping[str, str], flags: Flags, private: bool = False) -> list[Path]:
    make_folder(flags.output)
    write_files(flags.output, files, private)
    flags.say(f"Wrote {', '.join(files)} to {flags.output}")
    return [flags.output / name for name in files]


def deliver(build: "Build", flags: Flags) -> dict[str, Any]:
    from ..flow.bitstream import program

    bitstream, timing = build.save(flags.output), build.timing
    flags.say(str(build))
    missed = "Timing was missed, so there is no bitstream: try another --seed, or lower clock_mhz"
    announce(f"Wrote {bitstream}" if bitstream else missed)
    if bitstream and flags.loads:
        program(build.board, bitstream, flags.flash, flags.cable)
    clocks = {"fmax_mhz": timing.fmax_mhz, "target_mhz": timing.target_mhz}
    return {"bitstream": bitstream} | clocks | build.to_json()
