"""The system around the core, through the real host code, a pseudo-terminal and the UART pins."""

import contextlib
import functools
import itertools
import os
import random

import pytest
from bad_line import BadLine
from stand_in import At, StandIn

from tercet.fpga.link import bus as bus_module
from tercet.fpga.link import transport
from tercet.fpga.link.bus import LinkBus
from tercet.fpga.link.memory_setup import Eye, centres, prepare_memory
from tercet.fpga.protocol import Adjust, LinkStatus, Operation, Register
from tercet.fpga.targets.board_files import board_names, find_board
from tercet.support.errors import InputError, TercetError

READ, WRITE, STALLING = 0, 1, 2


@pytest.fixture(scope="module")
def started():
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda name: stack.enter_context(BadLine(find_board(name), core=StandIn))
        )


@pytest.fixture
def name():
    return "ulx3s"


@pytest.fixture
def board(started, name):
    board = started(name)
    board.rate = 0
    return board


@pytest.fixture
def bus(board):
    bus = LinkBus(board.port)
    yield bus
    bus.close()


every_board = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "ulx3s" else pytest.mark.long) for x in board_names()]
)


def run(bus, mode, address, bursts, beats):
    bus.write_registers(At.ADDRESS, [address, bursts, beats, mode])
    bus.wait()
    return dict(zip(At, bus.read_registers(0, len(At)), strict=True))


def total_of(data, beat_bytes):
    total = 0
    for at in range(0, len(data), beat_bytes):
        beat = int.from_bytes(data[at : at + beat_bytes][-4:], "little")
        total = (total << 1 | total >> 31) + beat & 0xFFFFFFFF
    return total


@every_board
def test_memory_keeps_bytes_at_any_alignment(bus, name):
    assert bus.identity.name == name
    dice = random.Random(2)
    expected = bytearray(dice.randbytes(5000) + bytes([0xC0, 0xDB, 0xDC, 0xDD] * 8))
    base = bus.identity.memory_bytes - len(expected)
    bus.write_memory(base, expected)
    for _ in range(20):
        at, size = dice.randrange(4500), dice.randrange(300)
        expected[at : at + size] = dice.randbytes(size)
        bus.write_memory(base + at, expected[at : at + size])
        at = dice.randrange(4500)
        assert bus.read_memory(base + at, size) == expected[at : at + size]
    assert bus.read_memory(base, len(expected)) == expected


@every_board
@pytest.mark.parametrize("stalling", [0, STALLING])
def test_the_core_reads_and_writes_bursts(bus, name, stalling):
    size = find_board(name).config.port_bytes
    for first_beat, bursts, beats in [(0, 9, 1), (1, 7, 3), (3, 5, 16), (0, 1, 256)]:
        address, length = 0x4000 + first_beat * size, bursts * beats * size
        data = random.Random(beats).randbytes(length + size)
        bus.write_memory(address, data)
        result = run(bus, READ | stalling, address, bursts, beats)
        assert (result[At.TOTAL], result[At.ERRORS]) == (total_of(data[:length], size), 0)
        run(bus, WRITE | stalling, address, bursts, beats)
        numbers = b"".join(n.to_bytes(size, "little") for n in range(bursts * beats))
        assert bus.read_memory(address, len(data)) == numbers + data[length:]


@every_board
def test_sustained_rate_reaches_the_presets(bus, name):
    config = find_board(name).config
    bursts = (1 << 18) // (config.burst_beats * config.port_bytes)
    rate = (1 << 18) / run(bus, READ, 0, bursts, config.burst_beats)[At.CYCLES]
    latency = min(run(bus, READ, 0, 1, 1)[At.CYCLES] for _ in range(5))
    print(f"\n{name}: {rate:.3f} bytes a cycle; {latency} cycles to read from an open row")
    assert config.memory_rate <= rate <= config.port_bytes


def test_the_host_shares_the_memory_with_a_running_core(bus):
    data = random.Random(3).randbytes(1024)
    bus.write_memory(0x8000, data)
    bus.write_registers(At.ADDRESS, [0x10000, 4000, 16, WRITE])
    assert bus.read_memory(0x8000, len(data)) == data
    bus.wait()
    assert bus.read_memory(0x10000 + 2 * 63999, 2) == (63999).to_bytes(2, "little")


def test_bursts_beyond_the_memory_fail_and_do_not_wrap(bus):
    bus.write_memory(0, b"safe")
    for mode in (READ, WRITE):
        assert run(bus, mode, bus.identity.memory_bytes, 2, 4)[At.ERRORS] == 2
    assert bus.read_memory(0, 4) == b"safe"
    with pytest.raises(InputError, match="ulx3s has 32 MiB"):
        bus.write_memory(bus.identity.memory_bytes - 1, b"ab")


def test_only_changed_blocks_are_uploaded_again(bus, board):
    image = bytearray(random.Random(4).randbytes(36_000))
    bus.write_memory(0, image)
    bus.close()
    again = LinkBus(board.port)
    again.write_memory(0, image)
    assert again.uploaded_bytes == 0
    image[-1] ^= 1
    again.write_memory(0, image)
    assert again.uploaded_bytes == 36_000 - 32_768
    again.close()


def test_a_bad_line_changes_no_data_and_starts_nothing_twice(bus, board):
    board.rate = 0.0002
    data = random.Random(5).randbytes(8000)
    bus.write_memory(0, data)
    assert bus.read_memory(0, len(data)) == data
    board.rate = 0.004
    starts = bus.read_registers(At.STARTS, 1)[0]
    for count in range(1, 31):
        result = run(bus, READ, 0, count, 4)
        assert result[At.STARTS] == starts + count
        assert result[At.TOTAL] == total_of(data[: 8 * count], 2)
    assert bus.transport.repeats > 10


def test_a_hopeless_line_is_an_error(bus, board, monkeypatch):
    monkeypatch.setattr(transport, "_MOST_SENDS", 5)
    board.rate = 0.01
    with pytest.raises(TercetError, match="loses too many bytes"):
        bus.write_memory(0, random.Random(6).randbytes(3000))


@pytest.mark.long
@pytest.mark.parametrize("name", ["ecpix5"])
def test_a_reset_during_upload_is_an_error_and_the_next_run_recovers(bus, board, capsys):
    data = random.Random(7).randbytes(18_000)
    board.reset_after = 5000
    with pytest.raises(TercetError, match="was reset"):
        bus.write_memory(0, data)
    bus.close()
    capsys.readouterr()
    again = LinkBus(board.port)
    levelling = capsys.readouterr().err
    assert "lane 0: bitslip 1, delay 3" in levelling
    assert "lane 1: bitslip 2, delay 4" in levelling
    again.write_memory(0, data)
    assert again.read_memory(17_000, 1000) == data[17_000:]
    again.close()


@pytest.mark.long
@pytest.mark.parametrize("name", ["ecpix5"])
def test_memory_that_goes_bad_fails_verification_and_is_levelled_again(bus, board):
    bus.write_registers(Register.LANE_SELECT, [1, Adjust.NEXT_BITSLIP])
    bus.write_registers(Register.LANE_SELECT, [0])
    with pytest.raises(TercetError, match="did not keep"):
        bus.write_memory(0, bytes(3000))
    bus.close()
    with contextlib.closing(LinkBus(board.port)) as again:
        again.write_memory(0, bytes(3000))


def test_levelling_takes_the_middle_of_the_widest_eye():
    working = {(0, 1), (0, 2), (2, 0), (2, 3), (2, 4), (2, 5), (3, 6)}
    assert centres(working) == [(2, 4), (0, 1), (2, 0), (3, 6)]
    assert centres(set()) == []


class Dram:
    """One lane of `size` bytes, whose addresses wrap. `reads_right(delay, data)` is its eye."""

    def __init__(self, size, reads_right=lambda delay, data: True):
        self.bytes, self.reads_right, self.delay = bytearray(size), reads_right, 0

    def read_memory(self, address, size):
        data = bytes(self.bytes[address % len(self.bytes) :][:size])
        return data if self.reads_right(self.delay, data) else bytes(x ^ 1 for x in data)

    def write_memory(self, address, data):
        address %= len(self.bytes)
        self.bytes[address : address + len(data)] = data

    def read_registers(self, offset, count):
        return [1]

    def write_registers(self, offset, values):
        change = values[1] if len(values) > 1 else 0
        self.delay = 0 if change & Adjust.RESET_DELAY else self.delay
        self.delay = (self.delay + bool(change & Adjust.NEXT_DELAY)) % 16


def test_levelling_passes_over_a_wider_window_that_holds_for_only_some_data():
    first = []

    def reads_right(delay, data):
        first.append(data)
        return delay in (12, 13, 14) or (delay < 8 and data[:128] == first[0][:128])

    prepare_memory(dram := Dram(1 << 20, reads_right), 1 << 20, Eye(1, 16, 1))
    assert dram.delay == 13


def test_levelling_scans_again_after_a_bad_start():
    reads = itertools.count()
    dram = Dram(1 << 20, lambda delay, data: next(reads) > 17 and delay == 5)
    prepare_memory(dram, 1 << 20, Eye(1, 16, 1))
    assert dram.delay == 5
    with pytest.raises(TercetError, match="no setting that works for byte lane 0"):
        prepare_memory(Dram(1 << 20, lambda delay, data: False), 1 << 20, Eye(1, 16, 1))


@pytest.mark.parametrize("mib", [1, 4, 16])
def test_a_smaller_memory_than_declared_is_measured(mib):
    assert prepare_memory(Dram(mib << 20), 16 << 20, Eye(0, 0, 0)) == mib << 20


class Chip:
    """A memory of 16-bit words that takes lane k's mask from `mask_of[k]`; None never masks."""

    def __init__(self, mask_of):
        self.bytes, self.mask_of = bytearray(4096), mask_of

    def read_memory(self, address, size):
        return bytes(self.bytes[address : address + size])

    def write_memory(self, address, data):
        wanted = range(address, address + len(data))
        for at in range(address & ~1, wanted.stop + 1 & ~1):
            mask = self.mask_of[at % 2]
            if mask is None or at & ~1 | mask in wanted:
                self.bytes[at] = data[at - address] if at in wanted else ~self.bytes[at] & 0xFF


def test_the_memory_test_names_faulty_masks_apart():
    prepare_memory(Chip([0, 1]), 4096, Eye(0, 0, 0))
    for mask_of in ([1, 0], [None, 1], [0, None]):
        with pytest.raises(TercetError, match=r"keeps whole words.*mask pins"):
            prepare_memory(Chip(mask_of), 4096, Eye(0, 0, 0))


def test_a_wait_is_one_request_and_a_ping_ends_it(bus, monkeypatch):
    sent, send = [], bus.transport._line.send
    monkeypatch.setattr(bus.transport._line, "send", lambda x: sent.append(x[16]) or send(x))
    monkeypatch.setattr(transport, "HEARTBEAT_SECONDS", 9.0)
    bus.write_registers(At.ADDRESS, [0, 500, 16, READ])
    bus.wait()
    assert [x for x in sent if x != Operation.PING] == [Operation.WRITE_REGISTERS, Operation.WAIT]
    bus.write_registers(At.ADDRESS, [0, 3000, 16, READ])
    waiting = bus.transport.submit(Operation.WAIT, Register.INTERRUPT, 1)
    assert bus.read_registers(Register.INTERRUPT, 1) == [0]
    assert waiting.answer == bytes(4)
    monkeypatch.setattr(transport, "HEARTBEAT_SECONDS", 0.001)
    bus.wait()
    assert bus.read_registers(Register.INTERRUPT, 1) == [1]


def test_after_a_reset_and_another_run_no_sequence_number_passes_for_the_old_host(board):
    """Each of the old host's writes would be a repeat, the next, or early, to the other's count."""
    old = LinkBus(board.port)
    link, line = old.transport._connection, old.transport._line
    old.transport.flush()
    old.transport._release.detach()
    line.close()
    board.reset()
    with contextlib.closing(LinkBus(board.port)) as other:
        other.write_memory(0, b"theirs")
        other.transport.flush()
        link._line = other.transport._line
        for sequence in range(256):
            link.send(Operation.WRITE_MEMORY, sequence, 0, 6, b"stale!")
        echo = link.send(Operation.PING)
        while not (answers := link.receive(1)):
            pass
        assert [answer[:2] for answer in answers] == [(echo, LinkStatus.TAKEN)]
        assert other.read_memory(0, 6) == b"theirs"


def test_damaged_frames_are_counted(bus, board):
    before = bus.line_errors()
    bus.transport._line._serial.write(b"noise")
    assert bus.line_errors() == before | {"dropped_frames": before["dropped_frames"] + 1}


def test_a_request_cut_short_is_refused(bus):
    with pytest.raises(TercetError, match="refused"):
        bus.transport.complete(bus.transport.submit(Operation.WRITE_MEMORY, 0, 100, b"short"))


def test_a_wrong_bitstream_is_named(board, monkeypatch):
    monkeypatch.setattr(bus_module, "VERSION", 99)
    with pytest.raises(TercetError, match="not from this version"):
        LinkBus(board.port)


def test_a_port_in_use_is_named(bus, board):
    with pytest.raises(InputError, match="close the other program"):
        LinkBus(board.port)


def test_a_missing_or_silent_port_is_named(tmp_path):
    (tmp_path / "file").touch()
    for port in ("nothing", "file"):
        with pytest.raises(InputError, match="--port"):
            LinkBus(str(tmp_path / port))
    ends = os.openpty()
    with pytest.raises(TercetError, match="no Tercet board answers"):
        LinkBus(os.ttyname(ends[1]))
    for end in ends:
        os.close(end)
