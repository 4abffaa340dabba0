"""One tree from lookup and recycling, as large as pays for itself."""

from collections.abc import Callable, Sequence

from .interface import Guess, Verdict
from .lookup import _predict
from .recycle import Recycle
from .tree import grow


class Auto:
    def __init__(self, pass_cost: Callable[[int, int], float]) -> None:
        self._pass_cost = pass_cost
        self._recycle = Recycle()

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        guesses, chances = grow(tokens, limit, self._predict)

        def speed(count: int) -> float:
            return (1 + sum(chances[:count])) / self._pass_cost(len(tokens) - 1, 1 + count)

        return guesses[: max(range(len(guesses) + 1), key=speed)]

    def observe(self, verdict: Verdict) -> None:
        self._recycle.observe(verdict)

    def _predict(self, tokens: Sequence[int]) -> dict[int, float]:
        found, recalled = _predict(tokens), self._recycle.predict(tokens)
        left = 1 - sum(found.values())
        return {x: found.get(x, 0) + left * recalled.get(x, 0) for x in found | recalled}
