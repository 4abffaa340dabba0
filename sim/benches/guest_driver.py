"""What the benches of the units that borrow the scratchpad share: that, and passes."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge

from ...golden.execution import Execution
from ...rtl.lib import records
from ...rtl.vector.flow import SCRATCH_LATENCY, lane_floats, scratch_write
from ...spec import isa
from ...spec.config import round_up
from ...spec.numbers import Reals, round_float, to_words
from ...spec.passes import Node, Pass
from ...spec.state import StateBuffers
from .common import assert_equal, generator, pack_batch
from .streams import MemoryResponder, Source, bench_config, pack, start_clock

BUFFER_BYTES = 1 << 17


class GuestBench:
    def __init__(self, dut: Any) -> None:
        self.dut, self.config, self.rng = dut, bench_config(), generator()
        start_clock(dut)
        self.command = Source(dut, "command")
        self.spread = 2
        length = round_up(self.config.scratch_words, self.config.vector_width)
        self._scratch = np.zeros((self.config.tokens, length), np.uint32)
        cocotb.start_soon(self._serve_scratchpad())

    def floats(self, *shape: int) -> Reals:
        powers = self.rng.integers(-self.spread, self.spread + 1, shape)
        return round_float(np.ldexp(self.rng.standard_normal(shape), powers))

    async def run(self, op: isa.Instruction, golden: Execution, limit: int) -> int:
        """Check the whole scratchpad of each node. Returns the cycles."""
        scratch, width = golden.chip.scratch, self.config.scratch_words
        self._scratch[: len(scratch), :width] = to_words(scratch[:, :width]) >> 8
        golden.step(op)
        self.command.send([op.pack()])
        cycles = await self.command.finish(limit + 5000)
        await ClockCycles(self.dut.clk, 2, FallingEdge)
        assert_equal(op, self._scratch[: len(scratch), :width], to_words(scratch[:, :width]) >> 8)
        return cycles

    async def _serve_scratchpad(self) -> None:
        config, dut = self.config, self.dut
        width, lanes = config.vector_width, config.vector_lanes
        by_turn = self._scratch.reshape(config.token_groups, lanes, -1, width)
        on_the_way, floats = deque([0] * SCRATCH_LATENCY), lane_floats(config, width)
        while True:
            await FallingEdge(dut.clk)
            turn = int(dut.source_turn.value) if config.token_groups > 1 else 0
            word = int(dut.source_address.value) // width % by_turn.shape[2]
            on_the_way.append(
                pack(floats, by_turn[turn % len(by_turn), :, word].T.ravel().tolist())
            )
            dut.source_values.value = on_the_way.popleft()
            result = scratch_write(config).from_bits(int(dut.result.value))
            for index in range(width * lanes):
                if result.lanes >> index & 1:
                    place = index % lanes, result.address // width, index // lanes
                    by_turn[result.turn, *place] = result.values[index]


class StateBench(GuestBench):
    """Memory holds constants in its first buffer, and then two buffers for each sequence."""

    def __init__(self, dut: Any, words: int, gaps: float = 0.0, stalls: float = 0.0) -> None:
        super().__init__(dut)
        floats = to_words(self.floats((1 + 2 * self.config.tokens) * BUFFER_BYTES // 4))
        self.memory = floats.view(np.uint8)
        self.port = MemoryResponder(
            dut, self.config, self.memory, words=words, stalls=max(gaps, stalls)
        )
        self._passes = 0

    def tree(self, position: int, count: int, first: int = 0, forced: int = 0) -> list[Node]:
        """The root, a chain of `forced` nodes, and guesses."""
        nodes = [Node(root=True, position=position)]
        for k in range(1, count):
            parent = k - 1 if k <= forced else random.randrange(forced, k)
            nodes.append(Node(parent=first + parent, forced=k <= forced))
        return nodes

    def begin(self, nodes: Sequence[Node], replay: int | None = None) -> Execution:
        """A pass that reads what the one before wrote. Its scratchpad is random."""
        self._passes += 1
        states = tuple(
            StateBuffers(
                held=(1 + 2 * k + self._passes % 2) * BUFFER_BYTES,
                next=(2 + 2 * k - self._passes % 2) * BUFFER_BYTES,
                replay=random.getrandbits(16) if replay is None else replay,
            )
            for k in range(sum(node.root for node in nodes))
        )
        self.dut.batch.value = pack_batch(self.config, nodes)
        self.dut.states.value = pack(records.states(self.config), [*map(asdict, states)])
        self._expected, whole = self.memory.copy(), range(len(self.memory))
        request = Pass(
            base=0, program=0, instructions=0, nodes=(*nodes,), writable=whole, states=states
        )
        golden = Execution(self.config, self._expected, request)
        golden.chip.scratch[:] = self.floats(*golden.chip.scratch.shape)
        return golden

    async def run(self, op: isa.Instruction, golden: Execution, limit: int) -> int:
        """All of memory is checked too."""
        cycles = await super().run(op, golden, limit)
        await self.port.finish()
        assert_equal(op, self.memory, self._expected)
        return cycles
