"""The convolution against golden/convolution.py."""

import random
from collections.abc import Sequence
from typing import Any

import cocotb

from ...spec import isa
from ...spec.config import ceil_div, round_up
from ...spec.numbers import to_words
from ...spec.passes import Node
from ...spec.state import STATE_ALIGNMENT, channel_group, channel_words
from .common import TRAFFIC, in_groups
from .guest_driver import StateBench
from .streams import Source, bench_config, reset


class ConvolutionBench(StateBench):
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        super().__init__(dut, channel_group(bench_config()), gaps, stalls)
        self.constants = Source(dut, "constants", gaps)

    async def convolve(self, nodes: Sequence[Node], count: int, taps: int = 0, **more: Any) -> int:
        taps, width = taps or self.config.max_taps, self.config.vector_width
        count = round_up(count, width)
        weights = to_words(self.floats(count * taps))
        self.memory[: weights.nbytes] = weights.view("u1")
        golden, first = self.begin(nodes, **more), random.choice([0, 3, -count])
        op = isa.Convolve(
            destination=first % self.config.scratch_words & -width,
            count=count,
            taps=taps,
            offset=3 * STATE_ALIGNMENT,
        )
        self.constants.send(in_groups(weights, width) * sum(node.root for node in nodes))
        cycles = await self.run(op, golden, 200 * count * len(nodes))
        assert not self.constants.pending, op
        return cycles


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def trees_follow_one_another(dut: Any, traffic: tuple[float, float]) -> None:
    bench = ConvolutionBench(dut, *traffic)
    await reset(dut)
    tokens, position = bench.config.tokens, 0
    for taps in range(2, bench.config.max_taps + 1):
        for forced in (0, random.randrange(tokens)):
            await bench.convolve(bench.tree(position, tokens, forced=forced), 11, taps)
            position += 1


@cocotb.test()
async def every_length_of_accepted_path(dut: Any) -> None:
    bench = ConvolutionBench(dut)
    await reset(dut)
    for accepted in range(1, bench.config.tokens + 1):
        await bench.convolve(bench.tree(5, accepted), 3, replay=2**accepted - 1)


@cocotb.test()
async def independent_sequences(dut: Any) -> None:
    bench = ConvolutionBench(dut, 0.2, 0.2)
    await reset(dut)
    tokens = bench.config.tokens
    await bench.convolve([bench.tree(3 * k, 1)[0] for k in range(tokens)], 1)
    if tokens > 1:
        await bench.convolve([*bench.tree(9, 1), *bench.tree(4, tokens - 1, first=1)], 8)


@cocotb.test()
@cocotb.parametrize(spread=[12, 70, 130])
async def terms_of_every_size(dut: Any, spread: int) -> None:
    bench = ConvolutionBench(dut)
    bench.spread = spread
    await reset(dut)
    for position in (0, 1):
        await bench.convolve(bench.tree(position, bench.config.tokens), 60)


@cocotb.test()
async def a_tap_or_a_word_every_cycle(dut: Any) -> None:
    bench = ConvolutionBench(dut)
    await reset(dut)
    config, count = (
        bench.config,
        min(100, bench.config.scratch_words - 3) & -bench.config.vector_width,
    )
    words = channel_words(config)
    beats = ceil_div(4 * words, config.port_bytes)
    waiting = beats * (2 + config.memory_latency / config.burst_beats) / 2
    summing = config.max_taps * config.token_groups / config.vector_width
    each = max(summing, words // channel_group(config), waiting)
    cycles = await bench.convolve(bench.tree(7, config.tokens), count)
    assert cycles <= 1.1 * count * each + 2 * config.memory_latency + 100
