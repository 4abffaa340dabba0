"""The host's framing and the gateware's, each against the other, on bytes chosen to be awkward."""

import zlib

from amaranth.sim import Simulator
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.fpga.gateware.framing import Deframer, Framer
from tercet.fpga.link.serial_line import decode_frame, encode_frame
from tercet.fpga.protocol import END, ESCAPE, ESCAPED

BYTES = st.sampled_from([END, ESCAPE, *ESCAPED.values()]) | st.integers(0, 255)
BODIES = st.lists(BYTES, min_size=1, max_size=12).map(bytes)
NOISE = st.lists(BYTES, max_size=6).map(bytes)
# Each frame follows some noise, and may have one bit flipped.
TRAFFIC = st.lists(st.tuples(NOISE, BODIES, st.none() | st.integers(0, 255)), max_size=4)
SIMULATED = settings(max_examples=settings().max_examples // 8)


def line_and_survivors(traffic):
    line = b""
    for noise, body, flip in traffic:
        frame = bytearray(encode_frame(body))
        if flip is not None:
            frame[1 + flip // 8 % (len(frame) - 2)] ^= 1 << flip % 8
        line += noise + frame
    return line, [body for _, body, flip in traffic if flip is None]


def received_by_host(line):
    return [body for frame in line.split(bytes([END])) if (body := decode_frame(frame))]


def exchange(component, items, gap):
    """Offer an item, then idle for `gap` cycles. Returns all that comes out."""
    taken = []

    async def source(context):
        for item in items:
            context.set(component.i.payload, item)
            context.set(component.i.valid, 1)
            await context.tick().until(component.i.ready)
            context.set(component.i.valid, 0)
            await context.tick().repeat(gap)
        await context.tick().repeat(100)

    async def sink(context):
        context.set(component.o.ready, 1)
        async for _, _, valid, item in context.tick().sample(
            component.o.valid, component.o.payload
        ):
            if valid:
                taken.append(item)

    simulator = Simulator(component)
    simulator.add_clock(1e-6)
    simulator.add_testbench(source)
    simulator.add_testbench(sink, background=True)
    simulator.run()
    return taken


@given(TRAFFIC)
def test_the_host_takes_every_whole_frame_and_no_other(traffic):
    line, whole = line_and_survivors(traffic)
    assert received_by_host(line) == whole


@SIMULATED
@given(TRAFFIC)
def test_the_board_takes_every_whole_frame_and_no_other(traffic):
    line, whole = line_and_survivors(traffic)
    frames = [b""]
    for item in exchange(Deframer(), line, gap=4):
        if item.end:
            frames.append(b"")
        else:
            frames[-1] += bytes([item.byte])
    # Four zeros are the CRC of nothing, which the bridge drops as too short.
    assert [frame for frame in frames if len(frame) > 4] == [
        body + zlib.crc32(body).to_bytes(4, "little") for body in whole
    ]


@SIMULATED
@given(st.lists(BODIES, max_size=3))
def test_the_host_reads_what_the_board_sends(bodies):
    items = [item for body in bodies for item in [*({"byte": x} for x in body), {"end": 1}]]
    assert received_by_host(bytes(exchange(Framer(), items, gap=1))) == bodies
