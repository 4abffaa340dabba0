"""The KV260, whose kit Vivado builds and whose own Linux loads it."""

from typing import Any

from ...spec.config import Config
from ...spec.presets import PRESETS
from ...support.errors import InputError
from ...support.files import make_folder, write_files
from ..area.chips import XCK26
from ..area.memories import memories, memory_area
from ..flow.netlist import Area
from ..flow.vivado import run_vivado
from ..gateware.dram_chip import check_ratio
from ..kits import kv260 as kit
from .protocol import Flags, Target

_PEAK_MB_PER_SECOND = 19_200  # 64 bits of DDR4-2400
_FASTEST_MHZ = 333  # of the processor's AXI ports


class Kv260(Target):
    name, family, capacity = "kv260", XCK26.family, XCK26.capacity
    around = Area(luts=3950, ffs=7700)  # the interleaver; the rest is in silicon

    @property
    def config(self) -> Config:
        return PRESETS[self.name]

    def check(self, config: Config) -> None:
        check_ratio(config, None, self.name)
        if (asked := config.memory_rate * config.clock_mhz) > _PEAK_MB_PER_SECOND:
            raise InputError(
                f"memory_rate at clock_mhz is {asked / 1000:.3g} GB/s, and the DRAM of {self.name} "
                f"peaks at {_PEAK_MB_PER_SECOND / 1000}: lower one of them"
            )

    def check_flags(self, flags: Flags) -> None:
        why = "The KV260 is built by Vivado, and loaded and driven by its own Linux"
        flags.refuse(why, "program", "flash", "baud", "seed", "link", "key", "ip", "divisor")

    def file_names(self, flags: Flags) -> list[str]:
        return [*kit.file_names(), kit.BITSTREAM, kit.LOG]

    def build(self, config: Config, flags: Flags) -> dict[str, Any]:
        self._check_ports(config)
        self._check_estimate(config)
        make_folder(folder := flags.output)
        every = (memory for unit in memories(config).values() for memory in unit)
        blocks = {(x.width, x.depth) for x in every if memory_area(x, self.family).bram18}
        write_files(folder, files := kit.kit_files(config, blocks))
        bitstream = (
            None if flags.no_route else run_vivado(folder, "build.tcl", kit.LOG, kit.BITSTREAM)
        )
        built = f"with {bitstream.name}" if bitstream else "but no bitstream, which needs Vivado"
        flags.say(f"Wrote the kit to {folder}, {built}. Its README.md has the next steps.")
        return {"files": [folder / name for name in files], "bitstream": bitstream}

    def virtual(self, config: Config, flags: Flags) -> Any:
        from ..kits.virtual_kv260 import VirtualKv260

        self._check_ports(config)
        return VirtualKv260(config)

    def _check_ports(self, config: Config) -> None:
        if 2 * config.port_bytes not in kit.PORT_WIDTHS:
            raise InputError(
                f"port_bytes is {config.port_bytes}, which the KV260's four ports cannot make: "
                "choose 16, 32 or 64, or leave out --config"
            )
        if config.clock_mhz > _FASTEST_MHZ:
            raise InputError(
                f"clock_mhz is {config.clock_mhz:g}, but the KV260's ports allow {_FASTEST_MHZ}"
            )
