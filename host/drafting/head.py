"""Drafts from the image's trained head, which ran at the end of the last pass."""

import math
from collections.abc import Sequence

from ..scheduling.loaded_model import LoadedModel
from .factory import DrafterFactory, SequenceState
from .interface import Candidates, Drafter, Guess, Verdict
from .tree import Path, grow

# All the rows that were not reported are about as likely as so many of the last that was.
_UNREPORTED = 12


def proposals_by_path(verdict: Verdict) -> dict[Path, Candidates]:
    """Each level follows the best proposal of the one before."""
    path, found = (), {}
    for candidates in verdict.proposals:
        found[path] = candidates
        path = (*path, candidates[0][0])
    return found


def head_chances(candidates: Candidates) -> dict[int, float]:
    best = candidates[0][1]
    weights = [math.exp(logit - best) for _, logit in candidates]
    total = sum(weights) + _UNREPORTED * weights[-1]
    return {token: weight / total for (token, _), weight in zip(candidates, weights, strict=True)}


class HeadDrafter(DrafterFactory):
    def __init__(self) -> None:
        self._proposals: dict[Path, Candidates] = {}

    def follow(self, sequence: SequenceState) -> Drafter:
        return HeadDrafter()

    def levels(self, model: LoadedModel, guesses: int) -> int:
        return min(model.image.levels, guesses)

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        found = self._proposals
        return grow(limit, lambda path: head_chances(found[path]) if path in found else {})[0]

    def observe(self, verdict: Verdict) -> None:
        self._proposals = proposals_by_path(verdict)
