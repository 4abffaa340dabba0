"""The kits of the PCIe cards, as far as they can be run without Vivado and the cards."""

import re
import shutil
import subprocess

import pytest
from vivado import calls_in, use_stand_in
from wide import FLAGS, WIDE

from tercet.export.c_headers import core_header
from tercet.export.ports import ports_of
from tercet.fpga.kits import cards as kit
from tercet.fpga.targets import find_target
from tercet.fpga.targets.protocol import Flags
from tercet.sim.tools import require_verilator
from tercet.spec import registers
from tercet.spec.presets import PRESETS

both_cards = pytest.mark.parametrize("card", ["ypcb", "fk33"])
BOARD_FILES = {
    "ypcb": "ypcb_00338_1p1_hack/ypcb003381p1/1.0",
    "fk33": "SQRL_FK33/board_files/sqrl_fk33/1.1",
}
PINS = ["pcie_mgt_clkn", "pcie_mgt_clkp", "pcie_perstn_rst", "default_50mhz_clk0"]
PINS += [f"pcie_{way}{n}_{side}" for n in (10, 0, 1, 2, 3) for way in ("rx", "tx") for side in "np"]
CONTROLLER = "<ECC>Enabled</ECC><UserMemoryAddressMap>BANK_ROW_COLUMN</UserMemoryAddressMap>"


def hollow_core(design, config):
    """The real ports, without the minutes that the logic takes."""
    ports = ports_of(design, config)
    lines = [f"  {'in' if x.is_input else 'out'}put [{x.width - 1}:0] {x.name};\n" for x in ports]
    return f"module tercet_core({', '.join(x.name for x in ports)});\n{''.join(lines)}endmodule\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's a $kit [1]"


@pytest.fixture
def build(tercet, folder, card, monkeypatch):
    monkeypatch.setattr("tercet.export.bundle.unit_verilog", hollow_core)
    return lambda *flags: tercet("build", card, "-o", folder, *flags)


@pytest.fixture
def board_files(folder, card):
    (files := folder / BOARD_FILES[card]).mkdir(parents=True)
    pins = (f'<pin index="{n}" name ="{name}" loc="P{n}"/>' for n, name in enumerate(PINS))
    (files / "part0_pins.xml").write_text("\n".join(pins))
    (files / "mig_01.prj").write_text(2 * CONTROLLER)
    return files


@pytest.fixture
def vivado(tmp_path, monkeypatch, card, board_files):
    use_stand_in(tmp_path, monkeypatch)
    for name in ("BOARD_FILES", "PCIE_GEN1"):
        monkeypatch.delenv(name, raising=False)
    values = {"HZ": str(PRESETS[card].clock_mhz * 1e6), "DIR": "vivado", "Name": "mig"}
    for name, value in (values | {"PARTS": "xc7k480tffg1156-2 xcvu33p-fsvh2104-2L-e"}).items():
        monkeypatch.setenv(f"MOCK_{name}", value)


class Design:
    """What a run of the Tcl asked for."""

    def __init__(self, folder):
        calls = calls_in(folder)
        nets = [x[1:] for x in calls if x[0].startswith("connect_bd")]
        self.driver = {sink: source for source, sink in nets}
        assert len(self.driver) == len(nets), "a pin has two drivers"
        self.pins = {pin for net in nets for pin in net}
        self.files = [x[-1] for x in calls if x[0] == "add_files"]
        self.segments = {
            (x[-2], x[-1]): (int(x[2], 16), int(x[4], 16))
            for x in calls
            if x[0] == "assign_bd_address"
        }
        self.settings = {}
        for *_, words, cell in (x for x in calls if x[:2] == ["set_property", "-dict"]):
            words = words.replace("CONFIG.", "").split()
            self.settings.setdefault(cell, {}).update(zip(words[::2], words[1::2], strict=True))


def pin_of(port, folder):
    text = (folder / "vivado" / "pins.xdc").read_text()
    return PINS[int(re.search(rf"PIN P(\d+) \[get_ports {{{re.escape(port)}}}", text)[1])]


@both_cards
def test_without_vivado_there_are_files_and_a_shell_that_fits_the_core(
    build, folder, card, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "which", lambda name: None)
        status, result = build()
    assert (status, result["bitstream"]) == (0, None)
    assert sorted(result["files"]) == sorted(map(str, folder.iterdir()))
    assert sorted(x.name for x in folder.iterdir()) == sorted(kit.file_names(card))
    assert not [x for x in folder.iterdir() if re.search("@[A-Z_]+@", x.read_text())]
    lint = [require_verilator().executable, "--lint-only", "-Wno-lint", "-Werror-PINMISSING"]
    subprocess.run([*lint, "tercet_card.v", "tercet_core.v"], cwd=folder, check=True)
    assert "status_crossing_reg" in (folder / "card.xdc").read_text()
    shell = (folder / "tercet_card.v").read_text()
    assert re.search(r'ASYNC_REG = "TRUE" \*\)\n *reg \[\d:0\] status_crossing\b', shell)

    last, core = PRESETS[card].channels - 1, (folder / "tercet_core.v").read_text()
    assert f"m_axi{last} ARADDR" in core and f":m_axi{last}:s_axil," in core
    assert "|  |\n" not in (folder / "tercet_core.md").read_text().partition("###")[0]


@both_cards
def test_the_tcl_connects_the_whole_shell_to_a_stock_xdma(build, folder, card, vivado):
    status, result = build()
    assert (status, result["bitstream"]) == (0, str(folder / "tercet.bit"))
    design = Design(folder)
    assert all((folder / name).is_file() for name in design.files) and len(design.files) == 5

    top = (folder / "tercet_card.v").read_text().partition("endmodule")[0]
    declared = r'(?:aximm:1.0 (\w+) \w+" \*\)\n(?:.*\)\n)?)?  (?:in|out)put (?:\[\d+:0\] )?(\w+);'
    wanted = {f"card/{bus or port}" for bus, port in re.findall(declared, top)}
    assert {pin for pin in design.pins if pin.startswith("card/")} == wanted
    assert design.driver["card/clk"] == design.driver["control/aclk"] == "clock/clk_out1"
    assert design.driver["card/s_axil"] == "control/M00_AXI"
    assert design.segments["xdma/M_AXI_LITE", "card/s_axil/reg0"] == (0, 4096)
    assert design.driver["crossbar/aresetn"] == "card/memory_resetn"

    xdma = design.settings["xdma"]
    assert xdma["pf0_device_id"] == {"ypcb": "7028", "fk33": "9034"}[card]
    assert xdma["xdma_rnum_rids"] == "8"
    assert [xdma[f"pf0_class_code_{x}"] for x in ("base", "sub", "interface")] == ["12", "00", "00"]
    assert float(design.settings["clock"]["CLKOUT1_REQUESTED_OUT_FREQ"]) == PRESETS[card].clock_mhz
    assert pin_of("pcie_refclk_clk_p*", folder) == "pcie_mgt_clkp"
    assert pin_of("pcie_perstn", folder) == "pcie_perstn_rst"


@pytest.mark.parametrize("card", ["ypcb"])
def test_each_ddr3_channel_is_at_its_base_on_its_own_clock(build, folder, vivado, monkeypatch):
    assert build()[0] == 0
    design = Design(folder)
    for n in range(2):
        assert design.driver[f"crossbar/S0{n + 1}_AXI"] == f"card/m_axi{n}"
        assert design.driver[f"mig/S{n}_AXI"] == f"crossbar/M0{n}_AXI"
        assert design.driver[f"crossbar/aclk{n + 2}"] == f"mig/c{n}_ui_clk"
        assert design.driver[f"card/calibrated{n}"] == f"mig/c{n}_init_calib_complete"
        for master in ("xdma/M_AXI", f"card/m_axi{n}"):
            assert design.segments[master, f"mig/c{n}_memmap/c{n}_memaddr"] == (n << 31, 1 << 31)
    project = (folder / "vivado" / design.settings["mig"]["XML_INPUT_FILE"]).read_text()
    assert project.count("ROW_BANK_COLUMN") == 2
    sites = re.findall(r"X0Y(\d+) .*pipe_lane\?(\d)\?", (folder / "vivado/pins.xdc").read_text())
    assert sites == [(str(23 - n), str(n)) for n in range(8)]

    monkeypatch.setenv("PCIE_GEN1", "1")
    assert build()[0] == 0
    assert Design(folder).settings["xdma"]["pl_link_cap_max_link_speed"] == "2.5_GT/s"


@pytest.mark.parametrize("card", ["fk33"])
def test_each_master_is_on_its_own_hbm_port_and_the_host_reaches_all(build, folder, vivado):
    assert build()[0] == 0
    design, shared = Design(folder), kit.HOST_PORT
    for n in range(32):
        assert design.driver[f"hbm/SAXI_{n:02}"] == f"card/m_axi{n}"
        assert design.driver[f"hbm/AXI_{n:02}_ACLK"] == design.driver["card/clk"]
        for port in (n, shared):
            place = design.segments[f"card/m_axi{port}", f"hbm/SAXI_{port:02}/HBM_MEM{n:02}"]
            assert place == (n << 28, 1 << 28)
    assert design.segments["xdma/M_AXI", "card/s_axi/reg0"] == (0, 8 << 30)
    assert design.segments["xdma/M_AXI_LITE", "monitor/S_AXI_LITE/Reg"][0] == 0x10000
    shell = (folder / "tercet_card.v").read_text()
    assert shell.count("PROTOCOL AXI3") == 33 and "output [32:0] m_axi31_araddr;" in shell
    assert [pin_of(f"pcie_txp[{n}]", folder) for n in range(4)] == [
        f"pcie_tx{n}_p" for n in range(4)
    ]

    def load():
        return subprocess.run(["vivado", folder / "load.tcl"], capture_output=True, text=True)

    assert re.search("version_check\tfalse\n(.*\n)*program_hw_devices", load().stdout)
    (folder / "tercet.bit").unlink()
    assert load().returncode == 1


@pytest.mark.parametrize(
    ("card", "name", "value", "cause"),
    [
        ("ypcb", "MOCK_SLACK", "-0.02", "Timing was missed"),
        ("fk33", "MOCK_SLACK", "-0.02", "Timing was missed"),
        ("ypcb", "MOCK_HZ", "125000000", "--set clock_mhz=125"),
        ("ypcb", "MOCK_PARTS", "", "needs a paid edition"),
        ("fk33", "BOARD_FILES", "nowhere", "`git clone https://github.com/d953i/SQRL_FK33`"),
    ],
)
def test_a_failure_in_vivado_leaves_no_bitstream(
    build, folder, vivado, monkeypatch, name, value, cause
):
    (folder / "tercet.bit").write_text("an earlier one")
    monkeypatch.setenv(name, value)
    status, result = build()
    assert status == 1 and cause in result["error"]
    assert not (folder / "tercet.bit").exists()


@pytest.mark.parametrize("card", ["ypcb"])
def test_board_files_may_lie_elsewhere_but_must_suit(
    build, tmp_path, board_files, vivado, monkeypatch
):
    clone = board_files.parents[1].rename(tmp_path / "my clone")
    assert "There is no part0_pins.xml" in build()[1]["error"]
    monkeypatch.setenv("BOARD_FILES", str(clone))
    assert build()[0] == 0
    (clone / "ypcb003381p1/1.0/mig_01.prj").write_text(CONTROLLER)
    assert "two controllers with ECC" in build()[1]["error"]
    (clone / "ypcb003381p1/1.0/part0_pins.xml").write_text("<pins/>")
    assert "have no pin default_50mhz_clk0" in build()[1]["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("build ypcb --config fk33", "ypcb has 2 channels of 64 bytes"),
        (f"build fk33 {' '.join(FLAGS)}", "the core has 4 channels of 4 bytes"),
        ("build ypcb --set memory_bytes=2GiB", "set it to 4GiB"),
        ("build ypcb --set uram=true", "has no URAM"),
        ("build ypcb --set clock_mhz=200", "peaks at 17.1"),
        ("build fk33 --set clock_mhz=5", "choose from 10"),
        ("build fk33 --set engines=16 --set port_bytes=128", "silently cuts"),
        ("build fk33 --program", "Leave out --program"),
        ("virtual-board ypcb --config tiny", "a card has several"),
        ("build kv260 --config ypcb", "memory of kv260 has one"),
        (f"build ulx3s {' '.join(FLAGS)}", "memory of ulx3s has one"),
        (f"virtual-board ecpix5 {' '.join(FLAGS)}", "memory of ecpix5 has one"),
    ],
)
def test_what_a_board_cannot_do_is_refused(tercet, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    status, result = tercet(*arguments.split())
    assert status == 2 and cause in result["error"]
    assert not list(tmp_path.iterdir())


@both_cards
def test_a_card_brings_its_channels_but_a_virtual_one_takes_any(card):
    target, own = find_target(card), PRESETS[card]
    assert target.configure(None, {}) == own and target.mismatch(own) is None
    for source in ("tiny", "kv260", "ypcb", "fk33"):
        core = target.configure(source, {})
        assert target.mismatch(core) is None and core.memory_rate == own.memory_rate
    assert target.core_for(WIDE, {}, Flags()) == WIDE


def test_a_narrower_port_keeps_the_cards_channels():
    target, narrower = find_target("ypcb"), {"port_bytes": 64, "engines": 2}
    for core in (target.configure(None, narrower), target.core_for(None, narrower, Flags())):
        assert (core.port_bytes, core.channels, core.axi_bytes) == (64, 2, 64)


def test_the_header_has_the_channels_counters_and_keys_that_share_words():
    header = core_header(PRESETS["fk33"])
    assert f"TERCET_REG_CHANNELS {registers.CHANNELS:#05x}u" in header
    for macro in ("CHANNELS 32u", f"MEMORY_BYTES {8 << 30}u", "PORT_BYTES 128u", "MHZ 212500u"):
        assert f"_{macro}" in header
