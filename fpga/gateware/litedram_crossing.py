# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""The ECP5's DDR3 at 1:4: LiteDRAM's PHY at twice the system's clock, behind its rate converter.

The edges of the two clocks coincide or lie a quarter of `sys` apart, as each start-up decides.
So every word crosses once, on an edge that the host finds: see `Crossing` in fpga/protocol.py.
LiteDRAM's releases after 2024.12 can replace this file.
"""

import copy
from functools import partial
from typing import Any
from unittest.mock import patch

from litedram.phy import ECP5DDRPHY, dfi
from migen import (
    Array,
    Cat,
    ClockDomain,
    ClockDomainsRenamer,
    If,
    Instance,
    Module,
    Mux,
    ResetSignal,
    Signal,
)

from ..protocol import Adjust, Crossing
from .dram_chip import Divider
from .litedram_levelling import connect_levelling, lanes_of

# The least cycles that a read takes beyond half the PHY's own latency.
_LEAST_CROSSING_CYCLES = 2


def ecp5_phy(pads: Any, sys_clk_freq: float, **options: Any) -> "CrossedPhy":
    """Stands in for `ECP5DDRPHY`."""
    phy = ECP5DDRPHY(pads, sys_clk_freq=2 * sys_clk_freq, **options)
    # The system's reset would reach the pins' gearing on different edges. This pulse ends while
    # their clock is stopped.
    for cell in phy._fragment.specials:
        for pin in cell.items if isinstance(cell, Instance) else ():
            if pin.name == "RST":
                pin.expr = phy.init.reset
    crossed = CrossedPhy(phy, phy.settings)
    crossed.init = phy.init
    return crossed


class CrossedPhy(Module):
    """Four phases in `sys`, from an `inner` PHY of two in the domain `phy`.

    `take` marks the edges on which commands and written words cross, and `give` those on which
    read words do. `restart` pulses when commands may have been garbled so far.
    """

    def __init__(self, inner: Any, settings: Any) -> None:
        rename = ClockDomainsRenamer({"sys": "phy", "sys2x": "phy_edge"})
        self.submodules.inner, self.inner_settings = rename(inner), settings
        self.settings = _four_phases(settings)
        self.setting, self.restart = Signal(Crossing.BITS, name="crossing"), Signal(name="restart")
        self.take, self.give = Signal(name="take"), Signal(name="give")
        self._chosen = {x.name: self.setting[x.offset :][: x.width] for x in Crossing.layout()}
        self._choose_edges()
        ours: dict = {
            "Serializer": partial(_call, self._send),
            "Deserializer": partial(_call, self._fetch),
        }
        for replacement in ours.values():
            replacement.LATENCY = 1
        with patch.multiple(dfi, **ours):
            converter = dfi.DFIRateConverter(inner.dfi, clkdiv="sys", clk="phy", ratio=2)
        self.submodules.converter, self.dfi = converter, converter.dfi

    def connect_levelling(self, select: Any, adjust: Any, bursts: Any, crossing: Any) -> list:
        selected, seen = self._down(select), Signal(lanes_of(self.settings))
        pulses = Signal(len(Adjust))
        self.sync.phy += pulses.eq(Mux(self.take, self._held(adjust, "sys"), 0))
        own = [bursts.eq(self._up(seen)), self.setting.eq(crossing)]
        return [*connect_levelling(self.inner, selected, pulses, seen), *own]

    def delay(self, read_valid: Signal) -> Any:
        """The controller counts on the least latency. To delay its flag costs no wide register."""
        flags = [read_valid]
        for _ in range(2 ** len(self._chosen["latency"]) - 1):
            flags.append(self._held(flags[-1], "sys"))
        return Array(flags)[self._chosen["latency"]]

    def _choose_edges(self) -> None:
        chosen, odd = self._chosen, Signal(name="odd")
        sending = Cat(chosen["send_edge"], chosen["shift"])
        self.sync += self.restart.eq(sending != self._held(sending, "sys"))
        near = {name: self._held(self._held(chosen[name], "sys"), "phy") for name in chosen}
        self._shift = self._held(near["shift"], "phy")
        self.sync.phy += [
            odd.eq(~odd),
            self.take.eq(odd ^ near["send_edge"]),
            self.give.eq(odd ^ near["return_edge"]),
        ]

    def _send(self, i: Any, o: Signal, name: str) -> None:
        """A word to be written stays for both cycles, so it suits a command with either shift."""
        if name in ("wrdata", "wrdata_mask"):
            self.comb += o.eq(self._down(i[: len(o)]))
            return
        both = self._down(i)
        prompt = Mux(self.take, both[len(o) :], both[: len(o)])
        self.comb += o.eq(self._held(Mux(self._shift, self._held(prompt, "phy"), prompt), "phy"))

    def _fetch(self, i: Signal, o: Signal, name: str) -> None:
        self.comb += o.eq(self._up(i))

    def _down(self, value: Any) -> Signal:
        return self._held(self._held(value, "sys"), "phy", self.take)

    def _up(self, value: Any) -> Signal:
        return self._held(self._held(value, "phy", self.give), "sys")

    def _held(self, value: Any, domain: str, enable: Any = 1) -> Signal:
        register, sync = (
            Signal(len(value), reset_less=True, name=domain),
            getattr(self.sync, domain),
        )
        sync += If(enable, register.eq(value))
        return register


def _call(connect: Any, i: Any, o: Signal, name: str, **clocks: Any) -> Module:
    connect(i, o, name)
    return Module()


def _four_phases(inner: Any) -> Any:
    """A write goes in the half of the cycle from which its data falls on the edge of `take`."""
    settings, wait = copy.copy(inner), inner.write_latency + 1  # with the commands' own register
    settings.nphases, settings.dfi_databits = 4, inner.dfi_databits // 2
    settings.wrphase, settings.write_latency = inner.wrphase + 2 * (wait % 2), (wait + 1) // 2
    settings.read_latency = (inner.read_latency + 1) // 2 + _LEAST_CROSSING_CYCLES
    return settings


class CrossedClocks(Module):
    """Divides `phy` from the edge clock, and `sys` from `doubled` by a like path.

    The PHY's start-up stops and resets both dividers together.
    """

    def __init__(
        self, pll: Any, hz: float, doubled: Any, sys: Any, init: Any, divider: Divider
    ) -> None:
        self.clock_domains.cd_phy = ClockDomain("phy")
        self.clock_domains.cd_phy_edge = ClockDomain("phy_edge", reset_less=True)
        self.clock_domains.cd_quadrupled = ClockDomain("quadrupled", reset_less=True)
        pll.create_clkout(self.cd_quadrupled, 4 * hz, margin=1e-6, with_reset=False)
        # Only a PLL's first two outputs reach the edge clocks.
        *others, newest = pll.clkouts.values()
        pll.clkouts = dict(enumerate([newest, *others]))
        fastest = self.cd_quadrupled.clk
        if divider.bridged:
            fastest, source = Signal(name="bridged"), fastest
            self.specials += Instance("ECLKBRIDGECS", i_CLK0=source, i_SEL=0, o_ECSOUT=fastest)
        spare = halver(doubled, Signal(name="system_edge"), sys, init)
        for cell, site in zip(spare, (divider.synchroniser, divider.site), strict=True):
            cell.attr.add(("BEL", site))
        self.specials += *halver(fastest, self.cd_phy_edge.clk, self.cd_phy.clk, init), *spare
        near, reset = (Signal(reset=1, reset_less=True, name="phy_reset") for _ in range(2))
        self.sync += near.eq(ResetSignal())
        self.sync.phy += reset.eq(near)
        self.comb += self.cd_phy.rst.eq(reset)


def halver(source: Any, edge: Any, half: Any, init: Any) -> list[Instance]:
    """An edge clock that the PHY's start-up can stop, and half of it."""
    return [
        Instance("ECLKSYNCB", i_ECLKI=source, i_STOP=init.stop, o_ECLKO=edge),
        Instance("CLKDIVF", p_DIV="2.0", i_ALIGNWD=0, i_CLKI=edge, i_RST=init.reset, o_CDIVX=half),
    ]
