"""The buses inside the system: for each, the type of a port and then its signature."""

from typing import Any, Protocol

from amaranth import Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..protocol import Adjust, Crossing

BURST = data.StructLayout({"address": 32, "more_beats": 8})  # AXI's address and length


def instance_ports(component: wiring.Component) -> list[tuple[Any, str, Any]]:
    """The direction, name and signal of each port of the Verilog module that has its signature."""
    return [
        ("i" if member.flow == In else "o", "_".join(map(str, path)), signal)
        for path, member, signal in component.signature.flatten(component)
    ]


class MemoryPort(Protocol):
    signature: wiring.Signature
    read: stream.Interface
    read_data: stream.Interface
    write: stream.Interface
    write_data: stream.Interface
    write_error: stream.Interface


def memory_port(beat_bytes: int) -> wiring.Signature:
    """The five channels of AXI4, as a master sees them, cut down to aligned INCR bursts."""
    beat = 8 * beat_bytes
    return wiring.Signature(
        {
            "read": Out(stream.Signature(BURST)),
            "read_data": In(
                stream.Signature(data.StructLayout({"data": beat, "last": 1, "error": 1}))
            ),
            "write": Out(stream.Signature(BURST)),
            "write_data": Out(
                stream.Signature(data.StructLayout({"data": beat, "strobe": beat_bytes}))
            ),
            "write_error": In(stream.Signature(1)),
        }
    )


class RegisterPort(Protocol):
    signature: wiring.Signature
    valid: Signal
    write: Signal
    address: Signal
    write_data: Signal
    done: Signal
    read_data: Signal


def register_port() -> wiring.Signature:
    """One access at a time: the master holds `valid` and the rest until `done`."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "write": Out(1),
            "address": Out(13),
            "write_data": Out(32),
            "done": In(1),
            "read_data": In(32),
        }
    )


class NativePort(Protocol):
    signature: wiring.Signature
    valid: Signal
    ready: Signal
    write: Signal
    address: Signal
    write_data: Signal
    write_strobe: Signal
    write_taken: Signal
    read_data: Signal
    read_valid: Signal


def native_port(word_bytes: int, words: int) -> wiring.Signature:
    """LiteDRAM's port. Some cycles after each command it takes or gives a word, without waiting."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "ready": In(1),
            "write": Out(1),
            "address": Out(range(words)),
            "write_data": Out(8 * word_bytes),
            "write_strobe": Out(word_bytes),
            "write_taken": In(1),
            "read_data": In(8 * word_bytes),
            "read_valid": In(1),
        }
    )


class DatagramPort(Protocol):
    signature: wiring.Signature
    valid: Signal
    ready: Signal
    data: Signal
    last: Signal
    ip_address: Signal
    udp_port: Signal
    length: Signal


def datagram_port() -> wiring.Signature:
    """LiteEth's stream of words. The peer's address and the length in bytes hold throughout."""
    fields = {"valid": 1, "data": 32, "last": 1, "ip_address": 32, "udp_port": 16, "length": 16}
    return wiring.Signature({"ready": In(1), **{name: Out(n) for name, n in fields.items()}})


class LevellingPort(Protocol):
    signature: wiring.Signature
    select: Signal
    adjust: Signal
    bursts: Signal
    crossing: Signal


def levelling_port(lanes: int) -> wiring.Signature:
    """The registers LANE_SELECT, LANE_ADJUST, LANE_BURSTS and CROSSING, on their way to the PHY."""
    width = max(lanes, 1)
    settings = {"select": Out(width), "adjust": Out(len(Adjust)), "crossing": Out(Crossing.BITS)}
    return wiring.Signature({**settings, "bursts": In(width)})
