"""The KV260 kit: the core, and what Vivado, Linux and a C host need around it."""

import re
from importlib.metadata import requires

from ...sim.designs import ZYNQ_CORE
from ...spec.config import Config
from ...support.sources import PACKAGE
from . import kv260_memory as kv260
from . import project
from .project import Blocks

BITSTREAM = "tercet.bit.bin"
_REQUIREMENTS = "requirements.txt"
_FOLDERS = project.KITS / "kv260_files", PACKAGE / "export" / "c"
# The width of an HP port in bits, and its code in `config-afi`.
PORT_WIDTHS = {128: 0, 64: 1, 32: 2}


def file_names() -> list[str]:
    return [*project.file_names(ZYNQ_CORE, _FOLDERS), _REQUIREMENTS]


def kit_files(config: Config, blocks: Blocks) -> dict[str, str]:
    """Each file's text, by its name."""
    files = project.project_files(ZYNQ_CORE, config, blocks, _FOLDERS, _values(config))
    packages = ["# What Tercet needs to drive a board.", *host_packages().values(), ""]
    return files | {_REQUIREMENTS: "\n".join(packages)}


def _values(config: Config) -> dict[str, str]:
    bits, base = 2 * config.port_bytes, kv260.MEMORY_BASE
    return {
        "NAME": kv260.DEVICE_NAME,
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
