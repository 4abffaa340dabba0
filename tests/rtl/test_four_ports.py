"""Whole passes through the Zynq's core, on a memory with a queue for each port."""

from contextlib import closing
from dataclasses import replace

import pytest
from compiled import lowered, random_image
from four_ports import FLAGS, SMALL, small_zynq_core

from tercet.checks.lockstep.device import Lockstep
from tercet.golden.machine import Machine
from tercet.sim.benches.core import SHAPE
from tercet.sim.designs import ZYNQ_CORE, unit_verilog
from tercet.spec import registers as at
from tercet.spec.isa import Matmul, Quantise
from tercet.spec.passes import DeviceFaultError, Node, Pass, Status

CACHE, END = 0x10000, 0x20000
IMAGE = random_image("four ports", SHAPE, SMALL, planes=2)
PASS = Pass(
    base=0,
    program=0,
    instructions=lowered(IMAGE).length(),
    nodes=(Node(token=3, root=True, cache=CACHE), Node(token=5, forced=True, parent=0)),
    writable=range(CACHE, END),
)
HIGH = 0x8_0800_0000


@pytest.fixture
def core():
    with closing(small_zynq_core()) as device:
        device.upload(0, lowered(IMAGE).link())
        yield device


@pytest.fixture(scope="module")
def golden():
    machine = Machine(SMALL)
    machine.upload(0, lowered(IMAGE).link())
    return machine.run(PASS).reports, machine.read(CACHE, END - CACHE).tobytes()


@pytest.mark.parametrize("stalls", [0, 0.5])
def test_every_instruction_equals_golden_on_uneven_ports(stalls):
    with closing(Lockstep(SMALL, unit_verilog(ZYNQ_CORE, SMALL))) as device:
        device.rtl.harness.share_rate([1, 5, 2, 4])
        device.rtl.harness.stall_randomly(stalls, seed=1)
        device.upload(0, lowered(IMAGE).link())
        device.run(PASS)
        assert device.instructions == lowered(IMAGE).length()


@pytest.mark.parametrize("base", [HIGH, 0x8_FFFF_8000])  # the second carries past bit 31
def test_the_window_moves_every_address_and_outlives_a_reset(core, golden, base):
    core.harness.place(base)
    with pytest.raises(DeviceFaultError, match="bus error"):
        core.run(PASS)
    core.bus.write_registers(at.WINDOW, [base >> at.WINDOW_SHIFT])
    core.harness.reset()
    assert core.bus.read_registers(at.WINDOW, 1) == [base >> at.WINDOW_SHIFT]
    assert (core.run(PASS).reports, core.read(CACHE, END - CACHE).tobytes()) == golden


@pytest.mark.parametrize("end", [Status.RESET, Status.ABORTED], ids=lambda x: x.name)
def test_a_pass_cut_short_at_any_moment_leaves_the_next_right(core, golden, end):
    """The memory is not reset, and goes on answering."""
    cycles = core.run(PASS).counters["cycles"]
    for moment in range(1, cycles - 8, 17):
        core.bus.write_memory(CACHE, bytes(END - CACHE))
        core.start(PASS)
        core.harness.clock(moment)
        if end == Status.RESET:
            core.harness.reset()
        else:
            core.bus.write_registers(at.CONTROL, [at.Control.ABORT])
        core.bus.wait()
        outcome = at.Outcome.from_words(core.bus.read_registers(at.OUTCOME, 2))
        assert outcome.status == end
        assert (core.run(PASS).reports, core.read(CACHE, END - CACHE).tobytes()) == golden, moment


@pytest.mark.parametrize("shares", [(1, 1, 1, 1), (1.33, 1, 1.33, 1), (1, 1, 1.33, 1.33)])
def test_weights_stream_at_the_sustained_rate_however_the_ports_share_it(core, shares):
    """In turn, the slow ports would hold all four to 86% of it."""
    matmul = Matmul(
        planes=5,
        rows=512,
        tile_rows=512,
        blocks=6,
        beats=5 * 512 * 6,
        weights=0x1000,
        scales=0x1000,
    )
    program = [Quantise(size=512, blocks=1), *[matmul] * 8]
    core.bus.write_memory(0, b"".join(x.encode() for x in program))
    core.harness.share_rate(shares)
    request = replace(PASS, nodes=PASS.nodes[:1], writable=range(1 << 20, 1 << 20))
    short, long = (core.run(replace(request, instructions=n)).counters for n in (3, 9))
    beats = sum(long[x] - short[x] for x in long if x.endswith("_beats"))
    rate = beats * SMALL.port_bytes / (long["cycles"] - short["cycles"])
    assert 0.98 < rate / SMALL.memory_rate < 1.005


def test_bench_and_check_run_on_the_ports_that_they_are_given(tercet):
    def cycles(*flags):
        status, result = tercet("bench", *FLAGS, "--context=8", "--passes=decode", *flags)
        assert status == 0
        return result["decode_cycles"]

    # Writes take the first port, so its share shows.
    assert cycles("--axi-ports=4") < cycles("--port-shares=1,4,4,4")
    assert tercet("check", *FLAGS, "--max-new=1", "--port-shares=4,3,4,3")[1]["match"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--port-shares=1,2", "one for each of 4 ports"),
        ("--port-shares=1,1,1,nan", "not a number"),
        ("--port-shares=9,1,1,1", "more even"),
        ("--port-shares=1,1,1,1 --axi-ports=1", "leave out --axi-ports"),
    ],
)
def test_impossible_shares_are_refused(tercet, flags, message):
    status, result = tercet("bench", *FLAGS, "--context=8", *flags.split())
    assert status == 2 and message in result["error"]
