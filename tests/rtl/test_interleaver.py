"""One wide AXI port over four narrow ones: the same bytes, in order, at full speed."""

import gc
import random
from collections import deque

import pytest
from amaranth.sim import Simulator

from tercet.rtl.bus.interleaver import Interleaver
from tercet.rtl.four_ports import FourPortCore
from tercet.spec.presets import PRESETS
from tercet.support.errors import InputError

WIDE, NARROW = 64, 16
LATENCY = PRESETS["kv260"].memory_latency
BAD_ADDRESS = 0x2010  # one narrow beat, in the middle of a wide one
SLAVE_ERROR = 2


async def when(ctx, condition, *signals):
    """As `until`, which complains when the simulation ends while it waits."""
    while True:
        _, _, met, *values = await ctx.tick().sample(condition, *signals)
        if met:
            return values


class Rig:
    """Four slaves on one memory. Each channel idles in `stalls` of the cycles."""

    def __init__(self, stalls: float) -> None:
        self.dut, self.random = Interleaver(WIDE), random.Random(1)
        self.memory = bytearray(self.random.randbytes(1 << 16))
        self.go = lambda: self.random.random() >= stalls

    def run(self, *masters):
        simulator = Simulator(self.dut)
        simulator.add_clock(1e-6)
        for port in self.dut.narrow:
            simulator.add_testbench(self._reader(port), background=True)
            simulator.add_testbench(self._writer(port), background=True)
        simulator.add_testbench(self._watchdog, background=True)
        for master in masters:
            simulator.add_testbench(master)
        simulator.run()

    async def send(self, ctx, channel, **fields):
        bus = self.dut.wide
        for name, value in fields.items():
            ctx.set(getattr(bus, channel + name), value)
        ctx.set(getattr(bus, channel + "valid"), 1)
        await ctx.tick().until(getattr(bus, channel + "ready"))
        ctx.set(getattr(bus, channel + "valid"), 0)

    def read(self, bursts):
        """Every beat's (cycle, bytes, response, last)."""
        beats, bus = [], self.dut.wide

        async def ask(ctx):
            for address, length in bursts:
                await self.send(ctx, "ar", addr=address, len=length - 1)

        async def take(ctx):
            cycle = 0
            while len(beats) < sum(length for _, length in bursts):
                ctx.set(bus.rready, ready := self.go())
                if ready and ctx.get(bus.rvalid):
                    word = ctx.get(bus.rdata).to_bytes(WIDE, "little")
                    beats.append((cycle, word, ctx.get(bus.rresp), ctx.get(bus.rlast)))
                await ctx.tick()
                cycle += 1

        self.run(ask, take)
        return beats

    def _reader(self, port):
        async def serve(ctx):
            beats, cycle = deque(), 0
            while True:
                ctx.set(port.arready, ready := self.go())
                if ready and ctx.get(port.arvalid):
                    address, extra = ctx.get(port.araddr), ctx.get(port.arlen)
                    assert extra < 16 and 1 << ctx.get(port.arsize) == NARROW
                    due = cycle + LATENCY
                    beats.extend((due, address + NARROW * k, k == extra) for k in range(extra + 1))
                ctx.set(port.rvalid, valid := bool(beats) and beats[0][0] <= cycle and self.go())
                if valid:
                    _, address, last = beats.popleft()
                    assert ctx.get(port.rready)
                    word = self.memory[address : address + NARROW]
                    ctx.set(port.rdata, int.from_bytes(word, "little"))
                    ctx.set(port.rresp, SLAVE_ERROR * (address == BAD_ADDRESS))
                    ctx.set(port.rlast, last)
                await ctx.tick()
                cycle += 1

        return serve

    def _writer(self, port):
        async def serve(ctx):
            await self._take_writes(ctx, port)

        return serve

    async def _take_writes(self, ctx, port):
        while True:
            ctx.set(port.awready, 1)
            address, extra = await when(ctx, port.awvalid, port.awaddr, port.awlen)
            ctx.set(port.awready, 0)
            for beat in range(extra + 1):
                while not self.go():
                    await ctx.tick()
                ctx.set(port.wready, 1)
                word, strobe, last = await when(
                    ctx, port.wvalid, port.wdata, port.wstrb, port.wlast
                )
                ctx.set(port.wready, 0)
                assert last == (beat == extra)
                for k in (k for k in range(NARROW) if strobe >> k & 1):
                    self.memory[address + NARROW * beat + k] = word >> 8 * k & 255
            ctx.set(port.bvalid, 1)
            await when(ctx, port.bready)
            ctx.set(port.bvalid, 0)

    async def _watchdog(self, ctx):
        for _ in range(10_000):
            await ctx.tick()
        raise AssertionError("the interleaver hangs")


def test_reads_come_back_whole_and_in_order_under_stalls():
    rig = Rig(stalls=0.6)
    bursts = [(0x400 * n, rig.random.choice([1, 3, 4, 5, 16, 16, 16])) for n in range(40)]
    expected = [
        (rig.memory[at : at + WIDE], SLAVE_ERROR * (at <= BAD_ADDRESS < at + WIDE), k == length - 1)
        for address, length in bursts
        for k, at in enumerate(range(address, address + length * WIDE, WIDE))
    ]
    assert [beat[1:] for beat in rig.read(bursts)] == expected


def test_four_ports_give_a_wide_beat_every_cycle():
    cycles = [beat[0] for beat in Rig(stalls=0).read([(0x400 * n, 16) for n in range(24)])]
    assert cycles[0] <= LATENCY + 12
    assert cycles[-1] - cycles[0] <= len(cycles) + 16


def test_writes_land_under_their_strobes():
    rig = Rig(stalls=0.3)
    expected = bytearray(rig.memory)

    async def write(ctx):
        ctx.set(rig.dut.wide.bready, 1)
        for address, length in ((0x40, 1), (0x400, 16), (0x440, 2), (0x800, 3), (0xFC0, 1)):
            await rig.send(ctx, "aw", addr=address, len=length - 1)
            for beat in range(length):
                word, strobe = rig.random.randbytes(WIDE), rig.random.getrandbits(WIDE)
                for k in (k for k in range(WIDE) if strobe >> k & 1):
                    expected[address + WIDE * beat + k] = word[k]
                fields = {"data": int.from_bytes(word, "little"), "strb": strobe}
                await rig.send(ctx, "w", **fields, last=beat == length - 1)
            await ctx.tick().until(rig.dut.wide.bvalid)

    rig.run(write)
    assert rig.memory == expected


def test_four_ports_write_a_wide_beat_every_other_cycle():
    rig, answers = Rig(stalls=0), []

    async def write(ctx):
        for burst in range(16):
            await rig.send(ctx, "aw", addr=0x400 * burst, len=15)
            for beat in range(16):
                await rig.send(ctx, "w", data=burst, strb=2**WIDE - 1, last=beat == 15)

    async def listen(ctx):
        ctx.set(rig.dut.wide.bready, 1)
        while sum(answers) < 16:
            answers.append(ctx.get(rig.dut.wide.bvalid))
            await ctx.tick()

    rig.run(write, listen)
    assert rig.memory[: 16 * 0x400 : WIDE] == bytes(n // 16 for n in range(256))
    assert len(answers) <= 16 * (2 * 16 + 4) + 50


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_a_narrow_core_is_refused():
    with pytest.raises(InputError, match="too narrow"):
        FourPortCore(PRESETS["ecpix5"])
    gc.collect()  # while the warning about the unbuilt core is still filtered
