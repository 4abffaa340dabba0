"""Components as Verilog or RTLIL text that is the same on every machine."""

import os
import re
from collections.abc import Callable

from amaranth.back import rtlil, verilog  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from ...support.errors import InputError
from .repeat import PREFIX, collecting, flat_ports

# Simulators refuse a module without one beside a bench that has one.
_TIMESCALE = "`timescale 1ns/1ps\n"
# Yosys wakes each `always @*` at time 0 with a register's initial value. SystemVerilog makes that
# no event, but a wire's first value is one.
_TRIGGER = re.compile(r"reg (\\\$auto\$verilog_backend\S+ ) = 0;")
# A URAM cannot be initialised.
_URAM_CONTENTS = re.compile(
    r'(\(\* ram_style = "ultra" \*\)\n(?: *\(\*.*\n)* *reg .*\n)'
    r" *initial begin\n(?:.* = .*\n)* *end\n"
)
# Amaranth can mark only wires, and Vivado's template for SIMD adders marks their module.
_SIMD_MODULE = re.compile(
    r'^module (?=(?:(?!endmodule).*\n)*? *(\(\* use_dsp = "simd" \*\)))', re.M
)
_TOP_MARK = re.compile(r"^(attribute \\top 1|\(\* top += +1 +\*\))\n", re.M)


def to_verilog(component: wiring.Component, name: str, sources: bool = False) -> str:
    """The component as module `name`, with `clk`, `rst` and ports such as `m_axi_araddr`.

    With `sources`, attributes name the Python line behind each statement, by its full path.
    """
    _check_name(name)
    previous = os.environ.get("AMARANTH_USE_YOSYS")
    os.environ["AMARANTH_USE_YOSYS"] = "builtin"  # a system Yosys words its output differently
    try:
        text = _convert(
            verilog.convert, component, name, emit_src=sources, strip_internal_attrs=not sources
        )
    finally:
        if previous is None:
            del os.environ["AMARANTH_USE_YOSYS"]
        else:
            os.environ["AMARANTH_USE_YOSYS"] = previous
    text = _SIMD_MODULE.sub(r"\1\nmodule ", _URAM_CONTENTS.sub(r"\1", text))
    return _TIMESCALE + _TRIGGER.sub(r"wire \1 = 1'b0;", text)


def to_rtlil(component: wiring.Component, name: str) -> str:
    """The same module in Yosys's own language, which is quicker to write and to read."""
    _check_name(name)
    return _convert(rtlil.convert, component, name, emit_src=False)


def _convert(convert: Callable[..., str], top: wiring.Component, name: str, **options: bool) -> str:
    """The top, and then each repeated part once."""
    with collecting() as parts:
        text = convert(top, name, ports=_flat_ports(top), **options)
    for module, part in parts.items():
        text += _TOP_MARK.sub("", convert(part, module, ports=_flat_ports(part), **options))
    return text.replace(f"\\{PREFIX}", f"\\{name}.{PREFIX}")


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} cannot name a module: use letters, digits and underscores")


def _flat_ports(component: wiring.Component) -> dict:
    ports = {}
    for name, is_input, signal in flat_ports(component):
        if name in ports:
            raise InputError(f"two ports would both be named {name}: rename one of them")
        ports[name] = (signal, PortDirection.Input if is_input else PortDirection.Output)
    return ports
