"""The logic between a wide core and a card's vendor blocks, with benches in the core's place."""

import random

import pytest
from amaranth import ClockDomain, Module
from amaranth.sim import Simulator

from tercet.fpga.gateware.card_shell import CardShell
from tercet.fpga.gateware.hbm_port import SharedPort
from tercet.fpga.gateware.register_gate import RegisterGate
from tercet.rtl.core import Core
from tercet.spec.presets import PRESETS

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")


class EmptyShell(CardShell):
    def __init__(self, card):
        super().__init__(PRESETS[card], 16 if card == "fk33" else None)
        self.core = Core(PRESETS[card]).signature.create()

    def _add_core(self, m, reset):
        self.core_reset = reset
        return self.core


def simulate(design, *benches, background=()):
    """Returns the cycles that it took."""
    m, cycles = Module(), []
    m.domains.sync, m.submodules.design = ClockDomain("sync"), design
    simulator = Simulator(m)
    simulator.add_clock(1e-6)

    async def watch(ctx):
        while True:
            await ctx.tick()
            cycles.append(0)
            assert len(cycles) < 5000, "it hangs"

    for bench in (*benches, *background, watch):
        simulator.add_testbench(bench, background=bench not in benches)
    simulator.run()
    return len(cycles)


async def until(ctx, condition, *values):
    """Amaranth's own warns when a bench is left waiting in it."""
    while True:
        _, _, met, *sampled = await ctx.tick().sample(condition, *values)
        if met:
            return tuple(sampled)


async def send(ctx, bus, channel, **fields):
    for name, value in (fields | {"valid": 1}).items():
        ctx.set(getattr(bus, channel + name), value)
    await until(ctx, getattr(bus, f"{channel}ready"))
    ctx.set(getattr(bus, f"{channel}valid"), 0)


async def take(ctx, bus, channel, *fields):
    ctx.set(ready := getattr(bus, f"{channel}ready"), 1)
    values = await until(ctx, *(getattr(bus, channel + name) for name in ("valid", *fields)))
    ctx.set(ready, 0)
    return values


async def idle(ctx, cycles):
    for _ in range(cycles):
        await ctx.tick()


@pytest.mark.parametrize(("card", "size"), [("ypcb", 2 << 30), ("fk33", 256 << 20)])
def test_each_master_gets_its_channels_base_and_its_own_data(card, size):
    shell, count = EmptyShell(card), PRESETS[card].channels

    async def bench(ctx):
        for n in range(count):
            own, port = getattr(shell.core, f"m_axi{n}"), getattr(shell, f"m_axi{n}")
            for way in ("araddr", "awaddr"):
                ctx.set(getattr(own, way), size - 64 * (n + 1))
                assert ctx.get(getattr(port, way)) == (n + 1) * (size - 64)
            for source, sink, name in ((own, port, "wdata"), (port, own, "rdata")):
                ctx.set(getattr(source, name), n + 1 << 240)
                assert ctx.get(getattr(sink, name)) == n + 1 << 240

    simulate(shell, bench)


def test_the_core_runs_only_on_calibrated_cool_memory_and_the_host_is_always_answered():
    shell = EmptyShell("fk33")

    async def runs(ctx):
        await idle(ctx, 20)
        assert ctx.get(shell.memory_resetn) != ctx.get(shell.core_reset)
        return not ctx.get(shell.core_reset)

    async def bench(ctx):
        ctx.set(shell.calibrated0, 1)
        ctx.set(shell.core.s_axil.rdata, 77)
        assert not await runs(ctx)
        await send(ctx, shell.s_axil, "ar")
        assert await take(ctx, shell.s_axil, "r", "data", "resp") == (0, 0)
        ctx.set(shell.calibrated1, 1)
        await idle(ctx, 8)
        assert ctx.get(shell.core_reset) and await runs(ctx)
        ctx.set(shell.overheated1, 1)
        await ctx.tick()
        ctx.set(shell.overheated1, 0)
        assert not await runs(ctx) and not await runs(ctx)

    simulate(shell, bench)


def test_the_gate_passes_accesses_on_and_ends_those_that_a_reset_cuts_off():
    gate = RegisterGate()
    host, core = gate.host, gate.core

    async def write(ctx, address, data):
        ctx.set(host.wdata, data)
        ctx.set(host.wvalid, 1)
        await send(ctx, host, "aw", addr=address)
        ctx.set(host.wvalid, 0)

    async def bench(ctx):
        await write(ctx, 8, 5)
        assert await take(ctx, core, "aw", "addr") == (8,)
        assert await take(ctx, core, "w", "data") == (5,)
        assert not ctx.get(host.bvalid | core.awvalid | core.wvalid)
        await send(ctx, core, "b")
        await take(ctx, host, "b")

        await send(ctx, host, "ar", addr=12)
        assert await take(ctx, core, "ar", "addr") == (12,)
        await send(ctx, core, "r", data=9)
        ctx.set(core.rdata, 1)
        await idle(ctx, 3)
        assert await take(ctx, host, "r", "data") == (9,)

        await send(ctx, host, "ar")
        await write(ctx, 8, 6)
        await idle(ctx, 3)
        assert not ctx.get(host.rvalid | host.bvalid)
        ctx.set(gate.held, 1)
        assert await take(ctx, host, "r", "data") == (0,)
        await take(ctx, host, "b")
        assert not ctx.get(core.arvalid | core.awvalid | core.wvalid)

    simulate(gate, bench)


def traffic(bus, base, bursts, pause):
    """Benches that write bursts whose beats name their addresses, and read others."""
    starts = [(base + 16 * n, n % 4) for n in range(bursts)]

    def addresses(channel):
        async def bench(ctx):
            for address, extra in starts:
                await idle(ctx, pause())
                await send(ctx, bus, channel, addr=address, len=extra)

        return bench

    async def data(ctx):
        for address, extra in starts:
            for beat in range(extra + 1):
                await idle(ctx, pause())
                await send(ctx, bus, "w", data=address + beat, last=beat == extra)

    async def written(ctx):
        for _ in starts:
            await idle(ctx, pause())
            await take(ctx, bus, "b")

    async def read(ctx):
        for address, extra in starts:
            for beat in range(extra + 1):
                await idle(ctx, pause())
                assert await take(ctx, bus, "r", "data", "last") == (address + beat, beat == extra)

    return addresses("ar"), read, addresses("aw"), data, written


def memory(bus, pause):
    """Benches that answer in order, and check that each written beat has its own address."""
    reads, writes, beats = [], [], []

    def collect(items, channel, *fields):
        async def bench(ctx):
            while True:
                await idle(ctx, pause())
                items.append(await take(ctx, bus, channel, *fields))

        return bench

    async def first(ctx, items):
        while not items:
            await ctx.tick()
        return items.pop(0)

    async def answer_reads(ctx):
        while True:
            tag, address, extra = await first(ctx, reads)
            for beat in range(extra + 1):
                await send(ctx, bus, "r", id=tag, data=address + beat, last=beat == extra)

    async def answer_writes(ctx):
        while True:
            tag, address, extra = await first(ctx, writes)
            for beat in range(extra + 1):
                assert await first(ctx, beats) == (address + beat, beat == extra)
            await send(ctx, bus, "b", id=tag)

    return (
        collect(reads, "ar", "id", "addr", "len"),
        collect(writes, "aw", "id", "addr", "len"),
        collect(beats, "w", "data", "last"),
        *(answer_reads, answer_writes),
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_host_and_the_core_share_a_port(seed):
    port, rng = SharedPort(4, 16), random.Random(seed)

    def pause():
        return rng.choice([0, 0, 1, 3 * seed])

    masters = *traffic(port.core, 0, 40, pause), *traffic(port.host, 4096, 40, pause)
    simulate(port, *masters, background=memory(port.memory, pause))


def test_beside_an_idle_host_the_core_moves_a_beat_a_cycle_each_way():
    port = SharedPort(4, 16)
    masters = traffic(port.core, 0, 40, int)
    assert simulate(port, *masters, background=memory(port.memory, int)) <= 10 * (1 + 2 + 3 + 4) + 3
