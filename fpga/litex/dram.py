# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""A LiteX SoC's DRAM: what it offers the core, and its start-up where there is no processor."""

from typing import Any

from migen import Module, Signal

from ...spec.config import next_power_of_two
from ...support.errors import InputError
from ..gateware.dram_chip import MemoryShape
from ..gateware.litedram_crossing import CrossedPhy
from ..gateware.litedram_levelling import connect_levelling, lanes_of
from ..gateware.litedram_startup import Startup

_MOST_BYTES = 2 << 30
_CONTROLLER_CYCLES = 12  # that a read takes beyond the PHY's latency
_SIMPLE_TYPES = ("SDR", "DDR", "LPDDR", "DDR2", "DDR3")


def has_processor(soc: Any) -> bool:
    return soc.cpu_type is not None


def dram_settings(soc: Any) -> Any:
    """The controller's, which hold the PHY's as `phy` and the chip's as `geom` and `timing`."""
    if not hasattr(soc, "sdram"):
        raise InputError("the SoC has no LiteDRAM controller named sdram: call add_sdram first")
    return soc.sdram.controller.settings


def peak_rate(soc: Any) -> int:
    """Bytes a cycle on the chip's pins."""
    phy = dram_settings(soc).phy
    return phy.databits // 8 * phy.nphases * (1 if phy.memtype == "SDR" else 2)


def memory_shape(soc: Any, offset: int = 0) -> MemoryShape:
    """The DRAM from `offset` on, for as far as that is aligned."""
    phy, geometry = dram_settings(soc).phy, dram_settings(soc).geom
    if phy.databits < 8 or phy.databits.bit_count() != 1:
        raise InputError(f"its DRAM has {phy.databits} data pins, and Tercet needs a power of two")
    if peak_rate(soc) < 2:
        raise InputError("its DRAM moves one byte a cycle, and the narrowest core takes two")
    size = phy.nranks * phy.databits // 8 << geometry.bankbits + geometry.rowbits + geometry.colbits
    if offset not in range(0, size, 1 << 20):
        raise InputError(f"offset is {offset}: give a multiple of 1 MiB below {size >> 20} MiB")
    word_bytes = soc.sdram.crossbar.controller.data_width // 8
    words = (phy.read_latency + _CONTROLLER_CYCLES) * peak_rate(soc) // word_bytes
    return MemoryShape(
        bytes=min(offset & -offset or size, _MOST_BYTES),
        word_bytes=word_bytes,
        lanes=0 if has_processor(soc) else lanes_of(phy),
        delays=phy.delays,
        bitslips=phy.bitslips,
        words_in_flight=max(next_power_of_two(words), 16),
        simulated=hasattr(getattr(soc, "ddrphy", None), "simulated"),
        crossed=isinstance(getattr(soc, "ddrphy", None), CrossedPhy),
    )


def check_startup(soc: Any) -> None:
    """Refuse a DRAM that needs more than the sequencer and the host's read levelling."""
    phy = dram_settings(soc).phy
    needs = {
        "write levelling": phy.write_leveling,
        "write latency calibration": phy.write_latency_calibration,
        f"the start-up of {phy.memtype}": phy.memtype not in _SIMPLE_TYPES,
    }
    if need := next((name for name, needed in needs.items() if needed), None):
        raise InputError(
            f"its DRAM needs {need}, which only LiteX's BIOS does: call add_tercet on a SoC with "
            "a CPU, as docs/boards/litex.md shows"
        )


class DramStartup(Module):
    """Takes the PHY's registers from the bus: the sequencer starts the chip, and the signals of
    a `levelling_port` level it."""

    def __init__(self, soc: Any, *levelling: Signal) -> None:
        check_startup(soc)
        settings, injector = dram_settings(soc), soc.sdram.dfii
        phy = _phy_of(soc, settings.phy)
        self.submodules.sequencer = sequencer = Startup(
            *(injector.slave, injector.ext_dfi, settings.phy, settings.timing, soc.sys_clk_freq),
            restart=getattr(phy, "restart", None),
        )
        self.done = sequencer.done
        self.comb += [injector.ext_dfi_sel.eq(1), *connect_levelling(phy, *levelling)]
        if hasattr(phy, "_rst"):
            self.comb += phy._rst.storage.eq(sequencer.resetting)
        for owner in (phy, injector):
            owner.autocsr_exclude = set(vars(owner))


def _phy_of(soc: Any, settings: Any) -> Any:
    """`add_sdram` keeps only the PHY's settings."""
    for _, module in soc._submodules:
        if getattr(module, "settings", None) is settings:
            return module
    raise InputError("the DRAM's PHY is not a submodule of the SoC: make it one, such as ddrphy")
