# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""Generates LiteDRAM's controller as Verilog. LiteDRAM is written in Migen, and so is this."""

import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from litedram import modules
from litedram.core.controller import ControllerSettings, LiteDRAMController
from litedram.core.crossbar import LiteDRAMCrossbar
from litedram.core.refresher import Refresher
from litedram.phy import ECP5DDRPHY, GENSDRPHY
from litex.gen.fhdl import verilog
from migen import ClockDomain, ClockSignal, Module, ResetSignal, Signal

from ...support.errors import InputError
from ...support.python_file import running_users_code
from ..protocol import Adjust, Crossing
from .dram_chip import MODULE_NAME, DramChip
from .litedram_clocks import Clocks, special_overrides
from .litedram_crossing import CrossedPhy, ecp5_phy
from .litedram_levelling import connect_levelling
from .litedram_placement import model_of
from .litedram_startup import Startup

_SIMULATED_BYTES = 32 << 20
_LONGEST_REFRESH_NS = {"SDR": 80, "DDR": 120, "LPDDR": 140, "DDR2": 327.5, "DDR3": 350}
_FEWEST_ROWS = 2048  # commands use address line 10


def for_board(
    chip: DramChip,
    clock_mhz: float,
    crossed: bool,
    family: str,
    device: str,
    crystal_mhz: float,
    pad_widths: Mapping[str, int],
) -> str:
    core = _Core(chip, clock_mhz, crossed)
    pads = SimpleNamespace(**{name: core.port(f"pad_{name}", n) for name, n in pad_widths.items()})
    phy = _phy(chip, clock_mhz, crossed, pads)
    crystal, button = core.port("crystal"), core.port("button")
    divider = chip.divider if crossed else None
    clocks = Clocks(family, device, crystal, crystal_mhz, button, clock_mhz, phy, pads, divider)
    core.submodules += clocks
    core.comb += [core.port("clk").eq(clocks.cd_sys.clk), core.port("rst").eq(clocks.cd_sys.rst)]
    core.attach(phy)
    return core.to_verilog(special_overrides(family))


def for_simulation(chip: DramChip, clock_mhz: float, crossed: bool) -> str:
    """LiteDRAM's DRAM model, with the latencies and clock ratio of the real PHY."""
    core = _Core(chip, clock_mhz, crossed)
    geometry = core.module.geom_settings
    widths = {"a": geometry.addressbits, "ba": geometry.bankbits, "dq": chip.data_bits}
    widths |= dict.fromkeys(["clk_p", "ras_n", "cas_n", "we_n"], 1)
    widths |= dict.fromkeys(["dm", "dqs_p"], chip.data_bits // 8)
    pads = SimpleNamespace(**{name: Signal(width, name=name) for name, width in widths.items()})
    real = _phy(chip, clock_mhz, crossed, pads)
    model = model_of(core.module, real.settings, real, core.port)
    core.clock_domains.cd_sys = ClockDomain("sys")
    core.comb += [ClockSignal().eq(core.port("clk")), ResetSignal().eq(core.port("rst"))]
    core.attach(model)
    return core.to_verilog({})


class _Refresher(Refresher):
    """The end of the ZQCS timer is a register. As a comparison of all its bits, it would start the
    controller's longest path."""

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        if timer := getattr(self, "zqcs_timer", None):
            timer._fragment.comb = [x for x in timer._fragment.comb if x.l is not timer.done]
            timer.sync += timer.done.eq(timer.wait & (timer.count == 1))


def streaming_settings() -> Any:
    """One master in order needs no deep queue in each bank, and streams keep their rows open."""
    return ControllerSettings(cmd_buffer_depth=2, with_auto_precharge=False, refresh_cls=_Refresher)


def connect_native(native: Any, phy: Any, port: Callable, ready: Any, first_word: int = 0) -> list:
    """Statements that join LiteDRAM's port to ours. `port(name, like)` gives each of our
    signals.
    """
    command, write, read = native.cmd, native.wdata, native.rdata
    valid = phy.delay(read.valid) if isinstance(phy, CrossedPhy) else read.valid
    return [
        command.valid.eq(port("valid", command.valid) & ready),
        command.we.eq(port("write", command.we)),
        command.addr.eq(port("address", command.addr) | first_word),
        port("ready", command.ready).eq(command.ready & ready),
        write.valid.eq(1),
        write.data.eq(port("write_data", write.data)),
        write.we.eq(port("write_strobe", write.we)),
        port("write_taken", write.ready).eq(write.ready),
        read.ready.eq(1),
        port("read_data", read.data).eq(read.data),
        port("read_valid", read.valid).eq(valid),
    ]


def with_safe_refresh(module: Any, certain_ns: float | None) -> Any:
    """Boards are often fitted with a larger chip than they name, and a refresh that is too short
    for it corrupts silently. So unless the chip is certain, the time is that of the largest.

    LiteDRAM's own is often in cycles of the chip's fastest clock, and so far too long at ours.
    """
    if ns := certain_ns or _LONGEST_REFRESH_NS.get(module.memtype):
        module.timing_settings.tRFC = module.ns_to_cycles(ns)
    return module


def without_comments(text: str) -> str:
    """LiteX's comments hold the date and a list of modules in no fixed order, so no build would be
    found in the cache. Its timescale would leak into the files that follow."""
    return re.sub(r"^\s*(//|`timescale).*\n|^/\*(?s:.*?)\*/\n", "", text, flags=re.M)


def part_of(chip: DramChip) -> Any:
    part = getattr(modules, chip.part, None)
    if getattr(part, "memtype", None) != (kind := "DDR3" if chip.ddr3 else "SDR"):
        raise InputError(f"litedram.modules has no {kind} part {chip.part!r}: correct the DramChip")
    return part


def simulated_bytes(part: Any, data_bits: int, real_bytes: int) -> int:
    """More would take days to upload."""
    fewest = part.nbanks * part.ncols * data_bits // 8 * _FEWEST_ROWS
    return min(real_bytes, max(_SIMULATED_BYTES, fewest))


def _phy(chip: DramChip, clock_mhz: float, crossed: bool, pads: Any) -> Any:
    kind = ecp5_phy if crossed else ECP5DDRPHY if chip.ddr3 else GENSDRPHY
    with running_users_code(f"the phy_options of {chip.part}"):
        phy = kind(pads, sys_clk_freq=clock_mhz * 1e6, **chip.phy_options)
    if not chip.termination:
        phy.settings.rtt_nom = "disabled"
    return phy


class _Core(Module):
    """The controller, with the ports of `Dram`."""

    def __init__(self, chip: DramChip, clock_mhz: float, crossed: bool) -> None:
        self.clock_hz = clock_mhz * 1e6
        self.module, self._lanes = _module(chip, self.clock_hz, crossed), max(chip.lanes, 1)
        self.ports: set[Signal] = set()

    def port(self, name: str, width: int = 1) -> Any:
        signal = Signal(width, name_override=name)
        self.ports.add(signal)
        return signal

    def attach(self, phy: Any) -> None:
        geometry, timing = self.module.geom_settings, self.module.timing_settings
        settings = streaming_settings()
        controller = LiteDRAMController(phy.settings, geometry, timing, self.clock_hz, settings)
        crossbar = LiteDRAMCrossbar(controller.interface)
        restart = getattr(phy, "restart", None)
        startup = Startup(controller.dfi, phy.dfi, phy.settings, timing, self.clock_hz, restart)
        self.submodules += phy, controller, crossbar, startup
        self.comb += connect_levelling(
            phy,
            self.port("levelling_select", self._lanes),
            self.port("levelling_adjust", len(Adjust)),
            self.port("levelling_bursts", self._lanes),
            self.port("levelling_crossing", Crossing.BITS),
        )

        def port(name: str, like: Signal) -> Signal:
            return self.port(f"native_{name}", len(like))

        self.comb += connect_native(crossbar.get_port(), phy, port, startup.done)

    def to_verilog(self, overrides: Mapping) -> str:
        output = verilog.convert(self, self.ports, MODULE_NAME, special_overrides=overrides)
        return without_comments(output.main_source)


def _module(chip: DramChip, clock_hz: float, crossed: bool) -> Any:
    """LiteDRAM's description of the chip, with as many rows as make `chip.bytes`."""
    part = part_of(chip)
    rows = chip.bytes // (part.nbanks * part.ncols * chip.data_bits // 8)
    if rows < _FEWEST_ROWS:
        raise InputError(f"bytes leaves {chip.part} only {rows} rows: give the DRAM's whole size")
    ratio = "1:4" if crossed else "1:2" if chip.ddr3 else "1:1"
    module = type(chip.part, (part,), {"nrows": rows})(clock_hz, ratio)
    return with_safe_refresh(module, chip.refresh_ns)
