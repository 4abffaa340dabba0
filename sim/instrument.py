"""Generated Verilog, as waveforms, coverage and mutation see it."""

import re

from .designs import UNITS


def without_scaffolding(verilog: str) -> str:
    """The same logic, less what Yosys and Amaranth add only to write it down.

    Verilator neither traces nor counts a signal whose name starts with an underscore, so the
    unnamed wires get one. The empty `if` that wakes a block in other simulators can never run.
    """
    verilog = re.sub(
        r"^ *if \(\\\$auto\$verilog_backend\S+ \) begin end\n", "", verilog, flags=re.M
    )
    verilog = re.sub(r"^ *reg \\\$auto\$verilog_backend\S+ += 0;\n", "", verilog, flags=re.M)
    return re.sub(r"\\\$(\d+) ", r"_t\1 ", verilog)


def unit_of(path: str) -> str | None:
    """The unit that holds the submodule of this dotted path, unless it is control or memory."""
    return next((unit for unit in UNITS if f".datapath.{unit}." in f"{path}."), None)
