"""Drafts from the model's own runners-up: what did it favour after these tokens last time?"""

import math
import struct
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from .factory import DrafterFactory, SequenceState
from .interface import Candidates, Drafter, Guess, Verdict
from .tree import Path, grow, paths_of

VIEWS = ("the last but one", "the last", "the last two", "the last three")
_KEPT_CANDIDATES = 6
_KEPT_KEYS = 200_000
_LEAST_WEIGHT_OF_NEWS = 0.1
# An entry is how often its key was seen, then tokens with their support. It is packed, since a
# server fills the table, and dictionaries take several times the room.
_COUNT, _PAIR = struct.Struct("<Q"), struct.Struct("<If")

# Tokens, each with the root of its mean probability. A key that was seldom seen gives less.
Support = list[tuple[int, float]]


def _keys(end: Path, client: str | None) -> tuple:
    """Candidates are filed under several views of a sequence's end, the vaguest first."""
    return (end[-2:-1], client), (client, end[-1]), (client, end[-2:]), (client, None, *end[-3:])


class Recycle(DrafterFactory):
    """A verdict is filed during the next pass, so its candidates serve from the pass after that."""

    def __init__(self) -> None:
        self._table: OrderedDict[object, bytes] = OrderedDict()
        self._unfiled: list[tuple[Verdict, str | None]] = []

    def follow(self, sequence: SequenceState) -> Drafter:
        return _Follower(self, sequence.client)

    def observe(self, verdict: Verdict, client: str | None = None) -> None:
        self._unfiled.append((verdict, client))

    @property
    def behind(self) -> bool:
        return bool(self._unfiled)

    def catch_up(self) -> None:
        """Rejected nodes count too: the model has paid for their candidates."""
        verdicts, self._unfiled = self._unfiled, []
        for verdict, client in verdicts:
            end, paths = tuple(verdict.tokens[-3:]), [(), *paths_of(verdict.guesses)]
            for path, candidates in zip(paths, verdict.candidates, strict=True):
                if probabilities := _softmax(candidates):
                    for key in _keys(end + path, client):
                        self._file(key, probabilities)

    def recall(self, end: Path, client: str | None = None) -> list[Support]:
        """For each of the views."""
        entries = map(self._table.get, _keys(end, client))
        return [[*_PAIR.iter_unpack(x[_COUNT.size :])] if x else [] for x in entries]

    def _file(self, key: object, probabilities: dict[int, float]) -> None:
        entry = self._table.pop(key, bytes(_COUNT.size))
        (seen,) = _COUNT.unpack_from(entry)
        pairs = _PAIR.iter_unpack(entry[_COUNT.size :])
        known = {token: root**2 * (seen + 1) / seen for token, root in pairs}
        weight, trust = max(1 / (seen + 1), _LEAST_WEIGHT_OF_NEWS), (seen + 1) / (seen + 2)
        mean = _blend(known, 1 - weight, probabilities, weight)
        best = sorted(mean, key=mean.__getitem__, reverse=True)[:_KEPT_CANDIDATES]
        packed = (_PAIR.pack(token, math.sqrt(mean[token] * trust)) for token in best)
        self._table[key] = _COUNT.pack(seen + 1) + b"".join(packed)
        if len(self._table) > _KEPT_KEYS:
            self._table.popitem(last=False)


class _Follower(NamedTuple):
    table: Recycle
    client: str | None

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        end = tuple(tokens[-3:])
        return grow(limit, lambda path: self._predict(end + path))[0]

    def observe(self, verdict: Verdict) -> None:
        self.table.observe(verdict, self.client)

    def _predict(self, end: Path) -> dict[int, float]:
        """Each sharper view takes over from the vaguer ones as far as it has been seen."""
        chances: dict[int, float] = {}
        for view, support in enumerate(self.table.recall(end, self.client)):
            latest = {token: root**2 * (0.8 if view else 0.2) for token, root in support}
            chances = _blend(chances, 1 - sum(latest.values()), latest, 1)
        return chances


def _softmax(candidates: Candidates) -> dict[int, float]:
    finite = [(token, logit) for token, logit in candidates if math.isfinite(logit)]
    weights = {token: math.exp(logit - finite[0][1]) for token, logit in finite}
    total = sum(weights.values())
    return {token: weight / total for token, weight in weights.items()}


def _blend(old: dict[int, float], kept: float, new: dict[int, float], weight: float) -> dict:
    return {token: kept * old.get(token, 0) + weight * new.get(token, 0) for token in old | new}
