"""A draft head's tensors, rounded to trit planes but not yet packed for any core."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...model.architecture import Architecture
from ...model.random import random_planes
from ...spec.config import MAX_PLANES
from ...spec.sampling import CANDIDATES, MAX_LEVELS, MAX_PROPOSED_ROWS
from ..image import DRAFT, Image, StoredMatrix
from ..rounding.planes import Rounded
from ..rounding.storage import as_trits
from .sizes import LEVELS, SHARPNESS, Sizes, planes_of, tapped_layers


@dataclass(frozen=True, eq=False)
class DraftHead:
    """By role. docs/draft-head.md lists them."""

    matrices: Mapping[str, StoredMatrix]
    vectors: Mapping[str, NDArray]

    @classmethod
    def trained(
        cls, tokens: NDArray, gains: dict, matrices: Mapping[str, Rounded], head_size: int
    ) -> Self:
        """`gains` even out the elements of each state, and of an embedding, after their norms."""
        stored = {
            role: StoredMatrix(
                rows=len(integers),
                columns=integers.shape[1],
                planes=planes_of(role),
                rotated=True,
                read=partial(as_trits, integers, scales, planes_of(role)),
            )
            for role, (integers, scales) in matrices.items()
        }
        vectors = gains | {"tokens": tokens, "levels": np.array([LEVELS], np.int32)}
        if "cache" in matrices:
            ones = np.ones(head_size, np.float32)
            vectors |= {"k_norm": ones, "q_norm": ones * (SHARPNESS / head_size**0.5)}
        return cls(stored, vectors)

    @classmethod
    def random(cls, shape: Architecture, whole: bool = False) -> Self:
        sizes, ones = Sizes.of(shape, whole), np.ones(shape.hidden, np.float32)
        matrices = {x: random_planes((None, x), y, planes_of(x)) for x, y in sizes.shapes.items()}
        gains = dict.fromkeys(_gains(sizes.taps), ones)
        return cls.trained(np.arange(sizes.rows, dtype=np.int32), gains, matrices, shape.head_size)

    @classmethod
    def of(cls, image: Image) -> Self:
        def own(tensors: Mapping) -> dict:
            return {x[len(DRAFT) :]: y for (_, x), y in tensors.items() if x.startswith(DRAFT)}

        return cls(own(image.matrices), own(image.vectors))

    def added_to(self, image: Image) -> Image:
        """In place of any that it has."""
        image = image.without_head()
        return replace(
            image,
            matrices={**image.matrices, **{(None, DRAFT + x): y for x, y in self.matrices.items()}},
            vectors={**image.vectors, **{(None, DRAFT + x): y for x, y in self.vectors.items()}},
        )

    def check_fits(self, shape: Architecture) -> None:
        """Raises ValueError, or KeyError for what it lacks."""
        tokens, matrices = self.vectors["tokens"], self.matrices
        if not CANDIDATES <= len(tokens) < MAX_PROPOSED_ROWS or tokens.dtype.kind != "i":
            raise ValueError("the draft head's rows are too few or too many")
        if not 0 <= tokens.min() <= tokens.max() < shape.vocab:
            raise ValueError("the draft head's rows do not fit the vocabulary")
        sizes, lengths = self._layer_sizes(shape) if "q" in matrices else self._trained_sizes(shape)
        plain = (1 <= x.planes <= MAX_PLANES and x.scales == 1 for x in matrices.values())
        if {role: (x.rows, x.columns) for role, x in matrices.items()} != sizes or not all(plain):
            raise ValueError("the draft head's matrices do not fit the architecture")
        if any(self.vectors[role].shape != (length,) for role, length in lengths.items()):
            raise ValueError("the draft head's norms do not fit the architecture")
        most = 1 if "q" in matrices else MAX_LEVELS
        if "levels" in self.vectors and self.vectors["levels"].tolist() not in [
            [x + 1] for x in range(most)
        ]:
            raise ValueError("the draft head has too few levels or too many")

    def _trained_sizes(self, shape: Architecture) -> tuple[dict, dict]:
        state, ffn, rank = (self.matrices[x].rows for x in ("recur", "gate", "narrow"))
        taps = (len(tapped_layers(shape)) - 1) * ("tap.0" in self.matrices)
        width = self.matrices["query"].rows if "query" in self.matrices else 0
        if max(state, rank, 2 * width, ffn - state) > shape.hidden or width % (
            shape.head_size or 1
        ):
            raise ValueError("the draft head's matrices do not fit the architecture")
        sizes = Sizes(shape.hidden, state, ffn, rank, len(self.vectors["tokens"]), taps, width)
        norms = dict.fromkeys(("q_norm", "k_norm") if width else (), shape.head_size)
        return sizes.shapes, dict.fromkeys(_gains(taps), shape.hidden) | norms

    def _layer_sizes(self, shape: Architecture) -> tuple[dict, dict]:
        """Of a multi-token layer."""
        block, hidden = shape.blocks[shape.attention_layers[-1]], shape.hidden
        rows = {"enter": hidden, "embed": hidden, "rows": len(self.vectors["tokens"])}
        sizes = {role: (count, hidden) for role, count in rows.items()}
        norms = dict.fromkeys((*_gains(0), "model_norm", "final_norm"), hidden)
        return block.projections | sizes, block.norms | norms | {"levels": 1}


def _gains(taps: int) -> list[str]:
    return [f"{x}_gains" for x in ("state", "embedding", *(f"tap.{n}" for n in range(taps)))]
