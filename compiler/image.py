"""A compiled model: its rounded weights and its description. It holds nothing of any one core."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..model.architecture import Architecture, is_expert
from ..model.provenance import Provenance
from ..model.weights import TextFormat
from ..spec.config import BUCKETS, SCALE_GROUP, SEGMENT, Config
from ..spec.layout import SCALE_PAIR_BYTES
from ..spec.numbers import Floats
from ..spec.state import STATE_BITS
from ..support.errors import InputError
from ..support.progress import progress_bar

# A tensor's layer (None outside the layers) and its role, such as "down".
Key = tuple[int | None, str]
HEAD, BASIS, COARSE = (None, "head"), (None, "basis"), (None, "coarse")
DRAFT = "draft."  # begins the roles of a draft head
_UNSTATED_LEVELS = 3
# The matrices of a draft head that every pass reads, if it was trained.
_CONTEXT_ROLES = ("tap.0", "tap.1", "enter", "cache", "cache_token")
STORED_GROUP = 5  # trits a byte


def page_share(within: float, nodes: int) -> float:
    """Of the pages of values that a sequence could skip, those that its nodes are expected to read.

    It follows SmolLM2 on prose at context 4,096. What a pass does read depends on its text.
    """
    alone = min(0.3 * 1.25 ** (within - 8), 1) if within else 1
    return 1 - (1 - alone) ** (1 + math.log2(nodes) / 3)


class Trits(NamedTuple):
    codes: NDArray[np.uint8]  # [plane, row, five columns], as `encode_planes` makes them
    scales: Floats  # [row, equal share of the columns]
    factors: NDArray[np.uint16]  # [row, 128 columns]; empty unless the matrix is grouped


@dataclass(frozen=True, kw_only=True)
class StoredMatrix:
    rows: int
    columns: int
    planes: int
    scales: int = 1  # a row
    rotated: bool  # its input must meet a Hadamard transform first
    grouped: bool = False  # its scales are the engine's factors, one for each 128 columns
    signed: bool = False  # its input meets the model's own signs and Hadamard transform
    read: Callable[[], Trits] = field(compare=False, repr=False)

    @property
    def can_embed(self) -> bool:
        """EMBED can read its rows as trits."""
        exact = self.planes == 1 and not self.rotated and (self.grouped or self.scales == 1)
        return exact and self.columns % SCALE_GROUP == 0

    @property
    def useful_bytes(self) -> float:
        """1.6 bits a trit, a float a row, and two bytes for each further scale."""
        return self.rows * (self.columns * self.planes / STORED_GROUP + 2 + 2 * self.scales)


@dataclass(frozen=True, kw_only=True)
class CacheFormat:
    key_bits: int = 8
    value_bits: int = 8

    def __post_init__(self) -> None:
        for name, bits in vars(self).items():
            if type(bits) is not int or bits not in (8, 4):
                raise InputError(f"{name} is {bits!r}. Use 8 or 4.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Image:
    """Queries and keys are ordered so that the elements which RoPE turns together are
    neighbours.
    """

    name: str
    architecture: Architecture
    text: TextFormat
    matrices: Mapping[Key, StoredMatrix]
    vectors: Mapping[Key, NDArray]
    # [vocab, hidden] in bfloat16. Without it, the embedding is the ternary head.
    embedding: Callable[[], NDArray[np.uint16]] | None
    cache: CacheFormat = CacheFormat()
    config: Config | None = None  # the core that it runs on unless another is named
    origin: Provenance | None = None
    attend_within: float = 0  # lossy: pages of values that trail by more bits are skipped

    def held(self) -> Self:
        """With every matrix read now, and kept."""

        def kept(value: object) -> Callable:
            return lambda: value

        matrices = {}
        with progress_bar("Rounding", len(self.matrices), "matrices") as progress:
            for key, matrix in self.matrices.items():
                matrices[key] = replace(matrix, read=kept(matrix.read()))
                progress.update()
        return replace(self, matrices=matrices, embedding=self.embedding and kept(self.embedding()))

    def signs(self, width: int) -> Floats:
        """For the input of a matrix that is `signed`."""
        return self.vectors[None, f"signs.{width}"]

    @property
    def has_shortlist(self) -> bool:
        return COARSE in self.matrices

    @property
    def draft_tokens(self) -> NDArray | None:
        """Of its draft head's rows."""
        return self.vectors.get((None, DRAFT + "tokens"))

    @cached_property
    def levels(self) -> int:
        stated = self.vectors.get((None, DRAFT + "levels"), [_UNSTATED_LEVELS])
        return 0 if self.draft_tokens is None else int(stated[0])

    @property
    def has_multi_token_layer(self) -> bool:
        return (None, DRAFT + "q") in self.matrices

    @cached_property
    def draft_kv_heads(self) -> int:
        """They follow the model's own in the cache."""
        if queries := self.matrices.get((None, DRAFT + "query")):
            return queries.rows // self.architecture.head_size
        return self.architecture.kv_heads * self.has_multi_token_layer

    def without_head(self) -> Self:
        vectors = {key: x for key, x in self.vectors.items() if not key[1].startswith(DRAFT)}
        return replace(self, matrices=self.own_matrices, vectors=vectors)

    @cached_property
    def own_matrices(self) -> dict[Key, StoredMatrix]:
        """Without a draft head's."""
        return {key: x for key, x in self.matrices.items() if not key[1].startswith(DRAFT)}

    @property
    def weights(self) -> int:
        """The checkpoint's, with the head."""
        own = (x for key, x in self.own_matrices.items() if key not in (BASIS, COARSE))
        return sum(x.rows * x.columns for x in own)

    @property
    def read_whole(self) -> dict[Key, StoredMatrix]:
        """The matrices of which a token reads every row: a coarse head, in place of the full
        one.
        """
        return {
            key: x for key, x in self.own_matrices.items() if key != HEAD or not self.has_shortlist
        }

    @property
    def mean_planes(self) -> float:
        return sum(x.rows * x.columns * x.planes for x in self.read_whole.values()) / self.weights

    @property
    def bits_per_weight(self) -> float:
        """Trits and scales, without padding."""
        return 8 * sum(x.useful_bytes for x in self.read_whole.values()) / self.weights

    def useful_bytes(
        self,
        positions: int,
        head: bool = True,
        nodes: int = 1,
        sequences: int = 1,
        levels: int = 0,
        fetched: int | None = None,
    ) -> float:
        """Of a pass whose nodes reach this many positions, over all its sequences.

        Each key and value that some node can see counts once, and so does each expert that
        the nodes are expected to choose. If pages are skipped, the caches and states count for no
        more than the bytes that were `fetched` of them, or else were expected to be.
        """
        shape, (body, whole_head, shortlist, level) = self.architecture, self._weight_bytes
        row = shape.head_size * (self.cache.key_bits + self.cache.value_bits) / 8 + SCALE_PAIR_BYTES
        windows = (shape.window(layer) for layer in shape.attention_layers)
        rows = sum(min(positions, nodes + sequences * (x - 1)) if x else positions for x in windows)
        weights = body + head * (whole_head + nodes * shortlist) + levels * level
        if shape.mixture:
            weights -= (1 - shape.mixture.read_share(nodes)) * self._expert_bytes
        rows = rows * shape.kv_heads + levels * positions * self.draft_kv_heads
        cached = rows * row + sequences * self._state_bytes
        if self.attend_within and fetched is not None:
            cached = min(cached, fetched)
        elif self.attend_within:
            heads = shape.kv_heads * sum(not shape.window(x) for x in shape.attention_layers)
            earlier = sequences * ((max(positions // sequences, 1) - 1) // SEGMENT * SEGMENT)
            skipped = earlier * (1 - page_share(self.attend_within, nodes // sequences))
            cached -= heads * skipped * shape.head_size * self.cache.value_bits / 8
        return weights + cached

    @cached_property
    def _expert_bytes(self) -> float:
        return sum(x.useful_bytes for (_, role), x in self.matrices.items() if is_expert(role))

    @cached_property
    def _state_bytes(self) -> int:
        """Of one sequence's pass: the taps, and the past inputs and states both read and
        written.
        """
        shape = self.architecture
        taps = sum(block.vectors.get("taps", 0) for block in shape.blocks)
        states = sum("rates" in block.vectors for block in shape.blocks) * shape.state_width
        return (
            4 * (3 * taps - 2 * taps // max(shape.taps, 1))
            + 2 * states * shape.key_size * STATE_BITS // 8
        )

    @cached_property
    def _weight_bytes(self) -> tuple[float, float, float, float]:
        """Of the layers, the head that every pass reads, one node's shortlist, and a draft
        level.
        """
        whole, full = self.read_whole, self.matrices[HEAD]
        body = sum(x.useful_bytes for (layer, _), x in whole.items() if layer is not None)
        listed = self.has_shortlist * full.useful_bytes * min(BUCKETS / full.rows, 1)
        head = sum(x.useful_bytes for x in whole.values()) - body
        drafting = {
            x[1][len(DRAFT) :]: y for x, y in self.matrices.items() if x[1].startswith(DRAFT)
        }
        context = level = sum(x.useful_bytes for x in drafting.values())
        if self.has_multi_token_layer:
            context = sum(drafting[x].useful_bytes for x in ("enter", "embed", "k", "v"))
        else:
            context = sum(x.useful_bytes for role, x in drafting.items() if role in _CONTEXT_ROLES)
            level -= context
        return body + context, head, listed, level
