"""A unit's streams under the names of AXI4-Stream, whose handshake they already obey."""

from collections.abc import Iterator
from typing import Any

from amaranth import Module, Shape, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In

from ...spec.config import round_up
from ..lib.layouts import Explained, exported


class AxiStreamPorts(wiring.Component):
    """Wires alone: a stream `x` of `unit` becomes `s_axis_x` if it enters, or `m_axis_x`.

    Each has `tvalid`, `tready` and `tdata`, which is the payload padded to whole bytes. Padding
    is ignored on the way in and zero on the way out. Other ports keep their names.
    """

    def __init__(self, unit: Any) -> None:
        self._unit, self._ports = unit, list(_renamed(unit))
        super().__init__({name: member for name, member, _ in self._ports})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.unit = self._unit
        for name, member, port in self._ports:
            inner, outer = Value.cast(port), Value.cast(getattr(self, name))
            if isinstance(port, data.View):
                inner = inner[: exported(port.shape()).size]
            m.d.comb += inner.eq(outer[: len(inner)]) if member.flow == In else outer.eq(inner)
        return m


def _renamed(interface: Any, prefix: str = "") -> Iterator[tuple[str, wiring.Member, Any]]:
    """Each outer port's name and member, with the inner port that it stands for."""
    for name, member, port in _members(interface):
        if member.is_port:
            yield prefix + name, member, port
        elif isinstance(member.signature, stream.Signature):
            payload = member.signature.members["payload"]
            bus = f"{'s' if payload.flow == In else 'm'}_axis_{prefix}{name}"
            yield f"{bus}_tvalid", payload.flow(1), port.valid
            yield f"{bus}_tready", payload.flow.flip()(1), port.ready
            yield f"{bus}_tdata", payload.flow(_whole_bytes(payload.shape)), port.payload
        else:
            yield from _renamed(port, f"{prefix}{name}_")


def _members(interface: Any) -> Iterator[tuple[str, wiring.Member, Any]]:
    """Those of an array are numbered."""
    for name, member in interface.signature.members.items():
        port = getattr(interface, name)
        if member.dimensions:
            yield from ((f"{name}{index}", member, x) for index, x in enumerate(port))
        else:
            yield name, member, port


def _whole_bytes(shape: ShapeLike) -> ShapeLike:
    if not isinstance(shape, data.Layout):
        return round_up(Shape.cast(shape).width, 8)
    layout = exported(shape)
    return Explained(round_up(layout.size, 8), dict(layout), layout.meanings)
