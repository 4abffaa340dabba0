"""The vector unit against golden/vector.py."""

import random
from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle, product
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import FallingEdge

from ...golden.execution import Execution
from ...golden.program import OP, op_record
from ...golden.vector import dequantise
from ...rtl.lib import records
from ...spec import isa
from ...spec.activations import SIGMOIDS
from ...spec.config import SCALE_GROUP, ceil_div, round_up
from ...spec.numbers import (
    FLOAT_MAX,
    FLOAT_MIN,
    Reals,
    float_bits,
    round_float,
    to_words,
)
from ...spec.passes import Node, Pass
from ...support.jit import compiled
from .common import TRAFFIC, assert_equal, drain, generator, in_groups, pack_activations, pack_batch
from .streams import Sink, Source, bench_config, pack, reset, start_clock

_dequantise = compiled(dequantise)
EPILOGUES: list[dict] = [
    *({"epilogue": epilogue} for epilogue in isa.Epilogue),
    *({"epilogue": isa.Epilogue.SIGMOID, "sigmoid": n} for n in range(1, len(SIGMOIDS))),
]


class VectorBench:
    """Keeps its own copy of the unit's state, and checks every result on the probe port."""

    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0, tokens: int = 0) -> None:
        self.dut, self.config, self.rng = dut, bench_config(), generator()
        self.tokens = tokens or random.randint(1, self.config.tokens)
        self.turns = ceil_div(self.tokens, self.config.vector_lanes)
        start_clock(dut)
        self.command = Source(dut, "command")
        self.constants, self.products, self.attended = (
            Source(dut, name, gaps) for name in ("constants", "products", "attended")
        )
        self.activations, self.logits = (
            Sink(dut, name, stalls) for name in ("activations", "logits")
        )
        self.positions = self.rng.integers(0, self.config.max_context, self.tokens)
        self.positions[0] = self.config.max_context - 1
        nodes = [Node(root=True, position=position) for position in self.positions.tolist()]
        dut.batch.value = pack_batch(self.config, nodes)
        self._constants = np.zeros(1 << 20, np.uint32)
        nodes = [replace(node, token=index) for index, node in enumerate(nodes)]
        memory = self._constants.view(np.uint8)
        request = Pass(
            base=0, program=0, instructions=0, nodes=(*nodes,), writable=range(len(memory))
        )
        self.golden = Execution(self.config, memory, request)
        self.scratch = self.golden.chip.scratch
        self._traced: list[list[int]] = [[] for _ in range(self.config.tokens)]
        cocotb.start_soon(self._watch())

    def floats(self, *shape: int, spread: int = 3) -> Reals:
        powers = self.rng.integers(-spread, spread + 1, shape)
        return round_float(np.ldexp(self.rng.standard_normal(shape), powers))

    async def put(self, address: int, values: Reals) -> None:
        layout, words = records.attended(self.config), to_words(values) >> 8
        lanes = self.config.merge_lanes
        for node, k in product(range(0, self.tokens, lanes), range(words.shape[1])):
            side_by_side = words[node : node + lanes, k].tolist()
            item = {"value": side_by_side[0], "node": node, "address": address + k}
            if lanes > 1:
                item |= {"value": side_by_side, "mask": 2 ** len(side_by_side) - 1}
            self.attended.send([pack(layout, item)])
        await self.attended.finish(100 * values.size)
        await self._check("attended", to_words(values))
        self.scratch[:, address : address + values.shape[1]] = values

    async def embed(self, address: int, count: int, ternary: bool = False) -> None:
        op = isa.Embed(destination=address, count=count, ternary=ternary)
        await self._step(op, self.rng.integers(0, 1 << 32, self.tokens * op.row_bytes // 4))

    async def load(self, address: int, count: int, spread: int = 3, **fields: Any) -> int:
        op = isa.Load(destination=address, count=count, **fields)
        return await self._step(op, to_words(self.floats(count, spread=spread)))

    async def set_frequencies(self, count: int) -> None:
        count = max(count, self.config.vector_width)
        await self._step(isa.Frequencies(count=count), self.rng.integers(0, 1 << 32, count))

    async def quantise(self, **fields: Any) -> int:
        op = await self._legal(
            isa.Quantise(epsilon=float_bits(1e-5), factor=float_bits(0.03), **fields)
        )
        cycles, chip = await self._step(op, self._gains(op), self.turns), self.golden.chip
        values = (chip.heads if op.to_attention else chip.inputs)[:, : op.blocks * op.size]
        scales = (chip.head_scales if op.to_attention else chip.input_scales)[:, : op.blocks]
        values = values.astype(np.int8).reshape(*scales.shape, -1)
        # Lanes without a token carry junk, so only a full batch can be compared whole.
        sent = await drain(self.dut, self.activations)
        if self.tokens % self.config.vector_lanes == 0:
            assert sent == list(pack_activations(self.config, values, scales)), op
        return cycles

    async def transform(self, **fields: Any) -> None:
        op = await self._legal(
            isa.Transform(epsilon=float_bits(1e-5), factor=float_bits(0.7), **fields)
        )
        await self._step(op, self._gains(op), self.turns)
        assert not await drain(self.dut, self.activations), op

    async def _legal(self, op: isa.Quantise) -> isa.Quantise:
        """The nearest that a wide unit takes. What it reads beyond the original gets values."""
        width, asked = self.config.vector_width, range(op.source, op.source + op.blocks * op.size)
        size, source = round_up(op.size, 2 * width), op.source & -width
        blocks, rotation = ceil_div(len(asked), size), op.rotation * (1 << op.rotation > width)
        for start, stop in ((source, asked.start), (asked.stop, source + blocks * size)):
            if start < stop:
                await self.put(start, self.floats(self.tokens, stop - start))
        return replace(op, source=source, size=size, blocks=blocks, rotation=rotation)

    def _gains(self, op: isa.Quantise) -> Any:
        return to_words(self.floats(op.blocks * op.size * op.has_gains, spread=1))

    async def _step(self, op: isa.Instruction, constants: Any, repeats: int = 1) -> int:
        self._constants[: len(constants)] = constants
        return await self._run(op, constants.tolist() * repeats, self.golden.step(op).results)

    def _dequantised(self, op: isa.Matmul, products: Any, scales: Reals, held: Reals) -> Reals:
        record = np.array([op_record(op, self.config, None)], OP)[0]
        values: Any = np.zeros((self.tokens, op.results))
        values[:, : held.shape[1]] = held
        for row, (scale,), out in zip(products, self.golden.chip.input_scales, values, strict=True):
            for first, epilogue in zip(
                range(0, op.rows, len(out)), (op.epilogue, isa.Epilogue.GATE), strict=False
            ):
                _dequantise(
                    record, int(epilogue), row[first:].astype(float), scales[first:], scale, out
                )
        return values

    async def project(self, op: isa.Matmul, spread: int = 3, cancel: bool = False) -> int:
        """With `cancel`, the scratchpad first gets the opposite of each product."""
        bits = self.config.accumulator_bits - 1
        shape = (self.tokens, op.rows)
        products = self.rng.integers(-(1 << bits), 1 << bits, shape) >> self.rng.integers(
            0, bits, shape
        )
        scales = round_float(self.floats(op.rows, spread=spread) * 2.0**-12)
        held = self.scratch[:, op.destination : op.destination + op.results]
        terms = products, scales, held
        if cancel:
            await self.put(
                op.destination, 0.0 - self._dequantised(isa.Matmul(rows=op.rows), *terms)
            )
        values = self._dequantised(op, *terms)
        width = self.config.vector_width
        rows = np.pad(products, ((0, self.config.tokens - self.tokens), (0, -op.rows % width))).T
        items = rows.reshape(-1, width * self.config.tokens).tolist()
        self.products.send(pack(records.products(self.config, width), item) for item in items)
        cycles = await self._run(op, to_words(scales).tolist(), to_words(values))
        layout = records.logits(self.config)
        sent = [layout.from_bits(item) for item in await drain(self.dut, self.logits)]
        order = list(np.ndindex(op.rows, self.turns)) if isinstance(op, isa.Head) else []
        assert [(item.index, item.turn) for item in sent] == order
        if not order:
            held[:] = values
        return cycles

    async def _run(self, op: isa.Instruction, constants: Iterable[int], expected: Any) -> int:
        wide = all(isa.going_wide(type(op), op, self.config))
        self.constants.send(in_groups([*constants], self.config.vector_width if wide else 1))
        self.command.send([op.pack()])
        cycles = await self.command.finish(60 * (expected.size + len(self.constants.pending)) + 500)
        assert not self.constants.pending and not self.products.pending, op
        await self._check(op, expected)
        return cycles

    async def _check(self, what: object, expected: Any) -> None:
        for _ in range(4):
            await FallingEdge(self.dut.clk)
        assert_equal(what, self._traced[: self.tokens], expected)
        self._traced = [[] for _ in self._traced]

    async def _watch(self) -> None:
        layout, lanes = records.trace(self.config), self.config.vector_lanes
        while True:
            await FallingEdge(self.dut.clk)
            item = layout.from_bits(int(self.dut.probe.value))
            for index in range(lanes * self.config.vector_width):
                if item.lanes >> index & 1:
                    self._traced[item.turn * lanes + index % lanes].append(item.words[index])


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def every_way_to_quantise(dut: Any, traffic: tuple[float, float]) -> None:
    bench = VectorBench(dut, *traffic)
    await reset(dut)
    config = bench.config
    await bench.put(3, bench.floats(bench.tokens, min(192, config.scratch_words - 3)))
    await bench.set_frequencies(config.max_head_size // 2)
    for rotation in range(min(config.max_rotation + 1, config.max_columns.bit_length())):
        size, norm = max(2, 1 << rotation), bool(random.getrandbits(1))
        await bench.quantise(
            source=3,
            blocks=1,
            size=min(3 * size, config.max_columns // size * size),
            rotation=rotation,
            norm=norm,
        )
        if size <= config.max_head_size:
            blocks, rope = (
                min(20, config.max_columns // size, 128 // size),
                bool(random.getrandbits(1)),
            )
            await bench.quantise(
                source=3,
                blocks=blocks,
                size=size,
                rotation=rotation,
                norm=not norm,
                rope=rope,
                to_attention=True,
            )


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def every_way_to_dequantise(dut: Any, traffic: tuple[float, float]) -> None:
    bench = VectorBench(dut, *traffic)
    await reset(dut)
    if groups := min(bench.config.scratch_words // SCALE_GROUP, 2):
        await bench.embed(0, groups * SCALE_GROUP, ternary=True)
    await bench.embed(0, 16)
    await bench.load(2, 41)
    await bench.quantise(source=2, blocks=1, size=16, norm=True)
    for epilogue in EPILOGUES:
        for accumulate in (False, True):
            await bench.project(
                isa.Matmul(destination=2, rows=41, accumulate=accumulate, **epilogue)
            )
    await bench.project(isa.Matmul(destination=2, rows=41, bare=True, **EPILOGUES[-1]))
    await bench.project(isa.Head(rows=50))
    await bench.project(isa.Matmul(destination=bench.config.scratch_words - 1, rows=1))


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def floats_change_in_place(dut: Any, traffic: tuple[float, float]) -> None:
    bench = VectorBench(dut, *traffic)
    await reset(dut)
    await bench.put(1, bench.floats(bench.tokens, 16))
    await bench.set_frequencies(2)
    await bench.transform(source=1, blocks=4, size=4, norm=True, rope=True)
    await bench.load(2, 13, accumulate=True)
    await bench.transform(source=1, blocks=2, size=8, rotation=3)
    await bench.transform(source=1, blocks=2, size=8, gained=True)
    await bench.quantise(source=1, blocks=1, size=16, rotation=2, gained=True)
    await bench.quantise(source=1, blocks=1, size=16)


@cocotb.test()
@cocotb.parametrize(**TRAFFIC)
async def one_vector_joins_another(dut: Any, traffic: tuple[float, float]) -> None:
    bench = VectorBench(dut, *traffic, tokens=bench_config().tokens)
    await reset(dut)
    top = bench.config.scratch_words - 19
    await bench.put(top, bench.floats(bench.tokens, 19))
    await bench.load(1, 19, multiply=True, source=top)
    await bench.load(top, 19, multiply=True, source=1, accumulate=True)
    await bench.load(2, 1, multiply=True, source=3, accumulate=True)
    await bench.load(1, 19, source=top, accumulate=True)
    for accumulate in (False, True):
        await bench.load(1, 19, multiply=True, scalar=True, source=top, accumulate=accumulate)
        for epilogue in isa.Epilogue:
            await bench.load(top, 19, epilogue=epilogue, accumulate=accumulate)


@cocotb.test(skip=not bench_config().max_experts)
@cocotb.parametrize(**TRAFFIC)
async def an_experts_steps(dut: Any, traffic: tuple[float, float]) -> None:
    bench = VectorBench(dut, *traffic, tokens=bench_config().tokens)
    await reset(dut)
    weights = bench.golden.chip.expert_weights
    weights[:] = bench.floats(*weights.shape)
    words = (to_words(weights[:, 0]) >> 8).tolist()
    dut.expert_weights.value = pack(records.expert_weights(bench.config), words)
    await bench.load(0, 40)
    for weighted, epilogue in zip(cycle((True, False)), EPILOGUES):
        await bench.quantise(blocks=1, size=16, weighted=weighted)
        op = isa.Matmul(destination=random.choice([0, 3]), rows=48, paired=True, **epilogue)
        await bench.project(op)


@cocotb.test()
async def the_longest_transforms_follow_one_another(dut: Any) -> None:
    bench = VectorBench(dut, tokens=bench_config().tokens)
    await reset(dut)
    config = bench.config
    longest = min(config.max_rotation, config.max_columns.bit_length() - 1)
    size = min(2, config.max_columns >> longest) << longest
    await bench.put(0, bench.floats(bench.tokens, size))
    for rotation in (longest, 1, longest - 1):
        await bench.transform(blocks=1, size=size, rotation=rotation)


@cocotb.test()
async def short_blocks_each_have_their_own_length(dut: Any) -> None:
    bench = VectorBench(dut, tokens=bench_config().tokens)
    await reset(dut)
    await bench.put(0, bench.floats(bench.tokens, 48))
    for size in (2, 4, 6, 8):
        await bench.quantise(blocks=48 // size, size=size, norm=True, to_attention=True)
        await bench.quantise(blocks=3, size=size, to_attention=True)
        await bench.transform(blocks=48 // size, size=size, norm=True)


@cocotb.test()
async def extreme_values(dut: Any) -> None:
    bench = VectorBench(dut, tokens=bench_config().tokens)
    await reset(dut)
    await bench.set_frequencies(2)
    edges = bench.rng.choice([0, FLOAT_MAX, -FLOAT_MAX, FLOAT_MIN, -1.0], (bench.tokens, 16))
    ascending = np.tile(np.ldexp(1.5, np.arange(-40, 40, 5)), (bench.tokens, 1))
    wide = bench.floats(bench.tokens, 16, spread=120)
    for values in (np.zeros_like(edges), edges, ascending, -ascending[:, ::-1], wide):
        await bench.put(0, values)
        await bench.quantise(blocks=4, size=4, rotation=2, norm=True, rope=True, to_attention=True)
        await bench.quantise(blocks=1, size=16, rotation=4, norm=True)
        await bench.quantise(blocks=1, size=16)
        await bench.load(8, 8, spread=100, multiply=True, accumulate=True)
        for epilogue in EPILOGUES:
            await bench.project(isa.Matmul(rows=16, accumulate=True, **epilogue), spread=100)


@cocotb.test()
async def every_step_of_dequantising_overflows_and_underflows(dut: Any) -> None:
    bench = VectorBench(dut, tokens=bench_config().tokens)
    await reset(dut)
    for epilogue in EPILOGUES:
        await bench.put(0, bench.floats(bench.tokens, 40, spread=130))
        await bench.quantise(blocks=1, size=2)
        for accumulate in (True, False):
            op = isa.Matmul(rows=40, accumulate=accumulate, **epilogue)
            await bench.project(op, spread=150)


@cocotb.test()
async def a_residual_that_cancels(dut: Any) -> None:
    bench = VectorBench(dut)
    await reset(dut)
    await bench.load(0, 2)
    await bench.quantise(blocks=1, size=2)
    await bench.project(isa.Matmul(rows=20, accumulate=True), cancel=True)
    assert not bench.scratch[:, :20].any()


@cocotb.test()
async def an_element_every_cycle(dut: Any) -> None:
    bench = VectorBench(dut, tokens=min(bench_config().tokens, bench_config().vector_lanes + 1))
    await reset(dut)
    width = bench.config.vector_width
    size = bench.config.max_columns & -2 * width
    items, latency = size // width, 50 + 6 * bench.config.width_bits
    await bench.load(0, size)
    assert await bench.quantise(blocks=1, size=size, norm=True) <= (bench.turns + 1) * (
        items + latency
    )
    assert await bench.project(isa.Matmul(rows=size)) <= bench.turns * items + 60
    half = size // 2
    assert await bench.load(0, half, multiply=True, source=half) <= bench.turns * items + 60
