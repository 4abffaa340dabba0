"""The KV260, whose kit Vivado builds and whose own Linux loads it."""

from typing import Any

from ...spec.config import Config
from ...support.errors import InputError
from ..area.chips import XCK26
from ..flow.netlist import Area
from ..gateware.dram_chip import check_one_channel
from ..kits import kv260 as kit
from ..kits.project import Blocks
from .kit import KitTarget
from .protocol import Flags

_FASTEST_MHZ = 333  # of the processor's AXI ports


class Kv260(KitTarget):
    name, family, capacity = "kv260", XCK26.family, XCK26.capacity
    around = Area(luts=3950, ffs=7700)  # the interleaver; the rest is in silicon
    bitstream = kit.BITSTREAM
    peak_mb_per_second = 19_200  # 64 bits of DDR4-2400
    no_flags = "The KV260 is built by Vivado, and loaded and driven by its own Linux"

    def check(self, config: Config) -> None:
        check_one_channel(config, self.name)
        super().check(config)

    def check_buildable(self, config: Config) -> None:
        if 2 * config.port_bytes not in kit.PORT_WIDTHS:
            raise InputError(
                f"port_bytes is {config.port_bytes}, which the KV260's four ports cannot make: "
                "choose 16, 32 or 64, or leave out --config"
            )
        if config.clock_mhz > _FASTEST_MHZ:
            raise InputError(
                f"clock_mhz is {config.clock_mhz:g}, but the KV260's ports allow {_FASTEST_MHZ}"
            )

    def kit_names(self) -> list[str]:
        return kit.file_names()

    def kit_files(self, config: Config, blocks: Blocks) -> dict[str, str]:
        return kit.kit_files(config, blocks)

    def virtual(self, config: Config, flags: Flags) -> Any:
        from ..kits.virtual_kv260 import VirtualKv260

        self.check_buildable(config)
        return VirtualKv260(config)
