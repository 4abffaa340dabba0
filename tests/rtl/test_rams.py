"""The RAMs that a unit lists for the area model are those that it builds."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from amaranth.hdl import Fragment, MemoryInstance, Shape

from tercet.rtl import AttentionUnit, MatmulEngine, VectorUnit, Verifier
from tercet.rtl.lib.convert import to_verilog
from tercet.rtl.recurrent.unit import RecurrentUnit
from tercet.rtl.shortlist.unit import ShortlistUnit
from tercet.spec.presets import PRESETS

# Tables and queues up to this size count as logic.
SMALL_DEPTH, SMALL_BITS = 64, 4096


def built(fragment):
    if isinstance(fragment, MemoryInstance) and fragment._attrs.get("rom_style") != "logic":
        uram = fragment._attrs.get("ram_style") == "ultra"
        yield Shape.cast(fragment._data.shape).width, fragment._data.depth, uram
    for child, *_ in fragment.subfragments:
        yield from built(child)


@pytest.mark.parametrize(
    "unit", [AttentionUnit, MatmulEngine, RecurrentUnit, ShortlistUnit, VectorUnit, Verifier]
)
def test_a_unit_lists_the_rams_that_it_builds(unit):
    config = replace(PRESETS["ecpix5"], recurrent_lanes=8)
    listed = Counter()
    for ram in unit.rams(config):
        listed[Shape.cast(ram.shape).width, ram.depth, ram.uram] += ram.copies
    found = Counter(built(Fragment.get(unit(config), None)))
    assert not listed - found
    unlisted = [(width, depth) for width, depth, _ in found - listed]
    assert all(depth <= SMALL_DEPTH or width * depth <= SMALL_BITS for width, depth in unlisted)


def test_a_uram_has_no_initial_contents():
    verilog = to_verilog(VectorUnit(replace(PRESETS["tiny"], uram=True)), "unit")
    following = re.findall(r'ram_style = "ultra" \*\)\n *reg .*\n *(\w+)', verilog)
    assert following and "initial" not in following
