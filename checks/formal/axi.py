"""The rules of AXI4's channels."""

from typing import Any

from amaranth import Cat, Value

from ...rtl.bus.axi import INCREMENTING, Axi
from .harness import ProofHarness, Rule, implies
from .rules import stream_stays, within_page

_HANDSHAKE = ("valid", "ready")


class BusChannel:
    """One channel of a bus, as a stream. `BusChannel(bus, "aw").len` is `bus.awlen`."""

    def __init__(self, bus: Axi, name: str) -> None:
        self._fields = {
            member.removeprefix(name): getattr(bus, member)
            for member in bus.signature.members
            if member.startswith(name)
        }
        self.valid: Value = self._fields["valid"]
        self.ready: Value = self._fields["ready"]
        self.payload = Cat(x for field, x in self._fields.items() if field not in _HANDSHAKE)

    def __getattr__(self, field: str) -> Any:
        return self._fields[field]

    @property
    def bytes(self) -> Value:
        """The size of the burst on an address channel."""
        return (self.len + 1) << self.size


def legal_bursts(
    h: ProofHarness, rule: Rule, name: str, channel: BusChannel, beat_bytes: int
) -> None:
    """An address channel holds its offers, which are aligned runs of whole beats in one page."""
    plain = (channel.burst == INCREMENTING) & (1 << channel.size == beat_bytes)
    aligned = channel.addr % beat_bytes == 0
    stream_stays(h, rule, name, channel)
    rule(f"{name}_is_whole_beats", implies(channel.valid, plain & aligned))
    rule(f"{name}_within_4_kib", implies(channel.valid, within_page(channel.addr, channel.bytes)))
