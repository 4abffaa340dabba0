"""Lookahead decoding (Fu et al., 2024): spare nodes refine guesses from pass to pass.

A chain of nodes, the window, takes one step of Jacobi iteration in each pass. The tokens that a
place of the window holds in turn are an n-gram of the model's own, which later trees try.
"""

from collections.abc import Sequence
from functools import lru_cache

from .factory import KEPT_CLIENTS, DrafterFactory, SequenceState
from .interface import Drafter, Guess, Verdict
from .tree import Path, chain, paths_of

_NGRAM, _KEPT_NGRAMS = 3, 3  # their length, and how many are kept for each first token


class Jacobi(DrafterFactory):
    def __init__(self, pool: dict[int, list[Path]] | None = None) -> None:
        self._pool = {} if pool is None else pool  # the latest first
        self._pool_for = lru_cache(KEPT_CLIENTS)(lambda client: {})
        self._trails: list[Path] = []  # of each place of the window

    def follow(self, sequence: SequenceState) -> Drafter:
        return Jacobi(self._pool_for(sequence.client))

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        width = (limit + 1) // 2
        self._trails = [*self._trails, *((token,) for token in tokens[-width:])][:width]
        guesses: list[Guess] = []
        for ngram in self._pool.get(tokens[-1], ()):
            guesses += chain(ngram[: limit - width - len(guesses)], len(guesses))
        return guesses + chain([trail[-1] for trail in self._trails], len(guesses))

    def observe(self, verdict: Verdict) -> None:
        ran = dict(zip(paths_of(verdict.guesses), verdict.candidates[1:], strict=True))
        window = tuple(trail[-1] for trail in self._trails)
        for place, trail in enumerate(self._trails):
            if candidates := ran.get(window[: place + 1]):
                self._trails[place] = trail = (*trail, candidates[0][0])[-_NGRAM:]
                others = (x for x in self._pool.get(trail[0], ()) if x != trail[1:])
                self._pool[trail[0]] = [trail[1:], *others][:_KEPT_NGRAMS]
