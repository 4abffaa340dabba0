"""What runs the next token of many windows at once."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.layer import softmax
from ...spec.numbers import Floats

# Tokenizers list the common tokens first. A rare one would start a window of noise.
_FIRST_TOKENS = 8192


class Thought(NamedTuple):
    """Each is [window, ...]."""

    states: Floats  # [window, tap, ...]: the residual stream after each of `tapped_layers`
    best: NDArray[np.int32]  # the likeliest next tokens, best first
    logits: Floats  # theirs


class Writer(ABC):
    @abstractmethod
    def room(self, length: int) -> int:
        """How many windows of this length it should write at once."""

    @abstractmethod
    def start(self, windows: int, length: int) -> None: ...

    @abstractmethod
    def step(self, tokens: NDArray, kept: int) -> Thought:
        """For as long as the windows are alike, one token may stand for all."""

    @abstractmethod
    def sample(self, tokens: NDArray, random: np.random.Generator) -> NDArray:
        """In place of `step`: a draw from the whole distribution."""


def first_tokens(vocab: int, count: int, random: np.random.Generator) -> NDArray:
    return random.integers(min(vocab, _FIRST_TOKENS), size=count)


def draw(logits: Floats, random: np.random.Generator) -> NDArray:
    """An index for each row."""
    totals = softmax(logits).cumsum(axis=1)
    return (totals < random.random((len(totals), 1), np.float32) * totals[:, -1:]).sum(axis=1)
