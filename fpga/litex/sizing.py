"""Choosing a core that fits a target's memory and chip."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...spec.config import PRESETS, Config
from ...spec.settings import load_config
from ...support.errors import InputError
from ..flow.fit import RESOURCE_NAMES, ROUTABLE, check_estimate
from ..flow.netlist import Area
from .targets import Target

AreaModel = Callable[[Config, str], Area]

_LADDER = ("kv260", "trellisboard", "ecpix5", "ulx3s")  # by the width of the port
# Around the core, from synthesis for the ECP5. Xilinx's wider LUTs are taken to save a third.
_SYSTEM = Area(luts=2000, ffs=1500, bram18=1)
_SYSTEM_LUTS_A_BYTE = 270  # of the DRAM's peak rate
_ETHERNET = Area(luts=7000, ffs=7100, bram18=10)


def configure(
    target: Target,
    link: str,
    source: str | Path | None,
    overrides: Mapping[str, Any],
    area_of: AreaModel,
) -> Config:
    """The core of `source`, or else the largest that fits. `overrides` have the last word.

    A preset takes the target's clock, and a file keeps its own.
    """
    if source is None:
        config = _largest(target, link, area_of)
    else:
        config = load_config(source)
        if config in PRESETS.values():
            config = replace(config, clock_mhz=target.clock_mhz)
        config = replace(config, memory_bytes=min(config.memory_bytes, target.memory.bytes))
    config = load_config(config, overrides)
    target.memory.check(config, target.name)
    return config


def check_room(target: Target, link: str, config: Config, area_of: AreaModel) -> None:
    if target.chip:
        area = area_of(config, "ecp5" if target.family == "ecp5" else "xcup")
        check_estimate(target.name, target.capacity, area + _around(target, link))


def _largest(target: Target, link: str, area_of: AreaModel) -> Config:
    if not target.chip:
        raise InputError(
            f"cannot choose a core for {target.name}: Tercet knows the size of ECP5 and 7-series "
            f"chips, and not that of its {target.device}. Give --config with --no-route, and "
            "build the project with the vendor's tools"
        )
    lack = None
    for config in _candidates(target):
        area = area_of(config, "ecp5" if target.family == "ecp5" else "xcup")
        if not (lack := _lack(target, area + _around(target, link))):
            return config
    raise InputError(
        f"no core fits the {target.device} of {target.name}: {lack}. If the board has a larger "
        f"chip, name it among the target's options, as docs/boards/litex.md shows"
    )


def _candidates(target: Target) -> Iterator[Config]:
    """Presets narrowed to the DRAM, but none so far that the next would do."""
    ladder = [PRESETS[name] for name in _LADDER]
    suited = [wide for wide, next_ in pairwise(ladder) if next_.port_bytes < target.peak_rate]
    for preset in (*suited, ladder[-1], PRESETS["tiny"]):
        board = {"memory_bytes": target.memory.bytes, "clock_mhz": target.clock_mhz, "uram": False}
        yield load_config(preset, board | {"port_bytes": min(preset.port_bytes, target.peak_rate)})


def _around(target: Target, link: str) -> Area:
    area = _SYSTEM + Area(luts=_SYSTEM_LUTS_A_BYTE * target.peak_rate)
    area += _ETHERNET if link == "ethernet" else Area()
    return area if target.family == "ecp5" else replace(area, luts=area.luts * 2 // 3)


def _lack(target: Target, area: Area) -> str | None:
    for resource, name in RESOURCE_NAMES.items():
        share = ROUTABLE if resource in ("luts", "ffs") else 1
        needed, usable = getattr(area, resource), int(share * getattr(target.capacity, resource))
        if needed > usable:
            return (
                f"with the smallest, it needs about {needed:,} {name} where {usable:,} can be used"
            )
    return None
