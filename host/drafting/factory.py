"""What the scheduler asks of a way of drafting: a drafter for each sequence."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...compiler.lowering.executable import Executable
from ...spec.device import Bytes
from ...spec.sampling import Distribution, Sampler
from ..scheduling.loaded_model import KvCache, LoadedModel
from .interface import Drafter


class SequenceState(NamedTuple):
    """A sequence's place on the device."""

    model: LoadedModel
    cache: KvCache
    prompt: Sequence[int]
    longest: int  # tokens that it may come to
    sampler: Sampler
    seed: int
    second: LoadedModel | None  # the factory's, on the device
    client: str | None = None  # nothing that is learnt from one may speed up another
    stop_ids: Sequence[int] = ()
    constrained: bool = False  # a grammar will take out the guesses that it forbids


# A drafter forgets what it has learnt from all but so many.
KEPT_CLIENTS = 128


class DrafterFactory(ABC):
    # What it needs in the device's memory, right behind the image.
    appendix: Bytes = np.zeros(0, np.uint8)
    # The program of its own passes, if it runs any. With `is_second`, that is another model's.
    executable: Executable | None = None
    is_second = False
    repeats = True  # its trees may hold a path twice
    # What each guess of the last proposal was drawn from, if the verifier is to judge it by that.
    distributions: Sequence[Distribution] = ()

    @abstractmethod
    def follow(self, sequence: SequenceState) -> Drafter:
        """A drafter for one sequence, which only ever grows. It must not change `tokens`."""

    def levels(self, model: LoadedModel, guesses: int) -> int:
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
