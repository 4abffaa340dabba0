"""From a planted fault to its instruction, its waveform and the smallest case that shows it."""

import json
import re
import shlex
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tercet.checks.fuzz.case import Case
from tercet.checks.fuzz.programs import random_program
from tercet.checks.fuzz.requests import Requests
from tercet.checks.lockstep import side_by_side
from tercet.checks.lockstep.device import MismatchError, bytes_written
from tercet.checks.lockstep.replay import Replay
from tercet.golden.machine import Machine
from tercet.host import load
from tercet.rtl.attention import merger
from tercet.rtl.core import Core
from tercet.rtl.lib import arithmetic
from tercet.rtl.lib.convert import to_verilog
from tercet.sim.designs import core_verilog
from tercet.spec import isa
from tercet.spec.presets import PRESETS


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    path = tmp_path_factory.mktemp("it's mine") / "faulty.v"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merger, "reciprocal", arithmetic.inverse_root)
        path.write_text(to_verilog(Core(PRESETS["tiny"]), "tercet_core"))
    return path


def test_check_names_dumps_and_replays_the_instruction(tercet, faulty, tmp_path):
    status, found = tercet("check", "--config", "tiny", "--verilog", faulty, "--dump", tmp_path)
    assert (status, found["match"], found["dump"]) == (1, False, str(tmp_path))
    assert (found["instruction"], found["opcode"]) == (9, "ATTEND")
    assert (found["layer"], found["label"]) == (0, "layer 0: attention")
    assert (found["node"], found["element"]) == (0, 0)

    tensors = np.load(tmp_path / "tensors.npz")
    assert tensors["golden"].shape == tensors["rtl"].shape == tensors["input"].shape == (2, 128)
    rtl, golden = (tensors[side][0, 0] for side in ("rtl", "golden"))
    assert f"is {rtl:.6g} on the RTL, and {golden:.6g} on golden" in found["detail"]

    # The window shows that wrong result on the probe, between the two retirements around it.
    waves = (tmp_path / "window.vcd").read_text()
    probe, retired = (
        re.search(rf"\$var wire +\d+ (\S+) {x} ", waves)[1] for x in ("probe", "retired")
    )
    shown = re.findall(rf"^b([01]+) {re.escape(probe)}$", waves, re.MULTILINE)
    assert int(rtl.view(np.uint32)) in {int(bits, 2) % 2**32 for bits in shown}
    assert waves.splitlines().count(f"1{retired}") == 2

    status, replayed = tercet("check", "--replay", tmp_path, "--verilog", faulty)
    assert (status, replayed["opcode"], replayed["detail"]) == (1, "ATTEND", found["detail"])
    assert replayed["instructions"] == 3
    status, mended = tercet("check", "--replay", tmp_path)
    assert (status, mended["match"]) == (0, True)


def test_fuzz_reduces_a_failure_to_one_line(tercet, faulty):
    status, result = tercet("fuzz", "--config", "tiny", "--verilog", faulty, "--seed", 5)
    assert status == 1
    assert "ATTEND" in result["failure"]
    program, *arguments = shlex.split(result["reproduce"])
    reduced = Case.parse(arguments[-1])
    assert program == "tercet"
    assert (
        reduced
        == Case(seed=reduced.seed, context=reduced.context)
        != Case.draw(reduced.seed, False)
    )
    status, again = tercet(*arguments)
    assert (status, again["failure"]) == (1, result["failure"])


@pytest.mark.parametrize("widths", [{}, {"engines": 2, "channels": 2, "vector_width": 4}], ids=len)
def test_every_instruction_replays_to_its_own_results(tmp_path, widths):
    config, replayed = replace(PRESETS["ecpix5"], recurrent_lanes=8, max_experts=8, **widths), set()
    for seed in takewhile(lambda _: replayed != set(isa.Opcode), range(40)):
        case = Case(seed=seed, steps=seed % 2 * 6, size=3, nodes=4, context=300)
        requests, steps = Requests(case, config, random_program(case, config)), []
        golden = Machine(config, steps.append)
        if requests.writable.stop > config.memory_bytes:
            continue
        requests.upload(golden)
        request = requests.fresh()
        accepted = golden.run(request).accepted
        for index, step in enumerate(steps):
            error = SimpleNamespace(request=request, steps=steps[: index + 1], accepted=accepted)
            Replay.of(error, golden).save(tmp_path)
            replay = Replay.open(tmp_path)
            assert replay.request.instructions <= 7 + 2 * 2  # an EXPERT and its LOAD, twice
            for node in range(len(request.nodes)):
                carries = isinstance(step.instruction, isa.Convolve | isa.Recur)
                if carries and not request.nodes[node].root:
                    continue  # its ancestors now have its own inputs
                alone = []
                machine = Machine(replay.config, alone.append)
                replay.upload(machine, node)
                machine.run(replay.request)
                np.testing.assert_array_equal(alone[-1].results[node], step.results[node])
                if isinstance(step.instruction, isa.Commit):
                    assert bytes_written(alone[-1].written) == bytes_written(step.written)
            if step.written or not isinstance(step.instruction, isa.Commit):
                replayed.add(step.instruction.OPCODE)
    assert replayed == set(isa.Opcode)


@pytest.mark.parametrize("contents", [None, b"", b"PK\x03\x04 cut short", b"\x93NUMPY", "header"])
def test_a_folder_that_holds_no_replay_is_refused(tercet, tmp_path, contents):
    if contents == "header":
        np.savez(tmp_path / "replay.npz", header=json.dumps({"format": 2}))
    elif contents is not None:
        (tmp_path / "replay.npz").write_bytes(contents)
    status, result = tercet("check", "--replay", tmp_path)
    assert status == 2
    assert "replay.npz" in result["error"]


def test_a_late_mismatch_is_dumped_with_the_memory_of_its_own_pass(monkeypatch):
    """Golden has run on by the time that a simulator finds it."""
    honest = side_by_side.check_pass

    def planted(rtl, number, request, steps, expected):
        if number == 2:
            steps = [*steps[:-3], steps[-3]._replace(results=~steps[-3].results), *steps[-2:]]
        return honest(rtl, number, request, steps, expected)

    monkeypatch.setattr(side_by_side, "check_pass", planted)
    monkeypatch.setattr(side_by_side, "thread_count", lambda: 3)
    tiny = PRESETS["tiny"]
    with closing(side_by_side.SideBySide(tiny, core_verilog(tiny))) as device:
        with pytest.raises(MismatchError) as found:
            load(backend=device, draft=None).generate([1], max_new=9, stop_ids=[])
        assert found.value.pass_index == device.passes == 2
        load(backend=(golden := Machine(tiny)), draft=None).generate([1], max_new=3, stop_ids=[])
        size = found.value.request.writable.stop
        assert np.array_equal(device.golden.read(0, size), golden.read(0, size))


def test_simulators_that_take_turns_agree_with_golden(monkeypatch, on_tiny):
    monkeypatch.setattr(side_by_side, "thread_count", lambda: 3)
    checked = on_tiny("check", "--prompt", "ROMEO:", "--max-new", 7)
    assert checked["tokens"] == on_tiny("run", "--prompt", "ROMEO:", "--max-new", 7)["tokens"]


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_waveforms_of_a_chosen_instruction_come_with_a_layout(on_tiny, command):
    assert (
        "layer 1: attention"
        in on_tiny(command, "--tokens", 1, "--waves", "layer 1: atention", status=2)["error"]
    )
    on_tiny(command, "--tokens", "1,2", "--max-new", 1, "--waves", "Layer 1:  attention")
    waves, layout = (Path(f"build/instruction.{x}").read_text() for x in ("vcd", "gtkw"))
    retired = re.search(r"\$var wire +\d+ (\S+) retired ", waves)[1]
    assert waves.splitlines().count(f"1{retired}") in (1, 2)
    scope = waves[waves.index("$scope module attention ") :]
    attended = re.search(r"\$var wire +1 (\S+) attended__valid ", scope)[1]
    assert f"1{attended}" in waves.splitlines()
    assert "datapath.attention.attended__valid" in layout and "m_axi_araddr[31:0]" in layout
