"""The KV260 kit: the core, and what Vivado, Linux and a C host need around it."""

import re
from collections.abc import Collection
from importlib.metadata import requires

from ...sim.designs import ZYNQ_CORE, top_name
from ...spec.config import Config
from ...support.sources import PACKAGE
from ..flow.families import SHORTEST_SHIFT_REGISTER
from . import kv260_memory as kv260

BITSTREAM, LOG = "tercet.bit.bin", "build.log"
_TOP = top_name(ZYNQ_CORE)
_HEADER, _REQUIREMENTS = "tercet_core.h", "requirements.txt"
_FOLDERS = PACKAGE / "fpga" / "kits" / "kv260_files", PACKAGE / "export" / "c"
_SOURCES = sorted(x for folder in _FOLDERS for x in folder.iterdir())
# The width of an HP port in bits, and its code in `config-afi`.
PORT_WIDTHS = {128: 0, 64: 1, 32: 2}


def file_names() -> list[str]:
    design = [_TOP + suffix for suffix in (".v", ".md", ".toml")]
    return [*design, _HEADER, _REQUIREMENTS, *(path.name for path in _SOURCES)]


def kit_files(config: Config, blocks: Collection[tuple[int, int]]) -> dict[str, str]:
    """Each file's text, by its name. `blocks` has the widths and depths of the block RAMs."""
    from ...export.bundle import design_files
    from ...export.xilinx import with_ram_styles

    design, values = design_files(ZYNQ_CORE, config), _values(config)
    files = dict(design[role] for role in ("verilog", "page", "config"))
    files[f"{_TOP}.v"] = with_ram_styles(files[f"{_TOP}.v"], blocks)
    files |= {
        _HEADER: design["header"][1],
        _REQUIREMENTS: "\n".join(
            ["# What Tercet needs to drive a board.", *host_packages().values(), ""]
        ),
    }
    for path in _SOURCES:
        files[path.name] = re.sub(r"@([A-Z_]+)@", lambda x: values[x[1]], path.read_text())
    return files


def _values(config: Config) -> dict[str, str]:
    bits, base = 2 * config.port_bytes, kv260.MEMORY_BASE
    return {
        "TOP": _TOP,
        "NAME": kv260.DEVICE_NAME,
        "MHZ": str(config.clock_mhz),
        "HZ": str(round(config.clock_mhz * 1e6)),
        "SHIFT_REGISTER": str(SHORTEST_SHIFT_REGISTER),
        "PORT_BITS": str(bits),
        "PORT_WIDTHS": ", ".join(f"<{index} {PORT_WIDTHS[bits]}>" for index in range(4, 12)),
        "REGISTERS": f"{kv260.REGISTERS:#x}",
        "REGISTERS_UNIT": f"{kv260.REGISTERS:x}",
        "MEMORY_UNIT": f"{base:x}",
        "MEMORY_CELLS": f"{base >> 32:#x} {base % 2**32:#x}",
        "MEMORY_BYTES": f"{kv260.reserved_bytes(config):#x}",
    }


def host_packages() -> dict[str, str]:
    """The requirement of each package that the extra `host` declares."""
    lines = {line: re.split(r"[^\w-]", line)[0] for line in requires("tercet") or ()}
    declared = {name for line, name in lines.items() if line.endswith('extra == "host"')}
    return {
        name: line for line, name in lines.items() if name in declared and "extra ==" not in line
    }
