"""`add_tercet`, and the targets of litex-boards that `tercet build` wraps with it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from bad_network import bad_network
from conftest import KEY
from liteeth.core.arp import LiteEthARPCache
from migen import run_simulation
from serving import Client, serve_command
from stand_in import At, StandIn
from test_system import WRITE

from tercet.fpga.gateware.litedram_core import without_comments
from tercet.fpga.litex import add_tercet, ethernet, project
from tercet.fpga.litex.boards import running_litex, soc_of
from tercet.fpga.litex.soc import attach
from tercet.fpga.litex.virtual import SimulatedSoc, virtual_board
from tercet.fpga.litex_description import describe
from tercet.fpga.protocol import MAGIC, Register
from tercet.fpga.simulation import SerialSimulation
from tercet.fpga.targets import find_target
from tercet.fpga.targets.protocol import Flags
from tercet.host import load
from tercet.spec.presets import PRESETS
from tercet.support.errors import InputError

ROOT = Path(__file__).parents[2]
ECPIX5 = "litex:lambdaconcept_ecpix5"


def chosen(name, source=None, **overrides):
    return find_target(name).core_for(source, overrides, Flags())


def with_stand_in(name):
    target = describe(name)
    return project.make_project(target, chosen(name), target.links[0], core=StandIn, key=KEY)


@pytest.mark.parametrize(
    ("name", "preset", "raised"),
    [
        (
            "litex:trellisboard",
            "trellisboard",
            {"max_hidden": 1536, "max_ffn": 4096, "max_head_size": 128, "max_query_group": 7},
        ),
        (ECPIX5, "ecpix5", {}),
        (
            "litex:radiona_ulx3s",
            "ulx3s",
            {"max_hidden": 2048, "max_ffn": 8192, "max_query_group": 8, "max_context": 8192},
        ),
    ],
)
def test_a_board_with_a_preset_gets_it_with_the_limits_that_fit(name, preset, raised):
    assert chosen(name) == replace(PRESETS[preset], **raised)


def test_a_given_core_takes_the_targets_clock_and_fits_its_memory():
    config = chosen("litex:radiona_ulx3s", "ecpix5", port_bytes=2)
    assert (config.clock_mhz, config.memory_bytes, config.max_hidden) == (50, 32 << 20, 1536)
    assert chosen(ECPIX5, "tiny", clock_mhz=60).clock_mhz == 60


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("litex:arty", "Did you mean digilent_arty"),
        ("litex:", "no target"),
        ("litex:digilent_arty,colour=red", "KEY is one of: variant"),
        ("litex:digilent_arty,variant=a7-35", "no core fits the xc7a35t"),
        ("litex:digilent_arty,variant=a7-1", "KeyError"),
        ("litex:enclustra_mercury_kx2", "needs write levelling"),
        ("litex:hackaday_hadbadge", "one byte a cycle"),
        ("litex:colorlight_i5", "no mask pins"),
        ("litex:terasic_de10lite", "Give --config with --no-route"),
        ("litex:terasic_de10lite --config ulx3s", "no flow for"),
        ("litex:radiona_ulx3s --link ethernet", "give --link serial"),
        ("litex:radiona_ulx3s --config ecpix5", "lower port_bytes"),
        ("litex:radiona_ulx3s --ip 192.168.1.9", "Leave out --ip"),
        ("litex:radiona_ulx3s --baud 12000000", "choose one of"),
        (f"{ECPIX5} --ip 300.1.1.1", "not an IPv4 address"),
        (f"{ECPIX5} --program --no-route", "no bitstream to load"),
        ("litex:trellisboard --program", "name its JTAG adapter with --cable"),
        ("ecpix5 --link ethernet", "name a litex:TARGET"),
    ],
)
def test_what_cannot_be_built_is_refused_with_its_reason(tercet, tmp_path, arguments, cause):
    status, result = tercet("build", *arguments.split(), "-o", tmp_path / "out")
    assert status == 2 and cause in result["error"], result
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_a_project_is_written_whole_and_can_be_moved(tercet, tmp_path):
    folder = tmp_path / "my $build; here"
    flags = "--config", "tiny", "--set", "clock_mhz=75", "--no-route", "-o", folder
    status, result = tercet("build", "litex:digilent_arty", "--ip", "10.1.2.3", *flags)
    assert (status, result["bitstream"], result["port"]) == (0, None, "udp://10.1.2.3:21571")
    assert sorted(result["files"]) == sorted(map(str, folder.iterdir()))
    script = (folder / "digilent_arty.tcl").read_text()
    assert "xc7a100t" in script
    sources = ["digilent_arty.v", "tercet.v", "tercet_core.v"]
    assert sorted(re.findall(r"read_verilog \{(.*)\}", script)) == sources


def test_a_gowin_target_gets_its_script():
    target = describe("litex:sipeed_tang_primer_20k")
    config = chosen("litex:sipeed_tang_primer_20k", "tiny")
    files = project.make_project(target, config, "serial", core=StandIn).files
    assert "add_file tercet_core.v" in files["run.tcl"]


def test_a_second_build_synthesises_the_same_text(tmp_path):
    """Each has its own process, since LiteX numbers signals by what the process made before."""

    def build(folder):
        command = [sys.executable, "-m", "tercet.cli", "build", "litex:radiona_ulx3s"]
        subprocess.run([*command, "--no-route", "-o", folder], check=True, capture_output=True)
        return (folder / "radiona_ulx3s.v").read_text()

    first, second = build(tmp_path / "first"), build(tmp_path / "second")
    assert "/*" in first and "/*" not in without_comments(first)
    assert without_comments(first) == without_comments(second)


@pytest.mark.long
def test_an_ecp5_target_synthesises_with_two_way_data_pins(monkeypatch):
    def stop(synthesis, chip, lpf, config, seed, fullness):
        raise KeyboardInterrupt(*chip, config.clock_mhz, fullness)

    monkeypatch.setattr(project, "route_ecp5", stop)
    with pytest.raises(KeyboardInterrupt, match=r"85k.*CABGA381.*'6', 50, 0\.0"):
        project.route_project(with_stand_in("litex:radiona_ulx3s"))


@pytest.mark.long
@pytest.mark.parametrize("example", ["litex_without_cpu", "litex_with_cpu"])
def test_the_examples_generate(tmp_path, example):
    command = [sys.executable, f"examples/{example}.py", "--config", "tiny", "--output", tmp_path]
    # LiteX asks where the CPU's and the BIOS's sources are, but reads them only to compile.
    for package in ("cpu_vexriscv", "software_picolibc", "software_compiler_rt"):
        (tmp_path / f"pythondata_{package}.py").write_text(f"data_location = {str(tmp_path)!r}")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
    assert (tmp_path / "gateware" / "tercet_core.v").exists()
    tops = (x.read_text() for x in (tmp_path / "gateware").glob("*.v"))
    assert any(re.search(r"inout .* (dd|sd)ram_dq,", text) for text in tops)
    headers = tmp_path / "software" / "include" / "generated"
    assert "TERCET_BASE" in (headers / "mem.h").read_text()
    with_cpu = example == "litex_with_cpu"
    assert ("TERCET_INTERRUPT" in (headers / "soc.h").read_text()) == with_cpu
    assert ("ddrphy_dly_sel" in (headers / "csr.h").read_text()) == with_cpu


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"config": "kv260"}, "lower port_bytes"),
        ({"config": "ulx3s", "offset": 12345}, "multiple of 1 MiB"),
        ({"config": "ulx3s", "ethernet": object(), "serial": object()}, "not both"),
    ],
)
def test_the_call_refuses_what_cannot_work(arguments, cause):
    with running_litex("radiona_ulx3s"):
        soc = soc_of(describe("litex:radiona_ulx3s"), 50, ethernet=False)
    with pytest.raises(InputError, match=cause):
        add_tercet(soc, **arguments)
    assert not hasattr(soc, "tercet")


def test_a_clock_too_slow_for_the_phy_is_refused():
    soc, phy = SimpleNamespace(sys_clk_freq=33e6), SimpleNamespace(dw=8, rx_clk_freq=125e6)
    with pytest.raises(InputError, match=r"39\.1 MHz or more"):
        ethernet.Network(soc, phy, ethernet.parse_ip("10.0.0.2"), {})


def test_each_host_is_answered_at_its_own_mac_address():
    cache, hosts, found = LiteEthARPCache(2, 1e6), {1: 0xA, 2: 0xB}, {}
    ethernet._mend_cache(cache)

    def offer(port, **fields):
        for name, value in {**fields, "valid": 1}.items():
            yield getattr(port, name).eq(value)
        yield
        while not (yield port.ready):
            yield
        yield port.valid.eq(0)

    def host():
        for ip, mac in hosts.items():
            yield from offer(cache.update, ip_address=ip, mac_address=mac)
        for ip in hosts:
            yield from offer(cache.request, ip_address=ip)
            found[ip] = yield cache.response.mac_address

    run_simulation(cache, host())
    assert found == hosts


@pytest.mark.long
def test_a_master_on_the_bus_has_the_registers_the_event_and_the_memory():
    from litex.soc.cores.uart import RS232PHY, UARTBone
    from litex.tools.remote.comm_uart import CommUART

    offset, cycles_per_bit = 16 << 20, 8
    with running_litex("radiona_ulx3s"):
        real = soc_of(describe("litex:radiona_ulx3s"), 50, ethernet=False)
        soc = SimulatedSoc(
            real, lambda soc, phy, x: soc.add_sdram("sdram", phy, x, l2_cache_size=0)
        )
        pads = SimpleNamespace(rx=soc.port("rx"), tx=soc.port("tx"))
        soc.master = UARTBone(RS232PHY(pads, 50e6, 50e6 / cycles_per_bit), 50e6)
        soc.bus.add_master("master", soc.master.wishbone)
        config = attach(soc, PRESETS["ulx3s"], offset=offset, core=StandIn)
        verilog = soc.to_verilog()
    assert config.memory_bytes == 16 << 20
    core, memory = (soc.bus.regions[name].origin for name in ("tercet", "main_ram"))
    event = soc.csr.regions["tercet"].origin
    with SerialSimulation(verilog, cycles_per_bit) as board:
        bus = CommUART(board.port)
        assert bus.read(core + Register.MAGIC) == MAGIC
        bus.write(memory + 8, [0xAAAA, 0xBBBB])
        assert bus.read(event) == 0
        bus.write(core + At.ADDRESS, [8, 1, 4, WRITE])
        while not bus.read(core + Register.INTERRUPT):
            pass
        assert bus.read(event) == 1
        assert bus.read(memory + offset + 8, 2) == [0x0001_0000, 0x0003_0002]
        assert bus.read(memory + 8, 2) == [0xAAAA, 0xBBBB]
        bus.write(core + At.ADDRESS, [16 << 20, 1, 4, WRITE])
        assert bus.read(core + At.ERRORS) == 1
        bus.port.close()


@pytest.mark.long
def test_the_demo_model_gives_goldens_tokens_over_a_bad_network():
    def generate(**where):
        with load(**where) as runner:
            return runner.generate("ROMEO:", max_new=6).tokens

    expected = generate(backend="golden", config="tiny")
    with virtual_board(describe(ECPIX5), chosen(ECPIX5, "tiny"), "ethernet", 2, key=KEY) as board:
        with bad_network(board, 0.02):
            assert generate(backend="board", port=board.port) == expected


@pytest.mark.long
def test_the_command_serves_a_board_that_passes_its_selftest(tercet, tmp_path):
    command = [sys.executable, "-m", "tercet.cli", "virtual-board", ECPIX5, "--config", "tiny"]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, cwd=ROOT) as server:
        try:
            port = json.loads(server.stdout.readline())["port"]
            assert port.startswith("udp://127.0.0.1:")
            status, result = tercet("selftest", "--port", port, "-o", tmp_path)
            assert status == 0, result
            assert result["checks"][-1]["name"] == "link"
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


@pytest.mark.long
def test_a_server_notices_a_power_cycle_and_never_answers_wrongly():
    request = {"prompt": "ROMEO:", "max_tokens": 3, "temperature": 0}
    expected = load(backend="golden", config="tiny").generate("ROMEO:", max_new=3).text
    target, config = describe(ECPIX5), chosen(ECPIX5, "tiny")
    with (
        virtual_board(target, config, "ethernet", 2, key=KEY) as board,
        serve_command("--port", board.port, "--draft", "none") as (_, ready),
    ):
        client = Client(ready["port"])
        assert client.raw(request)[1]["choices"][0]["text"] == expected
        board.reset()
        status, health = client.raw(path="/health")
        assert status == 503 and "was reset" in health["error"]["message"]
        while (reply := client.raw(request))[0] == 503:
            time.sleep(0.1)
        assert reply[1]["choices"][0]["text"] == expected
