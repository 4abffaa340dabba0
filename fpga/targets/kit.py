"""Boards whose chip only Vivado routes, so that `build` writes a kit for it."""

from abc import abstractmethod
from typing import Any

from ...spec.config import Config
from ...spec.presets import PRESETS
from ...support.errors import InputError
from ...support.files import make_folder, write_files
from ..area.memories import memories, memory_area
from ..flow.vivado import run_vivado
from ..gateware.dram_chip import check_ratio
from ..kits.project import LOG, SCRIPT, Blocks
from .protocol import Flags, Target


class KitTarget(Target):
    bitstream: str
    peak_mb_per_second: int  # of its memory
    no_flags: str  # why those for loading it and for its link mean nothing

    @abstractmethod
    def check_buildable(self, config: Config) -> None:
        """Refuse a core that the kit cannot connect."""

    @abstractmethod
    def kit_names(self) -> list[str]: ...

    @abstractmethod
    def kit_files(self, config: Config, blocks: Blocks) -> dict[str, str]: ...

    @property
    def config(self) -> Config:
        return PRESETS[self.name]

    def check(self, config: Config) -> None:
        check_ratio(config, None, self.name)
        if (asked := config.memory_rate * config.clock_mhz) > self.peak_mb_per_second:
            raise InputError(
                f"memory_rate at clock_mhz is {asked / 1000:.3g} GB/s, and the DRAM of {self.name} "
                f"peaks at {self.peak_mb_per_second / 1000:.3g}: lower one of them"
            )

    def check_flags(self, flags: Flags) -> None:
        unused = "program", "flash", "baud", "seed", "link", "key", "ip", "divisor"
        flags.refuse(self.no_flags, *unused)

    def file_names(self, flags: Flags) -> list[str]:
        return [*self.kit_names(), self.bitstream, LOG]

    def build(self, config: Config, flags: Flags) -> dict[str, Any]:
        self.check_buildable(config)
        self._check_estimate(config)
        make_folder(folder := flags.output)
        every = (memory for unit in memories(config).values() for memory in unit)
        blocks = {(x.width, x.depth) for x in every if memory_area(x, self.family).bram18}
        write_files(folder, files := self.kit_files(config, blocks))
        bitstream = None if flags.no_route else run_vivado(folder, SCRIPT, LOG, self.bitstream)
        built = f"with {bitstream.name}" if bitstream else "but no bitstream, which needs Vivado"
        flags.say(f"Wrote the kit to {folder}, {built}. Its README.md has the next steps.")
        return {"files": [folder / name for name in files], "bitstream": bitstream}
