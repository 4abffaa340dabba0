"""The uio: drivers, in Python and in C, and `selftest`, on the virtual KV260 with a small core."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import pytest
from compiled import compiled
from four_ports import FLAGS, SMALL
from kit_tools import CROSS, QEMU

from tercet.cli.main import main
from tercet.compiler.draft_head.weights import DraftHead
from tercet.fpga.kits.kv260 import host_packages
from tercet.fpga.kits.kv260_memory import MEMORY_BASE
from tercet.fpga.kits.virtual_kv260 import VirtualKv260
from tercet.fpga.link import uio
from tercet.fpga.link.device import open_device
from tercet.fpga.link.dma_buffer import DmaBuffer
from tercet.golden.machine import Machine
from tercet.host import load, load_config
from tercet.model.checkpoint import open_checkpoint
from tercet.sim.designs import ZYNQ_CORE, unit_verilog
from tercet.sim.harness import Harness
from tercet.spec import registers as at
from tercet.spec.isa import Matmul, Quantise
from tercet.spec.passes import DeviceFaultError, Node, Pass
from tercet.support.errors import InputError, TercetError

# The demo model continues it with a repeat, which a lookup can guess.
PROMPT = "my lord, my"
NEW = 3
REQUIRED = {re.split(r"[^\w-]", x)[0] for x in requires("tercet") if "extra ==" not in x}
ABSENT = [
    module
    for module, packages in packages_distributions().items()
    if REQUIRED.difference(host_packages()).intersection(x.lower() for x in packages)
]
# Runs the command as if only the kit's requirements.txt were installed.
LEAN_HOST = f"""
import sys
class Missing:
    def find_spec(self, name, *_):
        if name in {ABSENT!r}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Missing())
from tercet.cli.main import main
sys.exit(main())
"""


@pytest.fixture
def board():
    with VirtualKv260(SMALL) as virtual:
        yield virtual


@pytest.fixture(scope="module")
def golden():
    with load(backend="golden", config=SMALL, draft="none") as runner:
        yield runner


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a kit")
    assert main(["build", "kv260", *FLAGS, "--no-route", "-o", str(folder)]) == 0
    assert main(["export", f"--config={folder}/tercet_core_zynq.toml", "-o", str(folder)]) == 0
    cross_compile(folder)
    return folder


def cross_compile(folder):
    compiler = CROSS.program("aarch64-conda-linux-gnu-gcc")
    environment = os.environ | {"PATH": f"{compiler.parent}{os.pathsep}{os.environ['PATH']}"}
    flags = [f"CC={compiler.name}", "CFLAGS=-O2 -Wall -Wextra -Werror -pedantic", "LDFLAGS=-static"]
    subprocess.run(["make", "-C", folder, *flags], env=environment, check=True)


def generate_in_c(kit, port, *numbers, model="tercet_model.bin"):
    command = [QEMU.program("qemu-execve-aarch64"), kit / "generate", "--port", port, kit / model]
    return subprocess.run([*command, *map(str, numbers)], capture_output=True, text=True)


def root_of(board):
    return Path(board.port.removeprefix("uio:")).parent


def test_the_demo_model_speculates_from_a_host_without_the_hardware_tools(golden, tmp_path):
    def lean(*arguments):
        command = [sys.executable, "-c", LEAN_HOST, *arguments, f"--port={port}", "--json"]
        environment = os.environ | {"PATH": "", "TERCET_NO_DOWNLOAD": "1"}
        return json.loads(subprocess.check_output(command, env=environment, cwd=tmp_path))

    command = [sys.executable, "-m", "tercet.cli", "virtual-board", "kv260", *FLAGS, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = json.loads(server.stdout.readline())["port"]
            flags = [f"--prompt={PROMPT}", f"--max-new={NEW}", "--draft=lookup"]
            result = lean("run", "--backend=board", *flags)
            assert lean("selftest")["passed"]
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.stdout.read(), server.wait()) == ("", 0)
    assert result["tokens"] == golden.generate(PROMPT, max_new=NEW).tokens
    assert result["passes"] < NEW - 1 and result["basis"] == "simulated"
    assert not Path(port.removeprefix("uio:")).parent.exists()


def test_the_demo_model_speculates_from_c_on_aarch64(board, kit, golden):
    prompt = golden.tokenizer.encode(PROMPT)
    ran = generate_in_c(kit, board.port, NEW, *prompt)
    assert list(map(int, ran.stdout.split())) == golden.generate(prompt, max_new=NEW).tokens
    assert int(ran.stderr.split()[0]) < -(-len(prompt) // SMALL.tokens) + NEW - 1
    assert board.harness.read_registers(at.WINDOW, 1)[0] << at.WINDOW_SHIFT > 2**32


def test_sampling_and_logits_cross_the_cache(board, golden):
    options = {"max_new": 2, "temperature": 0.8, "top_p": 0.9, "seed": 3}
    with load(backend="board", port=board.port, draft="recycle") as runner:
        for token in (5, 9):  # the second must not read the first's from the cache
            assert np.array_equal(runner.logits([token]), golden.logits([token]))
        assert runner.generate([7], **options).tokens == golden.generate([7], **options).tokens


def test_a_draft_model_and_a_penalty(board, golden):
    options = {"max_new": 3, "repetition_penalty": 1.5}
    with load(backend="board", port=board.port, draft=open_checkpoint(), draft_planes=2) as runner:
        assert runner.generate([7], **options).tokens == golden.generate([7], **options).tokens


def test_a_hybrid_s_states_and_a_draft_head_s_proposals_cross(board):
    weights = open_checkpoint("hybrid-demo")
    image = DraftHead.random(weights.architecture).added_to(compiled(weights, SMALL))

    def generated(device):
        run, results = device.run, []
        with closing(device), load(image, backend=device, draft="head") as runner:
            runner.factory.levels = lambda model, guesses: model.image.levels
            device.run = lambda *arguments: results.append(run(*arguments)) or results[-1]
            tokens = runner.generate([7], max_new=3).tokens
        return tokens, results[0].proposals

    tokens, proposals = generated(Machine(SMALL))
    assert any(proposals[0])
    assert generated(open_device(SMALL, board.port)) == (tokens, proposals)


def test_an_image_runs_on_a_board_with_less_memory_and_another_clock(
    board, golden, tercet, tmp_path
):
    keys = "--set=memory_bytes=2147483648", "--set=clock_mhz=250"
    assert tercet("compile", *FLAGS, *keys, "-o", tmp_path / "demo.tercet")[0] == 0
    flags = "--backend=board", f"--port={board.port}", "--tokens=7", "--max-new=1"
    status, result = tercet("run", tmp_path / "demo.tercet", *flags)
    assert status == 0, result
    assert result["tokens"] == golden.generate([7], max_new=1).tokens


def test_c_runs_a_shortlist_and_refuses_it_on_a_core_that_is_too_old(board, kit, tercet, tmp_path):
    narrow = shutil.copytree(kit, tmp_path / "narrow")
    image = tmp_path / "narrow.tercet"
    assert tercet("compile", *FLAGS, "--value-bits=4", "--head=shortlist", "-o", image)[0] == 0
    assert tercet("export", image, "-o", narrow)[0] == 0
    cross_compile(narrow)
    made = generate_in_c(narrow, board.port, 2, 7).stdout.split()
    assert list(map(int, made)) == load(image, backend="golden").generate([7], max_new=2).tokens


def test_without_a_flush_the_core_sees_nothing(board, kit, monkeypatch):
    monkeypatch.setattr(DmaBuffer, "_flush", lambda *_: None)
    with load(backend="board", port=board.port) as runner:
        with pytest.raises(DeviceFaultError, match="illegal instruction"):
            runner.generate([7], max_new=1)
    board.flush = lambda *_: None
    assert "no program" in generate_in_c(kit, board.port, 1, 7).stderr


def test_a_write_keeps_the_cores_bytes_in_the_same_line(board):
    with closing(open_device(SMALL, board.port)) as device:
        board.harness.write_memory(0, bytes(range(192)))
        device.upload(60, np.zeros(72, np.uint8))
    wanted = bytes([*range(60), *[0] * 72, *range(132, 192)])
    assert board.harness.read_memory(0, 192) == wanted


def test_a_pass_that_was_left_running_is_aborted(board, kit, golden):
    def leave_running():
        """A pass of 400 million cycles."""
        device = open_device(SMALL, board.port)
        slow = (
            Matmul(planes=5, rows=512, tile_rows=512, blocks=6, beats=5 * 512 * 6).encode() * 20_000
        )
        device.upload(0, np.frombuffer(Quantise(size=512, blocks=1).encode() + slow, np.uint8))
        nodes, writable = (Node(token=0, root=True),), range(1 << 20, 1 << 20)
        device.start(Pass(base=0, program=0, instructions=20_001, nodes=nodes, writable=writable))
        os.write(device.bus._interrupt, bytes([1, 0, 0, 0]))
        while not at.Outcome.from_words(device.bus.read_registers(at.OUTCOME, 2)).busy:
            time.sleep(0.01)
        device.bus.close()  # as when its process is killed

    wanted = golden.generate([7], max_new=1).tokens
    leave_running()
    with load(backend="board", port=board.port) as runner:
        assert runner.generate([7], max_new=1).tokens == wanted
    leave_running()
    assert generate_in_c(kit, board.port, 1, 7).stdout.split() == list(map(str, wanted))


def test_each_missing_piece_is_named(board, kit):
    def refused(error, cause, port=board.port):
        with pytest.raises(error, match=cause):
            open_device(SMALL, port)
        ran = generate_in_c(kit, port, 1, 7)
        assert ran.returncode == 1 and cause in ran.stderr

    refused(InputError, "UIO device", board.port + "2")
    with closing(open_device(SMALL, board.port)):
        refused(TercetError, "another program")
    assert "not the model" in generate_in_c(kit, board.port, 1, 7, model="Makefile").stderr

    buffer = root_of(board) / "sys/class/u-dma-buf/tercet"
    (buffer / "size").write_text("65536\n")
    assert "does not fit" in generate_in_c(kit, board.port, 1, 7).stderr
    with pytest.raises(InputError, match="memory_bytes = 65,536"):
        load(backend="board", port=board.port)
    (buffer / "phys_addr").write_text("0x808000100\n")
    refused(TercetError, "cannot address")
    buffer.rename(buffer.with_name("other"))
    try:
        refused(TercetError, "u-dma-buf module")
    finally:
        buffer.with_name("other").rename(buffer)


def test_selftest_measures_the_memory_that_is_there(tercet, tmp_path):
    def latency_found(rate, latency, shares):
        board, actual = (
            VirtualKv260(SMALL),
            replace(SMALL, memory_rate=rate, memory_latency=latency),
        )
        board.harness.close()
        board.harness = Harness(actual, unit_verilog(ZYNQ_CORE, SMALL))
        board.harness.place(MEMORY_BASE)
        board.harness.share_rate(shares)
        with board:
            status, result = tercet("selftest", "--port", board.port, "-o", tmp_path)
        assert status == 0 and len(result["checks"]) == 5
        assert json.loads(Path(result["report"]).read_text())["checks"] == result["checks"]
        measured = load_config(result["config"])
        assert measured.memory_rate == pytest.approx(rate, rel=0.02)
        assert measured == replace(SMALL, memory_rate=measured.memory_rate)
        return result["measured"]["memory_latency"]

    assert latency_found(12.725, 64, (1, 1, 1, 1)) > 64
    slow, quick = (latency_found(8, latency, (4, 3, 4, 3)) for latency in (70, 20))
    assert slow - quick == pytest.approx(50, abs=1)


@pytest.mark.parametrize(
    ("fault", "check", "cause"),
    [
        ("flush", "memory", "cache was not flushed"),
        ("invalidate", "known answer", "cache was not invalidated"),
        ("interrupt", "known answer", "no interrupt came"),
        ("address", "known answer", "not where the core looks"),
        ("magic", "identity", "not a Tercet core"),
    ],
)
def test_selftest_names_the_cause(board, tercet, tmp_path, monkeypatch, fault, check, cause):
    monkeypatch.setattr(uio, "_PATIENCE", 1)
    if fault == "address":
        board.harness.place(0)
    elif fault == "magic":
        with (root_of(board) / "dev/uio0").open("r+b") as registers:
            registers.write(bytes(4))
    else:
        setattr(board, fault, lambda *_: None)
    status, result = tercet("selftest", "--port", board.port, "-o", tmp_path)
    last = result["checks"][-1]
    assert (status, last["name"], last["passed"]) == (1, check, False)
    assert cause in last["detail"]
    assert [x.name for x in tmp_path.iterdir()] == ["selftest.json"]
