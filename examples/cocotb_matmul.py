"""Your own cocotb test, with Tercet's drivers and golden model.

Run it with: tercet cosim matmul --config tiny --bench examples/cocotb_matmul.py
"""

import cocotb
import numpy as np

from tercet.golden import multiply
from tercet.sim.benches import MatmulDriver, bench_config, reset, start_clock


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.7])
async def a_running_sum(dut, stalls):
    """A triangle of ones, on vectors that fill one pass and start another."""
    start_clock(dut)
    engine = MatmulDriver(dut, gaps=0.2, stalls=stalls)
    await reset(dut)

    weights = np.tri(50, dtype=int)
    inputs = np.random.default_rng(0).integers(-128, 128, (bench_config().tokens + 1, 50))
    products = await engine.multiply(weights, inputs)

    np.testing.assert_array_equal(products, multiply(weights, inputs))
    np.testing.assert_array_equal(products, inputs.cumsum(axis=1))
    cocotb.log.info(f"{engine.cycles} cycles")
