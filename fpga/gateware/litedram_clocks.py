# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""The PLL, resets and I/O cells that LiteDRAM's PHYs need in each FPGA family."""

from typing import Any

from litex.build.gowin.common import gowin_special_overrides
from litex.build.io import DDROutput
from litex.build.lattice.common import lattice_ecp5_trellis_special_overrides
from litex.soc.cores.clock import ECP5PLL
from litex.soc.cores.clock.gowin_gw2a import GW2APLL
from migen import ClockDomain, If, Instance, Module, Signal
from migen.fhdl.specials import Tristate
from migen.genlib.resetsync import AsyncResetSynchronizer

from ...support.errors import InputError
from .dram_chip import Divider
from .litedram_crossing import CrossedClocks, halver

_POWER_ON_BITS = 16
_TOLERANCE = 0.005  # the serial line's rate depends on the clock
_DDR3_INIT_HZ = 25e6


class Clocks(Module):
    """Makes the `sys` domain from the crystal, and the chip's clock."""

    def __init__(
        self,
        family: str,
        device: str,
        crystal: Signal,
        crystal_mhz: float,
        button: Signal,
        clock_mhz: float,
        phy: Any,
        pads: Any,
        divider: Divider | None,
    ) -> None:
        self.clock_domains.cd_sys = ClockDomain("sys")
        self.clock_domains.cd_power_on = ClockDomain("power_on", reset_less=True)
        countdown = Signal(_POWER_ON_BITS, reset=2**_POWER_ON_BITS - 1, name="power_on_countdown")
        self.comb += self.cd_power_on.clk.eq(crystal)
        self.sync.power_on += If(countdown != 0, countdown.eq(countdown - 1))

        pll = ECP5PLL() if family == "ecp5" else GW2APLL(device, device)
        self.submodules.pll = pll
        self.comb += pll.reset.eq((countdown != 0) | button)
        hz = clock_mhz * 1e6
        try:
            pll.register_clkin(crystal, crystal_mhz * 1e6)
            if phy.settings.memtype == "DDR3":
                self._for_ddr3(pll, hz, phy.init, divider)
            else:
                self._for_sdr(pll, hz, pads.clk, shifted=family == "ecp5")
            pll.finalize()
        except (AssertionError, ValueError) as error:
            raise InputError(
                f"the PLL cannot make {clock_mhz:g} MHz from the board's {crystal_mhz:g} MHz "
                "crystal: choose another clock_mhz"
            ) from error

    def _for_sdr(self, pll: Any, hz: float, pad: Signal, shifted: bool) -> None:
        pll.create_clkout(self.cd_sys, hz, margin=_TOLERANCE, with_reset=False)
        self.specials += AsyncResetSynchronizer(self.cd_sys, ~pll.locked | pll.reset)
        if shifted:
            self.clock_domains.cd_chip = ClockDomain("chip", reset_less=True)
            pll.create_clkout(self.cd_chip, hz, phase=90, margin=_TOLERANCE, with_reset=False)
            self.specials += DDROutput(1, 0, pad, self.cd_chip.clk)
        else:
            self.specials += DDROutput(0, 1, pad, self.cd_sys.clk)

    def _for_ddr3(self, pll: Any, hz: float, init: Any, divider: Divider | None) -> None:
        """The PHY's start-up stops and resets the edge clock, from which `sys` is divided.

        With a `divider`, the PHY runs at twice `sys`.
        """
        self.clock_domains.cd_init = ClockDomain("init")
        self.clock_domains.cd_sys2x = ClockDomain("sys2x", reset_less=True)
        self.clock_domains.cd_doubled = ClockDomain("doubled", reset_less=True)
        pll.create_clkout(self.cd_doubled, 2 * hz, margin=_TOLERANCE, with_reset=False)
        pll.create_clkout(self.cd_init, _DDR3_INIT_HZ, margin=0.1)
        doubled, sys = self.cd_doubled.clk, self.cd_sys.clk
        if divider:
            self.submodules += CrossedClocks(pll, hz, doubled, sys, init, divider)
        else:
            self.specials += halver(doubled, self.cd_sys2x.clk, sys, init)
        self.specials += AsyncResetSynchronizer(self.cd_sys, ~pll.locked | init.reset)


def special_overrides(family: str) -> dict:
    vendor = lattice_ecp5_trellis_special_overrides if family == "ecp5" else gowin_special_overrides
    return {**vendor, Tristate: _Ecp5Tristate if family == "ecp5" else _GowinTristate}


class _Ecp5Tristate:
    """LiteX's own lists the pad as an input, so its data pins come out as `input` ports."""

    @staticmethod
    def lower(pin: Tristate) -> Module:
        module = Module()
        wires = {"io_B": pin.target, "i_I": pin.o, "o_O": pin.i}
        width = len(pin.target)
        for bit in range(width):
            # A bit of a bit is not valid Verilog.
            one = {k: x[bit] if width > 1 else x for k, x in wires.items() if x is not None}
            module.specials += Instance("BB", i_T=~pin.oe, **one)
        return module


class _GowinTristate:
    @staticmethod
    def lower(pin: Tristate) -> Module:
        module = Module()
        module.specials += Instance("IOBUF", io_IO=pin.target, i_I=pin.o, i_OEN=~pin.oe, o_O=pin.i)
        return module
