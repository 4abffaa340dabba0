import numpy as np
import pytest
from amaranth import Module, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from tercet.fpga.flow.synth import map_design, read_netlist
from tercet.rtl.lib.adders import add_tree
from tercet.rtl.lib.convert import to_verilog
from tercet.rtl.lib.pipeline import Timed


class Tree(wiring.Component):
    def __init__(self, terms, width, simd):
        self.simd = simd
        layout = data.ArrayLayout(signed(width), terms)
        super().__init__({"terms": In(layout), "total": Out(signed(32))})

    def elaborate(self, platform):
        m = Module()
        total = add_tree(m, [Timed(x) for x in self.terms], "sum", simd=self.simd)
        m.d.comb += self.total.eq(total.value)
        return m


@pytest.mark.parametrize("simd", [False, True])
@pytest.mark.parametrize(("terms", "width"), [(32, 11), (27, 10), (9, 22)])
def test_a_tree_gives_a_sum_a_cycle_after_one_for_each_level(terms, width, simd):
    tree, half, levels = Tree(terms, width, simd), 1 << width - 1, (terms - 1).bit_length()
    drawn = np.random.default_rng(0).integers(-half, half, (12, terms)).tolist()
    rows, totals = [[-half] * terms, [half - 1] * terms, *drawn], []

    async def bench(context):
        for row in rows:
            context.set(tree.terms, row)
            totals.append(context.get(tree.total))
            await context.tick()

    simulator = Simulator(tree)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert totals[levels:] == [sum(row) for row in rows[:-levels]]


def test_vivado_is_told_of_each_slice():
    assert to_verilog(Tree(16, 11, True), "tree").count('(* use_dsp = "simd" *)\nmodule ') == 5
    assert "use_dsp" not in to_verilog(Tree(16, 11, False), "tree")


@pytest.mark.long
def test_yosys_leaves_only_the_last_sum_in_logic_and_uses_no_carry_as_a_sign():
    netlist = read_netlist(map_design(Tree(16, 11, True), "xcup"), "xcup")
    modes = [x["parameters"]["USE_SIMD"] for x in netlist.cells.values() if "DSP" in x["type"]]
    assert sorted(modes) == ["FOUR12"] * 2 + ["TWO24"] * 3
    assert netlist.area().luts <= 16
