"""The ports of an exported design: as a list, as Markdown, and as a check on a user's Verilog."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from amaranth import Shape
from amaranth.lib import data, wiring

from ..rtl.lib.layouts import meanings_of
from ..sim.designs import build_exported
from ..spec.config import Config
from ..support.errors import InputError
from .meanings import meaning_of
from .reference import table


class Port(NamedTuple):
    name: str
    is_input: bool
    width: int
    shape: Any = None


def ports_of(design: str, config: Config) -> list[Port]:
    return component_ports(build_exported(design, config))


def component_ports(component: wiring.Component) -> list[Port]:
    ports = [Port("clk", True, 1), Port("rst", True, 1)]
    for path, member, _ in component.signature.flatten(component):
        if width := Shape.cast(member.shape).width:
            ports.append(
                Port("_".join(map(str, path)), member.flow == wiring.In, width, member.shape)
            )
    return ports


def port_sections(ports: Sequence[Port]) -> list[str]:
    rows = [
        (f"`{x.name}`", "in" if x.is_input else "out", x.width, meaning_of(x.name)) for x in ports
    ]
    parts = [
        "## Ports",
        "Everything runs on the rising edge of `clk`. `rst` is synchronous and active high. Bits "
        "in no field are ignored on the way in, and zero on the way out. A float is the top 24 "
        "bits of a float32.",
        table("Port, Direction, Bits, Meaning", rows),
    ]
    for port in ports:
        if isinstance(port.shape, data.Layout):
            fields = list(_fields(port.shape, "", 0, "", meaning_of(port.name)))
            parts += [f"### {port.name}", table("Field, Lowest bit, Bits, Sign, Meaning", fields)]
    return parts


def _fields(shape: Any, name: str, offset: int, step: str, meaning: str) -> Iterator[tuple]:
    """An array is given once, for its element i."""
    if not isinstance(shape, data.Layout):
        bits = Shape.cast(shape)
        if bits.width:
            yield f"`{name}`", f"{offset}{step}", bits.width, "signed" * bits.signed, meaning
    elif (members := dict(shape)) and 0 in members:
        first, step = members[0], f" + {members[0].width} i, for i < {len(members)}"
        yield from _fields(first.shape, f"{name}[i]", offset, step, meaning)
    else:
        for key, field in members.items():
            path, own = f"{name}.{key}".lstrip("."), meanings_of(shape).get(str(key), "")
            yield from _fields(field.shape, path, offset + field.offset, step, own)


def check_ports(verilog: str, top: str, ports: Sequence[Port]) -> None:
    """Refuse Verilog that the bench for these ports cannot drive, before it is built."""
    code = re.sub(r"//.*|/\*(?s:.*?)\*/", "", verilog)
    module = re.search(rf"\bmodule\s+\\?{top}\s*([#(][^;]*;)(.*?)\bendmodule\b", code, re.DOTALL)
    if not module:
        raise InputError(
            f"the Verilog has no module {top}; check the unit, or start from `tercet verilog`"
        )
    named = set(re.findall(r"\w+", module[1]))
    # Only ranges in plain numbers can be read without elaborating.
    declaration = r"\b(?:input|output)\s+(?:wire\s+|reg\s+)?\[(\d+):0\]\s*(\w+)"
    widths = {name: int(high) + 1 for high, name in re.findall(declaration, module[0])}
    for port in ports:
        if port.name not in named and port.name.endswith(("cache", "prot", "qos")):
            continue  # no bench needs them, and earlier exports lack them
        if port.name not in named:
            found = f"no port {port.name}"
        elif widths.get(port.name, port.width) != port.width:
            found = f"{widths[port.name]} bits of {port.name}, not {port.width}"
        else:
            continue
        raise InputError(
            f"{top} has {found}; keep the exported ports, and give the configuration that it was "
            f"exported with, such as --config {top}.toml"
        )
