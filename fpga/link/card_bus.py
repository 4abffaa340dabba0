"""A PCIe card's channels, as the memory that its core sees."""

import numpy as np

from ...spec.channels import Bytes, StripedMemory, by_channel, channel_size
from ...spec.config import Config, round_up
from ...support.errors import TercetError
from ...support.progress import progress_bar
from .xdma import WORD_BYTES, Xdma

_CHUNK = 16 << 20


class CardMemory(StripedMemory):
    """DMA has the channels one after another."""

    def __init__(self, card: Xdma, config: Config) -> None:
        super().__init__(config, WORD_BYTES)
        self._card, self._size = card, channel_size(config)
        if config.channels == 1 or self._size % WORD_BYTES:
            raise TercetError(
                f"the card's core needs several channels of whole {WORD_BYTES}-byte words: build "
                "it with `tercet build ypcb` or `tercet build fk33`"
            )

    def read_channel(self, channel: int, offset: int, size: int) -> Bytes:
        return self._card.read(channel * self._size + offset, size)

    def write_channel(self, channel: int, offset: int, data: Bytes) -> None:
        self._card.write(channel * self._size + offset, data)

    def write_memory(self, address: int, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        if len(view) < self._step:
            return self._patch(address, np.frombuffer(view, np.uint8))
        if len(view) <= _CHUNK:
            return super().write_memory(address, view)
        with progress_bar("Uploading", len(view) >> 20, "MiB") as progress:
            for start in range(0, len(view), _CHUNK):
                super().write_memory(address + start, part := view[start : start + _CHUNK])
                progress.update(len(part) >> 20)

    def clear(self) -> None:
        size = self._size * self._config.channels
        zeros = np.zeros(min(_CHUNK, self._size), np.uint8)
        with progress_bar("Clearing the card", size >> 20, "MiB") as progress:
            for channel in range(self._config.channels):
                for offset in range(0, self._size, _CHUNK):
                    self.write_channel(channel, offset, part := zeros[: self._size - offset])
                    progress.update(len(part) >> 20)

    def _patch(self, address: int, data: Bytes) -> None:
        """Only the words that change are read and written, and not a stripe of every channel."""
        config = self._config
        for whole, own in self._pieces(address, len(data)):
            given, meant = np.zeros((2, len(whole)), np.uint8)
            given[own], data = np.split(data, [own.stop - own.start])
            meant[own] = 1
            given, meant = by_channel(given, config), by_channel(meant, config).view(bool)
            for channel in np.flatnonzero(meant.any(axis=1)).tolist():
                first, last = np.flatnonzero(meant[channel])[[0, -1]].tolist()
                words = slice(first - first % WORD_BYTES, round_up(last + 1, WORD_BYTES))
                offset = whole.start // config.channels + words.start
                held = self.read_channel(channel, offset, words.stop - words.start)
                merged = np.where(meant[channel, words], given[channel, words], held)
                self.write_channel(channel, offset, merged)


class CardBus(Xdma):
    """Its `memory` is given once the core has told its configuration."""

    memory: CardMemory

    def read_memory(self, address: int, size: int) -> bytes:
        return self.memory.read_memory(address, size)

    def write_memory(self, address: int, data: bytes | memoryview) -> None:
        self.memory.write_memory(address, data)
