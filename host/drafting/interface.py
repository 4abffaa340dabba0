"""What a drafter is asked, what it answers, and what it is told afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ...spec.sampling import REPORT_WORDS, Candidates, NodeReport, Reports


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
    proposals: Sequence[int] = ()  # the draft head's after those, as in a `Result`


class ReportedCandidates(Sequence[Candidates]):
    """Those of some reports. They are unpacked only for whoever asks."""

    def __init__(self, words: list[int]) -> None:
        self.words = words

    def __len__(self) -> int:
        return len(self.words) // REPORT_WORDS

    def __getitem__(self, index: Any) -> Any:
        reports = Reports(self.words)[index]
        return [x.candidates for x in reports] if isinstance(index, slice) else reports.candidates


def words_of(candidates: Sequence[Candidates]) -> list[int]:
    """As a core reports them."""
    if type(candidates) is ReportedCandidates:
        return candidates.words
    return Reports.of([NodeReport(sample=0, candidates=x) for x in candidates]).words


@runtime_checkable
class Drafter(Protocol):
    """Guesses how a sequence goes on. Wrong guesses cost time and never change the text."""

    def propose(self, tokens: Sequence[int], limit: int) -> Sequence[Guess]:
        """A tree of at most `limit` guesses, the likeliest first."""
        ...

    def observe(self, verdict: Verdict) -> None:
        """Called after every pass that gives the sequence new tokens."""
        ...
