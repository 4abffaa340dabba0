"""The attention unit against golden/attention.py and golden/cache.py."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cocotb
import numpy as np

from ...golden.execution import Execution
from ...rtl.lib import records
from ...spec import isa
from ...spec.config import PAGE_ROWS, SEGMENT, ceil_div
from ...spec.layout import SCALE_PAIR_BYTES, HeadLayout, row_pitch
from ...spec.numbers import FLOAT_MAX, FLOAT_MIN, Reals, round_float
from ...spec.passes import Node, Pass, place_nodes
from .common import (
    TRAFFIC,
    assert_equal,
    block_size,
    drain,
    generator,
    pack_activations,
    pack_batch,
)
from .streams import MemoryResponder, Sink, Source, bench_config, reset, start_clock

MEMORY_BYTES = 16 << 20
DESTINATION = 5


class AttentionBench:
    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        self.dut, self.config, self.rng = dut, bench_config().for_attention, generator()
        start_clock(dut)
        self.command, self.heads = Source(dut, "command"), Source(dut, "heads", gaps)
        self.attended = Sink(dut, "attended", stalls)
        self.memory = self.rng.integers(0, 256, MEMORY_BYTES, np.uint8)
        self.port = MemoryResponder(
            dut, self.config, self.memory, words=self.config.write_words, stalls=gaps
        )
        self.extreme, self.pages = False, np.ones(0, np.bool_)  # those that the last ATTEND read

    def tree(self, position: int, nodes: int, first: int = 0, chain: bool = False) -> list[Node]:
        position = min(position, self.config.max_context - nodes)
        parents = [k - 1 if chain else random.randrange(k) for k in range(1, nodes)]
        return [Node(root=True, position=position), *(Node(parent=first + k) for k in parents)]

    def quantised(self, *shape: int) -> tuple[Any, Reals]:
        if self.extreme:
            scales = self.rng.choice([0, FLOAT_MIN, 1e-3, 1, 1e9, FLOAT_MAX], shape[:-1])
            return self.rng.choice(np.array([-128, -128, -128, 127], np.int8), shape), round_float(
                scales
            )
        scales = round_float(
            np.ldexp(1 + self.rng.random(shape[:-1]), self.rng.integers(-9, -5, shape[:-1]))
        )
        return self.rng.integers(-127, 128, shape, np.int8), scales

    async def layer(
        self,
        nodes: Sequence[Node],
        size: int,
        kv_heads: int = 1,
        group: int = 1,
        narrow: tuple[bool, bool] = (False, False),
        window: int = 0,
        within: int = 0,
    ) -> tuple[int, int]:
        """Store, attend and commit. Returns ATTEND's cycles and the beats that it read."""
        config = self.config
        size = block_size(config, min(size, config.max_head_size))
        group = min(group, config.max_query_group)
        if kv_heads * group * size > config.max_hidden:
            kv_heads = group = 1
        rows: dict = {"head_size": size, "narrow_keys": narrow[0], "narrow_values": narrow[1]}
        head = HeadLayout.of(isa.CacheAccess(**rows), config).size
        fields = {
            **rows,
            "kv_heads": kv_heads,
            "offset": head,
            "stride": (kv_heads + 1) * head,
        }
        nodes = [
            replace(node, cache=index * (MEMORY_BYTES // 16)) for index, node in enumerate(nodes)
        ]
        places = place_nodes(nodes, config.max_context)
        self.dut.batch.value = pack_batch(config, nodes)

        for root in (node for node in nodes if node.root and node.position):
            past = [replace(root, position=x) for x in range(root.position)]
            for values in (False, True):
                golden = self._golden(self.memory, past)
                self._give_heads(golden, *self.quantised(len(past), kv_heads, size))
                golden.step(isa.Store(**fields, values=values))
        golden = self._golden(expected := self.memory.copy(), nodes)
        for values in (False, True):
            await self._load(golden, len(nodes), kv_heads, size)
            await self._write(isa.Store(**fields, values=values), golden, expected)

        await self._load(golden, len(nodes), kv_heads * group, size)
        op = isa.Attend(
            **fields, destination=DESTINATION, group=group, window=window, within=within
        )
        before, slots = self.port.beats_read, max(place.slot for place in places)
        work = len(nodes) * kv_heads * group * size * (slots // config.attention_lanes + 9)
        cycles = await self._run(op, 30 * work)
        beats = self.port.beats_read - before
        await self._compare(op, (step := golden.step(op)).results)
        self.pages = self.pages if step.pages is None else np.asarray(step.pages.any(axis=0))

        last = random.randrange(len(nodes))
        self.dut.accepted.value = accepted = places[last].path << places[last].root
        golden.chip.nodes["accepted"] = accepted >> np.arange(len(nodes)) & 1
        await self._write(isa.Commit(**fields), golden, expected)
        return cycles, beats

    def _golden(self, memory: Any, nodes: Sequence[Node]) -> Execution:
        whole = range(MEMORY_BYTES)
        request = Pass(base=0, program=0, instructions=0, nodes=tuple(nodes), writable=whole)
        return Execution(self.config, memory, request)

    def _give_heads(self, golden: Execution, values: Any, scales: Reals) -> None:
        golden.chip.heads[:, : values[0].size] = values.reshape(len(values), -1)
        golden.chip.head_scales[:, : scales.shape[1]] = scales

    async def _load(self, golden: Execution, *shape: int) -> None:
        values, scales = self.quantised(*shape)
        self._give_heads(golden, values, scales)
        self.heads.send(pack_activations(self.config, values, scales))
        await self.heads.finish(100 * values.size)

    async def _run(self, op: isa.Instruction, limit: int) -> int:
        self.command.send([op.pack()])
        return await self.command.finish(limit + 5000)

    async def _write(self, op: isa.CacheAccess, golden: Execution, expected: Any) -> None:
        golden.step(op)
        await self._run(op, 100 * op.kv_heads * op.head_size * self.config.tokens)
        await self.port.finish()
        assert_equal(op, self.memory, expected)

    async def _compare(self, op: isa.Attend, expected: Any) -> None:
        layout, actual = records.attended(self.config), np.full(expected.shape, -1)
        items = [layout.from_bits(item) for item in await drain(self.dut, self.attended)]
        lanes, count = self.config.merge_lanes, 0
        for item in items:
            for lane, value in enumerate(item.value if lanes > 1 else [item.value]):
                if lanes == 1 or item.mask >> lane & 1:
                    actual[item.node + lane, item.address - DESTINATION] = value
                    count += 1
        assert count == expected.size
        assert_equal(op, actual, expected >> 8)


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def trees_and_head_sizes(dut: Any, traffic: tuple[float, float]) -> None:
    bench = AttentionBench(dut, *traffic)
    await reset(dut)
    for size in (2, 10, random.choice([96, 100, 256])):
        nodes = bench.tree(random.randrange(12), bench.config.tokens)
        await bench.layer(nodes, size, kv_heads=2, group=3 if size < 96 else 1)


@cocotb.test()
async def independent_sequences(dut: Any) -> None:
    bench = AttentionBench(dut, 0.2, 0.2)
    await reset(dut)
    tokens = bench.config.tokens
    await bench.layer([bench.tree(3 * k, 1)[0] for k in range(tokens)], 16, kv_heads=2, group=2)
    if tokens > 1:
        await bench.layer([*bench.tree(9, 1), *bench.tree(0, tokens - 1, first=1)], 8, group=32)


@cocotb.test()
@cocotb.parametrize(extreme=[False, True])
async def segments_merge(dut: Any, extreme: bool) -> None:
    bench = AttentionBench(dut)
    bench.extreme = extreme
    await reset(dut)
    tokens, lanes = bench.config.tokens, bench.config.attention_lanes
    await bench.layer(bench.tree(SEGMENT - 1, tokens, chain=True), lanes + 2)
    await bench.layer(bench.tree(SEGMENT, 1), 2, kv_heads=2)
    await bench.layer(bench.tree(2 * SEGMENT + 3, tokens), 4)
    await bench.layer(bench.tree(3, 1), 256)


@cocotb.test()
@cocotb.parametrize(narrow=[(True, False), (False, True), (True, True)])
async def narrow_rows(dut: Any, narrow: tuple[bool, bool]) -> None:
    bench = AttentionBench(dut, 0.1, 0.1)
    await reset(dut)
    for size in (6, random.choice([24, 96, 100])):
        nodes = bench.tree(random.randrange(12), bench.config.tokens)
        await bench.layer(nodes, size, kv_heads=2, narrow=narrow)


@cocotb.test()
async def windows(dut: Any) -> None:
    """They end within the tree, within the cache, and at either side of a segment boundary."""
    bench = AttentionBench(dut)
    await reset(dut)
    tokens = bench.config.tokens
    for window in (1, 2, 7):
        await bench.layer(bench.tree(9, tokens), 6, group=2, window=window)
    for window in (3, 4, 5):
        await bench.layer(bench.tree(SEGMENT + 3, tokens, chain=True), 4, window=window)


@cocotb.test()
@cocotb.parametrize(window=[0, 36])
async def each_row_is_read_once_and_serves_a_job_in_a_cycle(dut: Any, window: int) -> None:
    bench = AttentionBench(dut)
    await reset(dut)
    config = bench.config
    nodes, size = bench.tree(99, config.tokens), min(32, config.max_head_size)
    cycles, beats = await bench.layer(nodes, size, window=window)
    rows = (window - 1 if window else nodes[0].position) + len(nodes)
    pitch = row_pitch(size, False, config)
    assert beats == sum(
        ceil_div(rows * x, config.port_bytes) for x in (pitch, pitch, SCALE_PAIR_BYTES)
    )
    jobs = ceil_div(len(nodes), config.attention_queries)
    merging = ceil_div(config.attention_queries, config.merge_lanes) * (size + 20)
    job_cycles = max(ceil_div(size, config.attention_lanes) * (rows + 2), merging) + 30
    assert cycles <= beats + 4 * config.memory_latency + (jobs + 2) * job_cycles + 200


@cocotb.test(skip=not bench_config().value_pages)
@cocotb.parametrize(**TRAFFIC)
async def only_the_pages_that_some_query_needs_are_read(
    dut: Any, traffic: tuple[float, float]
) -> None:
    bench, skipped = AttentionBench(dut, *traffic), 0
    await reset(dut)
    config, narrow = bench.config, (False, bench.config.narrow_cache and traffic[0] > 0)
    last = min(config.max_context // SEGMENT - 1, 3) * SEGMENT
    for position, size, within in (
        (last + 20, 6, 4),
        (max(last - 1, 0), config.attention_lanes + 2, 1),
    ):
        size = block_size(config, min(size, config.max_head_size))
        nodes = bench.tree(position, config.tokens, chain=position < last)
        _, beats = await bench.layer(nodes, size, 2, 2, narrow, within=within)
        rows, heads = nodes[0].position + len(nodes), len(bench.pages)
        keys = (
            ceil_div(rows * x, config.port_bytes)
            for x in (row_pitch(size, False, config), SCALE_PAIR_BYTES)
        )
        page = PAGE_ROWS * row_pitch(size, narrow[1], config) // config.port_bytes
        assert beats == heads * sum(keys) + page * bench.pages.sum()
        skipped += (~bench.pages).sum()
    assert skipped or not last, "no page was skipped"
    await bench.layer(bench.tree(last + 1, 1), 4)


@cocotb.test(skip=not bench_config().block_attention)
async def the_nodes_of_a_block_see_one_another(dut: Any) -> None:
    bench = AttentionBench(dut)
    await reset(dut)
    tokens = bench.config.tokens
    for position, share in ((0, 1), (7, 0.5), (SEGMENT - tokens, 1)):
        nodes = bench.tree(position, tokens, chain=True)
        await bench.layer([replace(x, joined=random.random() < share) for x in nodes], 6, group=2)
    if tokens > 1:
        nodes = [*bench.tree(9, 1), *bench.tree(4, tokens - 1, first=1, chain=True)]
        await bench.layer([replace(x, joined=True) for x in nodes], 4, window=3)
