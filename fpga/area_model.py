"""The core's area by formula: what each unit repeats, times a cost read off Yosys's counts."""

from typing import NamedTuple

from ..spec.config import Config
from .memories import memories, memory_area
from .netlist import Area


class _Part(NamedTuple):
    """The cost of one copy."""

    lut4s: float  # on ECP5
    lut6s: float  # on UltraScale+, where carries and delay lines are cheaper too
    ffs: float
    dsps: float = 0


_PARTS = {
    "matmul": {
        "once": _Part(380, 260, 250, 2),
        "token": _Part(190, 140, 170),
        "filler and token": _Part(36, 22, 22),
        "table and token": _Part(14, 12, 24),
        "adder and token": _Part(0, 0, 0),
    },
    "vector": {
        "once": _Part(1700, 1100, 1700, 5),
        "vector lane": _Part(5500, 3800, 5400, 12),
        "token": _Part(40, 20, 24),
    },
    "attention": {
        "once": _Part(6000, 4000, 5600, 12),
        "attention lane": _Part(110, 70, 200, 2),
        "port byte": _Part(50, 30, 40),
        "token": _Part(80, 40, 10),
    },
    "verify": {
        "once": _Part(3600, 2400, 3200, 7),
        "vector lane": _Part(2000, 1400, 3300, 2),
        "port byte": _Part(40, 20, 30),
        "token": _Part(250, 120, 250),
    },
    "control": {
        "once": _Part(2800, 1800, 2400, 4),
        "port byte": _Part(70, 40, 90),
        "token": _Part(260, 130, 330),
    },
}
# Gowin's LUT4s beside the ECP5's: it spends fewer on carries.
_GOWIN_SHARE = 0.9

FAMILIES = ("ecp5", "gowin", "xcup")


def area_by_unit(config: Config, family: str) -> dict[str, Area]:
    lookups = config.tables * config.tokens
    copies = {
        "once": 1,
        "token": config.tokens,
        "port byte": config.port_bytes,
        "vector lane": config.vector_lanes,
        "attention lane": config.attention_lanes,
        "filler and token": lookups // config.tables_per_filler,
        "table and token": lookups,
        "adder and token": lookups if config.table_group == 1 else 0,
    }
    units, stores = {}, memories(config)
    for unit, parts in _PARTS.items():
        total = _Part(
            *(sum(copies[name] * part[k] for name, part in parts.items()) for k in range(4))
        )
        luts = {"ecp5": total.lut4s, "gowin": _GOWIN_SHARE * total.lut4s, "xcup": total.lut6s}
        logic = Area(luts=round(luts[family]), ffs=round(total.ffs), dsps=round(total.dsps))
        units[unit] = sum((memory_area(memory, family) for memory in stores[unit]), logic)
    return units


def estimate_area(config: Config, family: str) -> Area:
    return sum(area_by_unit(config, family).values(), Area())
