"""Collects instructions and the data that they name, and lays both out in memory."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...spec.channels import image_alignment
from ...spec.config import FAR_START, Config, round_up
from ...spec.isa import INSTRUCTION_BYTES, Instruction, Matmul
from ...spec.layout import ALIGNMENT
from ...spec.numbers import to_words
from ...spec.weights import weights_span
from ...support.progress import progress_bar

Chunks = Callable[[], Iterable[NDArray]]
# Where memory reaches so far, weights past this leave the rest of the first 4 GiB to the caches.
NEAR_WEIGHTS = 2**31


class Assembler:
    """Data is only reserved at first, so an image's size is known before any weight is read."""

    def __init__(self, program_length: int, config: Config) -> None:
        self._config, self.far_size = config, 0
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

    def weights(self, op: Matmul, chunks: Chunks) -> int:
        """The same for a matrix, as its instruction names it. Some of a large model's lie far."""
        config, size = self._config, len(weights_span(op, 0, self._config))
        room = config.memory_bytes - FAR_START - self.far_size
        if self.size + size > NEAR_WEIGHTS and size <= room:
            address, self.far_size = FAR_START + self.far_size, self.far_size + size
            self._regions.append((address, size, chunks))
        else:
            self.size = round_up(self.size, image_alignment(config))
            address = self.reserve(size, chunks)
        return address // config.engines

    def floats(self, values: ArrayLike) -> int:
        return self.reserve(4 * np.size(values), lambda: [to_words(values)])

    def encoded(self) -> NDArray[np.uint8]:
        return np.frombuffer(b"".join(op.encode() for op in self.instructions), np.uint8)

    @property
    def extent(self) -> int:
        """Of what `link` gives."""
        return FAR_START + self.far_size if self.far_size else self.size

    def link(self) -> NDArray[np.uint8]:
        memory = np.zeros(self.extent, np.uint8)  # untouched pages cost nothing
        program = self.encoded()
        memory[: len(program)] = program
        with progress_bar("Laying out", self.size + self.far_size >> 20, "MiB") as progress:
            done = 0
            for address, chunk in self._chunks():
                memory[address : address + len(chunk)] = chunk
                progress.update(((done := done + len(chunk)) >> 20) - progress.n)
        return memory

    def _chunks(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        for address, size, chunks in self._regions:
            end = address + size
            for chunk in chunks():
                yield address, np.ascontiguousarray(chunk).ravel().view(np.uint8)
                address += chunk.nbytes
            assert address == end, "a region was not filled exactly"
