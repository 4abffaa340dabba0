"""A target with the core in it: its sources and scripts, and from them its fit and bitstream."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from litex.build.xilinx.vivado import XilinxVivadoToolchain

from ...spec.config import Config
from ...spec.settings import to_toml
from ...support.errors import InputError
from ..flow.bitstream import Build, check_dram_pins, pack_ecp5, report_by_unit
from ..flow.fit import check_fit
from ..flow.route import route_ecp5, timing_of
from ..flow.synth import SynthesisReport, map_sources, read_netlist
from ..gateware.litedram_core import without_comments
from ..litex_description import LitexBoard
from ..protocol import BAUD_RATES, DEFAULT_IP, check_baud
from .boards import running_litex, serial_pads, soc_of
from .ethernet import parse_ip
from .soc import attach
from .sources import CORE_NAME, MODULE_NAME, VERILOG_FILES, Sources

_CONFIG_FILE = f"{CORE_NAME}.toml"
VIVADO_LOG = "-vivado.log"
# LiteX's script would write a bitstream whatever the slack. It formats this text, hence the braces.
_CHECK_TIMING = """
foreach check {{setup hold}} {{
    set slack [get_property SLACK [get_timing_paths -$check]]
    if {{$slack < 0}} {{
        puts "ERROR: Timing was missed, with a $check slack of $slack ns: see {build_name}_timing.rpt, and lower clock_mhz"
        exit 1
    }}
}}"""  # noqa: E501


@dataclass(frozen=True, kw_only=True)
class Project:
    target: LitexBoard
    config: Config
    sources: Sources
    baud: int | None  # or else the link is Ethernet
    files: dict[str, str]  # by name. They refer to each other by these names alone
    chip_arguments: list[str]  # nextpnr's, for an ECP5


def known_names(target: LitexBoard) -> list[str]:
    """What is written for every target. LiteX names the scripts and constraints."""
    return [f"{target.name}.v", *VERILOG_FILES, _CONFIG_FILE, target.name + VIVADO_LOG]


def make_project(
    target: LitexBoard,
    config: Config,
    link: str,
    ip: str = DEFAULT_IP,
    baud: int = BAUD_RATES[0],
    seed: int = 1,
    core: Callable[[Config], Any] | None = None,
    key: bytes = b"",
) -> Project:
    ethernet = link == "ethernet"
    parse_ip(ip)
    if not ethernet:
        check_baud(baud, config.clock_mhz, target.name)
    with running_litex(target.name):
        soc = soc_of(target, config.clock_mhz, ethernet, config.ddr3_ratio == 4)
        if abs(soc.sys_clk_freq / 1e6 - config.clock_mhz) > 0.001:
            raise InputError(f"its clock is fixed at {soc.sys_clk_freq / 1e6:g} MHz: set no other")
        serial = None if ethernet else (serial_pads(soc), soc.sys_clk_freq / baud)
        config = attach(
            soc,
            config,
            ethernet=soc.ethernet_phy,
            ip=ip,
            key=key,
            serial=serial,
            name=target.name,
            core=core,
        )
        options = {"nowidelut": True, "seed": seed} if target.family == "ecp5" else {}
        if isinstance(soc.platform.toolchain, XilinxVivadoToolchain):
            soc.platform.toolchain.bitstream_commands.insert(0, _CHECK_TIMING)
        # Only LiteX's Builder knows the mark that asks for a copy, and Gowin's script fails on it.
        soc.platform.sources = [source[:3] for source in soc.platform.sources]
        folder = Path.cwd() / "project"
        soc.build(build_dir=str(folder), build_name=target.name, run=False, **options)
        files = _collect(folder, [Path(source[0]) for source in soc.platform.sources])
    return Project(
        target=target,
        config=config,
        sources=soc.tercet.sources,
        baud=None if ethernet else baud,
        files=files | {_CONFIG_FILE: to_toml(config)},
        chip_arguments=_chip_arguments(soc.platform.toolchain) if target.family == "ecp5" else [],
    )


def synthesise_project(project: Project) -> SynthesisReport:
    """The whole SoC's area, by Yosys. It refuses what does not fit."""
    target = project.target
    read = {name for name in project.files if name.endswith((".v", ".init"))} - set(VERILOG_FILES)
    sources = {name: project.files[name] for name in sorted(read)}
    sources[f"{target.name}.v"] = without_comments(sources[f"{target.name}.v"])
    sources[f"{MODULE_NAME}.il"] = project.sources.rtlil()
    synthesis = map_sources(sources, target.name, target.family)
    report = report_by_unit(synthesis, target.family, _unit_path)
    check_fit(target, report)
    return report


def route_project(project: Project, seed: int = 1) -> Build:
    """An ECP5's bitstream. Missed timing shows in `timing.met`."""
    target, mhz = project.target, project.config.clock_mhz
    report = synthesise_project(project)
    synthesis = report.log.parent
    netlist = read_netlist(synthesis, target.family)
    pads = {
        pad: SimpleNamespace(name=port)
        for port in netlist.ports
        for pad in ("dq", "dqs_p")
        if port in (f"ddram_{pad}", f"sdram_{pad}")
    }
    check_dram_pins(netlist, pads)
    lpf, fullness = project.files[f"{target.name}.lpf"], report.area.luts / target.capacity.luts
    routing = route_ecp5(synthesis, project.chip_arguments, lpf, project.config, seed, fullness)
    timing = timing_of(routing, synthesis, target.family, mhz)
    return Build(target, project.config, project.baud, report, timing, pack_ecp5(routing))


def _collect(folder: Path, sources: list[Path]) -> dict[str, str]:
    """LiteX's scripts give the sources' whole paths, which would tie them to this machine."""
    paths = {path.name: path for path in (*sources, *sorted(folder.iterdir())) if path.is_file()}
    files = {name: path.read_text() for name, path in paths.items()}
    for name in files.keys() - {source.name for source in sources}:
        for source in sources:
            files[name] = files[name].replace(str(source), source.name)
    return files


def _chip_arguments(toolchain: Any) -> list[str]:
    chip = f"--{toolchain._architecture}"
    return [chip, "--package", toolchain._package, "--speed", toolchain._speed_grade]


def _unit_path(owner: str) -> str:
    """Logic is known by its module, and a memory by its instance."""
    return re.sub(rf"^{MODULE_NAME}(_\d+)?(\.|$)", "", owner) if owner else "litex"
