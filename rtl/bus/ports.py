"""How units ask for memory. Addresses are in bytes."""

from typing import NamedTuple, Protocol

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ..lib.layouts import struct

WEIGHT_LENGTH_BITS = 31
CONSTANT_LENGTH_BITS = 20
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


def span(length_bits: int, **more: int) -> data.StructLayout:
    """A run of beats, or of words."""
    return data.StructLayout({"address": 32, "length": length_bits, **more})


def weight_span(config: Config, length_bits: int = WEIGHT_LENGTH_BITS) -> data.StructLayout:
    """With several channels, the same beats of each of some `engines`' own stripes."""
    if config.channels == 1:
        return span(length_bits)
    return span(WEIGHT_LENGTH_BITS, engines=config.engines)


def constant_span(config: Config) -> data.StructLayout:
    """See `ConstantReader`."""
    return span(CONSTANT_LENGTH_BITS, **{"wide": 1} if config.vector_width > 1 else {})


def weight_ports(config: Config) -> dict[str, wiring.Member]:
    """From a core with several channels to its fabric."""
    beats = In(stream.Signature(8 * config.port_bytes)).array(config.engines)
    return {"weight_spans": Out(stream.Signature(weight_span(config))), "weight_beats": beats}


def widened(m: Module, item: data.View, words: int) -> data.View:
    """A write's item, as one of a port of so many words."""
    if (own := len(item.word) // 32) == words:
        return item
    wide, mask = Signal(write_item(words), name="widened"), item.mask if own > 1 else Const(1)
    place = item.address[2:][exact_log2(own) : exact_log2(words)]
    m.d.comb += [
        wide.address.eq(item.address),
        wide.word.eq(item.word.replicate(words // own)),
        wide.last.eq(item.last),
        wide.mask.eq(Cat(Mux(place == n, mask, 0)[:own] for n in range(words // own))),
    ]
    return wide
