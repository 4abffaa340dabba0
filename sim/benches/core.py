"""The whole core against golden/machine.py, with cocotbext-axi on both of its buses."""

import logging
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, RisingEdge, with_timeout
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave, MemoryRegion

from ...compiler.lowering.executable import lower
from ...compiler.options import CompileOptions
from ...compiler.pipeline import outline
from ...golden.machine import Machine
from ...model.architecture import Architecture, rope_frequencies
from ...model.random import random_model
from ...spec import registers as at
from ...spec.channels import address_of, image_alignment
from ...spec.config import BUCKETS, Config, round_up
from ...spec.isa import INSTRUCTION_BYTES, Opcode
from ...spec.passes import DeviceFaultError, Node, Pass, Status
from ...spec.sampling import REPORT_WORDS, NodeReport, Reports, Verification, make_sampler
from .common import assert_equal
from .streams import bench_config, reset, start_clock

SHAPE = Architecture(
    family="llama",
    layers=1,
    hidden=16,
    ffn=16,
    heads=2,
    kv_heads=1,
    head_size=4,
    vocab=11,
    context=256,
    norm_eps=1e-5,
    activation="silu",
    rope_frequencies=rope_frequencies(4, 100),
    qk_norms=True,
    qkv_bias=True,
)
BASE, CACHE, SPILL, MEMORY_BYTES = 0xF80, 0x30000, 0x38FF4, 0x40000


def pauses(share: float) -> Iterator[bool]:
    while True:
        yield random.random() < share


class _Channel:
    """One channel's share of the memory, a beat at a time."""

    def __init__(self, memory: MemoryRegion, index: int, config: Config) -> None:
        self._memory, self._address = memory, partial(address_of, index, config=config)

    async def read(self, offset: int, length: int) -> Any:
        return await self._memory.read(self._address(offset), length)

    async def write(self, offset: int, data: bytes) -> None:
        await self._memory.write(self._address(offset), data)


def _sampling(config: Config, temperature: float, **verification: Any) -> dict[str, Any]:
    sampler = make_sampler(config, temperature=temperature)
    return {"samplers": (sampler,), "verification": Verification(**verification)}


class CoreBench:
    def __init__(self, dut: Any, stalls: float = 0.0, shortlist: bool = False) -> None:
        self.dut, self.config = dut, bench_config()
        start_clock(dut)
        config, step = self.config, 2 * self.config.vector_width
        masters = (
            [f"m_axi{n}" for n in range(config.channels)] if config.channels > 1 else ["m_axi"]
        )
        for bus in (*masters, "s_axil"):
            logging.getLogger(f"cocotb.{dut._name}.{bus}").setLevel(logging.ERROR)
        self.memory = MemoryRegion(MEMORY_BYTES)
        slaves = [
            AxiSlave(
                AxiBus.from_prefix(dut, x),
                dut.clk,
                dut.rst,
                target=_Channel(self.memory, n, config),
            )
            for n, x in enumerate(masters)
        ]
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
        for side in (*slaves, self.host) if stalls else ():
            for name in ("aw", "w", "b", "ar", "r"):
                half = side.read_if if name.endswith("r") else side.write_if
                getattr(half, f"{name}_channel").set_pause_generator(pauses(stalls))

        # With a shortlist, a few buckets have two tokens.
        shape = SHAPE
        if step > SHAPE.head_size:
            shape = replace(shape, head_size=step, rope_frequencies=rope_frequencies(step, 100))
        if shortlist:
            shape = replace(shape, hidden=max(8, step), vocab=min(BUCKETS + 20, config.max_vocab))
        options = CompileOptions(planes=2, head="shortlist" if shortlist else "full")
        image = outline(random_model("bench", shape), options)
        self.model = lower(image, self.config)
        self.golden = Machine(self.config)
        self.base = round_up(BASE, image_alignment(config))
        self.upload(self.base, self.model.link())

    def upload(self, address: int, contents: Any) -> None:
        self.memory[address : address + len(contents)] = contents.tobytes()
        self.golden.upload(address, contents)

    def request(self, *nodes: Node, **fields: Any) -> Pass:
        whole = Pass(
            base=self.base,
            program=self.base,
            instructions=self.model.length(),
            nodes=nodes or (Node(token=3, root=True, cache=CACHE),),
            writable=range(CACHE, MEMORY_BYTES),
        )
        return replace(whole, **fields)

    async def start(self, request: Pass) -> None:
        await self.host.write_dwords(at.REQUEST, at.request_words(request, self.config))
        await self.host.write_dword(at.CONTROL, int(at.Control.START))
        await ClockCycles(self.dut.clk, 2)

    async def finish(self) -> at.Outcome:
        if not self.dut.irq.value:
            await with_timeout(RisingEdge(self.dut.irq), 5, "ms")
        outcome = at.Outcome.from_words(
            await self.host.read_dwords(at.OUTCOME, at.Outcome.word_count())
        )
        assert outcome.done and not outcome.busy
        return outcome

    async def check(self, request: Pass) -> Reports:
        expected = self.golden.run(request)
        await self.start(request)
        outcome = await self.finish()
        assert (outcome.status, outcome.instruction) == (Status.OK, request.instructions)
        assert outcome.accepted == sum(bit << node for node, bit in enumerate(expected.accepted))
        for node, report in enumerate(expected.reports):
            words = await self.host.read_dwords(at.REPORTS + node * at.REPORT_STRIDE, REPORT_WORDS)
            assert NodeReport.from_words(words) == report, f"node {node}"
        self.check_memory()
        return expected.reports

    def check_memory(self) -> None:
        assert_equal(
            "memory", np.frombuffer(self.memory[:], np.uint8), self.golden.read(0, MEMORY_BYTES)
        )

    async def expect_fault(self, request: Pass, status: Status) -> at.Outcome:
        """Golden refuses the pass for the same reason."""
        try:
            self.golden.run(request)
            raise AssertionError(f"golden accepts {request}")
        except DeviceFaultError as error:
            assert error.status == status
        await self.start(request)
        outcome = await self.finish()
        assert outcome.status == status, request
        return outcome


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.5])
async def a_prompt_and_then_a_tree(dut: Any, stalls: float) -> None:
    bench = CoreBench(dut, stalls)
    await reset(dut)
    config, root = bench.config, Node(token=10, root=True, cache=CACHE, seed=7)
    assert await bench.host.read_dwords(at.IDENTITY, at.IDENTITY_LENGTH) == at.identity_words(
        config
    )
    prompt = [root, *(Node(token=k % 11, parent=k, forced=True) for k in range(config.tokens - 1))]
    await bench.check(bench.request(*prompt, instructions=bench.model.body))

    # Only the root's last child holds its sample, so that child's keys and values must move.
    sampling = _sampling(config, 2.0, spill=True, spill_address=SPILL)
    root = replace(root, position=len(prompt))
    [report] = await bench.check(bench.request(root, **sampling))
    children = [
        Node(token=(report.sample + bool(k)) % 11) for k in reversed(range(config.tokens - 1))
    ]
    await bench.check(bench.request(root, *children, **sampling))

    await bench.host.write_dword(at.CONTROL, int(at.Control.ACKNOWLEDGE))
    await ClockCycles(dut.clk, 3)
    assert not dut.irq.value


@cocotb.test()
async def a_head_in_two_stages(dut: Any) -> None:
    bench = CoreBench(dut, stalls=0.1, shortlist=True)
    await reset(dut)
    config = bench.config
    nodes = [Node(token=1, root=True, cache=CACHE), Node(forced=True)][: config.tokens]
    sampling = _sampling(config, 2.0, spill_address=SPILL + 12)
    await bench.check(bench.request(*nodes, **sampling))


@cocotb.test()
async def a_model_accepts_all_of_its_own_drafts(dut: Any) -> None:
    """With p equal to q, even unlikely tokens pass, unless a node reads another draft's logits."""
    bench = CoreBench(dut)
    await reset(dut)
    spilling = partial(_sampling, bench.config, 0.2, spill=True)
    chain, drafts = [Node(token=1, root=True, cache=CACHE)], []
    for position in range(bench.config.tokens - 1):
        alone = replace(chain[0], token=chain[-1].token, position=position)
        own = spilling(spill_address=SPILL - 64 * (position + 1))
        [report] = await bench.check(bench.request(alone, **own))
        chain.append(Node(token=report.candidates[-1][0], parent=position))
        drafts.append(report.distribution)
    judging = bench.request(
        *chain, **spilling(spill_address=SPILL, resample=True), drafts=tuple(drafts)
    )
    reports = await bench.check(judging)
    assert [report.sample for report in reports[:-1]] == [node.token for node in chain[1:]]


@cocotb.test()
async def the_window_moves_every_address(dut: Any) -> None:
    bench, page = CoreBench(dut), 1 << at.WINDOW_SHIFT
    await reset(dut)
    if bench.config.channels > 1:
        return  # it has no window
    bench.memory[:] = bytes(page) + bench.memory[:-page]
    await bench.host.write_dword(at.WINDOW, 1)
    bench.golden.run(bench.request())
    await bench.start(bench.request())
    assert (await bench.finish()).status == Status.OK
    bench.memory[:] = bench.memory[page:] + bytes(page)
    bench.check_memory()
    await bench.host.write_dword(at.WINDOW, 0)


@cocotb.test()
async def a_pass_of_no_instructions(dut: Any) -> None:
    """It ends well without a read, which here would be out of range."""
    bench = CoreBench(dut)
    await reset(dut)
    await bench.start(bench.request(instructions=0, writable=range(0)))
    outcome = await bench.finish()
    assert (outcome.status, outcome.instruction, outcome.verified) == (Status.OK, 0, False)


@cocotb.test()
async def malformed_trees(dut: Any) -> None:
    bench = CoreBench(dut)
    await reset(dut)
    root, tokens = Node(root=True, cache=CACHE), bench.config.tokens
    trees = [
        [Node()],
        [root, Node(parent=1)],
        [root, Node(parent=2), Node(parent=1)],
        [root, Node(parent=256)],
        [root, root, Node(parent=0)],
        [replace(root, position=bench.config.max_context - 1), Node()],
        [replace(root, position=254), Node(), Node()],
    ]
    for nodes in trees:
        await bench.expect_fault(bench.request(*nodes), Status.MALFORMED_TREE)
    for count in (0, tokens + 1):
        await bench.start(replace(bench.request(), nodes=(root,) * count))
        assert (await bench.finish()).status == Status.MALFORMED_TREE
    await bench.check(bench.request())


@cocotb.test()
async def illegal_instructions_and_addresses(dut: Any) -> None:
    bench = CoreBench(dut, 0.2)
    await reset(dut)
    program = bench.model.link()[: 4 * INSTRUCTION_BYTES]
    # No opcode, a size of zero, a reserved bit, and each opcode that has sizes without them.
    bare = ((0, slice(8), [code.value, *[0] * 7]) for code in Opcode if code != Opcode.EXPERT)
    for index, word, value in ((0, 0, 0), (2, 0, 0), (3, 2, 0), (1, 7, 1 << 31), *bare):
        damaged = program.copy()
        damaged[index * INSTRUCTION_BYTES :].view("<u4")[word] = value
        bench.upload(bench.base, damaged)
        outcome = await bench.expect_fault(bench.request(), Status.ILLEGAL_INSTRUCTION)
        assert outcome.instruction == index
    bench.upload(bench.base, program)

    for writable in (range(CACHE + 0x8000, MEMORY_BYTES), range(0, bench.base + 0x400)):
        await bench.expect_fault(bench.request(writable=writable), Status.ADDRESS_OUT_OF_RANGE)
        bench.check_memory()
    await bench.check(bench.request())


@cocotb.test()
async def bus_errors_aborts_and_resets(dut: Any) -> None:
    bench = CoreBench(dut, 0.2)
    await reset(dut)
    beyond = range(CACHE, 2 * MEMORY_BYTES)
    unreadable = bench.request(base=MEMORY_BYTES, writable=beyond)
    unwritable = bench.request(Node(root=True, cache=MEMORY_BYTES), writable=beyond)
    for request in (unreadable, unwritable):
        await bench.start(request)
        assert (await bench.finish()).status == Status.BUS_ERROR

    await bench.start(bench.request())
    await ClockCycles(dut.clk, random.randrange(20, 600))
    await bench.host.write_dword(at.CONTROL, int(at.Control.ABORT))
    assert (await bench.finish()).status == Status.ABORTED

    await bench.start(bench.request())
    await ClockCycles(dut.clk, random.randrange(20, 600))
    await reset(dut)
    assert (await bench.finish()).status == Status.RESET
    await bench.check(bench.request())
    await reset(dut)
    await ClockCycles(dut.clk, 3)
    assert not dut.irq.value, "a reset between passes raised the interrupt"
