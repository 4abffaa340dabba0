"""A few small commands for each unit, as cocotb tests that record its streams.

The units' own benches drive them, so every scene is also checked against the golden model.
"""

import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import ClockCycles, FallingEdge, ReadOnly

from tercet.sim.benches import (
    attention,
    convolution,
    matmul,
    recurrent,
    reset,
    router,
    vector,
    verify_driver,
)
from tercet.spec import isa


def opcode_name(command: int) -> str:
    return isa.Opcode(command % (1 << isa.OPCODE_BITS)).name


@asynccontextmanager
async def recorded(dut: Any, title: Callable[[int], str] = opcode_name) -> AsyncIterator[None]:
    """Writes each cycle's `valid` and `ready` of every stream, and the command that is offered."""
    ports, cycles = json.loads(os.environ["HANDSHAKE_PORTS"]), []

    async def watch() -> None:
        while True:
            await FallingEdge(dut.clk)
            await ReadOnly()
            offered = dut.s_axis_command_tvalid.value
            command = title(int(dut.s_axis_command_tdata.value)) if offered else ""
            cycles.append([command, [int(getattr(dut, port).value) for port in ports]])

    cocotb.start_soon(watch())
    await ClockCycles(dut.clk, 2, FallingEdge)
    yield
    await ClockCycles(dut.clk, 2)
    Path(os.environ["HANDSHAKE_TRACE"]).write_text(json.dumps(cycles))


@cocotb.test()
async def matmul_scene(dut: Any) -> None:
    """One token of four columns, times three rows of two planes."""
    bench = matmul.MatmulBench(dut)
    await reset(dut)
    async with recorded(dut):
        await bench.load(bench.random(1, 4, 127))
        await bench.check(bench.random(3, 4, 4), planes=2, tile_rows=3)


@cocotb.test()
async def vector_scene(dut: Any) -> None:
    """One token: four floats arrive, are normalised and quantised; then three logits are made."""
    bench = vector.VectorBench(dut, tokens=1)
    await reset(dut)
    async with recorded(dut):
        await bench.put(0, bench.floats(1, 4))
        await bench.quantise(blocks=1, size=4, norm=True)
        await bench.project(isa.Head(rows=3))


@cocotb.test()
async def attention_scene(dut: Any) -> None:
    """One node at position 2, with one head of four elements."""
    bench = attention.AttentionBench(dut)
    await reset(dut)
    async with recorded(dut):
        await bench.layer(bench.tree(2, 1), 4)


@cocotb.test()
async def convolution_scene(dut: Any) -> None:
    """A root and one guess, on two channels of three taps."""
    bench = convolution.ConvolutionBench(dut)
    await reset(dut)
    async with recorded(dut):
        await bench.convolve(bench.tree(2, 2), 2, 3)


@cocotb.test()
async def recurrent_scene(dut: Any) -> None:
    """A root and one guess, on a state of two columns, with nothing to replay."""
    bench = recurrent.RecurrentBench(dut)
    await reset(dut)
    async with recorded(dut):
        await bench.recur(bench.tree(2, 2), 8, 2, replay=0)


@cocotb.test()
async def router_scene(dut: Any) -> None:
    """One node takes one of two experts, and then enters it."""
    bench = router.RouterBench(dut)
    await reset(dut)
    bench.begin(1)
    async with recorded(dut):
        await bench.route(bench.floats(1, 2), 1, softmax=True, normalise=True)


@cocotb.test()
async def verify_scene(dut: Any) -> None:
    """One node with four logits, greedy, and spilled."""
    bench = verify_driver.VerifyBench(dut)
    asked = verify_driver.spilling(verify_driver.request(bench.chain([0])), 0)
    async with recorded(dut, lambda vocab: f"vocab = {vocab}"):
        await bench.check(bench.normal(1, 4), asked)
