# amaranth: UnusedElaboratable=no
"""The units that can be exported, simulated and synthesised alone."""

from dataclasses import replace
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING

from ..spec.config import OPTIONAL_UNITS, Config
from ..spec.presets import PRESETS
from ..support.errors import InputError
from .verilog import cached_verilog

if TYPE_CHECKING:
    from amaranth.lib.wiring import Component

# By module and class, so that a cached design costs no import of Amaranth.
UNITS = {
    "matmul": ("matmul.unit", "MatmulEngine"),
    "attention": ("attention.unit", "AttentionUnit"),
    "vector": ("vector.unit", "VectorUnit"),
    "convolution": ("recurrent.convolution", "ConvolutionUnit"),
    "recurrent": ("recurrent.unit", "RecurrentUnit"),
    "router": ("vector.router", "Router"),
    "verify": ("verify.unit", "Verifier"),
    "core": ("core", "Core"),
}


# The core with its memory port spread over four AXI masters. These have no cocotb bench.
FOUR_PORT_CORE, ZYNQ_CORE = "core_four_ports", "core_zynq"
CORES = ("core", FOUR_PORT_CORE, ZYNQ_CORE)
_DESIGNS = UNITS | {
    FOUR_PORT_CORE: ("four_ports", "FourPortCore"),
    ZYNQ_CORE: ("four_ports", "ZynqCore"),
}


def units_of(config: Config) -> list[str]:
    return [unit for unit in UNITS if config.has(unit)]


def usual_ports(config: Config) -> int:
    """A port of 64 bytes is the KV260's, which is made of four."""
    return 4 if (config.port_bytes, config.channels) == (64, 1) else config.channels


def board_core(config: Config, ports: int | None = None) -> str:
    """The core as a board would have it, which is the one to simulate and synthesise."""
    return ZYNQ_CORE if config.channels < (ports or usual_ports(config)) == 4 else "core"


def top_name(unit: str) -> str:
    return f"tercet_{unit}"


def build_unit(unit: str, config: Config) -> "Component":
    if not config.has(unit):
        key = OPTIONAL_UNITS[unit]
        usual = getattr(PRESETS["tiny"], key)
        raise InputError(f"with {key} = 0 there is no {unit} unit; add --set {key}={usual}")
    module, name = _DESIGNS[unit]
    return getattr(import_module(f"..rtl.{module}", __package__), name)(config)


def is_core(unit: str) -> bool:
    return unit in CORES


def build_exported(unit: str, config: Config) -> "Component":
    """The unit with the ports of its Verilog."""
    from ..rtl.bus.axi_stream import AxiStreamPorts

    component = build_unit(unit, config)
    return component if is_core(unit) else AxiStreamPorts(component)


def unit_verilog(unit: str, config: Config) -> str:
    key = repr((_DESIGNS[unit], config))
    return cached_verilog(lambda: build_exported(unit, config), top_name(unit), key)


def core_verilog(config: Config, ports: int | None = None) -> str:
    """For a simulator, whose clock and memory are outside the core."""
    return unit_verilog(board_core(config, ports), _with_usual_surroundings(config))


def _with_usual_surroundings(config: Config) -> Config:
    """The same logic, with other numbers in its identity registers, so that builds are shared.

    A memory's rate matters only through the depths of two queues.
    """
    alike = (x for x in PRESETS.values() if (x.engines > 1) == (config.engines > 1))
    usual = min(
        alike, key=lambda x: (abs(x.port_bytes - config.port_bytes), x.channels != config.channels)
    )
    width = config.channels * config.axi_bytes
    rates = [usual.memory_rate, *(width * n / 64 for n in range(64, 0, -1))]
    config = replace(config, clock_mhz=usual.clock_mhz, memory_bytes=usual.memory_bytes)
    others = (replace(config, memory_rate=x) for x in rates if x <= width)
    depths = attrgetter("prefetch_beats", "constant_beats")
    return next((x for x in others if depths(x) == depths(config)), config)
