"""Collects instructions and the data that they name, and lays both out in memory."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...spec.config import round_up
from ...spec.isa import INSTRUCTION_BYTES, Instruction
from ...spec.layout import ALIGNMENT
from ...spec.numbers import to_words
from ...support.progress import progress_bar

Chunks = Callable[[], Iterable[NDArray]]


class Assembler:
    """Data is only reserved at first, so an image's size is known before any weight is read."""

    def __init__(self, program_length: int) -> None:
        self.instructions: list[Instruction] = []
        self.labels: list[str] = []
        self.size = round_up(program_length * INSTRUCTION_BYTES, ALIGNMENT)
        self._regions: list[tuple[int, int, Chunks]] = []

    def emit(self, label: str, instruction: Instruction) -> None:
        self.instructions.append(instruction)
        self.labels.append(label)

    def reserve(self, size: int, chunks: Chunks) -> int:
        """The address of `size` bytes that `chunks` will fill, in the order of reservation."""
        address, self.size = self.size, round_up(self.size + size, ALIGNMENT)
        self._regions.append((address, size, chunks))
        return address % 2**32  # a model past that cannot run, but still has a size and a price

    def floats(self, values: ArrayLike) -> int:
        return self.reserve(4 * np.size(values), lambda: [to_words(values)])

    def encoded(self) -> NDArray[np.uint8]:
        return np.frombuffer(b"".join(op.encode() for op in self.instructions), np.uint8)

    def link(self) -> NDArray[np.uint8]:
        memory, program = np.zeros(self.size, np.uint8), self.encoded()
        memory[: len(program)] = program
        with progress_bar("Laying out", self.size >> 20, "MiB") as progress:
            for address, chunk in self._chunks():
                memory[address : address + len(chunk)] = chunk
                progress.update((address >> 20) - progress.n)
        return memory

    def _chunks(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        for address, size, chunks in self._regions:
            end = address + size
            for chunk in chunks():
                yield address, np.ascontiguousarray(chunk).ravel().view(np.uint8)
                address += chunk.nbytes
            assert address == end, "a region was not filled exactly"
