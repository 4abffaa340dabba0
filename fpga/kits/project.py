"""What every kit holds: a core's files, the common flow, and templates that are filled in."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...sim.designs import top_name
from ...spec.config import Config
from ...support.sources import PACKAGE
from ..flow.families import SHORTEST_SHIFT_REGISTER

KITS = PACKAGE / "fpga" / "kits"
SCRIPT, LOG = "build.tcl", "build.log"
_HEADER = "tercet_core.h"

# The widths and depths of the RAMs that belong in block RAM.
Blocks = Collection[tuple[int, int]]


def file_names(design: str, folders: Sequence[Path]) -> list[str]:
    own = [top_name(design) + suffix for suffix in (".v", ".md", ".toml")]
    return [*own, _HEADER, *(path.name for path in _templates(folders))]


def project_files(
    design: str, config: Config, blocks: Blocks, folders: Sequence[Path], values: Mapping[str, str]
) -> dict[str, str]:
    """Each file's text, by its name. In those of `folders`, @KEY@ stands for a value."""
    from ...export.bundle import design_files
    from ...export.xilinx import with_ram_styles

    top, exported = top_name(design), design_files(design, config)
    files = dict(exported[role] for role in ("verilog", "page", "config"))
    files |= {
        f"{top}.v": with_ram_styles(files[f"{top}.v"], blocks),
        _HEADER: exported["header"][1],
    }
    values = {
        "TOP": top,
        "MHZ": str(config.clock_mhz),
        "HZ": str(round(config.clock_mhz * 1e6)),
        "SHIFT_REGISTER": str(SHORTEST_SHIFT_REGISTER),
        **values,
    }
    for path in _templates(folders):
        files[path.name] = re.sub(r"@([A-Z_]+)@", lambda x: values[x[1]], path.read_text())
    return files


def _templates(folders: Sequence[Path]) -> list[Path]:
    return sorted(x for folder in (KITS / "vivado_files", *folders) for x in folder.iterdir())
