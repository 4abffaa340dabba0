"""Fixing the block RAMs and multipliers of an ECP5-85F, before nextpnr places the rest.

nextpnr's placers move such a block to a free site at random, often far from its logic. On a
crowded chip, that makes the wires a third longer. Nor do they heed congestion, so a wide DRAM bus
gets a clearing: tiles in front of its pins that idle cells hold.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from ...support.cache import cached_build
from ...support.process import announce
from ...support.sources import source_digest
from .spreading import HardBlocks, choose_sites
from .synth import NETLIST
from .tools import require_tool

# From Project Trellis's tile grid.
_TILES = (126, 96)
_LUTS = 83_640  # and as many flip-flops
_GROUPS = (*range(4, 59, 9), *range(69, 115, 9))  # the first column of each four blocks
_SITES = {
    "MULT18X18D": [
        f"X{x + n}/Y{y}/MULT18_{n}" for y in (10, 34, 58) for x in _GROUPS for n in (0, 1, 4, 5)
    ],
    "DP16KD": [
        f"X{x + 2 * n}/Y{y}/EBR{n}" for y in (22, 46, 70, 82) for x in _GROUPS for n in range(4)
    ],
}
_LOGIC = ("TRELLIS_COMB", "TRELLIS_FF")
_DENSITY = 0.7  # to which nextpnr's static placer packs logic
_PACKED = "packed.json"
# A clearing's tiles, inwards from the pins' edge and to each side of their middle. Blocks keep out
# of its first columns.
_CLEARING_DEPTH, _CLEARING_REACH, _DEPTH_WITHOUT_BLOCKS = range(4, 38), 27, 22
_IDLE = {"K": ("LUT4", "TRELLIS_COMB"), "FF": ("TRELLIS_FF", "TRELLIS_FF")}  # unpacked and packed

Tile = tuple[int, int]


def fix_blocks(synthesis: Path, chip: Sequence[str], lpf: str, seed: int, wide_dram: bool) -> Path:
    """A folder with the netlist of `synthesis`, in which each block names its site.

    `chip` is nextpnr's arguments for the device and package.
    """
    nextpnr = require_tool("nextpnr-ecp5")
    command = [*chip, "--json", NETLIST, "--lpf", "top.lpf", "--pack-only", "--write", _PACKED]

    def build(folder: Path) -> None:
        announce("Placing the block RAMs and multipliers")
        text = (synthesis / NETLIST).read_text()
        (folder / NETLIST).write_text(text)
        (folder / "top.lpf").write_text(lpf)
        nextpnr.run(command, folder / "nextpnr.log")
        packed = _top_cells(json.loads((folder / _PACKED).read_text()))
        clearing = clearing_for(packed) if wide_dram else {}
        sites = plan(packed | idle_cells(clearing, packed=True), seed, clearing)
        (folder / _PACKED).unlink()
        cells = _top_cells(netlist := json.loads(text))
        for name, site in sites.items():
            cells[name]["attributes"]["BEL"] = site
        cells |= idle_cells(clearing, packed=False)
        (folder / NETLIST).write_text(json.dumps(netlist))

    inputs = [
        nextpnr.identity,
        synthesis.name,
        *command,
        lpf,
        str((seed, wide_dram)),
        source_digest("fpga/flow/floorplan.py"),
    ]
    return cached_build("floorplans", inputs, build)


def clearing_for(cells: Mapping[str, dict]) -> dict[Tile, int]:
    """The tiles in front of the DRAM's strobes, each with its distance from their edge."""
    strobes = [_tile(x["attributes"]["BEL"]) for x in cells.values() if x["type"] == "DQSBUFM"]
    edge, middle = np.mean(strobes, axis=0).round().astype(int).tolist()
    rows = range(max(middle - _CLEARING_REACH, 2), min(middle + _CLEARING_REACH, _TILES[1] - 3) + 1)
    inwards = 1 if edge < _TILES[0] / 2 else -1
    return {(edge + inwards * depth, y): depth for depth in _CLEARING_DEPTH for y in rows}


def idle_cells(clearing: Mapping[Tile, int], packed: bool) -> dict[str, dict]:
    """They fill a quarter of the tiles, and leave runs of six in each row for carry chains."""
    of_blocks = {_tile(site)[1] for sites in _SITES.values() for site in sites}
    tiles = [(x, y) for x, y in clearing if (x + 3 * y) % 8 < 2 and y not in of_blocks]
    sites = {
        f"X{x}/Y{y}/SLICE{slice_}.{part}{half}": _IDLE[part][packed]
        for (x, y), slice_, part, half in product(tiles, "ABCD", _IDLE, (0, 1))
    }
    return {
        f"idle_{site}": {"type": kind, "attributes": {"BEL": site}, "connections": {}}
        for site, kind in sites.items()
    }


def plan(
    cells: Mapping[str, dict], seed: int, clearing: Mapping[Tile, int] | None = None
) -> dict[str, str]:
    """The site of each block, by name. Packing has given the pins their sites already."""
    names, nets, fixed = list(cells), defaultdict(list), {}
    for number, cell in enumerate(cells.values()):
        for bit in dict.fromkeys(bit for port in cell["connections"].values() for bit in port):
            nets[bit].append(number)
        if site := cell["attributes"].get("BEL"):
            fixed[number] = _tile(site)
    kinds = [cell["type"] for cell in cells.values()]
    for kind in _LOGIC:
        kinds += [kind] * (int(_DENSITY * _LUTS) - kinds.count(kind))
    of_kind = {kind: np.flatnonzero(np.array(kinds) == kind) for kind in (*_LOGIC, *_SITES)}
    logic = [of_kind[kind] for kind in _LOGIC]
    offered = {kind: _offered(kind, len(of_kind[kind]), clearing or {}) for kind in _SITES}
    blocks = [HardBlocks(of_kind[x], np.array([*map(_tile, y)])) for x, y in offered.items()]
    chosen = choose_sites(_TILES, [*nets.values()], fixed, logic, blocks, len(kinds), abs(seed))
    return {
        names[cell]: sites[site]
        for (kind, sites), picks in zip(offered.items(), chosen, strict=True)
        for cell, site in zip(of_kind[kind], picks, strict=True)
    }


def _offered(kind: str, needed: int, clearing: Mapping[Tile, int]) -> list[str]:
    """The sites outside the clearing's first columns, unless they are too few."""
    sites, least = _SITES[kind], _DEPTH_WITHOUT_BLOCKS
    outside = [site for site in sites if clearing.get(_tile(site), least) >= least]
    return outside if len(outside) >= needed else sites


def _tile(site: str) -> Tile:
    x, y = re.findall(r"\d+", site)[:2]
    return int(x), int(y)


def _top_cells(netlist: dict) -> dict[str, dict]:
    return next(x["cells"] for x in netlist["modules"].values() if "top" in x["attributes"])
