"""How units ask for memory. Addresses are in bytes."""

from typing import NamedTuple, Protocol

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ..lib.layouts import struct

WRITE = struct(
    address=(32, "in bytes; a multiple of 4"),
    word=(32, "what to write there"),
    last=(1, "ends a run of consecutive addresses"),
)


def write_item(words: int) -> data.Layout:
    """Part of an aligned group of words. An item that writes none carries a burst over a gap."""
    if words == 1:
        return WRITE
    return struct(
        address=(32, "in bytes: of the last word that the item covers"),
        word=(32 * words, "the aligned group of words around that address"),
        last=(1, "ends a run of items that each start where the one before ended"),
        mask=(words, "bit k: write word k of the group"),
    )


class SideBus(NamedTuple):
    """A narrow port within the core, for the readers that cannot take a beat a cycle."""

    port_bytes: int
    burst_beats: int = 16
    outstanding_bursts: int = 8


Bus = Config | SideBus


def side_bus(config: Config) -> Bus:
    """The memory port itself, unless a narrower one saves more than it costs."""
    if config.cache_bytes < config.port_bytes:
        return SideBus(config.cache_bytes)
    width = max(8, 4 * config.write_words)
    return SideBus(width) if config.port_bytes >= 4 * width else config


def covering_beats(bus: Bus) -> int:
    """The queue of a reader that must not wait for a read's latency."""
    return max(2 * bus.burst_beats, 512 // bus.port_bytes * isinstance(bus, SideBus))


class ReadPort(Protocol):
    """The type of a port with the signature `read_port`."""

    signature: wiring.Signature
    request: stream.Interface
    response: stream.Interface


def read_port(config: Bus) -> wiring.Signature:
    """Bursts of whole beats, answered in order.

    A reader asks only for what it has room for, so its `response.ready` is always high.
    """
    request = struct(
        address=(32, "in bytes; a multiple of port_bytes"),
        beats=(range(config.burst_beats + 1), "how many; at least one"),
    )
    response = struct(
        beat=(8 * config.port_bytes, "its bytes, the lowest address in the lowest bits"),
        last=(1, "the last beat of its burst"),
    )
    return wiring.Signature(
        {"request": Out(stream.Signature(request)), "response": In(stream.Signature(response))}
    )


def span(length_bits: int) -> data.StructLayout:
    """A run of beats, or of words."""
    return data.StructLayout({"address": 32, "length": length_bits})
