"""One tree from lookup and recycling, as large as pays for itself."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .interface import Guess, Verdict
from .lookup import Match, find_matches
from .recycle import VIEWS, Recycle
from .tree import grow

# What each piece of evidence adds to a token's log-odds of coming next, before any learning.
# They are rounded from a fit to SmolLM2's answers.
_FIRST_WEIGHTS = {
    "is on offer": -4.0,
    "share of the matches": 2.0,
    "share times log of the longest match": 1.5,
    "is in the sequence": 1.0,
    "is among its last three tokens": -1.0,
    **dict(zip((f"recalled by {view}" for view in VIEWS), (2, 2, 4, 1, 0.5), strict=True)),
}
# The first weight follows how predictable the present text is, so it moves fastest.
_LEARNING_RATES = np.array([0.2] + [0.02] * (len(_FIRST_WEIGHTS) - 1))
# Guesses must promise this many times the tokens that plain decoding would make in their cycles.
# The margin keeps errors in the chances and the costs from making a run slower.
_LEAST_RETURN = 1.25


class Auto:
    """A softmax over the tokens that either source offers, and "none of them", gives each token
    a chance. It learns from every new token, so the chances follow the running acceptance.
    """

    def __init__(self, pass_cost: Callable[[int, int], float]) -> None:
        """`pass_cost` takes the positions in the cache and the number of nodes."""
        self._pass_cost = pass_cost
        self._recycle = Recycle()
        self._weights = np.array(list(_FIRST_WEIGHTS.values()))

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        guesses, chances = grow(tokens, limit, self._predict)
        costs = [self._pass_cost(len(tokens) - 1, 1 + count) for count in range(len(guesses) + 1)]

        def profit(count: int) -> float:
            return sum(chances[:count]) - _LEAST_RETURN * costs[count] / costs[0]

        return guesses[: max(range(len(costs)), key=profit)]

    def observe(self, verdict: Verdict) -> None:
        # Learn first: once the verdict is filed, the table knows the answers.
        tokens = list(verdict.tokens)
        for token in verdict.new_tokens:
            offered, evidence = self._evidence(tokens)
            errors = np.equal(offered, token) - self._chances(evidence)
            self._weights += _LEARNING_RATES * (errors @ evidence)
            tokens.append(token)
        self._recycle.observe(verdict)

    def _predict(self, tokens: Sequence[int]) -> dict[int, float]:
        offered, evidence = self._evidence(tokens)
        return dict(zip(offered, self._chances(evidence).tolist(), strict=True))

    def _chances(self, evidence: NDArray[np.float64]) -> NDArray[np.float64]:
        odds = np.exp(evidence @ self._weights)
        return odds / (1 + odds.sum())

    def _evidence(self, tokens: Sequence[int]) -> tuple[list[int], NDArray[np.float64]]:
        """The tokens on offer, and for each a row in the order of `_FIRST_WEIGHTS`."""
        matches, present = find_matches(tokens), set(tokens)
        recalled = [self._recycle.recall(tokens, view) for view in VIEWS]
        offered = sorted(set(matches).union(*(chances for _, chances in recalled)))
        rows = []
        for token in offered:
            length, share = matches.get(token, Match(1, 0))
            seen = token in present, token in tokens[-3:]
            support = [math.sqrt(chances.get(token, 0) * n / (n + 1)) for n, chances in recalled]
            rows.append([1, share, share * math.log(length), *seen, *support])
        return offered, np.array(rows, float).reshape(-1, len(self._weights))
