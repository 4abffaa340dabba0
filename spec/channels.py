"""How the core's addresses are spread over several memory channels.

Stripes of one longest burst go to the engines in turn, and one stripe for each makes a round. An
engine's channels each hold a slice of every beat of its stripes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .config import Config, ceil_div, round_up
from .layout import ALIGNMENT

Bytes = NDArray[np.uint8]
_BYTES_AT_ONCE = 1 << 24


def stripe_bytes(config: Config) -> int:
    return config.burst_beats * config.port_bytes


def round_bytes(config: Config) -> int:
    return stripe_bytes(config) * config.engines


def image_alignment(config: Config) -> int:
    """Of an image, and of each matrix in it, so that an engine finds its rows on its channels."""
    return max(round_bytes(config) * (config.channels > 1), ALIGNMENT)


def channel_size(config: Config) -> int:
    return round_up(config.memory_bytes, round_bytes(config)) // config.channels


def address_of(channel: Any, offset: Any, config: Config) -> Any:
    """The core's address of a channel's byte."""
    engine, part = divmod(channel, config.engine_channels)
    beat, byte = divmod(offset, config.slice_bytes)
    stripe, beat = divmod(beat, config.burst_beats)
    beat = (stripe * config.engines + engine) * config.burst_beats + beat
    return beat * config.port_bytes + part * config.slice_bytes + byte


def place_of(address: Any, config: Config) -> tuple[Any, Any]:
    """The inverse of `address_of`."""
    beat, byte = divmod(address, config.port_bytes)
    part, byte = divmod(byte, config.slice_bytes)
    stripe, beat = divmod(beat, config.burst_beats)
    stripe, engine = divmod(stripe, config.engines)
    offset = (stripe * config.burst_beats + beat) * config.slice_bytes + byte
    return engine * config.engine_channels + part, offset


def by_channel(rounds: Bytes, config: Config) -> Bytes:
    """Whole rounds as [channel, byte]."""
    if config.channels == 1:
        return rounds[None]
    shape = -1, config.engines, config.burst_beats, config.engine_channels, config.slice_bytes
    return rounds.reshape(shape).transpose(1, 3, 0, 2, 4).reshape(config.channels, -1)


def in_order(shares: Bytes, config: Config) -> Bytes:
    """The inverse of `by_channel`."""
    if config.channels == 1:
        return shares[0]
    shape = config.engines, config.engine_channels, -1, config.burst_beats, config.slice_bytes
    return shares.reshape(shape).transpose(2, 0, 3, 1, 4).reshape(-1)


class StripedMemory:
    """The core's view of channels that are each read and written by their own offsets.

    Every access to them is of whole multiples of `unit` bytes.
    """

    def __init__(self, config: Config, unit: int = 1) -> None:
        self._config = config
        share = round_bytes(config) // config.channels
        self._step = unit if config.channels == 1 else round_bytes(config) * ceil_div(unit, share)

    def read_channel(self, channel: int, offset: int, size: int) -> Bytes:
        raise NotImplementedError

    def write_channel(self, channel: int, offset: int, data: Bytes) -> None:
        raise NotImplementedError

    def read_memory(self, address: int, size: int) -> bytes:
        parts = (self._read(whole)[own] for whole, own in self._pieces(address, size))
        return b"".join(part.tobytes() for part in parts)

    def write_memory(self, address: int, data: bytes | memoryview) -> None:
        left, channels = np.frombuffer(data, np.uint8), self._config.channels
        for whole, own in self._pieces(address, len(left)):
            piece, left = np.split(left, [own.stop - own.start])
            if len(piece) < len(whole):
                given, piece = piece, self._read(whole)
                piece[own] = given
            for channel, share in enumerate(by_channel(piece, self._config)):
                self.write_channel(channel, whole.start // channels, share)

    def _read(self, whole: range) -> Bytes:
        channels = self._config.channels
        place = whole.start // channels, len(whole) // channels
        shares = np.stack([self.read_channel(n, *place) for n in range(channels)])
        return in_order(shares, self._config)

    def _pieces(self, address: int, size: int) -> Iterator[tuple[range, slice]]:
        """Runs of whole steps, each with the part that is meant. Only a lone step is partial."""
        step, end = self._step, address + size
        while address < end:
            start = address // step * step
            length = min(end - address, _BYTES_AT_ONCE) // step * step * (start == address) or step
            yield range(start, start + length), slice(address - start, min(end - start, length))
            address = start + length
