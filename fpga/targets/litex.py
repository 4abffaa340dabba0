"""The targets of litex-boards, each with a core that fits its memory and chip."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from ...spec.config import Config
from ...spec.presets import PRESETS
from ...spec.settings import load_config
from ...support.errors import InputError, TercetError
from ...support.process import announce
from ..flow.netlist import Area
from ..flow.vivado import run_vivado
from ..gateware.dram_chip import check_ratio
from ..link.key import ensure_key
from ..litex_description import describe
from ..protocol import BAUD_RATES, DEFAULT_IP, UDP_PORT
from .protocol import Flags, Source, Target, deliver, write_sources
from .sizing import enlarged

_LADDER = ("kv260", "trellisboard", "ecpix5", "ulx3s")  # by the width of the port
# Around the core, from synthesis for the ECP5. Xilinx's wider LUTs are taken to save a third.
_SYSTEM = Area(luts=2000, ffs=1500, bram18=1)
_SYSTEM_LUTS_A_BYTE = 270  # of the DRAM's peak rate
_MOST_RAMS = 0.88  # of the block RAMs, which the placer must be able to choose among
_ETHERNET = Area(luts=7000, ffs=7100, bram18=10)


class LitexTarget(Target):
    def __init__(self, text: str, link: str | None = None, preset: str | None = None) -> None:
        self._preset = preset
        self.board = board = describe(text)
        self.name, self.capacity, self.link = board.name, board.capacity, board.choose_link(link)
        # The area model counts every Xilinx chip as an UltraScale+.
        self.family = "ecp5" if board.family == "ecp5" else "xcup"
        around = _SYSTEM + Area(luts=_SYSTEM_LUTS_A_BYTE * board.peak_rate)
        around += _ETHERNET if self.link == "ethernet" else Area()
        self.around = (
            around if self.family == "ecp5" else replace(around, luts=around.luts * 2 // 3)
        )

    @property
    def config(self) -> Config:
        return PRESETS[self._preset] if self._preset else self._largest

    @cached_property
    def _largest(self) -> Config:
        if not self.board.chip:
            raise InputError(
                f"cannot choose a core for {self.name}: Tercet knows the size of ECP5 and 7-series "
                f"chips, and not that of its {self.board.device}. Give --config with --no-route, "
                "and build the project with the vendor's tools"
            )
        lack = None
        for config in self._candidates():
            if not (lack := self.overflow(self.area_of(config))):
                return enlarged(config, self._has_room, widen=self.family != "ecp5")
        raise InputError(
            f"no core fits the {self.board.device} of {self.name}: at the least, {lack}. If the "
            "board has a larger chip, name it among the target's options: see docs/boards/litex.md"
        )

    def _has_room(self, config: Config) -> bool:
        area = self.area_of(config)
        return not self.overflow(replace(area, bram18=round(area.bram18 / _MOST_RAMS)))

    def _candidates(self) -> Iterator[Config]:
        """Presets narrowed to the DRAM, but none so far that the next would do."""
        board, ladder = self.board, [PRESETS[name] for name in _LADDER]
        own = {"memory_bytes": board.memory.bytes, "clock_mhz": board.clock_mhz, "uram": False}
        suited = [wide for wide, next_ in pairwise(ladder) if next_.port_bytes < board.peak_rate]
        tiny = replace(PRESETS["tiny"], recurrent_lanes=0, foresight=False)
        lean = replace(tiny, logit_processing=False)
        least = [tiny, lean, replace(lean, max_taps=0)]
        for preset in (*suited, ladder[-1], *least):
            yield load_config(preset, own | {"port_bytes": min(preset.port_bytes, board.peak_rate)})

    def check(self, config: Config) -> None:
        self.board.memory.check(config, self.name)
        check_ratio(config, self.board.divider, self.name)

    def check_flags(self, flags: Flags) -> None:
        unused = ("baud", "divisor") if self.link == "ethernet" else ("ip", "key")
        flags.refuse(f"The board's link is {self.link}", *unused)
        if self.board.family != "ecp5":
            flags.refuse("Only nextpnr's placer takes a seed", "seed")

    def core_for(self, source: Source, overrides: Mapping[str, Any], flags: Flags) -> Config:
        """A preset takes the target's clock, and a file keeps its own."""
        if source is not None:
            config, board = load_config(source), self.board
            clock = board.clock_mhz if config in PRESETS.values() else config.clock_mhz
            source = replace(
                config, clock_mhz=clock, memory_bytes=min(config.memory_bytes, board.memory.bytes)
            )
        return super().core_for(source, overrides, flags)

    def file_names(self, flags: Flags) -> list[str]:
        from ..flow.bitstream import file_names
        from ..litex.project import known_names

        return known_names(self.board) + ([] if flags.no_route else file_names(self.board))

    def build(self, config: Config, flags: Flags) -> dict[str, Any]:
        from ..litex.project import make_project, route_project

        board, ip, seed = self.board, flags.ip or DEFAULT_IP, flags.seed or 1
        self._check_tools(flags)
        if flags.no_route and board.chip:
            self._check_estimate(config)
        baud = flags.baud or BAUD_RATES[0]
        project = make_project(board, config, self.link, ip, baud, seed, key=self._key(flags))
        port = f"udp://{ip}:{UDP_PORT}" if self.link == "ethernet" else None
        announce(
            f"{board.name} ({board.device}): {config.tokens} tokens a pass, a port of "
            f"{config.port_bytes} bytes, {config.memory_bytes >> 20} MiB, {config.clock_mhz:g} "
            f"MHz, on {port or 'its serial pins'}"
        )
        result = {"board": board.name, "device": board.device, "link": self.link, "port": port}
        files = write_sources(project.files, flags, private=bool(port))
        result |= {"config": asdict(project.config), "files": files}
        if flags.no_route:
            return result | {"bitstream": None}
        if board.family == "ecp5":
            return result | deliver(route_project(project, seed), flags)
        return result | self._through_vivado(project, flags)

    def virtual(self, config: Config, flags: Flags) -> Any:
        from ..litex.virtual import virtual_board

        return virtual_board(
            self.board, config, self.link, flags.divisor or 2, key=self._key(flags)
        )

    def _key(self, flags: Flags) -> bytes:
        """It is made if this is the first build."""
        return ensure_key(flags.key) if self.link == "ethernet" else b""

    def _check_tools(self, flags: Flags) -> None:
        from ..flow.tools import require_tool

        if not self.board.chip and not flags.no_route:
            raise InputError(
                f"Tercet has no flow for the {self.board.device} of {self.name}: add --no-route, "
                "and build the project with the vendor's tools"
            )
        if flags.loads and not (self.board.loader_names or flags.cable):
            raise InputError(
                f"openFPGALoader has no name for {self.name}: name its JTAG adapter with --cable, "
                "from `openFPGALoader --list-cables`"
            )
        if flags.loads:
            require_tool("openFPGALoader")

    def _through_vivado(self, project: Any, flags: Flags) -> dict[str, Any]:
        from ..flow.bitstream import program
        from ..litex.project import VIVADO_LOG, synthesise_project

        name, report = self.name, synthesise_project(project)
        flags.say(f"{report}\n\nBy Yosys's count, it fits the {self.board.device}.")
        bitstream = run_vivado(flags.output, f"{name}.tcl", name + VIVADO_LOG, f"{name}.bit")
        how = f"run `vivado -mode batch -source {name}.tcl` in {flags.output}"
        if flags.loads:
            if not bitstream:
                raise TercetError(f"there is no Vivado on PATH, so no bitstream to load: {how}")
            program(self.board, bitstream, flags.flash, flags.cable)
        flags.say(f"Wrote {bitstream}" if bitstream else f"For the bitstream, {how}.")
        return {"bitstream": bitstream, "synthesis": report.to_json()}
