# amaranth: UnusedElaboratable=no
import json
import os
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from stand_in import StandIn

from tercet.fpga.flow import bitstream
from tercet.fpga.flow.netlist import Area
from tercet.fpga.flow.synth import read_netlist
from tercet.fpga.targets.board_files import board_names, find_board
from tercet.support.errors import InputError, TercetError

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def build():
    return bitstream.build_bitstream(find_board("ulx3s"), core=StandIn)


def test_a_small_bitstream_is_built_reported_and_programmed(build, tmp_path, monkeypatch, tercet):
    loader = tmp_path / "openFPGALoader"
    loader.write_text(f'#!{shutil.which("sh")}\nprintf "<%s>" "$@"\n')
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(bitstream, "build_bitstream", lambda *arguments: build)
    folder = tmp_path / "my $build; here"
    status, result = tercet("build", "ulx3s", "-o", folder, "--program")

    assert status == 0
    assert result["fmax_mhz"] >= result["target_mhz"] == 50
    assert b"LFE5U-85F" in (folder / "ulx3s.bit").read_bytes()[:100]
    assert result["synthesis"]["submodules"]["deframer"]["bram18"] == 1
    assert json.loads((folder / "ulx3s.json").read_text())["timing"]["critical_path"]
    assert "Critical path" in (folder / "ulx3s.txt").read_text()
    assert f"<--board><ulx3s><{result['bitstream']}>" in (folder / "ulx3s-program.log").read_text()


def test_the_loader_is_tried_with_each_revisions_name(tmp_path, monkeypatch):
    loader, board = tmp_path / "openFPGALoader", find_board("ecpix5")
    loader.write_text(f'#!{shutil.which("sh")}\necho "<$2>"\n[ "$2" = "$REVISION" ]\n')
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    log = tmp_path / "ecpix5-program.log"
    for revision, tried in {"ecpix5": ["ecpix5"], "ecpix5_r03": ["ecpix5", "ecpix5_r03"]}.items():
        monkeypatch.setenv("REVISION", revision)
        bitstream.program(board, tmp_path / "ecpix5.bit")
        assert re.findall("<(.*)>", log.read_text()) == tried
        log.unlink()
    monkeypatch.setenv("REVISION", "no board")
    with pytest.raises(TercetError, match="openFPGALoader failed"):
        bitstream.program(board, tmp_path / "ecpix5.bit")


def test_the_flash_and_a_cable_on_a_board_that_the_loader_does_not_know(tmp_path, monkeypatch):
    loader, board = tmp_path / "openFPGALoader", SimpleNamespace(name="ecpix5", loader_names=())
    loader.write_text(f'#!{shutil.which("sh")}\nprintf "<%s>" "$@"\n')
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    bitstream.program(board, path := tmp_path / "ecpix5.bit", flash=True, cable="ft2232")
    log = (tmp_path / "ecpix5-program.log").read_text()
    assert re.findall("<(.*?)>", log) == ["--cable", "ft2232", "--write-flash", str(path)]


def test_missed_timing_fails_and_leaves_no_bitstream(build, tmp_path, monkeypatch, tercet):
    build.save(tmp_path)
    slow = replace(build, timing=replace(build.timing, fmax_mhz=49.9))
    monkeypatch.setattr(bitstream, "build_bitstream", lambda *arguments: slow)
    status, result = tercet("build", "ulx3s", "-o", tmp_path)
    assert (status, result["bitstream"]) == (1, None)
    assert not (tmp_path / "ulx3s.bit").exists()
    assert "MISSED" in (tmp_path / "ulx3s.txt").read_text()


@pytest.mark.parametrize("name", board_names())
def test_every_board_synthesises_and_refuses_what_cannot_fit(name):
    cramped = replace(find_board(name), capacity=Area(luts=1000, ffs=9999, bram18=9, dsps=9))
    largest = "dram" if cramped.dram.ddr3 else "bridge"
    message = rf"needs [2-5],\d+ LUTs \(.* in {largest}\).* lower tokens"
    with pytest.raises(InputError, match=message):
        bitstream.build_bitstream(cramped, core=StandIn)


def test_a_data_pin_that_is_only_an_input_is_caught(build):
    netlist = read_netlist(build.synthesis.log.parent, "ecp5")
    pads = {"dq": SimpleNamespace(name="sdram_0__dq__io")}
    bitstream.check_dram_pins(netlist, pads)
    netlist.ports["sdram_0__dq__io"]["direction"] = "input"
    with pytest.raises(TercetError, match="not an inout"):
        bitstream.check_dram_pins(netlist, pads)


def test_an_impossible_clock_is_named():
    board = find_board("tangnano20k")
    with pytest.raises(InputError, match=r"PLL cannot make 27\.5 MHz"):
        bitstream.build_bitstream(board, replace(board.config, clock_mhz=27.5), core=StandIn)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["build", "arty"], "choose one of ecpix5"),
        (["build", "ulx3s", "--config", "ecpix5"], "lower port_bytes"),
        (["build", "ulx3s", "--baud", "12000000"], "choose one of 115200, 1000000, 3000000"),
        (["virtual-board", "ulx3s", "--set", "clock_mhz=5"], "from 15 to 133"),
    ],
)
def test_bad_input_exits_2(arguments, cause, tercet):
    status, result = tercet(*arguments)
    assert status == 2
    assert cause in result["error"]
