"""LiteDRAM as an Amaranth component: with a real PHY and the clocks, or with its DRAM model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from amaranth import ClockSignal, Instance, Module, ResetSignal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from ...spec.config import Config
from ...support.cache import cached_build
from ..protocol import Placement
from .dram_chip import MODULE_NAME, DramChip
from .ports import LevellingPort, NativePort, instance_ports, levelling_port, native_port


@dataclass(frozen=True, kw_only=True)
class DramWiring:
    """What a real PHY is attached to."""

    family: str
    device: str
    crystal_mhz: float
    crystal: Any
    reset: Any
    pads: Mapping[str, Any]  # by LiteDRAM's names


class Dram(wiring.Component):
    """Initialises the chip after a reset, then accepts commands. It needs `dram_verilog`.

    Given `attached`, it also drives the clock and reset of the `sync` domain.
    """

    native: NativePort
    levelling: LevellingPort

    def __init__(self, chip: DramChip, config: Config, attached: DramWiring | None) -> None:
        self.chip, self.clock_mhz, self._attached = chip, config.clock_mhz, attached
        crossed = config.ddr3_ratio == 4
        self.shape = replace(
            chip.shape,
            simulated=attached is None,
            crossed=crossed,
            words_in_flight=chip.shape.words_in_flight << crossed,
        )
        # What a harness must drive for the model.
        self.stimuli = (
            {"phy_clk": 1, "placement": Placement.BITS} if crossed and not attached else {}
        )
        super().__init__(
            {
                "native": In(native_port(chip.word_bytes, chip.bytes // chip.word_bytes)),
                "levelling": In(levelling_port(chip.lanes)),
                **{name: In(width) for name, width in self.stimuli.items()},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ports = instance_ports(self)
        clocks = "o" if self._attached else "i"
        ports += [(clocks, "clk", ClockSignal()), (clocks, "rst", ResetSignal())]
        if attached := self._attached:
            ports += [("i", "crystal", attached.crystal), ("i", "button", attached.reset)]
            for name, pad in attached.pads.items():
                ports.append(("io" if name in ("dq", "dqs_p") else "o", f"pad_{name}", pad))
        m.submodules.litedram = Instance(MODULE_NAME, *ports)
        return m


def dram_verilog(chip: DramChip, config: Config, attached: DramWiring | None) -> str:
    """The module that a `Dram` with the same arguments instantiates."""
    clock = config.clock_mhz, config.ddr3_ratio == 4
    target = attached and (attached.family, attached.device, attached.crystal_mhz)
    pads = {name: len(pad) for name, pad in attached.pads.items()} if attached else {}

    def generate(folder: Path) -> None:
        from . import litedram_core  # slow to import, and seldom needed

        if target:
            text = litedram_core.for_board(chip, *clock, *target, pads)
        else:
            text = litedram_core.for_simulation(chip, *clock)
        (folder / "dram.v").write_text(text)

    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("litedram_*.py"))]
    versions = [version(package) for package in ("litedram", "litex", "migen")]
    inputs = [repr((chip, clock, target, pads)), *sources, *versions]
    return (cached_build("litedram", inputs, generate) / "dram.v").read_text()
