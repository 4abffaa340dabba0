"""Whether an area fits a chip."""

from typing import NamedTuple

from ...support.errors import InputError
from ..flow.netlist import Area

_LOGIC = ("luts", "ffs")
# Each resource's name, and the keys that use most of it.
_RESOURCES = {
    "luts": ("LUTs", "tokens, attention_lanes or port_bytes"),
    "ffs": ("flip-flops", "tokens, attention_lanes or port_bytes"),
    "bram18": ("block RAMs", "tokens, max_hidden, max_ffn or tile_rows"),
    "uram": ("URAMs", "tokens, max_hidden or max_ffn"),
    "dsps": ("multipliers", "attention_lanes, vector_lanes or tokens"),
}


class Shortage(NamedTuple):
    resource: str
    name: str
    keys: str
    needed: int
    room: int


def routable(family: str) -> float:
    """The most of a chip's logic that a core is sized to take. An ECP5's router stalls at 74%."""
    return 0.72 if family == "ecp5" else 0.85


def shortage(capacity: Area, area: Area, taken: Area, logic_share: float) -> Shortage | None:
    """The first resource that falls short, when `taken` is used already."""
    for resource, words in _RESOURCES.items():
        whole = int((logic_share if resource in _LOGIC else 1) * getattr(capacity, resource))
        if (needed := getattr(area, resource)) > (room := whole - getattr(taken, resource)):
            return Shortage(resource, *words, needed, room)
    return None


def check_estimate(chip: str, capacity: Area, area: Area) -> None:
    """An estimate may be a little out, so it must pass the whole chip."""
    if lack := shortage(capacity, area, Area(), 1):
        raise InputError(
            f"the design does not fit {chip}: it needs about {lack.needed:,} {lack.name} where "
            f"there are {lack.room:,}, so lower {lack.keys}"
        )
