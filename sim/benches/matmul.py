"""The matmul engine against golden/matmul.py."""

import random
from typing import Any

import cocotb
import numpy as np
from numpy.typing import NDArray

from ...golden import multiply, weight_beats
from ...spec.config import MAX_PLANES, SCALE_GROUP, ceil_div
from ...spec.isa import Matmul
from ...spec.weights import FACTOR_FRACTION, MAX_FACTOR, covering
from .common import TRAFFIC, assert_equal, generator
from .matmul_driver import MatmulDriver
from .streams import bench_config, reset, start_clock


class MatmulBench(MatmulDriver):
    """Chooses a command's fields itself, and runs several commands on one load."""

    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        self.config, self.rng = bench_config(), generator()
        start_clock(dut)
        super().__init__(dut, gaps, stalls)
        self.inputs = np.zeros((0, 0), np.int8)

    def columns(self, blocks: int) -> int:
        return min(blocks * self.config.block_columns, self.config.max_columns)

    def random(self, rows: int, columns: int, limit: int) -> NDArray[np.int8]:
        return self.rng.integers(-limit, limit, (rows, columns), np.int8, endpoint=True)

    async def load(self, inputs: NDArray[np.int8]) -> None:
        self.inputs = inputs
        await self._load(inputs)

    async def check(
        self, weights: NDArray[np.int8], planes: int, tile_rows: int, first_block: int = 0
    ) -> None:
        config, (rows, columns) = self.config, weights.shape
        op = Matmul(
            rows=rows,
            tile_rows=min(tile_rows, config.tile_rows),
            planes=planes,
            first_block=first_block,
        )
        op = covering(op, columns, config)
        actual = await self._run(op, weight_beats(weights, op, config))
        inputs = self.inputs[:, first_block * config.block_columns :][:, :columns]
        assert_equal(op, actual, multiply(weights, inputs))


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def random_matrices(dut: Any, traffic: tuple[float, float]) -> None:
    bench = MatmulBench(dut, *traffic)
    await reset(dut)
    for planes in random.sample(range(1, MAX_PLANES + 1), 2):
        columns = random.randint(bench.columns(1) // 2 + 1, bench.columns(3))
        await bench.load(bench.random(random.randint(1, bench.config.tokens), columns, 127))
        await bench.check(bench.random(45, columns, 3**planes // 2), planes, tile_rows=40)


@cocotb.test()
async def tiles_of_one_row_and_a_range_of_columns(dut: Any) -> None:
    bench = MatmulBench(dut)
    await reset(dut)
    columns = bench.columns(3)
    await bench.load(bench.random(bench.config.tokens, columns, 127))
    await bench.check(bench.random(2, columns, 1), 1, tile_rows=1)
    await bench.check(bench.random(1, 1, 4), 2, tile_rows=1)
    last = (columns - 1) // bench.config.block_columns
    rest = columns - last * bench.config.block_columns
    await bench.check(bench.random(3, rest, 13), 3, tile_rows=2, first_block=last)


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def a_factor_for_each_group(dut: Any, traffic: tuple[float, float]) -> None:
    bench = MatmulBench(dut, *traffic)
    await reset(dut)
    config = bench.config
    groups, tile_rows = min(config.max_columns // SCALE_GROUP, 3), min(config.tile_rows, 11)
    if not groups or not config.group_scales:
        return  # this core has no grouped matrices
    rows, inputs = tile_rows + 1, bench.random(config.tokens, groups * SCALE_GROUP, 127)
    trits = bench.random(rows, inputs.shape[1], 1)
    factors = bench.rng.integers(0, MAX_FACTOR, (rows, groups), np.uint16)
    inputs[0], trits[0], factors[0] = -128, -1, MAX_FACTOR
    padding = (0, 0), (0, 0), (0, config.group_pitch - SCALE_GROUP)
    spread = np.pad(inputs.reshape(len(inputs), groups, -1), padding, constant_values=1)
    await bench.load(spread.reshape(len(inputs), -1))

    op = Matmul(rows=rows, tile_rows=tile_rows, planes=1, grouped=True)
    op = covering(op, groups * SCALE_GROUP, config)
    beats = weight_beats(trits, op, config, factors)
    exact = inputs.astype(np.int64) @ (trits * factors.astype(np.int64).repeat(SCALE_GROUP, 1)).T
    assert_equal(op, await bench._run(op, beats), (exact >> FACTOR_FRACTION - 1) + 1 >> 1)


@cocotb.test()
async def a_last_block_of_every_width(dut: Any) -> None:
    bench = MatmulBench(dut, 0.2)
    await reset(dut)
    config, columns = bench.config, bench.columns(1)
    await bench.load(bench.random(config.tokens, columns, 127))
    for width in range(columns, 0, -columns // min(config.beat_words, 8)):
        await bench.check(bench.random(7, width, 13), 3, tile_rows=7)


@cocotb.test()
async def the_largest_sums(dut: Any) -> None:
    bench = MatmulBench(dut)
    await reset(dut)
    inputs = np.full((bench.config.tokens, bench.config.max_columns), -128, np.int8)
    inputs[1::2] = 127
    await bench.load(inputs)
    weights = np.outer([121, -121, 0], np.ones(inputs.shape[1])).astype(np.int8)
    await bench.check(weights, MAX_PLANES, tile_rows=3)


@cocotb.test()
async def every_entry_and_a_beat_every_cycle(dut: Any) -> None:
    bench = MatmulBench(dut)
    await reset(dut)
    config, columns = bench.config, bench.columns(3)
    rows = min(config.tile_rows, max(config.fill_cycles // 4, 243))
    await bench.load(bench.random(config.tokens, columns, 127))
    # The lowest plane of each engine's row r holds code r in every group.
    codes = np.arange(rows).repeat(config.engines)[:, None]
    trits = codes // 3 ** (np.arange(columns) % config.table_group) % 3 - 1
    weights = (3 * bench.random(len(trits), columns, 40) + trits).astype(np.int8)
    await bench.check(weights, MAX_PLANES, tile_rows=rows)
    block_cycles = max(rows * MAX_PLANES, config.fill_cycles + 12) + 4
    blocks = ceil_div(columns, config.block_columns)
    leaving = max(rows * config.engines // config.vector_width - block_cycles, 0)
    assert (
        bench.cycles
        <= config.fill_cycles + blocks * block_cycles + leaving + 30 + 10 * config.is_wide
    )
