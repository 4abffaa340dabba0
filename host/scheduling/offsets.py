"""Logit biases, and presence and frequency penalties, as the terms that the verifier adds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ...spec.numbers import to_words
from ...spec.sampling import Offset
from ..drafting.interface import Guess
from ..drafting.tree import paths_of

_NODE_SHIFT = Offset.layout()[1].offset
# Tokens, the node from which each term applies, and the terms.
Entries = tuple[list[int], list[int], list[float]]


class Terms:
    """One sequence's. As OpenAI defines them, the penalties count only the tokens of the answer."""

    def __init__(self, biases: Mapping[int, float], presence: float, frequency: float) -> None:
        self._biases, self._presence, self._frequency = biases, presence, frequency
        self._counts, self._terms = Counter[int](), dict(biases)

    def push(self, token: int) -> None:
        if self._presence or self._frequency:
            self._counts[token] += 1
            self._terms[token] = self._term(token, self._counts[token])

    def entries(self, root: int, guesses: Sequence[Guess]) -> Entries:
        """For a tree that starts at this node of a pass. A guess counts for its descendants."""
        tokens, terms = [*self._terms], [*self._terms.values()]
        nodes = [root] * len(tokens)
        counted = paths_of(guesses) if self._presence or self._frequency else ()
        for node, path in enumerate(counted, root + 1):
            tokens.append(token := path[-1])
            nodes.append(node)
            terms.append(self._term(token, self._counts[token] + path.count(token)))
        return tokens, nodes, terms

    def _term(self, token: int, count: int) -> float:
        return self._biases.get(token, 0.0) - self._presence - self._frequency * count


def offset_words(sequences: Iterable[Entries]) -> NDArray[np.uint32]:
    """The `Offset`s of a pass."""
    tokens, nodes, terms = (np.concatenate(x) for x in zip(*sequences, strict=True))
    order = np.argsort(tokens, kind="stable")
    skips = np.diff(tokens[order], prepend=0)
    heads = (skips + nodes[order] * 2**_NODE_SHIFT).astype(np.uint32)
    return np.column_stack([heads, to_words(terms[order])]).ravel()
