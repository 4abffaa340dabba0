"""Fixing the block RAMs and multipliers of an ECP5-85F, before nextpnr places the rest.

nextpnr's placers move such a block to a free site at random, often far from its logic. On a
crowded chip, that makes the wires a third longer.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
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


def fix_blocks(synthesis: Path, chip: Sequence[str], lpf: str, seed: int) -> Path:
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
        sites = plan(_top_cells(json.loads((folder / _PACKED).read_text())), seed)
        (folder / _PACKED).unlink()
        cells = _top_cells(netlist := json.loads(text))
        for name, site in sites.items():
            cells[name]["attributes"]["BEL"] = site
        (folder / NETLIST).write_text(json.dumps(netlist))

    inputs = [
        nextpnr.identity,
        synthesis.name,
        *command,
        lpf,
        str(seed),
        source_digest("fpga/flow/floorplan.py"),
    ]
    return cached_build("floorplans", inputs, build)


def plan(cells: Mapping[str, dict], seed: int) -> dict[str, str]:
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
    blocks = [HardBlocks(of_kind[x], np.array([*map(_tile, sites)])) for x, sites in _SITES.items()]
    chosen = choose_sites(_TILES, [*nets.values()], fixed, logic, blocks, len(kinds), abs(seed))
    return {
        names[cell]: sites[site]
        for (kind, sites), picks in zip(_SITES.items(), chosen, strict=True)
        for cell, site in zip(of_kind[kind], picks, strict=True)
    }


def _tile(site: str) -> tuple[int, int]:
    x, y = re.findall(r"\d+", site)[:2]
    return int(x), int(y)


def _top_cells(netlist: dict) -> dict[str, dict]:
    return next(x["cells"] for x in netlist["modules"].values() if "top" in x["attributes"])
