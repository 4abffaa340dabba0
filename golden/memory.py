"""The golden model's external memory, with the same bounds as the core's DMA."""

import numpy as np
from numpy.typing import NDArray

from ..spec.numbers import Integers, Reals, from_words


class OutOfRangeError(Exception):
    pass


class Memory:
    """Memory as one pass sees it. It notes its `read_ranges` and the words `written`."""

    def __init__(self, contents: NDArray[np.uint8], writable: range) -> None:
        self._bytes = contents[: min(writable.stop, len(contents)) // 4 * 4]
        self.words, self.end = self._bytes.view(np.uint32), len(self._bytes)
        self._first_writable = writable.start
        self.read_ranges: list[range] = []
        self.written: list[tuple[Integers, NDArray[np.uint32]]] = []

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        if address + size > self.end:
            raise OutOfRangeError
        self.read_ranges.append(range(address, address + size))
        return self._bytes[address : address + size]

    def read_floats(self, address: int, count: int) -> Reals:
        return from_words(self.read(address, 4 * count).view(np.uint32))

    def writable(self, addresses: Integers) -> bool:
        return self._first_writable <= addresses.min() and addresses.max() < self.end

    def write_words(self, addresses: Integers, words: NDArray[np.uint32]) -> None:
        if not self.writable(addresses):
            raise OutOfRangeError
        self.words[addresses >> 2] = words
        self.written.append((addresses.ravel(), words.ravel()))
