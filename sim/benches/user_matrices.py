"""The matmul engine against golden, on the matrices of `tercet cosim matmul --weights`."""

import os
from typing import Any

import cocotb
import numpy as np

from ...golden import multiply
from .common import assert_equal
from .matmul_driver import MatmulDriver
from .streams import reset, start_clock


@cocotb.test()
async def your_matrices(dut: Any) -> None:
    with np.load(os.environ["TERCET_BENCH_MATRICES"]) as saved:
        weights, inputs = saved["weights"], saved["inputs"]
    start_clock(dut)
    engine = MatmulDriver(dut)
    await reset(dut)
    products = await engine.multiply(weights, inputs)
    assert_equal("the product [token, row]", products, multiply(weights, inputs))
    cocotb.log.info(f"{products.size:,} products in {engine.cycles:,} cycles")
