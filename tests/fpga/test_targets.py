"""What Tercet corrects in the targets of litex-boards, and what it keeps secret."""

import re
import stat
import subprocess

import pytest
from conftest import KEY
from kit_tools import TCL
from test_litex import chosen, with_stand_in

from tercet.fpga.link.key import ensure_key, read_key
from tercet.fpga.litex.boards import running_litex, soc_of
from tercet.fpga.litex_description import describe
from tercet.support.errors import InputError


def soc_named(name, ethernet=False):
    target = describe(f"litex:{name}")
    with running_litex(name):
        return soc_of(target, target.clock_mhz, ethernet), target


@pytest.mark.parametrize(
    ("name", "least_ns"),
    [
        ("gsd_orangecrab", 350),
        ("digilent_arty", 350),
        ("lattice_versa_ecp5", 350),
        ("trellisboard", 260),
    ],
)
def test_a_refresh_lasts_as_long_as_the_largest_chip_needs(name, least_ns):
    soc, target = soc_named(name)
    assert (
        least_ns <= soc.dram_module.timing_settings.tRFC * 1000 / target.clock_mhz < least_ns + 50
    )


def test_the_wukong_gets_a_plain_gmii_phy():
    assert (
        type(soc_named("qmtech_wukong", ethernet=True)[0].ethernet_phy).__name__ == "LiteEthPHYGMII"
    )


def test_a_ksz9031_gets_no_receive_delay_and_a_long_reset():
    verilog = with_stand_in("litex:trellisboard").files["trellisboard.v"]
    delays = re.findall(r"DEL_VALUE *\(\d+'d(\d+)\)(?:(?!DEL_VALUE).)*?\.A *\((\w+)", verilog, re.S)
    assert {value for value, pin in delays if "rx" in pin} == {"0"}
    assert re.search(r"left\w* = 24'd15000000;", verilog)  # 200 ms


@pytest.mark.parametrize(("setup", "hold"), [(0.2, 0.1), (-0.01, 0.1), (0.2, -0.01)])
def test_vivado_writes_no_bitstream_that_misses_timing(setup, hold):
    stand_in = f"""
        proc unknown args {{ puts [lindex $args 0] }}
        proc get_timing_paths check {{ dict get {{-setup {setup} -hold {hold}}} $check }}
        proc get_property {{name slack}} {{ return $slack }}
    """
    script = stand_in + with_stand_in("litex:digilent_arty").files["digilent_arty.tcl"]
    done = subprocess.run([TCL.program("tclsh")], input=script, text=True, capture_output=True)
    met = min(setup, hold) >= 0
    assert ("write_bitstream" in done.stdout, done.returncode) == (met, int(not met))


@pytest.mark.parametrize(
    "arguments",
    [
        "ecpix5 --set tokens=16",
        "tangnano20k --set tokens=16",
        "kv260 --set tokens=16",
        "litex:digilent_arty,variant=a7-35 --config ecpix5",
    ],
)
def test_sources_that_cannot_fit_are_not_written(tercet, tmp_path, arguments):
    status, result = tercet("build", *arguments.split(), "--no-route", "-o", tmp_path / "out")
    assert status == 2 and "does not fit" in result["error"]
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_only_its_owner_can_read_a_key_or_a_project_that_holds_it(tercet, tmp_path):
    name, key = "litex:lambdaconcept_ecpix5", tmp_path / "new" / "my.key"
    flags = "--config", "tiny", "--no-route", "--key", key, "-o", tmp_path / "out"
    status, result = tercet("build", name, *flags)
    assert status == 0 and result["config"]["port_bytes"] == chosen(name, "tiny").port_bytes
    for path in (key, *(tmp_path / "out").iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600, path


def test_a_key_is_made_once_and_read_as_it_is_saved(tmp_path):
    path = tmp_path / "key"
    assert ensure_key(path) == ensure_key(path) != ensure_key(tmp_path / "other")
    path.write_text(f"0x{KEY.hex(' ', 4).upper()}\n\n", "utf-16", newline="\r\n")
    assert ensure_key(path) == KEY
    path.write_text("secret")
    with pytest.raises(InputError, match="is not a key"):
        ensure_key(path)
    assert path.read_text() == "secret"
    with pytest.raises(InputError, match="There is no key"):
        read_key(tmp_path / "missing")
