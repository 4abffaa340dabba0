# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""A PHY's read levelling in the host's hands, and a DRAM model that needs it."""

from collections.abc import Callable
from typing import Any

from litedram.phy.dfi import Interface
from litedram.phy.model import SDRAMPHYModel
from litex.soc.interconnect.csr import CSR, CSRStatus, CSRStorage
from migen import Cat, If, Module, Mux, Signal

from ..protocol import Adjust

# LiteDRAM's names. Only the PHYs that detect the strobe have the last.
_ACTIONS = {
    Adjust.RESET_DELAY: "_rdly_dq_rst",
    Adjust.NEXT_DELAY: "_rdly_dq_inc",
    Adjust.RESET_BITSLIP: "_rdly_dq_bitslip_rst",
    Adjust.NEXT_BITSLIP: "_rdly_dq_bitslip",
    Adjust.FORGET_BURSTS: "_burstdet_clr",
}


def lanes_of(settings: Any) -> int:
    return settings.databits // 8 if settings.read_leveling else 0


def connect_levelling(phy: Any, select: Any, adjust: Any, bursts: Any, crossing: Any = 0) -> list:
    """Statements that put a `levelling_port` in the place of the PHY's registers."""
    if hasattr(phy, "connect_levelling"):
        return phy.connect_levelling(select, adjust, bursts, crossing)
    if not lanes_of(phy.settings):
        return [bursts.eq(0)]
    seen = phy._burstdet_seen.status if hasattr(phy, "_burstdet_seen") else 2 ** len(bursts) - 1
    actions = [
        getattr(phy, _ACTIONS[action]).re.eq(bit)
        for action, bit in zip(Adjust, adjust, strict=True)
        if hasattr(phy, _ACTIONS[action])
    ]
    return [phy._dly_sel.storage.eq(select), bursts.eq(seen), *actions]


class DramModel(Module):
    """LiteDRAM's model of a PHY with these `settings` and its chip. Each lane reads wrongly until
    it is levelled, and neighbours need different settings. Read words pass through `arriving`."""

    simulated = True

    def __init__(self, module: Any, settings: Any, arriving: Callable = lambda x: x) -> None:
        self.settings = settings
        self.submodules.chip = chip = SDRAMPHYModel(module, settings)
        first, lanes = chip.dfi.phases[0], lanes_of(settings)
        widths = len(first.address), len(first.bank), settings.nranks, settings.dfi_databits
        self.dfi = Interface(*widths, settings.nphases)
        self.comb += self.dfi.connect(chip.dfi)
        if not lanes:
            return
        for name in _ACTIONS.values():
            setattr(self, name, CSR(name=name[1:]))
        self._dly_sel = CSRStorage(lanes, name="dly_sel")
        self._burstdet_seen = CSRStatus(lanes, name="burstdet_seen")
        wrong = [bit for lane in range(lanes) for bit in [self._misread(lane)] * 8]
        errors = Cat(wrong * (settings.dfi_databits // settings.databits))
        for ours, theirs in zip(self.dfi.phases, chip.dfi.phases, strict=True):
            self.comb += ours.rddata.eq(arriving(theirs.rddata ^ errors))

    def _misread(self, lane: int) -> Any:
        selected = self._dly_sel.storage[lane]
        delay = Signal(max=self.settings.delays, name="delay")
        bitslip = Signal(max=self.settings.bitslips, name="bitslip")
        self.sync += If(
            selected,
            delay.eq(Mux(self._rdly_dq_rst.re, 0, delay + self._rdly_dq_inc.re)),
            bitslip.eq(Mux(self._rdly_dq_bitslip_rst.re, 0, bitslip + self._rdly_dq_bitslip.re)),
        )
        in_eye = (delay >= 2 + lane % 2) & (delay <= 4 + lane % 2)
        wrong = Signal(name="misread")
        self.comb += self._burstdet_seen.status[lane].eq(in_eye)
        self.comb += wrong.eq(~in_eye | (bitslip != 1 + lane % 2) | selected)
        return wrong
