"""The kits of the PCIe cards: the core in its shell, and what Vivado needs around that."""

from pathlib import Path

from ...spec.channels import channel_size
from ...spec.config import Config
from . import project
from .project import Blocks

BITSTREAM, SHELL = "tercet.bit", "tercet_card"
LONGEST_HBM_BURST = 16
# The HBM port that the host shares with the core. Through the switch it reaches every channel.
HOST_PORT = 16
_DESIGN = "core"
_TIMING_MARGIN = 0.05  # of the FK33's clock period


def file_names(card: str) -> list[str]:
    return [*project.file_names(_DESIGN, _folders(card)), f"{SHELL}.v"]


def kit_files(card: str, config: Config, blocks: Blocks, hbm: bool) -> dict[str, str]:
    """Each file's text, by its name."""
    from ...export.ports import component_ports
    from ...export.xilinx import with_interfaces
    from ...rtl.lib.convert import to_verilog
    from ..gateware.card_shell import CardShell

    values = {
        "SHELL": SHELL,
        "CHANNELS": str(config.channels),
        "CHANNEL_BYTES": f"{channel_size(config):#x}",
        "HOST_PORT": str(HOST_PORT),
        "MARGIN_NS": f"{_TIMING_MARGIN * 1000 / config.clock_mhz:.3f}",
    }
    files = project.project_files(_DESIGN, config, blocks, _folders(card), values)
    shell = CardShell(config, HOST_PORT if hbm else None)
    return files | {f"{SHELL}.v": with_interfaces(to_verilog(shell, SHELL), component_ports(shell))}


def _folders(card: str) -> list[Path]:
    return [project.KITS / f"{name}_files" for name in ("card", card)]
