# amaranth: UnusedElaboratable=no
"""The accelerator as Verilog for LiteX to instantiate: the core, and the module around it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth import ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...rtl.bus.axi import axi4, axi4_lite
from ...rtl.core import Core
from ...rtl.lib.convert import to_rtlil, to_verilog
from ...sim.designs import top_name, unit_verilog
from ...sim.verilog import cached_verilog
from ...spec.config import Config
from ...spec.registers import ADDRESS_BITS
from ...support.cache import cached_build
from ..gateware.accelerator import Accelerator, SerialLink, UdpLink
from ..gateware.dram_chip import MemoryShape
from ..gateware.ports import instance_ports

MODULE_NAME = "tercet"
CORE_NAME = top_name("core")
VERILOG_FILES = (f"{MODULE_NAME}.v", f"{CORE_NAME}.v")


class _CoreInstance(wiring.Component):
    """The module that `tercet verilog` writes, so that every board shares its elaboration."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "m_axi": Out(axi4(config.port_bytes)),
                "s_axil": In(axi4_lite(ADDRESS_BITS)),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # The SoC's reset, which lasts two cycles or more, starts at the chip's edge.
        nearer_reset = Signal(init=1, reset_less=True)
        m.d.sync += nearer_reset.eq(ResetSignal())
        clocks = ("i", "clk", ClockSignal()), ("i", "rst", nearer_reset)
        m.submodules.instance = Instance(CORE_NAME, *clocks, *instance_ports(self))
        return m


@dataclass(frozen=True)
class Sources:
    """Of the module MODULE_NAME. `core` makes a stand-in for the core."""

    name: str
    config: Config
    memory: MemoryShape
    link: SerialLink | UdpLink | None
    core: Callable[[Config], Any] | None

    def ports(self) -> list[tuple[str, str, int]]:
        """The direction, name and width of each."""
        ports = instance_ports(self._around(_CoreInstance))
        return [(way, name, len(signal)) for way, name, signal in ports]

    def write_verilog(self) -> list[Path]:
        """Returns the files, which are in the cache."""
        config = self.config
        key = repr((self.name, config.port_bytes, config.clock_mhz, self.memory, self.link))
        key += self.link.key.hex() if isinstance(self.link, UdpLink) else ""
        texts = [
            cached_verilog(
                lambda: self._around(_CoreInstance), MODULE_NAME, key, ["fpga/litex/sources.py"]
            ),
            to_verilog(self.core(config), CORE_NAME) if self.core else unit_verilog("core", config),
        ]

        def write(folder: Path) -> None:
            for file, text in zip(VERILOG_FILES, texts, strict=True):
                (folder / file).write_text(text)

        folder = cached_build("litex", texts, write)
        return [folder / file for file in VERILOG_FILES]

    def rtlil(self) -> str:
        """The same design, which Yosys synthesises from this in a third of the time."""
        return to_rtlil(self._around(self.core or Core), MODULE_NAME)

    def _around(self, core: Callable[[Config], Any]) -> Accelerator:
        config = self.config
        return Accelerator(self.name, core(config), self.memory, config.clock_mhz, self.link)
