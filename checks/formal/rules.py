"""The rules of streams and bursts, written once for both sides of an interface."""

from typing import Any

from amaranth import Cat, Const, Signal, Value

from ...spec.config import Config
from .harness import ProofHarness, Rule, implies

PAGE_BYTES = 4096


def stream_stays(h: ProofHarness, rule: Rule, name: str, port: Any) -> None:
    """What is offered stays, unchanged, until it is taken."""
    stalled = h.past(port.valid & ~port.ready)
    rule(f"{name}_stays", implies(stalled, port.valid & unchanged(h, port.payload)))


def appears(h: ProofHarness, port: Any) -> Value:
    """High in the first cycle of each offer."""
    return port.valid & ~h.past(port.valid & ~port.ready)


def unchanged(h: ProofHarness, value: Any) -> Value:
    return Value.cast(value) == h.past(value)


def assume_static(h: ProofHarness, name: str, *values: Any) -> None:
    """They change only across a reset."""
    h.assume(f"{name}_static", implies(h.past(Const(1)), unchanged(h, Cat(values))))


def within_page(address: Any, size: Any) -> Value:
    return address[:12] + size <= PAGE_BYTES


def legal_requests(h: ProofHarness, rule: Rule, config: Config, name: str, port: Any) -> None:
    """What a reader may ask for."""
    address, beats = port.payload.address, port.payload.beats
    whole = (address % config.port_bytes == 0) & (beats >= 1) & (beats <= config.burst_beats)
    in_page = within_page(address, beats * config.port_bytes)
    stream_stays(h, rule, name, port)
    rule(f"{name}_is_whole_beats", implies(port.valid, whole))
    rule(f"{name}_within_4_kib", implies(port.valid, in_page))


def no_overflow(h: ProofHarness, name: str, queue: Any) -> None:
    """For a queue whose source does not look at `ready`."""
    h.check(f"{name}_never_overflows", implies(queue.valid, queue.ready))


class Follower:
    """Follows one item through something that keeps order.

    The solver picks the item, so what is proved of it holds of them all. `held` counts every
    item inside, and `first` is high while none is ahead of the one followed, which was `value`.
    """

    def __init__(self, h: ProofHarness, name: str, most: int, enters: Any, value: Any, leaves: Any):
        m = h.m
        self.held = h.tally(f"{name}_held", most, enters, leaves)
        self.value = Signal(len(Value.cast(value)), name=f"{name}_value")
        self.inside = Signal(name=f"{name}_inside")
        self.ahead = Signal.like(self.held, name=f"{name}_ahead")
        self.first = self.inside & (self.ahead == 0)
        with m.If(~self.inside & enters & h.free(f"{name}_pick")):
            m.d.sync += [self.inside.eq(1), self.value.eq(value), self.ahead.eq(self.held - leaves)]
        with m.Elif(self.first & leaves):
            m.d.sync += self.inside.eq(0)
        with m.Elif(self.inside & leaves):
            m.d.sync += self.ahead.eq(self.ahead - 1)
