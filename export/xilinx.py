"""Attributes that tell Vivado what the ports and the RAMs of an exported design are.

They change no logic, and other tools pass over the interfaces' attributes.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..spec.config import MAX_OUTSTANDING
from .ports import Port

_BUS_PORT = re.compile(r"(m_axi\d*|s_axil?|[ms]_axis_\w+)_([a-z]+)")
_INPUT_OR_OUTPUT = re.compile(r"^  (?:in|out)put (?:\[\d+:0\] )?(\w+);", re.MULTILINE)
_MEMORY = re.compile(
    r"^(?P<attributes>(?: *\(\*.*\*\)\n)*)"
    r"(?P<declaration> *reg \[(?P<high>\d+):0\] (?P<name>\S+) +\[(?P<last>\d+):0\];)",
    re.MULTILINE,
)


def with_interfaces(verilog: str, ports: Sequence[Port]) -> str:
    """The top module, which comes first, with its buses, clock, reset and interrupt named."""
    attributes = dict(_attributes({port.name: port.width for port in ports}))
    top, end, rest = verilog.partition("endmodule")
    return _INPUT_OR_OUTPUT.sub(lambda x: attributes.get(x[1], "") + x[0], top) + end + rest


def with_ram_styles(verilog: str, blocks: Collection[tuple[int, int]]) -> str:
    """Every RAM and ROM with a style. Those of the widths and depths in `blocks` are block RAM."""

    def styled(memory: re.Match) -> str:
        if re.search('ram_style|rom_style = "block"', memory["attributes"]):
            return memory[0]
        written = re.search(rf"{re.escape(memory['name'])} ?\[.*<=", memory.string)
        size = int(memory["high"]) + 1, int(memory["last"]) + 1
        kind, style = "ram" if written else "rom", "block" if size in blocks else "distributed"
        # Yosys's word for a ROM in LUTs is not one of Vivado's.
        others = re.sub(r'.*rom_style = "logic".*\n', "", memory["attributes"])
        return f'{others}  (* {kind}_style = "{style}" *)\n{memory["declaration"]}'

    return "endmodule".join(_MEMORY.sub(styled, module) for module in verilog.split("endmodule"))


def _attributes(widths: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    buses: list[str] = []
    for match in filter(None, map(_BUS_PORT.fullmatch, widths)):
        bus, kind = match[1], "axis" if "_axis_" in match[1] else "aximm"
        info = f"interface:{kind}:1.0 {bus} {match[2].upper()}"
        yield match[0], _lines(info, None if bus in buses else _bus_parameters(bus, widths))
        buses += [] if bus in buses else [bus]
    clocked = f"ASSOCIATED_BUSIF {':'.join(buses)}, ASSOCIATED_RESET rst"
    yield "clk", _lines("signal:clock:1.0 clk CLK", clocked)
    yield "rst", _lines("signal:reset:1.0 rst RST", "POLARITY ACTIVE_HIGH")
    yield "irq", _lines("signal:interrupt:1.0 irq INTERRUPT", "SENSITIVITY LEVEL_HIGH")


def _bus_parameters(bus: str, widths: Mapping[str, int]) -> str | None:
    if "_axis_" in bus:
        return None
    if bus == "s_axil":
        return "PROTOCOL AXI4LITE"
    limits = (f"NUM_{way}_OUTSTANDING {MAX_OUTSTANDING}" for way in ("READ", "WRITE"))
    protocol = "AXI3" if widths[f"{bus}_arlen"] == 4 else "AXI4"
    return ", ".join([f"PROTOCOL {protocol}", "SUPPORTS_NARROW_BURST 0", *limits])


def _lines(info: str, parameters: str | None) -> str:
    text = f'  (* X_INTERFACE_INFO = "xilinx.com:{info}" *)\n'
    return text + (f'  (* X_INTERFACE_PARAMETER = "{parameters}" *)\n' if parameters else "")
