"""The recurrent unit against golden/recurrent.py."""

import random
from collections.abc import Sequence
from typing import Any

import cocotb
import numpy as np

from ...spec import isa
from ...spec.config import ceil_div, round_up
from ...spec.passes import Node
from ...spec.state import STATE_ALIGNMENT, TILE_WORDS, StateLayout, state_group
from .common import TRAFFIC, block_size, pack_activations
from .guest_driver import StateBench
from .streams import Source, bench_config, reset


class RecurrentBench(StateBench):
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        super().__init__(dut, state_group(bench_config()), gaps, stalls)
        self.heads = Source(dut, "heads", gaps)

    async def recur(
        self,
        nodes: Sequence[Node],
        key_size: int,
        value_size: int,
        heads: int = 1,
        delta: bool = True,
        **more: Any,
    ) -> int:
        config, golden = self.config, self.begin(nodes, **more)
        key_size, width = (
            block_size(config, min(key_size, config.max_key_size // 8 * 8)),
            config.vector_width,
        )
        room = min(config.max_head_size, (config.scratch_words - 16) // 2 // heads) & -width
        value_size = min(round_up(value_size, width), room)
        codes = self.rng.integers(-128, 128, (len(nodes), 2, key_size), np.int8)
        scales = np.abs(self.floats(len(nodes), 2)) / 512
        scales[scales < 2.0**-120] = 0
        golden.chip.heads[:, : 2 * key_size] = codes.reshape(len(nodes), -1)
        golden.chip.head_scales[:, :2] = scales
        self.heads.send(pack_activations(config, codes, scales))
        await self.heads.finish(100 * codes.size)
        op = isa.Recur(
            destination=random.choice([16, config.scratch_words - heads * value_size]),
            source=16,
            gates=1,
            pitch=3,
            heads=heads,
            key_size=key_size,
            value_size=value_size,
            delta=delta,
            offset=STATE_ALIGNMENT,
            stride=StateLayout.of(key_size, value_size, config).size,
        )
        return await self.run(op, golden, 20 * len(nodes) * heads * (key_size + 20) * value_size)


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def trees_follow_one_another(dut: Any, traffic: tuple[float, float]) -> None:
    bench = RecurrentBench(dut, *traffic)
    await reset(dut)
    tokens = bench.config.tokens
    for position, forced in enumerate((0, random.randrange(tokens))):
        nodes = bench.tree(position, tokens, forced=forced)
        await bench.recur(nodes, 24, 5, heads=2, delta=traffic[0] == 0)


@cocotb.test()
async def every_length_of_accepted_path(dut: Any) -> None:
    bench = RecurrentBench(dut)
    await reset(dut)
    tokens = bench.config.tokens
    for accepted in range(tokens + 1):
        await bench.recur(bench.tree(accepted, tokens), 8, 2, replay=max(2**accepted - 1, 0))


@cocotb.test()
async def independent_sequences(dut: Any) -> None:
    bench = RecurrentBench(dut, 0.2, 0.2)
    await reset(dut)
    tokens = bench.config.tokens
    await bench.recur([bench.tree(3 * k, 1)[0] for k in range(tokens)], 8, 1, heads=3)
    if tokens > 1:
        await bench.recur([*bench.tree(9, 1), *bench.tree(4, tokens - 1, first=1)], 16, 3)


@cocotb.test()
@cocotb.parametrize(spread=[6, 40, 130], delta=[False, True])
async def operands_of_every_size(dut: Any, spread: int, delta: bool) -> None:
    bench = RecurrentBench(dut)
    bench.spread = spread
    await reset(dut)
    for position in range(3):
        await bench.recur(bench.tree(position, min(bench.config.tokens, 2)), 8, 9, 3, delta)


@cocotb.test()
async def the_largest_state_is_read_once_whatever_the_tree(dut: Any) -> None:
    bench = RecurrentBench(dut)
    await reset(dut)
    config = bench.config
    rows = block_size(config, config.max_key_size // 8 * 8)
    columns = min(config.max_head_size, 32) & -config.vector_width
    cycles = await bench.recur(bench.tree(1, config.tokens), rows, columns, replay=0)
    state = StateLayout.of(rows, columns, config)
    assert bench.port.beats_read == ceil_div(state.log, config.port_bytes)
    words = state.rows // config.recurrent_lanes * columns
    walking = config.tokens * (ceil_div(words, TILE_WORDS) + 1) * (TILE_WORDS + 10)
    loading = config.tokens * (rows + columns + 100)
    moving = state.log // min(4 * state_group(config), config.port_bytes)
    assert cycles <= loading + walking + moving + 2 * config.memory_latency + 200
