"""The xdma: driver and `selftest`, on the virtual card with a small wide core."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiled import compiled
from wide import FLAGS, WIDE

from tercet.checks.memory_probes import run_program, weight_stream
from tercet.compiler.draft_head.weights import DraftHead
from tercet.fpga.kits.virtual_card import VirtualCard
from tercet.fpga.link import xdma_files as files
from tercet.fpga.link.device import open_device
from tercet.host import load, load_config
from tercet.model.checkpoint import open_checkpoint
from tercet.spec import registers as at
from tercet.spec.channels import channel_size
from tercet.spec.passes import Node, Pass
from tercet.support.errors import TercetError

# The demo model continues it with a repeat, which a lookup can guess.
PROMPT = "my lord, my"
CHANNEL = channel_size(WIDE)


@pytest.fixture
def card():
    with VirtualCard(WIDE) as virtual:
        yield virtual


@pytest.fixture
def device(card):
    with closing(open_device(WIDE, card.port)) as opened:
        yield opened


def calls_to(card):
    """The list that its transfers will be added to."""
    calls, transfer = [], card._transfer
    card._transfer = lambda call, data: calls.append(call) or transfer(call, data)
    return calls


def start_a_pass(device):
    program = weight_stream(WIDE, 100)
    device.upload(0, np.frombuffer(b"".join(x.encode() for x in program), np.uint8))
    nodes, end = (Node(token=0, root=True),), range(WIDE.memory_bytes, WIDE.memory_bytes)
    device.start(Pass(base=0, program=0, instructions=len(program), nodes=nodes, writable=end))


def random_bytes(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8)


@pytest.mark.long
@pytest.mark.parametrize("uneven", [False, True])
def test_generation_with_drafts_equals_golden(card, uneven):
    if uneven:
        card.harness.slow_down([1, 0.4, 0.8, 0.6])
        card.harness.stall_randomly(0.2, seed=1)
    wanted = load(backend="golden", config=WIDE, draft="none").generate(PROMPT, max_new=4)
    with load(backend="board", port=card.port, draft="lookup") as runner:
        result = runner.generate(PROMPT, max_new=4)
    assert result.tokens == wanted.tokens and result.passes < 3


@pytest.mark.long
def test_generation_of_a_hybrid_with_a_draft_head_and_a_penalty_equals_golden(card):
    weights = open_checkpoint("hybrid-demo")
    image = DraftHead.random(weights.architecture).added_to(compiled(weights, WIDE))
    card.harness.slow_down([0.5, 1, 1, 0.7])

    def generated(**where):
        with load(image, draft="head", **where) as runner:
            runner.factory.levels = lambda model, guesses: model.image.levels
            result = runner.generate([7, 9], max_new=3, repetition_penalty=1.5)
            return result.tokens, runner.logits([5]).tolist()

    assert generated(backend="board", port=card.port) == generated(backend="golden")


@pytest.mark.long
@pytest.mark.parametrize(("name", "careless"), [("ypcb", False), ("fk33", True)])
def test_the_command_serves_another_process_and_fails_after_a_broken_rule(
    name, careless, tercet, tmp_path
):
    command = [sys.executable, "-m", "tercet.cli", "virtual-board", name, *FLAGS, "--json"]
    command.append("--channel-rates=1,0.5")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = json.loads(server.stdout.readline())["port"]
            flags = "--tokens=7", "--max-new=2", "--draft=recycle"
            _, result = tercet("run", "--backend=board", f"--port={port}", *flags)
            _, report = tercet("selftest", f"--port={port}", "-o", tmp_path)
            if careless:
                with closing(open_device(WIDE, port)) as device, pytest.raises(TercetError):
                    device.bus.write(4, random_bytes(4))
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.wait() == careless
    assert result["tokens"] == tercet("run", "--backend=golden", *FLAGS, *flags)[1]["tokens"]
    assert result["basis"] == "simulated" and report["measured"]["slow_channels"] == [1, 3]
    assert not Path(port.removeprefix("xdma:")).parent.exists()


@pytest.mark.parametrize(("name", "rates"), [("kv260", "1"), ("ypcb", "1,1,1")])
def test_the_command_refuses_more_rates_than_channels(tercet, name, rates):
    status, result = tercet("virtual-board", name, f"--channel-rates={rates}")
    assert status == 2 and "--channel-rates needs" in str(result)


def test_any_bytes_arrive_where_the_core_sees_them(card, device):
    random, wanted = np.random.default_rng(1), np.zeros(4096, np.uint8)
    for seed in range(200):
        size = int(random.choice([0, 1, 4, 63, 200, 255, 256, 1000]))
        address = int(random.integers(len(wanted) - size))
        wanted[address : address + size] = data = random_bytes(size, seed) * (seed % 5 > 0)
        device.upload(address, data)
        assert np.array_equal(device.read(address, size), data)
    assert card.harness.read_memory(0, len(wanted)) == wanted.tobytes()


def test_a_small_upload_moves_one_word_each_way(card, device):
    calls = calls_to(card)
    device.upload(1004, random_bytes(4))
    assert [(x.writes, x.size) for x in calls] == [(False, 64), (True, 64)]


def test_writes_are_short_only_while_the_core_runs(card, device):
    data = random_bytes(1 << 16)
    start_a_pass(device)
    calls = calls_to(card)
    device.upload(1 << 20, data)
    assert [x.size for x in calls] == [4096] * 16
    assert card.harness.read_memory(1 << 20, len(data)) == data.tobytes()
    device.bus.write_registers(at.CONTROL, [at.Control.ABORT])
    device.bus.wait()
    device.upload(1 << 20, data)
    assert [x.size for x in calls[16:]] == [1 << 14] * 4


def test_threads_take_turns(device):
    def echo(seed):
        device.upload(seed << 16, data := random_bytes(1 << 16, seed))
        return np.array_equal(device.read(seed << 16, len(data)), data)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(echo, range(32)))


def test_memory_is_cleared_after_a_load_or_a_reboot_and_not_otherwise(card):
    calls = calls_to(card)

    def cleared(then=lambda device: run_program(device, [])):
        calls.clear()
        with closing(open_device(WIDE, card.port)) as device:
            written = sum(x.size for x in calls)
            then(device)
        return written / WIDE.memory_bytes

    assert (cleared(), cleared(start_a_pass), cleared()) == (1, 0, 0)
    card.reboot()
    assert cleared(start_a_pass) == 1
    card.reboot()
    assert (cleared(), cleared()) == (1, 0)
    card.harness.write_registers(at.WINDOW, [0])  # as if another program had run the last pass
    assert cleared() == 1


def test_one_program_at_a_time(card, device):
    with pytest.raises(TercetError, match="another program"):
        open_device(WIDE, card.port)


def test_a_card_that_stops_is_named():
    with VirtualCard(WIDE) as card:
        device = open_device(WIDE, card.port)
    with closing(device), pytest.raises(TercetError, match="start the virtual card again"):
        device.check()


def prefix_of(card):
    return Path(card.port.removeprefix("xdma:")).with_name("xdma0")


def access(card, name, offset, size, value=None, place=2048):
    """One call on a device file, as a careless driver might make it. A `value` is written."""
    pages = np.zeros(size + 4096, np.uint8)
    buffer = pages[(offset + place - pages.ctypes.data) % 4096 :][:size]
    buffer[0] = value or 0
    with closing(files.open_file(prefix_of(card), name)) as file:
        (file.read if value is None else file.write)(offset, buffer)


@contextmanager
def stopping(cause):
    """A card that must refuse the last access, every later one, and to end quietly."""
    with pytest.raises(TercetError, match=cause), VirtualCard(WIDE) as card:
        try:
            yield card
        except TercetError as error:
            assert cause in str(error)
        else:
            pytest.fail("the card took the access")
        with pytest.raises(TercetError, match=cause):
            access(card, files.USER, at.IDENTITY, 4)


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("parts of 64-byte words", (files.TO_CARD, 32, 64, 1)),
        ("parts of 64-byte words", (files.TO_CARD, 64, 60, 1)),
        ("parts of 64-byte words", (files.TO_CARD, 60, 4, 1)),
        ("outside the memory", (files.TO_CARD, WIDE.memory_bytes - 64, 128, 1)),
        ("outside the memory", (files.FROM_CARD, WIDE.memory_bytes, 64)),
        ("badly placed", (files.TO_CARD, 0, 64, 1, 16)),
        ("the other way", (files.TO_CARD, 0, 64)),
        ("reading memory that was never written", (files.FROM_CARD, 0, 192)),
        ("the core may read memory that was never", (files.USER, at.CONTROL, 4, 1)),
        ("single 32-bit", (files.USER, at.OUTCOME, 8)),
        ("single 32-bit", (files.USER, at.REQUEST + 2, 4, 1)),
        ("no register there", (files.USER, 0x10404, 4)),
    ],
)
def test_an_access_that_breaks_a_rule_stops_the_card(cause, arguments):
    with stopping(cause) as card:
        for offset in (0, 128):
            access(card, files.TO_CARD, offset, 64, 1)
            access(card, files.FROM_CARD, offset, 64)
        access(card, *arguments)


def test_a_long_write_while_the_core_runs_stops_the_card():
    with stopping("4,160 bytes at 0x10000 of h2c_0: over 4 KiB") as card:
        with closing(open_device(WIDE, card.port)) as device:
            start_a_pass(device)
        access(card, files.TO_CARD, 1 << 16, 4096, 1)
        access(card, files.TO_CARD, 1 << 16, 4160, 1)


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [("overlap", (files.FROM_CARD, 0, 64)), ("under way", (files.USER, at.CONTROL, 4, 1))],
)
def test_an_access_during_a_long_write_stops_the_card(cause, arguments):
    with stopping(cause) as card, socket.socket(socket.AF_UNIX) as writer:
        open_device(WIDE, card.port).close()
        writer.connect(str(files.socket_of(files.file_of(prefix_of(card), files.TO_CARD))))
        writer.sendall(files.CALL.pack(True, True, 0, 8192, 2048))
        while not card._transfers:
            time.sleep(0.01)
        access(card, *arguments)


@pytest.fixture
def selftest(tercet, tmp_path):
    return lambda card: tercet("selftest", "--port", card.port, "-o", tmp_path)


@pytest.mark.parametrize("factors", [(1, 1, 1, 1), (1, 1, 0.5, 1), (0.8, 1, 1, 0.3)])
def test_selftest_measures_each_channel(card, selftest, factors):
    card.harness.slow_down(factors)
    status, result = selftest(card)
    assert status == 0, result
    measured, slowest = result["measured"], WIDE.memory_rate * min(factors)
    each = [WIDE.memory_rate / WIDE.channels * factor for factor in factors]
    assert measured["channel_rates"] == pytest.approx(each, rel=0.03)
    assert measured["slow_channels"] == [n for n, factor in enumerate(factors) if factor < 1]
    assert ("wait for channel" in result["checks"][-1]["detail"]) == (min(factors) < 1)
    assert measured["stream_rate"] == pytest.approx(slowest, rel=0.05)
    written = load_config(result["config"])
    assert written == replace(WIDE, memory_rate=written.memory_rate)
    assert written.memory_rate == pytest.approx(slowest, rel=0.03)


def test_selftest_names_a_channel_with_a_stuck_bit(card, selftest):
    store = card.store
    card.store = lambda address, data: store(address, data | (address // CHANNEL == 2))
    status, result = selftest(card)
    assert status == 1 and result["checks"][-1]["detail"].startswith("channel 2 did not keep")


def test_selftest_names_channels_that_the_host_and_the_core_see_differently(card, selftest):
    def swapped(address):
        """The upper halves of the last two, so that the core still finds its program."""
        channel, offset = divmod(address, CHANNEL)
        return (channel ^ (channel >= 2 and offset >= CHANNEL // 2)) * CHANNEL + offset

    load, store = card.load, card.store
    card.load = lambda address, size: load(swapped(address), size)
    card.store = lambda address, data: store(swapped(address), data)
    status, result = selftest(card)
    assert status == 1 and "within channels 2, 3." in result["checks"][-1]["detail"]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_selftest_reaches_all_of_8_gib_without_holding_them(selftest):
    before = resident_bytes()
    with VirtualCard(replace(WIDE, memory_bytes=8 << 30)) as card:
        status, result = selftest(card)
        assert status == 0, result
        assert load_config(result["config"]).memory_bytes == 8 << 30
        assert resident_bytes() - before < 1 << 30

        # The top address line of each channel is lost.
        load, store = card.load, card.store
        card.load = lambda address, size: load(address & ~(1 << 30), size)
        card.store = lambda address, data: store(address & ~(1 << 30), data)
        status, result = selftest(card)
    assert (status, result["checks"][-1]["name"]) == (1, "memory")
