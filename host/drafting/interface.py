"""What a drafter is asked, what it answers, and what it is told afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from ...spec.sampling import Candidates


class Guess(NamedTuple):
    """One node of a draft tree."""

    token: int
    # The index of the earlier guess that this one follows. None follows the sequence itself.
    parent: int | None = None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What the model made of one tree."""

    tokens: Sequence[int]  # the sequence before the pass
    guesses: Sequence[Guess]  # those that ran; the end of a segment or of the text drops some
    candidates: Sequence[Candidates]  # after `tokens`, then after each guess
    new_tokens: Sequence[int]  # the accepted guesses, and the token after them
    # The draft head's candidates after those, if it ran. Each level follows the best of the last.
    proposals: Sequence[Candidates] = ()


@runtime_checkable
class Drafter(Protocol):
    """Guesses how a sequence goes on. Wrong guesses cost time and never change the text."""

    def propose(self, tokens: Sequence[int], limit: int) -> Sequence[Guess]:
        """A tree of at most `limit` guesses, the likeliest first."""
        ...

    def observe(self, verdict: Verdict) -> None:
        """Called after every pass that gives the sequence new tokens."""
        ...
