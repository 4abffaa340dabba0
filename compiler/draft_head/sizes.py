"""The shape of a trained draft head."""

import math
from typing import NamedTuple, Self

from ...model.architecture import Architecture
from ...spec.sampling import CANDIDATES
from ...support.errors import InputError

LEVELS = 4
EPSILON = 1e-6
# The score of a key that equals its query.
SHARPNESS = 12
# Beside fewer layers, the instructions for taps and attention cost a pass more than they gain.
_FEWEST_LAYERS = 8
_MOST_ROWS, _MOST_RANK, _MOST_FFN, _MOST_WIDTH = 8192, 256, 960, 192


def planes_of(role: str) -> int:
    """The FFN is half of the weights, and minds rounding least."""
    return 2 if role in ("gate", "up", "down") else 3


def tapped_layers(shape: Architecture) -> list[int]:
    """Those whose results a head is given. The last is among them."""
    return sorted({max(round(share * shape.layers) - 1, 0) for share in (0.5, 0.8, 1)})


class Sizes(NamedTuple):
    """None is above the model's own, so a core that holds the model holds its head."""

    hidden: int
    state: int
    ffn: int
    rank: int
    rows: int
    taps: int  # layers, beside the last
    width: int  # of its attention, whose heads are as large as the model's

    @classmethod
    def of(cls, shape: Architecture, whole: bool = False) -> Self:
        """A `whole` one has taps and attention, however few the layers."""
        if shape.vocab < CANDIDATES:
            raise InputError(
                f"A draft head needs a vocabulary of {CANDIDATES} tokens, and the model has "
                f"{shape.vocab}. Leave out --draft-head."
            )
        # A level should stay a small part of a pass, also for a tiny model.
        weights = shape.layer_weights
        state = min(shape.hidden, 640, 32 * max(math.isqrt(weights) // 480, 1))
        ffn = min(shape.ffn or shape.hidden, _MOST_FFN, 2 * state)
        rank = min(state, _MOST_RANK, 32 * max(state // 64, 1))
        size = shape.head_size if shape.attention_layers else shape.hidden
        width = min(max(_MOST_WIDTH // size, 1), state // (2 * size), shape.heads) * size
        taps = len(tapped_layers(shape)) - 1
        if shape.layers < _FEWEST_LAYERS and not whole:
            taps = width = 0
        return cls(shape.hidden, state, ffn, rank, min(shape.vocab, _MOST_ROWS), taps, width)

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        attention = {
            "cache": (2 * self.width, self.state),
            "cache_token": (2 * self.width, self.hidden),
            "query": (self.width, self.state),
            "query_token": (self.width, self.hidden),
            "o": (self.state, self.width),
        }
        return {
            **{f"tap.{index}": (self.state, self.hidden) for index in range(self.taps)},
            "enter": (self.state, self.hidden),
            "recur": (self.state, self.state),
            "embed": (self.state, self.hidden),
            **(attention if self.width else {}),
            "gate": (self.ffn, self.state),
            "up": (self.ffn, self.state),
            "down": (self.state, self.ffn),
            "narrow": (self.rank, self.state),
            "rows": (self.rows, self.rank),
        }
