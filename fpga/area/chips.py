"""The FPGAs for which Tercet can size a core, by their device names."""

import re
from typing import NamedTuple

from ..flow.netlist import Area

# By size: LUTs, 18-kbit block RAMs and multipliers, from the vendors' data sheets.
_ECP5 = {
    "12": (12_144, 32, 28),
    "25": (24_288, 56, 28),
    "45": (43_848, 108, 72),
    "85": (83_640, 208, 156),
}
_SERIES_7 = {
    "a15": (10_400, 50, 45),
    "a35": (20_800, 100, 90),
    "a50": (32_600, 150, 120),
    "a75": (47_200, 210, 180),
    "a100": (63_400, 270, 240),
    "a200": (134_600, 730, 740),
    "s25": (14_600, 90, 80),
    "s50": (32_600, 150, 120),
    "k70": (41_000, 270, 240),
    "k160": (101_400, 650, 600),
    "k325": (203_800, 890, 840),
    "k420": (260_600, 1670, 1680),
    "k480": (298_600, 1910, 1920),
    "z020": (53_200, 280, 220),
}
# The whole core has routed at these clocks, on speed grades 8 and 6.
_FAST_ECP5_MHZ, _SLOW_ECP5_MHZ = 75, 50


class Chip(NamedTuple):
    family: str
    capacity: Area
    fastest_mhz: float | None = None


def _ecp5(size: str, mhz: float | None = None) -> Chip:
    luts, rams, multipliers = _ECP5[size]
    return Chip("ecp5", Area(luts=luts, ffs=luts, bram18=rams, dsps=multipliers), mhz)


def _series_7(size: str) -> Chip:
    luts, rams, multipliers = _SERIES_7[size]
    return Chip("xc7", Area(luts=luts, ffs=2 * luts, bram18=rams, dsps=multipliers))


LFE5_85 = _ecp5("85")
XC7K480T = _series_7("k480")
GW2AR_18 = Chip("gowin", Area(luts=20_736, ffs=15_552, bram18=46, dsps=48))
XCK26 = Chip("xcup", Area(luts=117_120, ffs=234_240, bram18=288, uram=64, dsps=1248))
XCVU33P = Chip("xcup", Area(luts=439_680, ffs=879_360, bram18=1344, uram=320, dsps=2880))


def find_chip(device: str) -> Chip | None:
    if (ecp5 := re.match(r"lfe5u\w*-(\d+)f-(\d)", device.lower())) and ecp5[1] in _ECP5:
        return _ecp5(ecp5[1], _FAST_ECP5_MHZ if ecp5[2] == "8" else _SLOW_ECP5_MHZ)
    if (xilinx := re.match(r"xc7([a-z]\d+)", device.lower())) and xilinx[1] in _SERIES_7:
        return _series_7(xilinx[1])
    return None
