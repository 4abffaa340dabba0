"""Whatever the buckets hold, REFINE reads only its own matrix."""

import random

import pytest
from amaranth.sim import Simulator

from tercet.rtl.shortlist.gatherer import Gatherer
from tercet.spec.config import BUCKETS
from tercet.spec.isa import Refine
from tercet.spec.presets import PRESETS

CONFIG, BASE = PRESETS["ecpix5"], 0x8000_0000


@pytest.mark.parametrize(("rows", "planes"), [(1, 5), (777, 3), (2**18 - 1, 4)])
def test_no_token_leads_outside_the_matrix(rows, planes):
    op = Refine(rows=rows, planes=planes, blocks=2, tile_rows=256, weights=4096, scales=1 << 28)
    dut, draws, asked = Gatherer(CONFIG), random.Random(rows), {"weights": [], "scales": []}

    async def bench(context):
        context.set(dut.base, BASE)
        context.set(dut.nodes, 1)
        context.set(dut.command.payload.as_value(), op.pack())
        for signal in (dut.command.valid, dut.weights.ready, dut.scales.ready, dut.listed.ready):
            context.set(signal, 1)
        while not context.get(dut.command.ready):
            edges = [0, rows - 1, rows, 2**18 - 1]
            context.set(dut.token, draws.choice([*edges, draws.randrange(2**18)]))
            for name, spans in asked.items():
                if context.get((port := getattr(dut, name)).valid):
                    spans.append(context.get(port.payload.address) - BASE - getattr(op, name))
            await context.tick()

    simulator = Simulator(dut)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()

    assert (len(asked["weights"]), len(asked["scales"])) == (2 * BUCKETS, BUCKETS)
    for name, size, count in (
        ("weights", planes * CONFIG.port_bytes, 2 * rows),
        ("scales", 4, rows),
    ):
        assert (min(asked[name]), max(asked[name])) == (0, (count - 1) * size)
