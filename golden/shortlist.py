"""A head in two stages: SCORE's shortlists, and REFINE's logits. Twin of rtl/shortlist."""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import BUCKETS, Config, round_up
from ..spec.layout import SCORE_ALIGNMENT, score_pitch
from ..spec.numbers import RANK_BITS, Integers, Reals, from_words, to_words
from .memory import Memory


def shortlists(coarse: Reals, allowed: NDArray[np.bool_] | bool = True) -> Integers:
    """[nodes, buckets]: the token of the best allowed logit in each bucket, and the lowest among
    equals."""
    nodes, vocab = coarse.shape
    top = (to_words(coarse) >> 32 - RANK_BITS).astype(np.int32)
    sign = 1 << RANK_BITS - 1
    ranks = np.full((nodes, round_up(vocab, BUCKETS)), -1, np.int32)
    ranks[:, :vocab] = np.where(top & sign, 2 * sign - 1 - top, sign + top) * allowed
    tokens = ranks.reshape(nodes, -1, BUCKETS).argmax(axis=1) * BUCKETS + np.arange(BUCKETS)
    return tokens[:, :vocab]


class Scores:
    """The logits of a pass in memory, as [vocabulary, nodes] with padding after the nodes."""

    def __init__(self, memory: Memory, address: int, nodes: int, config: Config) -> None:
        self._memory, self._pitch = memory, 4 * score_pitch(nodes, config)
        self._first = address // SCORE_ALIGNMENT * SCORE_ALIGNMENT + 4 * np.arange(nodes)[:, None]

    def write(self, tokens: Integers, logits: Reals) -> None:
        self._memory.write_words(self._first + self._pitch * tokens, to_words(logits))

    def read(self, vocab: int) -> Reals:
        start = int(self._first[0, 0])
        words = self._memory.read(start, self._pitch * vocab).view(np.uint32).reshape(vocab, -1)
        return from_words(np.ascontiguousarray(words[:, : len(self._first)].T))
