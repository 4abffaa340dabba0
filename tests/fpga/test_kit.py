"""The KV260 kit, as far as it can be run without Vivado and the board."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from four_ports import FLAGS, SMALL
from kit_tools import DEVICE_TREE
from vivado import calls_in, use_stand_in

from tercet.fpga.area.memories import Ram, memory_area
from tercet.fpga.area.model import estimate_area
from tercet.fpga.flow.netlist import Area
from tercet.fpga.kits import kv260 as kit
from tercet.sim.designs import ZYNQ_CORE, unit_verilog
from tercet.sim.tools import require_verilator
from tercet.spec.presets import PRESETS

TOP = "tercet_core_zynq"
# The pins of AMD's blocks that the design may use, as designs exported from Vivado name them.
PINS = {
    "processor": {"pl_clk0", "pl_resetn0", "pl_ps_irq0", "maxihpm0_fpd_aclk", "M_AXI_HPM0_FPD"}
    | {pin for n in range(4) for pin in (f"saxihp{n}_fpd_aclk", f"S_AXI_HP{n}_FPD")},
    "reset": {"slowest_sync_clk", "ext_reset_in", "peripheral_reset", "interconnect_aresetn"},
    "control": {"aclk", "aresetn", "S00_AXI", "M00_AXI"},
}
# The little of the board's own tree that the overlays refer to.
BOARD_TREE = """/dts-v1/;
/ {
    compatible = "xlnx,zynqmp-sk-kv260-revB", "xlnx,zynqmp-sk-kv260", "xlnx,zynqmp";
    #address-cells = <2>; #size-cells = <2>;
    reserved-memory {
        #address-cells = <2>; #size-cells = <2>; ranges;
        pmu@7ff00000 { reg = <0 0x7ff00000 0 0x100000>; no-map; };
    };
    fpga_full: fpga-full {};
    zynqmp_reset: reset-controller { #reset-cells = <1>; };
    zynqmp_clk: clock-controller { #clock-cells = <1>; };
    amba: axi {
        #address-cells = <2>; #size-cells = <2>; ranges;
        gic: interrupt-controller { interrupt-controller; #interrupt-cells = <3>; };
    };
};
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's a $kit [1]"


@pytest.fixture
def build(tercet, folder):
    return lambda *flags: tercet("build", "kv260", *FLAGS, "-o", folder, *flags)


@pytest.fixture
def vivado(tmp_path, monkeypatch):
    use_stand_in(tmp_path, monkeypatch)


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A folder that stands for the board's root."""
    monkeypatch.setenv("PATH", str(DEVICE_TREE.program("dtc").parent), prepend=os.pathsep)
    root = tmp_path / "the board"
    for name in ("boot/firmware", "sys/firmware"):
        (root / name).mkdir(parents=True)
    command = ["dtc", "-q", "-@", "-O", "dtb", "-o", root / "sys/firmware/fdt"]
    subprocess.run(command, input=BOARD_TREE, text=True, check=True)
    monkeypatch.setenv("DESTDIR", str(root))
    return root


def install(folder):
    return subprocess.run(["sh", folder / "install.sh"], capture_output=True, text=True)


def cells(tree, node, name):
    words = subprocess.check_output(["fdtget", "-tx", tree, node, name]).split()
    return [int(word, 16) for word in words]


def test_without_vivado_there_are_files_and_no_bitstream(build, folder, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    status, result = build()
    assert (status, result["bitstream"]) == (0, None)
    assert sorted(result["files"]) == sorted(map(str, folder.iterdir()))
    assert sorted(x.name for x in folder.iterdir()) == sorted(kit.file_names())
    assert not [x for x in folder.iterdir() if re.search("@[A-Z_]+@", x.read_text())]


def test_the_verilog_is_the_simulated_one_and_each_ram_has_the_models_style(build, folder):
    build("--no-route", "--set=uram=true")
    verilog = (folder / f"{TOP}.v").read_text()
    rams = re.findall(r"((?: *\(\*.*\*\)\n)*) *reg \[(\d+):0\] \S+ +\[(\d+):0\];", verilog)
    styles, area = set(), Area()
    for attributes, high, last in rams:
        [(kind, style)] = re.findall(r'(r[ao]m)_style = "(\w+)"', attributes)
        styles.add(f"{style} {kind}")
        if style != "distributed":
            area += memory_area(Ram(int(high) + 1, int(last) + 1, uram=style == "ultra"), "xcup")
    assert styles == {"ultra ram", "block ram", "block rom", "distributed ram", "distributed rom"}
    model = estimate_area(replace(SMALL, uram=True), "xcup")
    assert (area.bram18, area.uram) == (model.bram18, model.uram)

    build("--no-route")
    texts = (folder / f"{TOP}.v").read_text(), unit_verilog(ZYNQ_CORE, SMALL)
    written, simulated = (re.sub(r"(?m)^ *\(\*.*\*\)\n", "", text) for text in texts)
    assert written == simulated
    lint = [require_verilator().executable, "--lint-only", "-Wno-lint", f"{TOP}.v"]
    subprocess.run(lint, cwd=folder, check=True)


def test_the_tcl_connects_every_input_and_no_pin_that_is_not_there(build, folder, vivado):
    status, result = build()
    assert (status, result["bitstream"]) == (0, str(folder / "tercet.bit.bin"))
    calls = calls_in(folder)
    assert ["create_bd_cell", "-type", "module", "-reference", TOP, "core"] in calls
    assert all((folder / x[-1]).is_file() for x in calls if x[0] == "add_files")

    top = (folder / f"{TOP}.v").read_text().partition("endmodule")[0]
    ports = dict(re.findall(r"(?m)^  (?:in|out)put (?:\[(?:\d+):0\] )?((\w+));", top))
    bus_of = {
        port: bus
        for bus, signal, port in re.findall(
            r'aximm:1.0 (\w+) (\w+)" \*\)\n(?:.*\)\n)?.* (\w+);', top
        )
        if port == f"{bus}_{signal.lower()}"
    }
    wanted = {f"{cell}/{pin}" for cell, pins in PINS.items() for pin in pins}
    wanted |= {
        f"core/{bus_of.get(port, port)}"
        for port in ports
        if not port.startswith(("probe", "retired"))
    }
    nets = [x[1:] for x in calls if x[0].startswith("connect_bd")]
    assert {pin for net in nets for pin in net} == wanted
    assert len({sink for _, sink in nets}) == len(nets)
    assert all(x == "processor/pl_clk0" for x, sink in nets if sink.endswith("clk"))
    assert ["reset/peripheral_reset", "core/rst"] in nets and "POLARITY ACTIVE_HIGH" in top
    assert "ASSOCIATED_BUSIF m_axi0:m_axi1:m_axi2:m_axi3:s_axil," in top

    [words] = (x[2].split() for x in calls if x[0] == "set_property" and x[-1] == "processor")
    processor = dict(zip(words[::2], words[1::2], strict=True))
    mapped = [x[-2:] for x in calls if x[0] == "assign_bd_address"]
    for n in range(4):
        assert [f"core/m_axi{n}", f"processor/S_AXI_HP{n}_FPD"] in nets
        assert [f"core/m_axi{n}", f"processor/SAXIGP{n + 2}/HP{n}_DDR_HIGH"] in mapped
        bits = int(processor[f"CONFIG.PSU__SAXIGP{n + 2}__DATA_WIDTH"])
        assert f"input [{bits - 1}:0] m_axi{n}_rdata;" in top
        assert f"output [39:0] m_axi{n}_araddr;" in top


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("SLACK", "-0.02", "Timing was missed"),
        ("PROGRESS", "0%", "synth_1 failed"),
        ("FREQMHZ", "23.8", "--set clock_mhz=23.8"),
    ],
)
def test_a_failure_in_vivado_leaves_no_bitstream(
    build, folder, vivado, monkeypatch, name, value, cause
):
    assert build()[0] == 0
    monkeypatch.setenv(f"MOCK_{name}", value)
    status, result = build()
    assert status == 1 and cause in result["error"]
    assert not (folder / "tercet.bit.bin").exists()


def test_installing_reserves_the_memory_at_boot_and_the_overlay_applies(
    tercet, folder, board, monkeypatch
):
    # The real configuration, without the minutes that its Verilog takes.
    monkeypatch.setattr("tercet.export.bundle.unit_verilog", lambda *_: "")
    monkeypatch.setattr("tercet.export.bundle.ports_of", lambda *_: [])
    monkeypatch.setattr("tercet.export.bundle.port_sections", lambda _: [])
    assert tercet("build", "kv260", "--no-route", "-o", folder)[0] == 0
    assert "build.tcl" in install(folder).stderr
    (folder / "tercet.bit.bin").write_text("bits")
    for _ in range(2):
        assert install(folder).returncode == 0
    booted, loaded = board / "boot/firmware/user-override.dtb", board / "loaded.dtb"
    assert list(booted.parent.iterdir()) == [booted]
    modules = (board / "etc/modules-load.d/tercet.conf").read_text()
    assert modules.split() == ["u-dma-buf", "uio_pdrv_genirq"]

    pool = "/reserved-memory/tercet@808000000"
    assert cells(booted, pool, "reg") == [8, 0x0800_0000, 0, 1792 << 20]
    assert cells(booted, "/tercet-buffer", "size") == [1792 << 20]
    assert cells(booted, "/tercet-buffer", "memory-region") == cells(booted, pool, "phandle")
    assert cells(booted, "/reserved-memory/pmu@7ff00000", "reg")

    firmware = board / "lib/firmware/xilinx/tercet"
    subprocess.run(["fdtoverlay", "-i", booted, "-o", loaded, firmware / "tercet.dtbo"], check=True)
    named = subprocess.check_output(["fdtget", loaded, "/fpga-full", "firmware-name"], text=True)
    assert {x.name for x in firmware.iterdir()} == {named.strip(), "tercet.dtbo", "shell.json"}
    assert cells(loaded, "/axi/tercet@a0000000", "reg") == [0, 0xA000_0000, 0, 0x1000]
    assert "core/s_axil/reg0 0xa0000000 0x1000" in (folder / "block_design.tcl").read_text()
    assert cells(loaded, "/axi/tercet@a0000000", "interrupts") == [0, 89, 4]
    rate = PRESETS["kv260"].clock_mhz * 10**6
    assert cells(loaded, "/axi/tercet-clock", "assigned-clock-rates") == [rate]
    widths = [word for index in range(4, 12) for word in (index, 0)]
    assert cells(loaded, "/axi/tercet-ports", "config-afi") == [*widths, 14, 0xA00]


def test_an_owners_tree_is_added_to_and_kept_and_a_strange_one_refused(build, folder, board):
    build("--no-route")
    (folder / "tercet.bit.bin").write_text("bits")
    booted = board / "boot/firmware/user-override.dtb"
    shutil.copy(board / "sys/firmware/fdt", booted)
    subprocess.run(["fdtput", booted, "/", "mine", "7"], check=True)
    subprocess.run(["fdtput", "-ts", booted, "/", "compatible", "xlnx,zynqmp-smk-k26"], check=True)
    before = booted.read_bytes()
    for _ in range(2):
        assert install(folder).returncode == 0
    assert cells(booted, "/", "mine") == [7] and cells(booted, "/tercet-buffer", "size")
    assert booted.with_suffix(".dtb.before-tercet").read_bytes() == before

    subprocess.run(["fdtput", "-ts", booted, "/", "compatible", "brcm,bcm2711"], check=True)
    before = booted.read_bytes()
    assert "not the device tree of a Kria" in install(folder).stderr
    assert booted.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("build kv260 --config ecpix5", "port_bytes is 8"),
        ("build kv260 --set clock_mhz=400 --set memory_rate=40", "allow 333"),
        ("build kv260 --program", "Leave out --program"),
        ("build kv260 --link ethernet", "Leave out --link"),
        ("virtual-board kv260 --config tiny", "port_bytes is 4"),
        ("virtual-board kv260 --divisor 4", "Leave out --divisor"),
    ],
)
def test_what_the_board_cannot_do_is_refused(tercet, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    status, result = tercet(*arguments.split())
    assert status == 2 and cause in result["error"]
    assert not list(tmp_path.iterdir())
