"""The core's area by formula: what each unit repeats, times a cost read off Yosys's counts."""

from typing import NamedTuple

from ...spec.config import Config
from ..flow.netlist import Area
from .memories import memories, memory_area


class _Part(NamedTuple):
    """The cost of one copy. UltraScale+ has wider LUTs."""

    luts: float  # on ECP5, and near enough on Gowin
    ffs: float
    xcup_luts: float
    xcup_ffs: float
    dsps: float = 0


_PARTS = {
    "matmul": {
        "once": _Part(480, 500, 250, 300, 1),
        "engine and port byte": _Part(32, 60, 20, 40),
        "engine and token": _Part(220, 230, 110, 130),
        "group and token": _Part(60, 70, 10, 10, 1),
        "filler and token": _Part(25, 22, 25, 22),
        "table and token": _Part(30, 22, 10.5, 22),
        "adder and token": _Part(10.5, 22, 11.5, 23),
        "lookup in a slice": _Part(0, 0, -10, -3, 0.34),
        "narrow lookup in a slice": _Part(0, 0, 0, 0, -0.11),
        "lookup of several engines": _Part(0, 0, 7, 2),
    },
    "vector": {
        "once": _Part(1550, 2200, 900, 1200, 1),
        "vector lane": _Part(5600, 5170, 2750, 3900, 16),
        "further element": _Part(6300, 3000, 3100, 2250, 11),
        "long butterfly": _Part(330, 50, 160, 85),
        "line in block RAM": _Part(0, 0, -110, 60),
        "sigmoid in block RAM": _Part(0, 0, -150, 0),
        "token": _Part(40, 24, 20, 24),
    },
    "attention": {
        "once": _Part(4200, 3800, 2900, 2700, 6),
        "query": _Part(1100, 1500, 750, 900, 4),
        "query and lane": _Part(75, 170, 17, 72, 2),
        "product in a slice": _Part(0, 0, -9, 0),
        "attention lane": _Part(40, 20, 30, 20),
        "merge lane": _Part(1400, 1700, 1000, 900, 2),
        "cache byte": _Part(70, 40, 30, 50),
        "narrow port byte": _Part(30, 0, 15, 0),
        "token": _Part(100, 10, 50, 10),
        "value pages": _Part(700, 300, 350, 300, 1),
        "paging query": _Part(200, 100, 80, 100),
    },
    "convolution": {
        "once": _Part(650, 450, 400, 400),
        "vector lane": _Part(650, 450, 525, 400, 1),
        "further element": _Part(750, 550, 600, 500, 1),
        "port byte": _Part(50, 20, 20, 15),
        "token": _Part(180, 110, 150, 110),
    },
    "recurrent": {
        "once": _Part(6900, 8600, 3200, 8300, 18),
        "recurrent lane": _Part(200, 400, 60, 120, 5),
        "port byte": _Part(60, 40, 30, 30),
        "token": _Part(100, 60, 60, 60),
    },
    "router": {
        "once": _Part(1300, 1000, 650, 800, 3),
        "vector lane": _Part(60, 0, 25, 0),
        "token": _Part(0, 24, 0, 24),
    },
    "shortlist": {
        "once": _Part(1200, 1050, 650, 900, 2),
        "vector lane": _Part(130, 300, 30, 170),
        "port byte": _Part(55, 30, 14, 18),
    },
    "verify": {
        "once": _Part(3900, 2800, 2000, 1600, 5),
        "sampled drafts": _Part(1000, 850, 500, 500, 1),
        "vector lane": _Part(2900, 3850, 1520, 3300, 3),
        "port byte": _Part(30, 10, 9, 10),
        "drafts' port byte": _Part(30, 20, 9, 20),
        "foresight and token": _Part(100, 110, 67, 44),
        "token": _Part(290, 390, 150, 340),
        "logit processing": _Part(950, 850, 600, 900),
        "processing and token": _Part(50, 40, 20, 40),
    },
    "control": {
        "once": _Part(4200, 3280, 1900, 2000, 5),
        "port byte": _Part(50, 83, 32, 78),
        "token": _Part(155, 330, 100, 300),
        "channel byte": _Part(44, 40, 22, 35),
    },
}


def area_by_unit(config: Config, family: str) -> dict[str, Area]:
    lookups = config.engines * config.tables * config.tokens
    copies = {
        "once": 1,
        "token": config.tokens,
        "port byte": config.port_bytes,
        "engine and port byte": config.engines * config.port_bytes,
        "engine and token": config.engines * config.tokens,
        "channel byte": config.engines * config.port_bytes * (config.channels > 1),
        "lookup of several engines": lookups * (config.engines > 1),
        "further element": config.vector_lanes * (config.vector_width - 1),
        "cache byte": config.cache_bytes,
        "narrow port byte": config.cache_bytes * config.narrow_cache,
        "value pages": config.value_pages,
        "paging query": config.attention_queries * config.value_pages,
        "sampled drafts": config.sampled_drafts,
        "drafts' port byte": config.port_bytes * (config.sampled_drafts or config.logit_processing),
        "logit processing": config.logit_processing,
        "processing and token": config.tokens * config.logit_processing,
        "foresight and token": config.tokens * config.foresight,
        "vector lane": config.vector_lanes,
        "attention lane": config.attention_lanes,
        "recurrent lane": config.recurrent_lanes,
        "query": config.attention_queries,
        "query and lane": config.attention_queries * config.attention_lanes,
        "merge lane": config.merge_lanes,
        "group and token": config.engines
        * config.band_groups
        * config.tokens
        * config.group_scales,
        "filler and token": config.fillers * config.tokens,
        "table and token": lookups,
        "long butterfly": config.vector_lanes * (config.max_rotation - 6),
        "line in block RAM": config.vector_lanes
        * config.uram
        * (config.max_hadamard // config.vector_width == 512),
        "sigmoid in block RAM": config.vector_lanes * config.vector_width * config.uram,
        # With `uram`, adder trees move out of the LUTs.
        "lookup in a slice": lookups * config.uram,
        "narrow lookup in a slice": lookups * config.uram * (config.table_group < 5),
        "product in a slice": config.attention_queries * config.attention_lanes * config.uram,
        "adder and token": lookups if config.table_group == 1 else 0,
    }
    units, stores = {}, memories(config)
    for unit, parts in _PARTS.items():
        if not config.has(unit):
            continue
        costs = ([copies[name] * cost for cost in part] for name, part in parts.items())
        total = _Part(*map(sum, zip(*costs, strict=True)))
        luts, ffs = total[2:4] if family == "xcup" else total[:2]
        logic = Area(luts=round(luts), ffs=round(ffs), dsps=round(total.dsps))
        units[unit] = sum((memory_area(memory, family) for memory in stores[unit]), logic)
    return units


def estimate_area(config: Config, family: str) -> Area:
    return sum(area_by_unit(config, family).values(), Area())
