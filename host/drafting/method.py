"""What the generation loop asks of a way of drafting, beyond the interface that users get."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..device import Bytes
from ..resident import Cache, Resident
from .interface import Drafter


class Seat(NamedTuple):
    """A sequence's place on the device."""

    model: Resident
    cache: Cache
    prompt: Sequence[int]
    longest: int  # tokens that it may come to
    client: str | None = None  # nothing that is learnt from one may speed up another


# A drafter forgets what it has learnt from all but so many.
KEPT_CLIENTS = 128


class Method(ABC):
    # What it needs in the device's memory, right behind the image.
    appendix: Bytes = np.zeros(0, np.uint8)

    @abstractmethod
    def follow(self, seat: Seat) -> Drafter:
        """A drafter for one sequence, which only ever grows. It must not change `tokens`."""

    def levels(self, model: Resident, guesses: int) -> int:
        """How many levels of the draft head pay, if the next tree has so many guesses."""
        return 0

    @property
    def behind(self) -> bool:
        return False

    def catch_up(self) -> None:  # noqa: B027
        """If it is `behind`, this is called while the device runs, which it must leave alone."""


class Prefix(Sequence[int]):
    """A growing list as it is now, without a copy."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens, self._length = tokens, len(tokens)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        if isinstance(chosen, int):
            return self._tokens[chosen]
        return [*map(self._tokens.__getitem__, chosen)]
