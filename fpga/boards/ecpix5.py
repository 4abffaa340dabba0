"""LambdaConcept's ECPIX-5 85F: an LFE5UM5G-85F with 512 MiB of DDR3."""

from typing import Any

from amaranth_boards.ecpix5 import ECPIX585Platform

from ...spec.presets import PRESETS
from ..area.chips import LFE5_85
from ..board import Board, Pins
from ..gateware.dram_chip import ECPIX5_DIVIDER, DramChip


def _pins(platform: Any) -> Pins:
    uart, ddr3 = platform.request("uart", dir="-"), platform.request("ddr3", dir="-")
    leds = [platform.request("rgb_led", index, dir="-") for index in range(4)]
    return Pins(
        crystal=platform.request("clk100", dir="-"),
        reset=platform.request("rst", dir="-"),
        rx=uart.rx,
        tx=uart.tx,
        leds=[led.g for led in leds],
        held_low=[colour for led in leds for colour in (led.r, led.b)],
        dram={
            "clk_p": ddr3.clk.p,
            "cke": ddr3.clk_en.io,
            "ras_n": ddr3.ras.io,
            "cas_n": ddr3.cas.io,
            "we_n": ddr3.we.io,
            "a": ddr3.a.io,
            "ba": ddr3.ba.io,
            "odt": ddr3.odt.io,
            "dm": ddr3.dm.io,
            "dq": ddr3.dq.io,
            "dqs_p": ddr3.dqs.p,
        },
    )


BOARD = Board(
    name="ecpix5",
    config=PRESETS["ecpix5"],
    family="ecp5",
    capacity=LFE5_85.capacity,
    platform=ECPIX585Platform,
    pins=_pins,
    crystal_mhz=100,
    dram=DramChip(
        part="MT41K256M16",
        ddr3=True,
        data_bits=16,
        bytes=512 << 20,
        refresh_ns=260,
        divider=ECPIX5_DIVIDER,
    ),
    fastest_baud=12_000_000,
    loader_name=("ecpix5", "ecpix5_r03"),
)
