"""The PCIe cards, whose memories have several channels."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...spec.config import Config
from ...spec.settings import load_config
from ...support.errors import InputError
from ..area.chips import XC7K480T, XCVU33P
from ..flow.netlist import Area
from ..kits import cards as kit
from ..kits.project import Blocks
from .kit import KitTarget
from .protocol import Flags, Source

# With these, any core suits the card's channels.
_WIDTH_KEYS = ("port_bytes", "engines", "channels", "channel_bytes")
_SLOWEST_MHZ = 10  # that the clock wizard makes
_FASTEST_MHZ = 450  # of the HBM's ports


class Card(KitTarget):
    bitstream = kit.BITSTREAM
    no_flags = "A card is built by Vivado, loaded as its kit's README says, and driven over PCIe"
    has_hbm: bool

    @property
    def logic_share(self) -> float:
        """The rest is for XDMA, the memory's controllers and the router."""
        return 0.70

    def check(self, config: Config) -> None:
        own = self.config
        if _channels(config) != _channels(own):
            raise InputError(
                f"the core has {_described(config)}, and {self.name} has {_described(own)}: start "
                f"from --config {self.name}, and keep its channels and channel_bytes"
            )
        if config.memory_bytes != own.memory_bytes:
            raise InputError(
                f"memory_bytes is {config.memory_bytes:,}, and the driver finds the channels of "
                f"{self.name} only if it is all of the DRAM: set it to {own.memory_bytes >> 30}GiB"
            )
        if config.uram and not self.capacity.uram:
            raise InputError(f"the chip of {self.name} has no URAM: set uram to false")
        super().check(config)

    def check_buildable(self, config: Config) -> None:
        self.check(config)
        if not _SLOWEST_MHZ <= config.clock_mhz <= _FASTEST_MHZ:
            raise InputError(
                f"clock_mhz is {config.clock_mhz:g}: choose from {_SLOWEST_MHZ} to {_FASTEST_MHZ}"
            )
        beats = config.burst_beats * config.slice_bytes // config.axi_bytes
        if self.has_hbm and beats > kit.LONGEST_HBM_BURST:
            raise InputError(
                f"the core's bursts have {beats} beats, and the HBM silently cuts them to "
                f"{kit.LONGEST_HBM_BURST}: lower engines or port_bytes"
            )

    def core_for(self, source: Source, overrides: Mapping[str, Any], flags: Flags) -> Config:
        """A virtual card takes cores that the real one cannot, so `build` does the checking."""
        self.check_flags(flags)
        base = load_config(source or self.config)
        return load_config(base, self._keeping_channels(base, overrides))

    def configure(self, source: Source, overrides: Mapping[str, Any]) -> Config:
        """The card also brings its channels, and the engines to use them if the core has others."""
        base, own = load_config(source or self.config), self.config
        if _channels(base) != _channels(own):
            widths = {key: getattr(own, key) for key in _WIDTH_KEYS}
            rate = min(base.memory_rate, own.memory_rate)
            base = load_config(base, widths | {"uram": base.uram and own.uram, "memory_rate": rate})
        return super().configure(base, self._keeping_channels(base, overrides))

    def kit_names(self) -> list[str]:
        return kit.file_names(self.name)

    def kit_files(self, config: Config, blocks: Blocks) -> dict[str, str]:
        return kit.kit_files(self.name, config, blocks, self.has_hbm)

    def virtual(self, config: Config, flags: Flags) -> Any:
        if config.channels == 1:
            raise InputError(
                f"the core has one channel, and a card has several: add --set engines=2, or use "
                f"--config {self.name}"
            )
        from ..kits.virtual_card import VirtualCard

        return VirtualCard(config)

    def _keeping_channels(self, base: Config, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        """Left to themselves, the channels would follow `engines` and `port_bytes`."""
        if _channels(base) == _channels(self.config):
            kept = {"channels": base.channels, "channel_bytes": base.axi_bytes, **overrides}
            with suppress(InputError):
                if _channels(load_config(base, overrides)) != _channels(load_config(base, kept)):
                    return kept
        return overrides


class Ypcb(Card):
    # The area model counts every Xilinx chip as an UltraScale+.
    name, family, capacity = "ypcb", "xcup", XC7K480T.capacity
    around = Area(bram18=80)  # a guess: XDMA, two MIGs and a crossbar
    peak_mb_per_second = 17_067  # twice 64 bits of DDR3-1066
    has_hbm = False


class Fk33(Card):
    name, family, capacity = "fk33", XCVU33P.family, XCVU33P.capacity
    around = Area(bram18=100)  # a guess: XDMA and its way to the HBM
    peak_mb_per_second = 460_800  # two stacks of 1,024 bits at 1,800 MT/s
    has_hbm = True


def _channels(config: Config) -> tuple[int, int]:
    return config.channels, config.axi_bytes


def _described(config: Config) -> str:
    return f"{config.channels} channel{'s' * (config.channels > 1)} of {config.axi_bytes} bytes"
