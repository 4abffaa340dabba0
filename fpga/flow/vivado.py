"""Running Vivado, for the chips that no open tool routes."""

import shutil
from pathlib import Path

from ...support.errors import TercetError
from ...support.process import announce, run_tool


def run_vivado(folder: Path, script: str, log: str, bitstream: str) -> Path | None:
    """The bitstream that the script makes, or None if there is no Vivado on PATH."""
    if not (vivado := shutil.which("vivado")):
        return None
    announce(f"Running Vivado; its log is {folder / log}")
    for stale in (bitstream, log):  # an old log's error would be reported again
        (folder / stale).unlink(missing_ok=True)
    command = [Path(vivado).absolute(), "-mode", "batch", "-nojournal", "-nolog", "-source", script]
    run_tool("Vivado", command, folder / log, private=True)  # a design may hold a link's key
    if not (folder / bitstream).exists():
        raise TercetError(f"Vivado wrote no {bitstream}; see {folder / log}")
    return folder / bitstream
