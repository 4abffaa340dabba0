# amaranth: UnusedElaboratable=no
"""From a board and a configuration to a bitstream and its reports. Every step is cached."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ...spec.config import Config
from ...support.cache import cached_build
from ...support.errors import TercetError
from ...support.files import remove_output, replace_atomically
from ...support.process import announce, run_tool
from ...support.python_file import running_users_code
from ..board import Board
from ..gateware.top import Top
from ..protocol import BAUD_RATES
from .fit import Fpga, check_fit
from .netlist import Netlist
from .route import route_ecp5, run_nextpnr, timing_of
from .synth import SynthesisReport, map_sources, read_netlist, report_on
from .timing import Timing
from .tools import require_tool

_TOP = "top"
_REPORTS = (".txt", ".json", "-yosys.log", "-nextpnr.log")
_BITSTREAMS = {"ecp5": ".bit", "gowin": ".fs"}
_CONSTRAINTS = {"ecp5": ".lpf", "gowin": ".cst"}
_LOADER_LOG = "-program.log"


@dataclass(frozen=True)
class Build:
    board: Fpga
    config: Config
    baud: int | None  # or else the link is Ethernet, and the bitstream holds its key
    synthesis: SynthesisReport
    timing: Timing
    bitstream: Path  # in the cache

    def to_json(self) -> dict:
        return {
            "board": self.board.name,
            "baud": self.baud,
            "config": asdict(self.config),
            "synthesis": self.synthesis.to_json(),
            "timing": self.timing.to_json(),
        }

    def __str__(self) -> str:
        link = f"at {self.baud:,} baud" if self.baud else "on Ethernet"
        return f"{self.board.name} {link}\n\n{self.synthesis}\n\n{self.timing}"

    def save(self, folder: Path) -> Path | None:
        """Write the reports and logs, and the bitstream if it met timing. Returns its path."""
        name = self.board.name
        reports = (
            f"{self}\n".encode(),
            json.dumps(self.to_json(), indent=2).encode(),
            self.synthesis.log.read_bytes(),
            self.timing.log.read_bytes(),
        )
        files = {name + end: report for end, report in zip(_REPORTS, reports, strict=True)}
        bitstream = folder / (name + _BITSTREAMS[self.board.family])
        if self.timing.met:
            files[bitstream.name] = self.bitstream.read_bytes()
        for file, contents in files.items():
            with replace_atomically(folder / file, private=self.baud is None) as output:
                output.write(contents)
        if not self.timing.met:
            remove_output(bitstream)  # an older one would not match these reports
            return None
        return bitstream


def file_names(board: Fpga) -> list[str]:
    """What `Build.save` and `program` write."""
    return [
        board.name + end for end in (*_REPORTS, _BITSTREAMS.get(board.family, ".bit"), _LOADER_LOG)
    ]


class Design(NamedTuple):
    platform: Any
    pads: Any  # the DRAM's
    rtlil: str
    dram: str  # Verilog
    constraints: str


def source_names(board: Board) -> list[str]:
    """The files for a `Design`'s RTLIL, its DRAM controller and its constraints."""
    return [board.name + end for end in (".il", "-dram.v", _CONSTRAINTS[board.family])]


def elaborate_board(
    board: Board, config: Config, baud: int, core: Callable[[Config], Any] | None = None
) -> Design:
    board.check(config)
    board.check_baud(baud, config)
    announce(f"Elaborating {board.name}")
    with running_users_code(f"the board {board.name}"):
        platform = board.platform()
        top = Top(board, platform, lambda: (core or board.core)(config), config, baud)
        files = platform.prepare(top, _TOP).files
        constraints = files[_TOP + _CONSTRAINTS[board.family]]
    # Without source locations, moving a line of Python does not repeat the build.
    rtlil = re.sub(r"^ *attribute \\src .*\n", "", files[f"{_TOP}.il"], flags=re.M)
    return Design(platform, top.pins.dram, rtlil, top.verilog, constraints)


def build_bitstream(
    board: Board,
    config: Config | None = None,
    baud: int = BAUD_RATES[0],
    seed: int = 1,
    core: Callable[[Config], Any] | None = None,
) -> Build:
    """Synthesise, check the fit, place, route and pack. Missed timing shows in `timing.met`."""
    config = config or board.config
    design = elaborate_board(board, config, baud, core)
    sources = {"top.il": design.rtlil, "dram.v": design.dram}
    synthesis = map_sources(sources, _TOP, board.family)

    report = report_by_unit(synthesis, board.family)
    check_dram_pins(read_netlist(synthesis, board.family), design.pads)
    check_fit(board, report)
    platform, constraints, mhz = design.platform, design.constraints, config.clock_mhz
    if board.family == "ecp5":
        chip, fullness = _ecp5_arguments(platform), report.area.luts / board.capacity.luts
        routing = route_ecp5(synthesis, chip, constraints, config, seed, fullness)
        bitstream = pack_ecp5(routing)
    else:
        routing, bitstream = _finish_gowin(platform, constraints, synthesis, mhz, seed)
    return Build(
        board, config, baud, report, timing_of(routing, synthesis, board.family), bitstream
    )


def check_dram_pins(netlist: Netlist, pads: Any) -> None:
    """Data and strobe pins must end in two-way buffers, and the others must be outputs."""
    two_way = {
        bit
        for cell in netlist.cells.values()
        for pin in ("B", "IO")
        if cell["type"] in ("BB", "IOBUF") or cell["parameters"].get("DIR") == "BIDIR"
        for bit in cell["connections"].get(pin, ())
    }
    for name, pad in pads.items():
        port = netlist.ports[pad.name]
        wanted = "inout" if name in ("dq", "dqs_p") else "output"
        if port["direction"] != wanted or (wanted == "inout") != two_way.issuperset(port["bits"]):
            raise TercetError(
                f"the DRAM pin {pad.name} is not an {wanted} in the netlist: reinstall the "
                "versions of LiteX and LiteDRAM that Tercet pins"
            )


def program(board: Fpga, bitstream: Path, flash: bool = False, cable: str | None = None) -> None:
    """Load the bitstream into the FPGA until its power goes off, or else into its `flash`.

    Revisions of a board can differ in their USB chip, and so in the loader's name for them.
    """
    loader, log = require_tool("openFPGALoader"), bitstream.with_name(board.name + _LOADER_LOG)
    options = [*(["--cable", cable] if cable else []), *["--write-flash"] * flash]
    names = board.loader_names or [board.name]
    for name in names:
        announce(f"Programming {board.name}" + f" as {name}" * (name != board.name))
        known = ["--board", name] if board.loader_names else []
        try:
            # Absolute, so that no file name can be taken for an option.
            command = [*loader.command, *known, *options, bitstream.absolute()]
            return run_tool(loader.name, command, log)
        except TercetError:
            if name == names[-1]:
                raise


def report_by_unit(
    synthesis: Path, family: str, rename: Callable[[str], str] = str
) -> SynthesisReport:
    """The parts of the system, and within the core its units."""
    report = report_on(synthesis, family, depth=3, rename=rename)
    units = {k: x for k, x in report.submodules.items() if "." not in k or k.startswith("core.")}
    return replace(report, submodules=dict(sorted(units.items())))


def _ecp5_arguments(platform: Any) -> list[str]:
    return [
        platform._nextpnr_device_options[platform.device],
        *("--package", platform._nextpnr_package_options[platform.package].upper()),
        *("--speed", platform.speed),
    ]


def pack_ecp5(routing: Path) -> Path:
    options = ["--compress", "--bit", "top.bit", "--input"]
    return _pack("ecppack", options, routing / "routed.config") / "top.bit"


def _finish_gowin(
    platform: Any, constraints: str, synthesis: Path, mhz: float, seed: int
) -> tuple[Path, Path]:
    arguments = ["--device", platform.part, "--write", "routed.json"]
    arguments += ["--freq", str(mhz), "--seed", str(seed)]
    arguments += ["--vopt", f"family={platform.family}", "--vopt", "cst=top.cst"]
    routing = run_nextpnr("nextpnr-himbaechel", synthesis, arguments, {"top.cst": constraints})
    options = ["-d", platform.family, "-o", "top.fs"]
    return routing, _pack("gowin_pack", options, routing / "routed.json") / "top.fs"


def _pack(name: str, options: list[str], routed: Path) -> Path:
    packer = require_tool(name)

    def build(folder: Path) -> None:
        announce("Packing the bitstream")
        shutil.copy(routed, folder)
        packer.run([*options, routed.name], folder / "pack.log")
        (folder / routed.name).unlink()

    return cached_build("bitstreams", [packer.identity, routed.parent.name, *options], build)
