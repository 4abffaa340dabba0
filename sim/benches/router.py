"""The router against golden/router.py."""

import random
from itertools import product
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import FallingEdge

from ...golden.execution import Execution
from ...rtl.lib import records
from ...spec import isa
from ...spec.numbers import Reals, float_bits, round_float, to_words
from ...spec.passes import Node, Pass
from .common import assert_equal, pack_batch
from .guest_driver import GuestBench
from .streams import reset


class RouterBench(GuestBench):
    def begin(self, tokens: int) -> None:
        nodes = (Node(root=True),) * tokens
        self.dut.batch.value = pack_batch(self.config, nodes)
        request = Pass(base=0, program=0, instructions=0, nodes=nodes, writable=range(0))
        self.golden = Execution(self.config, np.zeros(4, np.uint8), request)
        self.most = min(self.config.max_experts, self.config.scratch_words // 2 - 1)

    async def route(self, scores: Reals, chosen: int, apart: bool = False, **flags: bool) -> int:
        """Then ask about every expert, and enter one that was chosen."""
        chip, count, words = self.golden.chip, scores.shape[1], self.config.scratch_words
        source = random.choice([0, 1]) if apart else random.choice([0, 1, words - count])
        chip.scratch[:] = self.floats(*chip.scratch.shape)
        chip.scratch[:, source : source + count] = round_float(scores)
        places = {"source": source, "ranks": words - count if apart else source, "count": count}
        op = isa.Route(**places, chosen=chosen, divisor=float_bits(self.floats(1)[0]), **flags)
        cycles = await self.run(op, self.golden, len(scores) * (chosen + 2) * (count + 50))
        for expert in range(self.config.max_experts):
            self.dut.asked.value = expert
            await FallingEdge(self.dut.clk)
            assert self.dut.chosen.value == int(chip.chosen[expert]), f"expert {expert} after {op}"
        expert = int(random.choice(np.flatnonzero(chip.chosen)))
        await self.run(isa.Expert(source=source + expert, expert=expert), self.golden, 0)
        weights = records.expert_weights(self.config).from_bits(int(self.dut.expert_weights.value))
        assert_equal(op, [*weights][: len(scores)], to_words(chip.expert_weights[:, 0]) >> 8)
        return cycles


@cocotb.test()
async def every_way_to_weigh(dut: Any) -> None:
    bench = RouterBench(dut)
    await reset(dut)
    for softmax, normalise, among_all, apart in product((False, True), repeat=4):
        bench.begin(tokens := random.randint(1, bench.config.tokens))
        count = random.choice([bench.most, random.randint(1, bench.most)])
        scores = bench.floats(tokens, count) if softmax else bench.rng.random((tokens, count))
        flags = {"softmax": softmax, "normalise": normalise, "among_all": among_all}
        await bench.route(scores, random.randint(1, min(count, 9)), apart, **flags)


@cocotb.test()
async def the_first_of_equals_wins(dut: Any) -> None:
    bench = RouterBench(dut)
    await reset(dut)
    bench.begin(tokens := bench.config.tokens)
    for count in (bench.most, 2, 1):
        for chosen in {1, (count + 1) // 2, min(count, 16)}:
            scores = bench.rng.choice([-1.0, 0.0, 1.0, 1 + 2.0**-15], (tokens, count))
            await bench.route(scores, min(chosen, 16), softmax=True, normalise=True)


@cocotb.test()
@cocotb.parametrize(spread=[9, 20, 130])
async def scores_of_every_size(dut: Any, spread: int) -> None:
    bench = RouterBench(dut)
    bench.spread = spread
    await reset(dut)
    bench.begin(tokens := bench.config.tokens)
    for softmax, apart in product((False, True), repeat=2):
        scores = bench.floats(tokens, bench.most)
        await bench.route(scores, 2, apart, softmax=softmax, normalise=True, among_all=apart)


@cocotb.test()
async def an_expert_every_cycle(dut: Any) -> None:
    bench = RouterBench(dut)
    await reset(dut)
    bench.begin(1)
    cycles = await bench.route(bench.floats(1, bench.most), 2, softmax=True, normalise=True)
    assert cycles <= 4 * bench.most + 100
