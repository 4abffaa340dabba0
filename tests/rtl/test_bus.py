"""The bytes that pass through the master and the word reader, which the proofs do not follow."""

import random
from dataclasses import replace

import pytest
from amaranth.sim import Simulator

from tercet.rtl.bus.master import AxiMaster
from tercet.rtl.bus.readers import WordReader
from tercet.spec.presets import PRESETS

SIZE = 8192


def core(port_bytes, words=1):
    changes = {"tokens": 4, "vector_lanes": words, "attention_queries": words, "memory_rate": 1}
    config = replace(PRESETS["tiny"], port_bytes=port_bytes, attention_lanes=32, **changes)
    assert config.write_words == words
    return config


def simulate(dut, bench, *others):
    simulator = Simulator(dut)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    for other in others:
        simulator.add_testbench(other, background=True)
    simulator.run()


async def send(ctx, port, items):
    ctx.set(port.valid, 1)
    for item in items:
        ctx.set(port.payload, item)
        await ctx.tick().until(port.ready)
    ctx.set(port.valid, 0)


def runs_of_writes(rng, words, memory):
    """Items of every length and mask, which are also applied to `memory`."""
    for _ in range(12):
        start = rng.randrange(SIZE // 4 - 200 * words)
        for left in reversed(range(rng.choice([1, 3, 40]))):
            group, data = start - start % words, rng.randbytes(4 * words)
            end = rng.randrange(start, group + words)
            written = [k for k in range(start, end + 1) if words == 1 or rng.random() < 0.8]
            for k in written:
                memory[4 * k : 4 * k + 4] = data[4 * (k - group) :][:4]
            item = {"address": 4 * end, "word": int.from_bytes(data, "little"), "last": not left}
            yield item | ({"mask": sum(1 << k - group for k in written)} if words > 1 else {})
            start = end + 1


def write_slave(bus, memory, rng, latency=0, seen=None):
    """Data is taken no sooner than `latency` cycles after its address."""

    async def serve(ctx):
        size, bursts, answers, cycle = len(bus.wstrb), [], 0, 0
        while True:
            cycle += 1
            ctx.set(bus.awready, rng.random() < 0.7)
            ctx.set(bus.wready, bool(bursts) and bursts[0][2] <= cycle and rng.random() < 0.7)
            ctx.set(bus.bvalid, answers > 0)
            answers -= answers > 0
            if ctx.get(bus.wvalid & bus.wready):
                address, left, _ = bursts[0]
                data, strobes = ctx.get(bus.wdata).to_bytes(size, "little"), ctx.get(bus.wstrb)
                for k in range(size):
                    if strobes >> k & 1:
                        memory[address + k] = data[k]
                assert ctx.get(bus.wlast) == (left == 0)
                bursts[:1] = [(address + size, left - 1, 0)] if left else []
                answers += left == 0
            if ctx.get(bus.awvalid & bus.awready):
                bursts.append((ctx.get(bus.awaddr), ctx.get(bus.awlen), cycle + latency))
            if seen is not None:
                seen.append(len(bursts))
            await ctx.tick()

    return serve


def write_all(dut, items, slave):
    async def bench(ctx):
        ctx.set(dut.limit, SIZE)
        await send(ctx, dut.write, items)
        await ctx.tick().until(~dut.writing)

    simulate(dut, bench, slave)


@pytest.mark.parametrize(("port_bytes", "words"), [(2, 1), (8, 1), (16, 2), (32, 4), (64, 4)])
def test_the_master_writes_the_masked_words_and_no_others(port_bytes, words):
    rng, dut = random.Random(port_bytes), AxiMaster(core(port_bytes, words))
    memory = bytearray(rng.randbytes(SIZE))
    expected = memory.copy()
    write_all(dut, list(runs_of_writes(rng, words, expected)), write_slave(dut.m_axi, memory, rng))
    assert memory == expected


def test_short_bursts_wait_for_a_slow_memory_together():
    dut, waiting = AxiMaster(core(8)), []
    items = [{"address": 64 * k, "word": k, "last": 1} for k in range(12)]
    write_all(dut, items, write_slave(dut.m_axi, bytearray(SIZE), random.Random(0), 100, waiting))
    assert max(waiting) == 12


@pytest.mark.parametrize(("port_bytes", "words"), [(2, 1), (8, 1), (16, 4), (32, 2), (64, 4)])
def test_the_word_reader_gives_the_groups_of_each_span(port_bytes, words):
    rng, size = random.Random(port_bytes), 4 * words
    dut, memory = WordReader(core(port_bytes), 32, 8, words), rng.randbytes(SIZE)
    spans = [{"address": 4 * rng.randrange(1024), "length": rng.randint(1, 20)} for _ in range(20)]

    async def ask(ctx):
        await send(ctx, dut.spans, spans)

    async def answer(ctx):
        request, response = dut.read.request, dut.read.response
        while True:
            ctx.set(request.ready, 1)
            *_, asked, burst = await ctx.tick().sample(request.valid, request.payload)
            if not asked:
                continue
            ctx.set(request.ready, 0)
            starts = range(burst.address, burst.address + burst.beats * port_bytes, port_bytes)
            beats = [int.from_bytes(memory[x : x + port_bytes], "little") for x in starts]
            await send(ctx, response, [{"beat": beat} for beat in beats])

    async def bench(ctx):
        for span in spans:
            start = span["address"] // size * size
            for address in range(start, start + span["length"] * size, size):
                ctx.set(dut.o.ready, 1)
                (item,) = await ctx.tick().sample(dut.o.payload).until(dut.o.valid)
                assert item.to_bytes(size, "little") == memory[address : address + size]
                ctx.set(dut.o.ready, 0)
                if rng.random() < 0.3:
                    await ctx.tick()

    simulate(dut, bench, ask, answer)
