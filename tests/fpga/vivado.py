"""Putting vivado.tcl in the place of Vivado."""

import os
import shlex
from pathlib import Path

from kit_tools import TCL


def use_stand_in(tmp_path, monkeypatch):
    mock = [TCL.program("tclsh"), Path(__file__).with_name("vivado.tcl")]
    program = tmp_path / "bin" / "vivado"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, mock))} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    for name, value in {"FREQMHZ": "24.99975", "PROGRESS": "100%", "SLACK": "0.1"}.items():
        monkeypatch.setenv(f"MOCK_{name}", value)


def calls_in(folder):
    """The commands of a kit's last build, each as its words."""
    return [line.split("\t") for line in (folder / "build.log").read_text().splitlines()]
