"""The matmul engine against golden/matmul.py."""

import random
from typing import Any

import cocotb
import numpy as np
from numpy.typing import NDArray

from ...golden import matmul as golden
from ...rtl import records
from ...spec.config import MAX_PLANES, ceil_div
from ...spec.isa import Matmul
from ...spec.layout import pack_tile
from .common import TRAFFIC, assert_equal, drain, generator, pack_activations
from .streams import Sink, Source, bench_config, reset, start_clock


class Bench:
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        self.dut, self.config, self.rng = dut, bench_config(), generator()
        start_clock(dut)
        self.command = Source(dut, "command")
        self.activations, self.weights = (Source(dut, x, gaps) for x in ("activations", "weights"))
        self.products = Sink(dut, "products", stalls)
        self.inputs = np.zeros((0, 0), np.int8)

    def columns(self, blocks: int) -> int:
        return min(blocks * self.config.block_columns, self.config.max_columns)

    def random(self, rows: int, columns: int, limit: int) -> NDArray[np.int8]:
        return self.rng.integers(-limit, limit, (rows, columns), np.int8, endpoint=True)

    async def load(self, inputs: NDArray[np.int8]) -> None:
        self.inputs = inputs
        self.activations.send(
            pack_activations(self.config, inputs[:, None], np.ones((len(inputs), 1)))
        )
        await self.activations.finish(100 * inputs.size)

    async def multiply(
        self, weights: NDArray[np.int8], planes: int, tile_rows: int, first_block: int = 0
    ) -> int:
        """Check one command, and return its cycles."""
        config, (rows, columns) = self.config, weights.shape
        blocks, tile_rows = (
            ceil_div(columns, config.block_columns),
            min(tile_rows, config.tile_rows),
        )
        op = Matmul(
            rows=rows, tile_rows=tile_rows, planes=planes, blocks=blocks, first_block=first_block
        )
        for row in range(0, rows, tile_rows):
            beats = pack_tile(weights[row : row + tile_rows], planes, config).reshape(
                -1, config.port_bytes
            )
            self.weights.send(int.from_bytes(beat.tobytes(), "little") for beat in beats)
        self.command.send([op.pack()])
        fills = blocks * ceil_div(rows, tile_rows)
        cycles = await self.command.finish(
            30 * len(self.weights.pending) + fills * (config.fill_cycles + 99)
        )

        layout: Any = records.products(config)
        tokens = len(self.inputs)
        actual = [
            list(layout.from_bits(item))[:tokens] for item in await drain(self.dut, self.products)
        ]
        inputs = self.inputs[:, first_block * config.block_columns :][:, :columns]
        assert_equal(op, actual, golden.multiply(weights, inputs, planes).T)
        assert not self.weights.pending
        return cycles


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def random_matrices(dut: Any, traffic: tuple[float, float]) -> None:
    bench = Bench(dut, *traffic)
    await reset(dut)
    for planes in random.sample(range(1, MAX_PLANES + 1), 2):
        columns = random.randint(bench.columns(1) // 2 + 1, bench.columns(3))
        await bench.load(bench.random(random.randint(1, bench.config.tokens), columns, 127))
        await bench.multiply(bench.random(45, columns, 3**planes // 2), planes, tile_rows=40)


@cocotb.test()
async def tiles_of_one_row_and_a_range_of_columns(dut: Any) -> None:
    bench = Bench(dut)
    await reset(dut)
    columns = bench.columns(3)
    await bench.load(bench.random(bench.config.tokens, columns, 127))
    await bench.multiply(bench.random(2, columns, 1), 1, tile_rows=1)
    await bench.multiply(bench.random(1, 1, 4), 2, tile_rows=1)
    last = (columns - 1) // bench.config.block_columns
    rest = columns - last * bench.config.block_columns
    await bench.multiply(bench.random(3, rest, 13), 3, tile_rows=2, first_block=last)


@cocotb.test()
async def the_largest_sums(dut: Any) -> None:
    bench = Bench(dut)
    await reset(dut)
    inputs = np.full((bench.config.tokens, bench.config.max_columns), -128, np.int8)
    inputs[1::2] = 127
    await bench.load(inputs)
    weights = np.outer([121, -121, 0], np.ones(inputs.shape[1])).astype(np.int8)
    await bench.multiply(weights, MAX_PLANES, tile_rows=3)


@cocotb.test()
async def every_entry_and_a_beat_every_cycle(dut: Any) -> None:
    bench = Bench(dut)
    await reset(dut)
    config, columns = bench.config, bench.columns(3)
    rows = min(config.tile_rows, max(config.fill_cycles // 4, 243))
    await bench.load(bench.random(config.tokens, columns, 127))
    # The lowest plane of row r holds code r in every group.
    trits = np.arange(rows)[:, None] // 3 ** (np.arange(columns) % config.table_group) % 3 - 1
    weights = (3 * bench.random(rows, columns, 40) + trits).astype(np.int8)
    cycles = await bench.multiply(weights, MAX_PLANES, tile_rows=rows)
    block_cycles = max(rows * MAX_PLANES, config.fill_cycles + 12) + 4
    assert (
        cycles <= config.fill_cycles + ceil_div(columns, config.block_columns) * block_cycles + 30
    )
