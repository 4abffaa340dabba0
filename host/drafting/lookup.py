"""Drafts from the sequence itself: what followed its last few tokens before?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .interface import Guess, Verdict
from .tree import grow

LONGEST_MATCH = 12


class Match(NamedTuple):
    """The earlier places where one token followed the end of the sequence."""

    length: int  # of the longest n-gram that matches there
    share: float  # of the votes of all places; longer and later matches have more


def find_matches(tokens: Sequence[int]) -> dict[int, Match]:
    sequence = np.asarray(tokens)
    ends = np.flatnonzero(sequence[:-1] == sequence[-1])
    back = np.arange(min(LONGEST_MATCH, len(sequence)))
    earlier = ends[:, None] - back  # [place, distance from its end]
    same = (sequence[earlier] == sequence[-1 - back]) & (earlier >= 0)
    lengths = np.logical_and.accumulate(same, axis=1).sum(axis=1)
    votes = lengths**3 * (1 + ends / len(sequence))
    shares = votes / (votes.sum() or 1)

    matches: dict[int, Match] = {}
    followers = sequence[ends + 1].tolist()
    for token, length, share in zip(followers, lengths.tolist(), shares.tolist(), strict=True):
        known = matches.get(token, Match(0, 0))
        matches[token] = Match(max(known.length, length), known.share + share)
    return matches


class Lookup:
    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        return grow(tokens, limit, _predict)[0]

    def observe(self, verdict: Verdict) -> None:
        """There is nothing to remember."""


def _predict(tokens: Sequence[int]) -> dict[int, float]:
    return {
        token: match.share * match.length / (match.length + 2)
        for token, match in find_matches(tokens).items()
    }
