"""Random numbers that favour the values at which hardware breaks."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ...spec.numbers import FLOAT_MAX, FLOAT_MIN, Reals
from ...spec.weights import MAX_FACTOR, Factors
from .case import Case

T = TypeVar("T")


class Draws:
    def __init__(self, case: Case, purpose: str) -> None:
        self.random, self._case = case.random(purpose), case

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def choice(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]

    def between(self, low: int, high: int) -> int:
        """Both ends are included, and are likelier than the rest."""
        inside = int(self.random.integers(low, high, endpoint=True))
        return self.choice([low, high, inside, inside, inside, inside])

    def size(self, limit: int, step: int = 1) -> int:
        """A positive multiple of `step`, within the case's share of `limit`."""
        most = min(limit, max(limit * self._case.size // 100, 4))
        return step * self.between(1, max(most // step, 1))

    def floats(self, count: int, typical: float = 1.0) -> Reals:
        plain = self.random.normal(0, typical, count)
        if not self.chance(self._case.extremes / 100):
            return plain
        signs = self.random.choice([-1.0, 1.0], count)
        edges = self.random.choice([0.0, 1.0, 2 - 2.0**-15, FLOAT_MIN, FLOAT_MAX], count)
        return self.choice(
            [
                np.zeros(count),
                np.full(count, plain[0]),
                signs * typical,
                plain * 2.0 ** self.random.integers(-20, 20, count),
                plain * 2.0 ** self.random.integers(-126, 126, count),
                plain * 2.0 ** self.between(-126, 126),
                np.where(self.random.random(count) < 0.2, signs * edges, plain),
            ]
        )

    def weights(self, rows: int, columns: int, planes: int) -> NDArray[np.int8]:
        limit = 3**planes // 2
        plain = self.random.integers(-limit, limit, (rows, columns), np.int8, endpoint=True)
        if not self.chance(self._case.extremes / 100):
            return plain
        # Equal rows give tied logits.
        return self.choice([np.full_like(plain, limit), np.sign(plain) * limit, plain[[0] * rows]])

    def factors(self, rows: int, groups: int) -> Factors:
        plain = self.random.integers(0, MAX_FACTOR, (rows, groups), np.uint16, endpoint=True)
        if not self.chance(self._case.extremes / 100):
            return plain
        return self.choice([np.full_like(plain, MAX_FACTOR), plain % np.uint16(3)])
