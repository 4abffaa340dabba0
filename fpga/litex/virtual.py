# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
# pyright: reportIndexIssue=false, reportOptionalMemberAccess=false
"""A target's SoC for Verilator: the same controller, network stack and accelerator, with models
in place of the two PHYs and the clock generator."""

import copy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from litedram.common import GeomSettings
from liteeth.common import eth_phy_description
from litex.build.generic_platform import GenericPlatform
from litex.gen.fhdl import verilog
from litex.soc.integration.soc_core import SoCMini
from litex.soc.interconnect import stream
from migen import ClockDomain, Module, Signal

from ...spec.config import Config
from ..gateware.litedram_core import simulated_bytes, without_comments
from ..gateware.litedram_placement import model_of
from ..litex_description import LitexBoard
from ..simulation import TOP, SerialSimulation, Simulation, check_divisor
from .boards import add_bare_sdram, running_litex, soc_of
from .soc import attach
from .virtual_network import EthernetSimulation

_GIGABIT_MHZ = 125  # a byte a cycle


def virtual_board(
    target: LitexBoard,
    config: Config,
    link: str,
    cycles_per_bit: int,
    core: Callable[[Config], Any] | None = None,
    key: bytes = b"",
) -> Simulation:
    check_divisor(cycles_per_bit)
    crossed = config.ddr3_ratio == 4
    with running_litex(target.name):
        real = soc_of(target, config.clock_mhz, link == "ethernet", crossed)
        soc = SimulatedSoc(real)
        if link == "ethernet":
            soc.submodules.ethphy = phy = _EthernetPins(soc)
            attach(soc, config, ethernet=phy, key=key, name=target.name, core=core)
        else:
            pads = SimpleNamespace(rx=soc.port("rx"), tx=soc.port("tx"))
            attach(soc, config, serial=(pads, cycles_per_bit), name=target.name, core=core)
        text = soc.to_verilog()
    if link != "ethernet":
        return SerialSimulation(text, cycles_per_bit, crossed)
    byte_mhz = _GIGABIT_MHZ if real.ethernet_phy.rx_clk_freq >= _GIGABIT_MHZ * 1e6 else 12.5
    return EthernetSimulation(text, config.clock_mhz, byte_mhz, crossed)


class SimulatedSoc(SoCMini):
    """It has the clock and the DRAM of the `real` one, with one rank and fewer rows."""

    def __init__(self, real: Any, add_sdram: Callable = add_bare_sdram) -> None:
        platform = GenericPlatform(real.platform.device, [], name=TOP)
        super().__init__(platform, real.sys_clk_freq, with_ctrl=False)
        self.ports: set[Signal] = set()
        self.cd_sys = ClockDomain("sys")
        self.comb += [self.cd_sys.clk.eq(self.port("clk")), self.cd_sys.rst.eq(self.port("rst"))]

        settings, module = map(copy.copy, (real.sdram.controller.settings.phy, real.dram_module))
        settings.nranks = 1
        geometry = module.geom_settings
        row_bytes = module.nbanks * module.ncols * settings.databits // 8
        rows = simulated_bytes(module, settings.databits, module.nrows * row_bytes) // row_bytes
        module.geom_settings = GeomSettings(
            geometry.bankbits, rows.bit_length() - 1, geometry.colbits
        )
        self.submodules.ddrphy = model_of(module, settings, real.dram_phy, self.port)
        add_sdram(self, self.ddrphy, module)

    def port(self, name: str, width: int = 1) -> Any:
        signal = Signal(width, name_override=name)
        self.ports.add(signal)
        return signal

    def to_verilog(self) -> str:
        tercet = self.tercet
        self.sync += self.port("busy").eq(
            tercet.ports["talking"] | tercet.ports["native_valid"] | ~tercet.ready
        )
        text = verilog.convert(self, self.ports, TOP, regular_comb=False).main_source
        sources = (Path(source[0]).read_text() for source in self.platform.sources)
        return "\n".join([without_comments(text), *sources])


class _EthernetPins(Module):
    """A PHY's two streams of bytes as ports, on a clock of their own: preamble, frame and FCS.

    `noise` stands for the chip's oscillator.
    """

    dw = 8
    model = True

    def __init__(self, soc: SimulatedSoc) -> None:
        self.source, self.sink = (stream.Endpoint(eth_phy_description(8)) for _ in range(2))
        self.clock_domains.cd_eth_rx = ClockDomain("eth_rx")
        self.clock_domains.cd_eth_tx = ClockDomain("eth_tx")
        clock, self.noise = soc.port("eth_clk"), soc.port("noise")
        for domain in (self.cd_eth_rx, self.cd_eth_tx):
            self.comb += [domain.clk.eq(clock), domain.rst.eq(soc.cd_sys.rst)]
        for field, width in {"valid": 1, "data": 8, "last": 1}.items():
            self.sync.eth_rx += getattr(self.source, field).eq(soc.port(f"rx_{field}", width))
        for field, width in {"valid": 1, "data": 8}.items():
            self.sync.eth_tx += soc.port(f"tx_{field}", width).eq(getattr(self.sink, field))
        self.comb += self.sink.ready.eq(1)
