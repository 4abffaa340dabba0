"""Drafts from the model's own runners-up: what did it favour after these tokens last time?"""

import math
from collections import OrderedDict
from collections.abc import Sequence

from .interface import Candidates, Guess, Verdict
from .tree import grow, path_to

# Candidates are filed under the last one, two and three tokens.
ORDERS = (1, 2, 3)
_KEPT_CANDIDATES = 12
_KEPT_KEYS = 200_000
_LEAST_WEIGHT_OF_NEWS = 0.1


class Recycle:
    def __init__(self) -> None:
        # For each n-gram: how often it was seen, and the mean probabilities of what may follow.
        self._table: OrderedDict[tuple[int, ...], tuple[int, dict[int, float]]] = OrderedDict()

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        return grow(tokens, limit, self.predict)[0]

    def observe(self, verdict: Verdict) -> None:
        """Rejected nodes count too: the model has paid for their candidates."""
        end = list(verdict.tokens[-max(ORDERS) :])
        nodes = [None, *range(len(verdict.guesses))]
        for node, candidates in zip(nodes, verdict.candidates, strict=True):
            tokens, probabilities = end + path_to(verdict.guesses, node), _softmax(candidates)
            for key in dict.fromkeys(tuple(tokens[-order:]) for order in ORDERS):
                self._file(key, probabilities)

    def recall(self, tokens: Sequence[int], order: int) -> tuple[int, dict[int, float]]:
        """How often the last `order` tokens were seen, and what the model expected next."""
        return self._table.get(tuple(tokens[-order:]), (0, {}))

    def predict(self, tokens: Sequence[int]) -> dict[int, float]:
        """Each longer n-gram takes over from the shorter ones as far as it has been seen."""
        chances: dict[int, float] = {}
        for order in ORDERS:
            count, probabilities = self.recall(tokens, order)
            chances = _blend(chances, probabilities, count / (count + 1.5))
        return chances

    def _file(self, key: tuple[int, ...], probabilities: dict[int, float]) -> None:
        count, known = self._table.pop(key, (0, {}))
        mean = _blend(known, probabilities, max(1 / (count + 1), _LEAST_WEIGHT_OF_NEWS))
        best = sorted(mean.items(), key=lambda item: -item[1])[:_KEPT_CANDIDATES]
        self._table[key] = count + 1, dict(best)
        if len(self._table) > _KEPT_KEYS:
            self._table.popitem(last=False)


def _softmax(candidates: Candidates) -> dict[int, float]:
    finite = [(token, logit) for token, logit in candidates if math.isfinite(logit)]
    weights = {token: math.exp(logit - finite[0][1]) for token, logit in finite}
    total = sum(weights.values())
    return {token: weight / total for token, weight in weights.items()}


def _blend(old: dict[int, float], new: dict[int, float], weight: float) -> dict[int, float]:
    return {
        token: (1 - weight) * old.get(token, 0) + weight * new.get(token, 0) for token in old | new
    }
