# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""The targets of litex-boards, stripped to their clocks, DRAM and Ethernet PHY."""

import functools
import importlib
import inspect
import io
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import litex_boards.targets
from liteeth.phy import LiteEthECP5PHYRGMII, LiteEthPHYGMII

from ...spec.settings import parse_truth, suggestion
from ...support.cache import cache_root
from ...support.errors import InputError, TercetError
from ..area.chips import find_chip
from ..gateware.litedram_core import streaming_settings, with_safe_refresh
from ..gateware.litedram_crossing import CrossedClocks, ecp5_phy
from ..litex_description import LitexBoard
from ..protocol import LITEX_PREFIX
from .dram import check_startup, memory_shape, peak_rate
from .ethernet import can_carry
from .loaders import loader_names

_BARE = {
    "cpu_type": None,
    "with_uart": False,
    "uart_name": "stub",
    "with_timer": False,
    "with_ctrl": False,
    "with_jtagbone": False,
    "with_uartbone": False,
    "integrated_sram_size": 0,
    "integrated_main_ram_size": 0,
}
# What a target may add unasked. The video terminal would download its font.
_UNWANTED = ("spi_flash", "video_colorbars", "video_framebuffer", "video_terminal")
# Where the target has no default, or one that is too small.
_VARIANTS = {
    "antmicro_artix_dc_scm": {"device": "xc7a100tfgg484-1"},
    "colorlight_5a_75x": {"board": "5a-75b", "revision": "7.0"},
    "digilent_arty": {"variant": "a7-100"},
    "gsd_orangecrab": {"device": "85F"},
    "radiona_ulx3s": {"device": "LFE5U-85F"},
}
# Boards that were only ever made with 4-Gbit chips, and JEDEC's tRFC for those.
_REFRESH_NS = {"lambdaconcept_ecpix5": 260, "trellisboard": 260}
# A KSZ9031 delays what it receives itself, and a second delay loses packets.
_KSZ9031 = ("gsd_butterstick", "lambdaconcept_ecpix5", "logicbone", "trellisboard")


def litex_names() -> list[str]:
    """Those that have DRAM."""
    folder = Path(litex_boards.targets.__path__[0])
    names = (module.name for module in pkgutil.iter_modules([str(folder)]))
    return sorted(name for name in names if b"add_sdram" in (folder / f"{name}.py").read_bytes())


def inspect_board(text: str) -> LitexBoard:
    """`text` is litex:NAME, then any options of the target, each as ,KEY=VALUE."""
    name, *settings = (part.strip() for part in text[len(LITEX_PREFIX) :].split(","))
    if (name := name.lower()) not in (names := litex_names()):
        whole = [x for x in names if name and name in x]
        hint = f" Did you mean {' or '.join(whole[:4])}?" if whole else suggestion(name, names)
        raise InputError(f"litex-boards has no target {name!r} with DRAM.{hint}")
    with running_litex(name):
        options = _VARIANTS.get(name, {}) | _parse_options(name, settings)
        soc = _with_ethernet(name, options) or _make_soc(name, options, None, ethernet=False)
        chip, mhz = find_chip(soc.platform.device), soc.sys_clk_freq / 1e6
        has = {"ethernet": soc.ethernet_phy is not None, "serial": serial_pads(soc) is not None}
        if not (links := tuple(link for link, there in has.items() if there)):
            raise InputError("it has no Ethernet or serial pins for a host, with these options")
        return LitexBoard(
            name=name,
            options=options,
            device=soc.platform.device,
            chip=chip,
            clock_mhz=round(min(mhz, (chip and chip.fastest_mhz) or mhz), 3),
            memory=memory_shape(soc),
            peak_rate=peak_rate(soc),
            links=links,
            loader_names=loader_names(name, soc.platform),
        )


@contextmanager
def running_litex(name: str) -> Iterator[None]:
    """LiteX logs at length, writes where it stands, and on a failure unsets sys.stderr."""
    if os.environ.get("TERCET_CACHE"):  # a relative one must not follow into the other folder
        os.environ["TERCET_CACHE"] = str(cache_root())
    silence = logging.NullHandler()  # with any handler there, LiteX installs none
    logging.root.addHandler(silence)
    try:
        with (
            TemporaryDirectory() as folder,
            chdir(folder),
            redirect_stdout(io.StringIO()),
            redirect_stderr(sys.stderr),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    except InputError as error:
        raise InputError(f"cannot use {LITEX_PREFIX}{name}: {error}") from error
    except TercetError:
        raise
    except Exception as error:  # a target is a script, and fails in any way
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise InputError(
            f"cannot use {LITEX_PREFIX}{name}: its code in litex-boards fails ({cause:.200}). "
            "Check its options and clock_mhz, or call add_tercet on a SoC of your own"
        ) from error
    finally:
        logging.root.removeHandler(silence)


def serial_pads(soc: Any) -> Any:
    """Its own, or else those that its platform suggests on a header."""
    platform = soc.platform
    platform.add_extension(getattr(sys.modules[platform.__module__], "feather_serial", []))
    for name in ("serial", "gpio_serial"):
        pads = platform.request(name, loose=True)
        if hasattr(pads, "rx") and hasattr(pads, "tx"):
            return pads
    return None


def _base_soc(name: str) -> Any:
    return importlib.import_module(f"{litex_boards.targets.__name__}.{name}").BaseSoC


def _parameters(name: str) -> dict[str, Any]:
    """The arguments of the target's BaseSoC, with their defaults."""
    listed = inspect.signature(_base_soc(name)).parameters.values()
    return {x.name: x.default for x in listed if x.kind != x.VAR_KEYWORD}


def _parse_options(name: str, settings: list[str]) -> dict[str, Any]:
    ours = ("with_eth", "with_video", "sys_clk_freq", "toolchain", "eth_ip", "eth_dynamic_ip")
    known = {key: x for key, x in _parameters(name).items() if not key.startswith(ours)}
    options = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        if (key := key.strip().replace("-", "_")) not in known or not text:
            raise InputError(
                f"{setting!r} is not one of its options: write KEY=VALUE, where KEY is one of: "
                f"{', '.join(known) or 'none'}"
            )
        readers = {bool: parse_truth, int: int, float: float}
        options[key] = readers.get(type(known[key]), str)(text.strip())
    return options


def soc_of(board: LitexBoard, clock_mhz: float, ethernet: bool, crossed: bool = False) -> Any:
    """It has `dram_module` for the chip, `dram_phy` and `ethernet_phy`. If `crossed`, it is 1:4."""
    soc = _make_soc(board.name, board.options, clock_mhz, ethernet, crossed)
    if crossed and board.divider:
        crg, replaced = soc.crg, ("ECLKBRIDGECS", "ECLKSYNCB", "CLKDIVF")
        crg._fragment.specials -= {
            x for x in crg._fragment.specials if vars(x).get("of") in replaced
        }
        clocks = crg.cd_sys2x_i.clk, crg.cd_sys.clk
        crg.crossed = CrossedClocks(
            crg.pll, clock_mhz * 1e6, *clocks, soc.dram_phy.init, board.divider
        )
    return soc


def _make_soc(
    name: str, options: Mapping[str, Any], mhz: float | None, ethernet: bool, crossed: bool = False
) -> Any:
    class Bare(_base_soc(name)):
        ethernet_phy = None

        def add_sdram(self, _: str, phy: Any, module: Any, **ignored: Any) -> None:
            # Some targets give the chip another clock ratio than their PHY has.
            module = type(module)(module.clk_freq, f"1:{phy.settings.nphases}", module.speedgrade)
            self.dram_phy = phy
            self.dram_module = with_safe_refresh(module, _REFRESH_NS.get(name))
            add_bare_sdram(super(), phy, module)
            check_startup(self)

        def add_ethernet(self, phy: Any, **ignored: Any) -> None:
            self.ethernet_phy = phy

        add_etherbone = add_ethernet

    for part in _UNWANTED:
        setattr(Bare, f"add_{part}", lambda *arguments, **named: None)
    parameters = _parameters(name)
    chosen = {x: "dram" in x or "led" in x for x in parameters if x.startswith("with_")} | _BARE
    if ethernet:
        chosen["with_ethernet" if "with_ethernet" in parameters else "with_etherbone"] = True
    if mhz and "sys_clk_freq" in parameters:
        chosen["sys_clk_freq"] = mhz * 1e6
    phys = _mended_phys(name) | ({"ECP5DDRPHY": ecp5_phy} if crossed else {})
    with patch.dict(vars(sys.modules[Bare.__bases__[0].__module__]), phys):
        soc = Bare(**chosen | options)
    if not hasattr(soc, "sdram"):
        raise InputError("its DRAM is on a board to be added, which its options must name")
    for (resource, *_), pads in soc.platform.constraint_manager.matched:
        if resource in ("sdram", "ddram") and not hasattr(pads, "dm"):
            raise InputError("its DRAM has no mask pins, so no part of a word can be written alone")
    return soc


def add_bare_sdram(soc: Any, phy: Any, module: Any) -> None:
    """The controller with no port for the bus, so the core has it alone."""
    settings = streaming_settings()
    soc.add_sdram("sdram", phy, module, with_soc_interconnect=False, controller_settings=settings)


def _mended_phys(name: str) -> dict[str, Any]:
    """In place of the target's own Ethernet PHYs, by the names that it imports."""
    if name in _KSZ9031:
        return {"LiteEthPHYRGMII": functools.partial(LiteEthECP5PHYRGMII, rx_delay=0)}
    if name == "qmtech_wukong":  # upstream has since dropped the combined MII and GMII PHY
        return {"LiteEthPHY": lambda clock_pads, pads, clk_freq: LiteEthPHYGMII(clock_pads, pads)}
    return {}


def _with_ethernet(name: str, options: Mapping[str, Any]) -> Any:
    """The SoC, if it can have an Ethernet PHY that Tercet can use."""
    if not {"with_ethernet", "with_etherbone"} & set(_parameters(name)):
        return None
    try:
        soc = _make_soc(name, options, None, ethernet=True)
    except InputError:
        raise
    except Exception:  # some have the argument, but their PHY is on a board to be added
        return None
    return soc if soc.ethernet_phy is not None and can_carry(soc.ethernet_phy) else None
