"""A draft head's matrices, rounded to trit planes but not yet packed for any core."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from ...model.architecture import Architecture
from ...model.random import random_planes
from ...spec.numbers import Floats
from ...spec.sampling import CANDIDATES
from ...support.errors import InputError
from ..image import DRAFT, Image, StoredMatrix
from ..rounding.planes import Rounded
from ..rounding.storage import as_trits

EPSILON = 1e-6
# Trit planes, by role. The FFN is half of the weights, and minds rounding least.
PLANES = {"enter": 3, "recur": 3, "embed": 3, "gate": 2, "up": 2, "down": 2, "narrow": 3, "rows": 3}


class Sizes(NamedTuple):
    """None is above the model's own, so a core that holds the model holds its head."""

    hidden: int
    state: int
    ffn: int
    rank: int
    rows: int

    @classmethod
    def of(cls, shape: Architecture) -> Self:
        if shape.vocab < CANDIDATES:
            raise InputError(
                f"A draft head needs a vocabulary of {CANDIDATES} tokens, and the model has "
                f"{shape.vocab}. Leave out --draft-head."
            )
        # A level should stay a small part of a pass, also for a tiny model.
        weights = shape.layer_weights
        state = min(shape.hidden, 640, 32 * max(math.isqrt(weights) // 480, 1))
        ffn, rank = (
            min(shape.ffn or shape.hidden, 960, 2 * state),
            min(state, 256, 32 * max(state // 64, 1)),
        )
        return cls(shape.hidden, state, ffn, rank, min(shape.vocab, 4096))

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        return {
            "enter": (self.state, self.hidden),
            "recur": (self.state, self.state),
            "embed": (self.state, self.hidden),
            "gate": (self.ffn, self.state),
            "up": (self.ffn, self.state),
            "down": (self.state, self.ffn),
            "narrow": (self.rank, self.state),
            "rows": (self.rows, self.rank),
        }


@dataclass(frozen=True, eq=False)
class DraftHead:
    tokens: NDArray[np.int32]  # of its rows
    # For the norms of the model's hidden state and of an embedding. They even out the elements.
    state_gains: Floats
    embedding_gains: Floats
    matrices: Mapping[str, Rounded]  # rotated

    @classmethod
    def random(cls, shape: Architecture) -> Self:
        sizes, gains = Sizes.of(shape), np.ones(shape.hidden, np.float32)
        matrices = {x: random_planes((None, x), y, PLANES[x]) for x, y in sizes.shapes.items()}
        return cls(np.arange(sizes.rows, dtype=np.int32), gains, gains, matrices)

    def added_to(self, image: Image) -> Image:
        vectors = {(None, DRAFT + name): x for name, x in vars(self).items() if name != "matrices"}
        matrices = {
            (None, DRAFT + role): StoredMatrix(
                rows=len(integers),
                columns=integers.shape[1],
                planes=PLANES[role],
                rotated=True,
                read=partial(as_trits, integers, scales, PLANES[role]),
            )
            for role, (integers, scales) in self.matrices.items()
        }
        return replace(
            image, matrices={**image.matrices, **matrices}, vectors={**image.vectors, **vectors}
        )

    def save(self, path: Path) -> None:
        tensors = {name: x for name, x in vars(self).items() if name != "matrices"}
        for role, (integers, scales) in self.matrices.items():
            tensors |= {role: integers, f"{role}.scales": scales}
        save_file({name: np.ascontiguousarray(x) for name, x in tensors.items()}, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = load_file(path)
        matrices = {role: (tensors.pop(role), tensors.pop(f"{role}.scales")) for role in PLANES}
        return cls(**tensors, matrices=matrices)
