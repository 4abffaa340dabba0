"""Parts of the system alone, for what cannot be seen from the host."""

import struct

import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.sim import Simulator

from tercet.fpga.gateware.byte_access import ByteAccess
from tercet.fpga.gateware.datagrams import Unpacker
from tercet.fpga.gateware.dram_chip import MemoryShape
from tercet.fpga.gateware.dram_port import DramPort
from tercet.fpga.gateware.registers import BoardRegisters, RegisterArbiter
from tercet.fpga.gateware.uart import Uart
from tercet.fpga.protocol import MAGIC, Register

MEMORY = MemoryShape(bytes=1 << 20, word_bytes=16, lanes=0, delays=0, bitslips=0)


def simulate(design, *benches, background=()):
    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    for bench in benches:
        simulator.add_testbench(bench)
    for bench in background:
        simulator.add_testbench(bench, background=True)
    simulator.run()


async def read(context, bus, address):
    context.set(bus.address, address)
    context.set(bus.valid, 1)
    (value,) = await context.tick().sample(bus.read_data).until(bus.done)
    context.set(bus.valid, 0)
    return value


def test_an_upload_masks_only_its_two_ends():
    m, masks = Module(), []
    m.submodules.access = access = ByteAccess(8, MEMORY.word_bytes)
    m.submodules.port = port = DramPort(1, 8, MEMORY)
    wiring.connect(m, access.memory, port.masters[0])

    async def host(context):
        for signal, value in [(access.address, 13), (access.count, 40), (access.i.valid, 1)]:
            context.set(signal, value)
        context.set(access.start_writing, 1)
        await context.tick()
        context.set(access.start_writing, 0)
        await context.tick().until(~access.busy)
        await context.tick().repeat(10)

    async def controller(context):
        native = port.native
        context.set(native.ready, 1)
        signals = native.valid, native.write_taken, native.write_strobe
        async for _, _, asked, taken, mask in context.tick().sample(*signals):
            context.set(native.write_taken, asked)
            masks.extend([mask] * taken)

    simulate(m, host, background=[controller])
    assert masks == [0xE000, 0xFFFF, 0xFFFF, 0x001F]


def test_a_byte_without_its_stop_bit_is_dropped_and_counted():
    m, received = Module(), []
    m.submodules.uart = uart = Uart(8)
    m.submodules.registers = registers = BoardRegisters("board", MEMORY, 50)
    m.d.comb += registers.framing_error.eq(uart.framing_error)

    async def host(context):
        for byte, stop in [(1, 1), (2, 0), (3, 1), (4, 0)]:
            for bit in [0, *(byte >> k & 1 for k in range(8)), stop, *[1] * 12]:
                context.set(uart.rx, bit)
                await context.tick().repeat(8)
        assert await read(context, registers.bus, Register.FRAMING_ERRORS) == 2

    async def sink(context):
        async for _, _, valid, byte in context.tick().sample(uart.o.valid, uart.o.payload):
            received.extend([byte] * valid)

    simulate(m, host, background=[sink])
    assert received == [1, 3]


def test_two_masters_each_get_their_own_answers():
    m = Module()
    m.submodules.arbiter = arbiter = RegisterArbiter()
    m.submodules.registers = registers = BoardRegisters("board", MEMORY, 50)
    wiring.connect(m, arbiter.o, registers.bus)

    def master(bus, address, value):
        async def bench(context):
            for pause in range(12):
                assert await read(context, bus, address) == value
                for _ in range(pause % 3):
                    await context.tick()

        return bench

    first, second = arbiter.masters
    simulate(m, master(first, Register.MAGIC, MAGIC), master(second, Register.CLOCK_KHZ, 50_000))


@pytest.mark.parametrize("pause", [0, 1, 60])
def test_the_peer_is_the_sender_until_the_next_request_is_taken(pause):
    inbox, taken = Unpacker(), []
    requests = {port: bytes(range(port, port + 32)) for port in (7, 8, 9)}

    async def send(context):
        context.set(inbox.i.valid, 1)
        for port, request in requests.items():
            words = [0, port, *struct.unpack("<8I", request), 0]
            for count, word in enumerate(words, 1):
                context.set(inbox.i.payload, {"word": word, "end": count == len(words)})
                await context.tick().until(inbox.i.ready)
        context.set(inbox.i.valid, 0)

    async def take(context):
        while sum(end for _, end, _ in taken) < len(requests):
            context.set(inbox.o.ready, 1)
            (item,) = await context.tick().sample(inbox.o.payload).until(inbox.o.valid)
            context.set(inbox.o.ready, 0)
            for _ in range(pause):
                await context.tick()
            taken.append((item.byte, item.end, context.get(inbox.peer.udp_port)))

    simulate(inbox, send, take)
    for port, request in requests.items():
        *body, (_, end) = [(byte, end) for byte, end, peer in taken if peer == port]
        assert bytes(byte for byte, _ in body).startswith(request)
        assert end
