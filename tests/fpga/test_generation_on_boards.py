"""Each board's own core, simulated whole, through the real driver, against the golden model."""

import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from bad_line import BadLine
from compiled import compile_model
from small_model import PROMPT, small_model

from tercet.compiler.image_file import save_image
from tercet.fpga.flow.gate_level import gate_level_verilog
from tercet.fpga.link import transport
from tercet.fpga.link.device import open_device
from tercet.fpga.link.traffic import Traffic, pass_traffic
from tercet.fpga.protocol import Operation
from tercet.fpga.targets.board_files import find_board
from tercet.host import load
from tercet.rtl.core import Core
from tercet.sim.device import SimulatedCore
from tercet.sim.harness import SimulatorBuild
from tercet.spec.presets import PRESETS
from tercet.support.errors import TercetError

pytestmark = pytest.mark.long
TINY = PRESETS["tiny"]
DRAM_TYPES = {"ddr3": "ecpix5", "sdr": "ulx3s"}


def generate(max_new=24, **where):
    with load(small_model(), **where) as runner:
        return runner.generate(PROMPT, max_new=max_new)


@pytest.fixture(scope="module")
def expected():
    return generate(backend="golden", config=TINY, draft="none").tokens


@pytest.fixture(scope="module", params=DRAM_TYPES.values(), ids=DRAM_TYPES)
def running(request):
    with BadLine(find_board(request.param)) as virtual:
        yield virtual


@pytest.fixture
def board(running):
    running.rate = 0
    return running


@pytest.fixture
def device(board):
    with closing(open_device(TINY, board.port)) as device:
        yield device


def test_speculation_gives_goldens_tokens(board, expected):
    assert len(set(expected)) > 4
    generation = generate(backend="board", port=board.port)
    assert generation.tokens == expected
    assert generation.passes < len(expected) - 1


def test_a_pass_takes_two_round_trips_and_the_traffic_that_is_calculated(device, monkeypatch):
    """A round trip begins when a request is sent while all others have been answered."""
    link, passes, run = device.bus.transport, [], device.run
    monkeypatch.setattr(transport, "HEARTBEAT_SECONDS", 9.0)

    def counted(request, meanwhile=None):
        sent, send, alone = [], link._send, []

        def note(each):
            if each.operation != Operation.PING:
                alone.append(all(x.answer is not None for x in sent))
                sent.append(each)
            send(each)

        with monkeypatch.context() as patch:
            patch.setattr(link, "_send", note)
            result = run(request, meanwhile)
        seen = Traffic(sum(alone), len(sent), sum(x.count for x in sent))
        passes.append((len(request.nodes), seen, pass_traffic(request, device.config)))
        return result

    monkeypatch.setattr(device, "run", counted)
    with load(small_model(), backend=device) as runner:
        runner.generate(PROMPT, max_new=3)
    assert max(nodes for nodes, *_ in passes) == device.config.tokens
    assert all(seen == calculated and seen.round_trips == 2 for _, seen, calculated in passes)


def test_a_bad_line_gives_the_same_tokens(board, device, expected):
    board.rate = 0.0003
    with load(small_model(), backend=device) as runner:
        board.rate = 0.002
        assert runner.generate(PROMPT, max_new=24).tokens == expected
        assert device.bus.transport.repeats


def test_a_reset_during_generation_is_an_error(board, expected):
    with load(small_model(), backend="board", port=board.port) as runner:
        board.reset_after = 1000
        with pytest.raises(TercetError, match="was reset"):
            runner.generate(PROMPT, max_new=24)
    assert generate(backend="board", port=board.port).tokens == expected


def test_an_abandoned_pass_does_not_answer_for_the_next(device, expected, monkeypatch):
    with load(small_model(), backend=device) as runner:

        def interrupt():
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(device.bus, "wait", interrupt)
            runner.generate([7, 8], max_new=1)
        assert runner.generate(PROMPT, max_new=24).tokens == expected


def test_the_commands_serve_a_board_and_run_on_it(expected, tercet, tmp_path):
    save_image(compile_model(small_model(), PRESETS["ulx3s"]), tmp_path / "small.tercet")
    run = "run", tmp_path / "small.tercet", "--tokens", ",".join(map(str, PROMPT)), "--max-new", 24
    command = [sys.executable, "-m", "tercet.cli", "virtual-board", "ulx3s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            status, result = tercet(*run, "--backend", "board", "--port", port)
            assert (status, result.get("tokens")) == (0, expected), result
            assert result["basis"] == "simulated"
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


def test_the_synthesised_netlist_gives_goldens_logits():
    def run(backend):
        with load(small_model(), backend=backend, config=TINY) as runner:
            generation = runner.generate(PROMPT[:2], max_new=1, keep_logits=True)
        return generation.logits, generation.tokens

    netlist = gate_level_verilog(Core(TINY), "tercet_core")
    logits, tokens = run(SimulatedCore(TINY, netlist, build=SimulatorBuild(optimise=False)))
    golden_logits, golden_tokens = run("golden")
    assert np.array_equal(logits, golden_logits)
    assert tokens == golden_tokens


@pytest.mark.parametrize("running", ["ulx3s"], indirect=True)
def test_selftest_passes_over_a_serial_line(board, tercet, tmp_path):
    status, result = tercet("selftest", "--port", board.port, "-o", tmp_path)
    assert status == 0, result
    assert result["measured"]["framing_errors"] == 0
    assert result["measured"]["memory_rate"] == pytest.approx(
        PRESETS["ulx3s"].memory_rate, rel=0.03
    )
