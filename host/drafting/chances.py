"""How `auto` weighs its evidence: a softmax over the tokens on offer, and "none of them"."""

from collections.abc import Collection, Iterable, Sequence
from math import exp

from .lookup import LENGTHS
from .recycle import VIEWS

SOURCES = (
    *(f"recalled by {view}" for view in VIEWS),
    *(f"follows the last {length}" for length in LENGTHS),
    "is in the sequence",
    "is among its last three tokens",
    "is proposed",
    "log of the head's chance",
    "the head's chance",
)
# What each adds to a token's log-odds of coming next, after a first weight for all that are on
# offer. `scripts/fit_auto.py` fits them.
WITHOUT_HEAD = (-2.9, 0.0, 3.3, 1.5, -0.5, 0.4, 1.6, 1.6, 2.2, 2.9, 0.5, 0.2)
WITH_HEAD = (-2.9, 0.0, 2.9, 2.1, 1.2, 1.3, 1.6, 1.3, 2.0, 3.2, 0.1, -0.6, 2.1, 0.5, 2.5)
# The first weight follows how predictable the present text is, so it moves fastest.
_FIRST_RATE, _RATE = 0.1, 0.01

# For each of SOURCES in turn, as far as there are any: tokens, with the strength of the evidence.
Evidence = Sequence[Collection[tuple[int, float]]]


class Chances:
    """It learns from every new token, so the chances follow the running acceptance."""

    def __init__(self, weights: Iterable[float]) -> None:
        self._first, *self._weights = weights

    def given(self, evidence: Evidence) -> dict[int, float]:
        scores: dict[int, float] = {}
        first, known = self._first, scores.get
        for weight, pairs in zip(self._weights, evidence, strict=True):
            for token, strength in pairs:
                scores[token] = known(token, first) + weight * strength
        odds = [*map(exp, scores.values())]
        share = 1 / (1 + sum(odds))
        return dict(zip(scores, [x * share for x in odds], strict=True))

    def learn(self, evidence: Evidence, token: int) -> None:
        errors = {x: (x == token) - chance for x, chance in self.given(evidence).items()}
        self._first += _FIRST_RATE * sum(errors.values())
        for source, pairs in enumerate(evidence):
            self._weights[source] += _RATE * sum(errors[x] * strength for x, strength in pairs)
