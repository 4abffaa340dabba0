"""Sipeed's Tang Nano 20K: a Gowin GW2AR-18 with 8 MiB of SDRAM in its package."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from amaranth.build import Attrs, Clock, Pins, Resource
from amaranth.hdl import IOPort
from amaranth.vendor import GowinPlatform
from amaranth_boards.resources import ButtonResources, LEDResources, UARTResource

from ...spec.presets import PRESETS
from .. import board
from ..area.chips import GW2AR_18
from ..gateware.coprocessor import Coprocessor
from ..gateware.dram_chip import DramChip

_LVCMOS33 = Attrs(IO_TYPE="LVCMOS33")
# The SDRAM has no pins to constrain: nextpnr knows its ports by these names.
_SDRAM_PORTS = {
    "clk": ("O_sdram_clk", 1),
    "cke": ("O_sdram_cke", 1),
    "cs_n": ("O_sdram_cs_n", 1),
    "ras_n": ("O_sdram_ras_n", 1),
    "cas_n": ("O_sdram_cas_n", 1),
    "we_n": ("O_sdram_wen_n", 1),
    "a": ("O_sdram_addr", 11),
    "ba": ("O_sdram_ba", 2),
    "dm": ("O_sdram_dqm", 4),
    "dq": ("IO_sdram_dq", 32),
}


class _Platform(GowinPlatform):
    part = "GW2AR-LV18QN88C8/I7"
    family = "GW2A-18C"
    resources = (
        Resource("clk27", 0, Pins("4", dir="i"), Clock(27e6), _LVCMOS33),
        UARTResource(0, rx="70", tx="69", attrs=_LVCMOS33),
        *LEDResources(pins="15 16 17 18", invert=True, attrs=_LVCMOS33),
        *ButtonResources(pins="88", attrs=Attrs(IO_TYPE="LVCMOS33", PULL_MODE="DOWN")),
    )
    connectors = ()
    _design: Any

    def parse_part(self) -> None:
        """Amaranth insists that the family repeat the part's series; Apicula's does not."""
        self.series = "GW2AR"

    def iter_port_constraints_bits(self) -> Iterator:
        for name, port, _ in self._design.ports:
            if pin := port.metadata[0]:
                yield name, pin.name, pin.attrs


def _pins(platform: Any) -> board.Pins:
    uart = platform.request("uart", dir="-")
    return board.Pins(
        crystal=platform.request("clk27", dir="-"),
        reset=platform.request("button", dir="-"),
        rx=uart.rx,
        tx=uart.tx,
        leds=[platform.request("led", index, dir="-") for index in range(4)],
        dram={pad: IOPort(width, name=name) for pad, (name, width) in _SDRAM_PORTS.items()},
    )


BOARD = board.Board(
    name="tangnano20k",
    config=replace(PRESETS["tiny"], tokens=4, max_ffn=4096, clock_mhz=54, foresight=False),
    core=Coprocessor,  # the smallest whole core needs more LUTs and flip-flops than there are
    family="gowin",
    capacity=GW2AR_18.capacity,
    platform=_Platform,
    pins=_pins,
    crystal_mhz=27,
    dram=DramChip(part="M12L64322A", ddr3=False, data_bits=32, bytes=8 << 20),
    fastest_baud=3_000_000,
    loader_name="tangnano20k",
)
