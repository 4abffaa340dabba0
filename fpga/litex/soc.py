# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""The one call that puts Tercet into a LiteX SoC."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from litex.build.lattice.trellis import LatticeTrellisToolchain
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect import wishbone
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, Instance, ResetSignal, Signal

from ...spec.config import Config
from ...spec.settings import load_config
from ...support.errors import InputError
from ..gateware.accelerator import SerialLink, UdpLink
from ..gateware.litedram_clocks import special_overrides
from ..gateware.litedram_core import connect_native
from ..link.key import ensure_key
from ..protocol import BAUD_RATES, DEFAULT_IP, check_baud
from .dram import DramStartup, check_startup, has_processor, memory_shape
from .ethernet import Network, parse_ip
from .sources import MODULE_NAME, Sources

_REGISTER_BYTES = 0x2000
_PAST_THE_CSRS = 1 << 20


def add_tercet(
    soc: Any,
    config: Config | str | Path,
    *,
    ethernet: Any = None,
    ip: str = DEFAULT_IP,
    key: str | Path | None = None,
    serial: Any = None,
    baud: int = BAUD_RATES[0],
    offset: int = 0,
) -> Config:
    """Add the core to a SoC that has its DRAM, as `soc.tercet`. Returns its configuration, which
    is `config` with the SoC's clock and no more than its memory.

    A host can drive it through an `ethernet` PHY or the `serial` pads, and a CPU from the bus.
    `key` is the file of the Ethernet's key, if not the user's own. The core's memory starts
    `offset` bytes into the DRAM.
    """
    if ethernet is not None and serial is not None:
        raise InputError("a board has one link to its host: give ethernet or serial, not both")
    if ethernet is None and key is not None:
        raise InputError("only the Ethernet link has a key: give ethernet, or leave out key")
    if serial is not None:
        check_baud(baud, soc.sys_clk_freq / 1e6, "the SoC")
    pins = None if serial is None else (serial, soc.sys_clk_freq / baud)
    secret = b"" if ethernet is None else ensure_key(key)
    link: dict = {"ethernet": ethernet, "ip": ip, "key": secret, "serial": pins}
    return attach(soc, load_config(config), **link, offset=offset)


def attach(
    soc: Any,
    config: Config,
    *,
    ethernet: Any = None,
    ip: str = DEFAULT_IP,
    key: bytes = b"",
    serial: tuple[Any, float] | None = None,
    offset: int = 0,
    name: str | None = None,
    core: Callable[[Config], Any] | None = None,
) -> Config:
    """`serial` is the pads and the cycles of a bit. `core` makes a stand-in for the core."""
    if hasattr(soc, MODULE_NAME):
        raise InputError("the SoC already has a Tercet core, and takes only one")
    memory, address = memory_shape(soc, offset), parse_ip(ip)
    if not has_processor(soc):
        check_startup(soc)
    size = min(config.memory_bytes, memory.bytes)
    config = replace(config, memory_bytes=size, clock_mhz=round(soc.sys_clk_freq / 1e6, 3))
    memory.check(config, "the SoC")
    link = UdpLink(key) if ethernet is not None else serial and SerialLink(serial[1])
    sources = Sources(name or soc.platform.name, config, memory, link, core)
    for file in sources.write_verilog():
        soc.platform.add_source(str(file), copy=True)

    _mend_tristates(soc.platform.toolchain)
    tercet = _Tercet(soc, sources, offset)
    if ethernet is not None:
        tercet.network = Network(soc, ethernet, address, tercet.ports)
        _build_in_private(soc.platform)
    if serial:
        pads = serial[0]
        tercet.comb += [tercet.ports["rx"].eq(pads.rx), pads.tx.eq(tercet.ports["tx"])]
    soc.add_module(MODULE_NAME, tercet)
    origin = soc.mem_map.get(MODULE_NAME, soc.mem_map["csr"] + _PAST_THE_CSRS)
    soc.bus.add_slave(MODULE_NAME, tercet.bus, SoCRegion(origin, _REGISTER_BYTES, cached=False))
    if soc.irq.enabled:
        soc.irq.add(MODULE_NAME, use_loc_if_exists=True)
    soc.add_constant("TERCET_MEMORY_OFFSET", offset)
    soc.add_constant("TERCET_MEMORY_SIZE", size)
    return config


def _build_in_private(platform: Any) -> None:
    """The netlists and the bitstream will hold the key, whichever tools make them."""
    build = platform.build

    def privately(*arguments: Any, build_dir: str = "build", **named: Any) -> Any:
        Path(build_dir).mkdir(parents=True, exist_ok=True)
        Path(build_dir).chmod(0o700)
        return build(*arguments, build_dir=build_dir, **named)

    platform.build = privately


def _mend_tristates(toolchain: Any) -> None:
    """Or else the DRAM's data pins would come out as inputs."""
    if isinstance(toolchain, LatticeTrellisToolchain):
        toolchain.special_overrides = special_overrides("ecp5")


class _Tercet(LiteXModule):
    """`bus` has the registers. `irq` is the core's, and is also the event `done`."""

    def __init__(self, soc: Any, sources: Sources, offset: int) -> None:
        self.sources, ports = sources, sources.ports()
        self.ports = {name: Signal(width, name=name) for _, name, width in ports}
        wires: dict[str, Any] = {f"{way}_{name}": self.ports[name] for way, name, _ in ports}
        self.specials += Instance(MODULE_NAME, i_clk=ClockSignal(), i_rst=ResetSignal(), **wires)
        self.irq, self.ready = self.ports["irq"], Signal(reset=1)
        self.ev = EventManager()
        self.ev.done = EventSourceLevel(name="done", description="A pass has ended.")
        self.ev.finalize()
        self.comb += self.ev.done.trigger.eq(self.irq)
        if not has_processor(soc):
            names = "select", "adjust", "bursts", "crossing"
            levelling = (self.ports[f"levelling_{x}"] for x in names)
            self.startup = DramStartup(soc, *levelling)
            self.comb += self.ready.eq(self.startup.done)
        self._connect_bus()
        native, first_word = soc.sdram.crossbar.get_port(), offset // sources.memory.word_bytes
        phy = getattr(soc, "ddrphy", None)
        self.comb += connect_native(
            native, phy, lambda x, like: self.ports[f"native_{x}"], self.ready, first_word
        )

    def _connect_bus(self) -> None:
        ports = self.ports
        self.bus = bus = wishbone.Interface(data_width=32, address_width=32, addressing="word")
        self.comb += [
            ports["bus_valid"].eq(bus.cyc & bus.stb),
            ports["bus_write"].eq(bus.we),
            ports["bus_address"].eq(bus.adr << 2),
            ports["bus_write_data"].eq(bus.dat_w),
            bus.dat_r.eq(ports["bus_read_data"]),
            bus.ack.eq(ports["bus_done"]),
        ]
