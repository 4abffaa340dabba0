"""Radiona's ULX3S 85F: an LFE5U-85F with 32 MiB of SDRAM."""

from typing import Any

from amaranth_boards.ulx3s import ULX3S_85F_Platform

from ...spec.presets import PRESETS
from ..area.chips import LFE5_85
from ..board import Board, Pins
from ..gateware.dram_chip import DramChip


def _pins(platform: Any) -> Pins:
    uart, sdram = platform.request("uart", dir="-"), platform.request("sdram", dir="-")
    esp32 = platform.request("esp32", dir="-")
    return Pins(
        crystal=platform.request("clk25", dir="-"),
        reset=platform.request("button_fire", 0, dir="-"),
        rx=uart.rx,
        tx=uart.tx,
        leds=[platform.request("led", index, dir="-") for index in range(4)],
        # The ESP32's GPIO0 must be high, or it may reload the FPGA. Since v3.1.6 that pin is F1,
        # which earlier boards have as its enable, so it is only pulled up.
        held_high=[esp32.gpio0],
        released=[esp32.en],
        dram={
            "clk": sdram.clk.io,
            "cke": sdram.clk_en.io,
            "cs_n": sdram.cs.io,
            "ras_n": sdram.ras.io,
            "cas_n": sdram.cas.io,
            "we_n": sdram.we.io,
            "a": sdram.a.io,
            "ba": sdram.ba.io,
            "dm": sdram.dqm.io,
            "dq": sdram.dq.io,
        },
    )


BOARD = Board(
    name="ulx3s",
    config=PRESETS["ulx3s"],
    family="ecp5",
    capacity=LFE5_85.capacity,
    platform=ULX3S_85F_Platform,
    pins=_pins,
    crystal_mhz=25,
    dram=DramChip(part="MT48LC16M16", ddr3=False, data_bits=16, bytes=32 << 20),
    fastest_baud=3_000_000,
    loader_name="ulx3s",
)
