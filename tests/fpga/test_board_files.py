"""A user's own board file, with the OrangeCrab example as the pattern."""

import re
from pathlib import Path

import pytest

from tercet.fpga.targets.board_files import find_board
from tercet.support.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples" / "orangecrab.py"
SMALL = "--config", "tiny", "--set", "clock_mhz=64"


def changed(tmp_path, old, new):
    text = EXAMPLE.read_text()
    assert old in text
    (file := tmp_path / "My board; 2.py").write_text(text.replace(old, new))
    return file


@pytest.mark.long
def test_the_example_elaborates_with_each_pin_used_once(tercet, tmp_path):
    file = changed(tmp_path, '"orangecrab"', '"crab"')
    status, result = tercet("build", file, *SMALL, "--no-route", "-o", tmp_path / "out")
    assert (status, result["bitstream"]) == (0, None)
    assert [Path(x).name for x in result["files"]] == ["crab.il", "crab-dram.v", "crab.lpf"]
    sites = re.findall(r'SITE "(\w+)"', (tmp_path / "out" / "crab.lpf").read_text())
    assert len(sites) == len(set(sites)) == 62
    assert sorted(x.name for x in tmp_path.iterdir()) == [file.name, "out"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("BOARD =", "CRAB =", "does not define BOARD"),
        ("BOARD =", "BOARD = =", "SyntaxError"),
        ("crystal_mhz=48,", "", r"line \d+: TypeError.*crystal_mhz"),
        ("BOARD =", "raise SystemExit(0)\nBOARD =", "SystemExit"),
        ('"orangecrab"', '"../crab"', "use letters"),
        ('"MT41K256M16"', "int", "the class's name"),
        ("crystal_mhz=48", 'crystal_mhz="48"', "give a number"),
        ('"ecp5"', '"ice40"', "choose ecp5 or gowin"),
        ("512 << 20", "500_000_000", "power of two"),
        ('load_config("ecpix5", {"clock_mhz": 64})', '"ecpix5"', "give it a Config"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        find_board(str(changed(tmp_path, old, new)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('request("button"', 'request("switch"', r"line \d+: ResourceError"),
        ("MT41K256M16", "MT41K", "no DDR3 part"),
        ("512 << 20", "1 << 20", "rows"),
        ("cmd_delay", "delay", "phy_options.*'delay'"),
    ],
)
def test_a_mistake_that_shows_only_in_elaboration_exits_2(tercet, tmp_path, old, new, cause):
    status, result = tercet(
        "build",
        changed(tmp_path, old, new),
        *SMALL,
        "--set",
        "memory_bytes=1MiB",
        "--no-route",
        "-o",
        tmp_path,
    )
    assert status == 2 and re.search(cause, result["error"]), result


@pytest.mark.parametrize("command", ["build", "virtual-board"])
def test_a_missing_file_exits_2(tercet, tmp_path, command):
    status, result = tercet(command, tmp_path / "absent.py")
    assert status == 2 and "absent.py" in result["error"]


def test_the_estimates_take_a_board_file(tercet, tmp_path):
    status, result = tercet("estimate", "--board", changed(tmp_path, '"orangecrab"', '"crab"'))
    assert (status, result["board"], result["fits"]) == (0, "crab", True)
    assert result["tokens_per_second"] * result["decode_cycles"] == pytest.approx(64e6)


def test_a_board_file_is_never_written_over(tercet, tmp_path):
    file = changed(tmp_path, '"orangecrab"', '"crab"')
    (tmp_path / "crab.txt").symlink_to(file)
    status, result = tercet("build", file, "-o", tmp_path)
    assert status == 2 and "is an input" in result["error"]
