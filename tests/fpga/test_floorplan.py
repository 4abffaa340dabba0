"""The sites that a crowded ECP5's block RAMs and multipliers are given."""

import json
from itertools import count
from pathlib import Path

import pytest

from tercet.fpga.flow import floorplan, route
from tercet.fpga.flow.synth import map_design
from tercet.spec.presets import PRESETS

CHIP = ["--85k", "--package", "CABGA381", "--speed", "6"]
SMALL = """
module small(input clock, input i, output reg o);
  reg [17:0] shifted, word, rows [0:1023];
  reg [35:0] product;
  always @(posedge clock) begin
    shifted <= {shifted, i};
    rows[shifted[9:0]] <= shifted;
    word <= rows[shifted[17:8]];
    product <= word * shifted;
    o <= ^product;
  end
endmodule
"""


@pytest.fixture(autouse=True)
def less_empty_space(monkeypatch):
    monkeypatch.setattr(floorplan, "_LUTS", 2000)


def units(pins, blocks):
    """For each pin, a chain of cells from it with so many blocks of each kind."""
    cells, bits = {}, count()
    for name, site in pins.items():
        last = next(bits)
        cells[name] = {"type": "TRELLIS_IO", "connections": {"O": [last]}}
        cells[name]["attributes"] = {"BEL": site}
        kinds = ["TRELLIS_COMB", "MULT18X18D", "TRELLIS_FF", "DP16KD"] * blocks
        for index, kind in enumerate(kinds):
            wires = {"I": [last], "O": [last := next(bits)]}
            cells[f"{name}.{index}"] = {"type": kind, "connections": wires, "attributes": {}}
    return cells


def test_each_block_has_a_site_of_its_own_near_its_unit():
    pins = {"west": "X0/Y20/PIOA", "east": "X126/Y50/PIOA"}
    sites = floorplan.plan(units(pins, blocks=12), seed=1)
    assert len(set(sites.values())) == len(sites) == 48
    for name, site in sites.items():
        assert ("MULT18" in site) == (int(name.split(".")[1]) % 4 == 1)
        column, _ = floorplan._tile(site)
        assert column < 45 if name.startswith("west") else column > 81


def test_every_multiplier_of_the_chip_can_be_used():
    sites = floorplan.plan(units({"pin": "X0/Y20/PIOA"}, blocks=156), seed=-1)
    assert len(set(sites.values())) == 312


@pytest.mark.parametrize(
    ("device", "fullness", "netlist", "router"),
    [
        ("--85k", 0.51, "plain", "router1"),
        ("--um5g-85k", 0.58, "planned", "router2"),
        ("--45k", 0.58, "plain", "router2"),
    ],
)
def test_only_a_crowded_chip_is_planned(monkeypatch, device, fullness, netlist, router):
    monkeypatch.setattr(route, "fix_blocks", lambda *arguments: Path("planned"))
    monkeypatch.setattr(route, "run_nextpnr", lambda *arguments: arguments)
    _, folder, arguments, _ = route.route_ecp5(
        Path("plain"), [device], "", PRESETS["ecpix5"], 1, fullness
    )
    assert (folder.name, arguments[-1]) == (netlist, router)


@pytest.mark.parametrize(("edge", "columns"), [(0, range(4, 38)), (126, range(89, 123))])
def test_a_wide_dram_has_a_clearing_in_front_of_its_pins(edge, columns):
    cells = units({"pin": f"X{edge}/Y50/PIOA"}, blocks=40)
    for y in (44, 56):
        cells[y] = {"type": "DQSBUFM", "connections": {}, "attributes": {"BEL": f"X{edge}/Y{y}/D"}}
    clearing = floorplan.clearing_for(cells)
    assert set(clearing) == {(x, y) for x in columns for y in range(23, 78)}
    idle = floorplan.idle_cells(clearing, packed=True)
    assert 0.2 < len(idle) / 16 / len(clearing) <= 0.25
    assert {floorplan._tile(x["attributes"]["BEL"]) for x in idle.values()} < set(clearing)

    def nearest(sites):
        return min(clearing.get(floorplan._tile(x), 99) for x in sites.values())

    assert nearest(floorplan.plan(cells, 1)) < 22 <= nearest(floorplan.plan(cells, 1, clearing))


@pytest.mark.long
def test_nextpnr_keeps_the_blocks_where_they_were_planned():
    chip = [*CHIP, "--lpf-allow-unconstrained"]
    planned = floorplan.fix_blocks(map_design(SMALL, "ecp5"), chip, "", seed=1, wide_dram=False)
    routed = route.run_nextpnr("nextpnr-ecp5", planned, [*chip, "--write", "routed.json"], {})

    def sites(file, attribute):
        cells = floorplan._top_cells(json.loads(file.read_text()))
        blocks = {name: x for name, x in cells.items() if x["type"] in ("DP16KD", "MULT18X18D")}
        return {name: x["attributes"][attribute] for name, x in blocks.items()}

    wanted = sites(planned / "netlist.json", "BEL")
    assert len(wanted) == 2
    assert sites(routed / "routed.json", "NEXTPNR_BEL") == wanted
