"""A compiled model: its memory contents and what the host must know to run them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec import isa
from ..spec.config import BUCKETS, SEGMENT, Config, ceil_div
from ..spec.model import Architecture, TextFormat
from ..support.errors import InputError
from .cache_format import WIDE_CACHE, CacheFormat
from .limits import check_limits
from .origin import Origin

# The keys that shape an image. Any configuration that agrees on them and holds the model runs it.
_LAYOUT_KEYS = ("port_bytes", "table_group")
# The two matrices of a coarse head.
BASIS, COARSE = (None, "basis"), (None, "coarse")


class StoredMatrix(NamedTuple):
    layer: int | None  # None for the head
    role: str
    rows: int
    columns: int
    planes: int
    scales: int  # per row

    @property
    def is_coarse(self) -> bool:
        return (self.layer, self.role) in (BASIS, COARSE)

    @property
    def useful_bytes(self) -> float:
        """1.6 bits a trit, a float a row, and two bytes for each further scale."""
        return self.rows * (self.columns * self.planes / 5 + 2 + 2 * self.scales)


def head_of(matrices: Iterable[StoredMatrix]) -> str:
    return "shortlist" if any(x.is_coarse for x in matrices) else "full"


def count_weights(matrices: Iterable[StoredMatrix]) -> int:
    """The model's own, with the head."""
    return sum(x.rows * x.columns for x in matrices if not x.is_coarse)


def read_whole(matrices: Sequence[StoredMatrix]) -> list[StoredMatrix]:
    """Those of which a token reads every row."""
    skipped = "head" if head_of(matrices) == "shortlist" else None
    return [x for x in matrices if x.role != skipped]


@dataclass(frozen=True, kw_only=True)
class StoredDraftHead:
    program: int  # where a copy of the image's program lies, which goes on into the levels
    levels: int
    labels: tuple[str, ...]  # of the instructions of all the levels
    tokens: tuple[int, ...]  # of its rows
    level_bytes: float  # useful bytes of one level's weights


@dataclass(frozen=True, kw_only=True, eq=False)
class Image:
    name: str
    architecture: Architecture
    text: TextFormat
    config: Config
    # The program starts at byte 0. Every address in it is relative, so an image can lie anywhere.
    memory: NDArray[np.uint8]
    # One label per instruction, such as "layer 3: down".
    labels: tuple[str, ...]
    # A pass that needs no logits runs only this many instructions.
    body_instructions: int
    matrices: tuple[StoredMatrix, ...]
    # `tercet compile` records it, from format 2 on.
    origin: Origin | None = None
    cache: CacheFormat = WIDE_CACHE
    draft_head: StoredDraftHead | None = None

    @property
    def instructions(self) -> int:
        """Of a pass that samples, without a draft head."""
        return len(self.labels)

    @property
    def levels(self) -> int:
        return self.draft_head.levels if self.draft_head else 0

    @property
    def all_labels(self) -> tuple[str, ...]:
        return self.labels + (self.draft_head.labels if self.draft_head else ())

    def program(self, head: bool = True, levels: int = 0) -> tuple[int, int]:
        """Where a pass's instructions start, and how many they are."""
        if levels and (draft := self.draft_head):
            return draft.program, self.instructions + len(draft.labels) // draft.levels * levels
        return 0, self.instructions if head else self.body_instructions

    def decoded(self, levels: int = 0, config: Config | None = None) -> list[isa.Instruction]:
        start, count = self.program(levels=levels)
        encoded = self.memory[start:][: count * isa.INSTRUCTION_BYTES].reshape(count, -1)
        decoded = [isa.decode(x.tobytes(), config or self.config) for x in encoded]
        if not all(decoded):
            raise InputError(f"{self.name} has an illegal instruction; compile it again")
        return [op for op in decoded if op]

    @cached_property
    def has_shortlist(self) -> bool:
        return head_of(self.matrices) == "shortlist"

    @property
    def weights(self) -> int:
        return count_weights(self.matrices)

    @property
    def mean_planes(self) -> float:
        """A coarse head counts in place of the full one, here and in `bits_per_weight`."""
        return sum(x.rows * x.columns * x.planes for x in read_whole(self.matrices)) / self.weights

    @property
    def bits_per_weight(self) -> float:
        """Trits and scales, without padding."""
        return 8 * self.weight_bytes(nodes=0) / self.weights

    def weight_bytes(self, head: bool = True, nodes: int = 1) -> float:
        """Useful bytes of one pass over the weights."""
        body, whole_head, shortlist = self._useful_bytes
        return body + head * (whole_head + nodes * shortlist)

    @cached_property
    def _useful_bytes(self) -> tuple[float, float, float]:
        """Of the layers, of the head that every pass reads, and of one node's shortlist."""
        whole = read_whole(self.matrices)
        body = sum(x.useful_bytes for x in whole if x.layer is not None)
        (full,) = (x for x in self.matrices if x.role == "head")
        listed = self.has_shortlist * full.useful_bytes * min(BUCKETS / full.rows, 1)
        return body, sum(x.useful_bytes for x in whole) - body, listed

    def useful_bytes(
        self, positions: int, head: bool = True, nodes: int = 1, sequences: int = 1, levels: int = 0
    ) -> float:
        """Useful bytes of a pass whose nodes reach this many positions, over all its sequences."""
        rows = self.cache.useful_bytes(self.architecture, positions, nodes, sequences)
        drafting = levels * self.draft_head.level_bytes if self.draft_head else 0
        return self.weight_bytes(head, nodes) + rows + drafting

    def cache_bytes(self, positions: int) -> int:
        """Memory for one sequence's KV cache of this many positions."""
        segment = self.cache.segment_bytes(self.architecture, self.config)
        return ceil_div(positions, SEGMENT) * segment

    def check_runs_on(self, config: Config) -> None:
        for key in _LAYOUT_KEYS:
            if getattr(config, key) != getattr(self.config, key):
                raise InputError(
                    f"{self.name} was compiled for {key} = {getattr(self.config, key)}, but the "
                    f"configuration has {getattr(config, key)}; compile it again for this one"
                )
        if config.tile_rows < self.config.tile_rows:
            raise InputError(
                f"{self.name} was compiled for tile_rows = {self.config.tile_rows}, but the "
                f"configuration has only {config.tile_rows}; compile it again for this one"
            )
        check_limits(self.name, self.architecture, config)
