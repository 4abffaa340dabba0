"""Drafts from the sequence itself: what followed its last few tokens before?"""

from collections.abc import Sequence

from .factory import DrafterFactory, SequenceState
from .interface import Drafter, Guess, Verdict
from .tree import Path, grow

LENGTHS = (1, 2, 3, 5, 9)
REACH = LENGTHS[-1]
_KEPT_FOLLOWERS = 4
_LEAST_WEIGHT_OF_NEWS = 0.2


class Ngrams:
    """An index of one growing sequence. Neither a token nor a question costs more as it grows."""

    def __init__(self) -> None:
        self._seen: dict[Path, int] = {}
        self._followers: dict[Path, dict[int, float]] = {}
        self._length = 0
        self.end: Path = ()
        self.tokens: set[int] = set()

    def extend_to(self, tokens: Sequence[int]) -> None:
        for token in tokens[self._length :]:
            for length in LENGTHS:
                if length <= len(self.end):
                    self._file(self.end[-length:], token)
            self.end = (*self.end[1 - REACH :], token)
            self.tokens.add(token)
            self._length += 1

    def followers(self, end: Path) -> list[dict[int, float]]:
        """The shares of what followed, for each of `LENGTHS` that matches. Later counts more."""
        found = []
        for length in LENGTHS:
            if length > len(end) or not (shares := self._followers.get(end[-length:])):
                break
            found.append(shares)
        return found

    def _file(self, key: Path, token: int) -> None:
        """Shares are replaced and never changed, so whoever was given them may keep them."""
        self._seen[key] = seen = self._seen.get(key, 0) + 1
        weight = 1 / (seen + 0.5)
        if seen == 1:
            self._followers[key] = {token: weight}
            return
        weight = max(weight, _LEAST_WEIGHT_OF_NEWS)
        shares = {x: share * (1 - weight) for x, share in self._followers[key].items()}
        shares[token] = shares.get(token, 0) + weight
        if len(shares) > _KEPT_FOLLOWERS:
            del shares[min(shares, key=shares.__getitem__)]
        self._followers[key] = shares


class Indexing(DrafterFactory):
    """Indexes sequences while the device runs."""

    def __init__(self) -> None:
        self._unread: list[tuple[Ngrams, Sequence[int]]] = []

    def index_of(self, sequence: SequenceState) -> Ngrams:
        self.extend_later(ngrams := Ngrams(), sequence.prompt)
        return ngrams

    def extend_later(self, ngrams: Ngrams, tokens: Sequence[int]) -> None:
        self._unread.append((ngrams, tokens))

    @property
    def behind(self) -> bool:
        return bool(self._unread)

    def catch_up(self) -> None:
        while self._unread:
            ngrams, tokens = self._unread.pop()
            ngrams.extend_to(tokens)


class Lookup(Indexing):
    def __init__(self, ngrams: Ngrams | None = None) -> None:
        super().__init__()
        self._ngrams = ngrams or Ngrams()

    def follow(self, sequence: SequenceState) -> Drafter:
        return Lookup(self.index_of(sequence))

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        self._ngrams.extend_to(tokens)
        return grow(limit, self._predict)[0]

    def observe(self, verdict: Verdict) -> None:
        """There is nothing to remember."""

    def _predict(self, path: Path) -> dict[int, float]:
        """Each longer match takes over most of the chance."""
        chances: dict[int, float] = {}
        for shares in self._ngrams.followers(self._ngrams.end + path):
            left = 1 - 0.6 * sum(shares.values())
            chances = {token: left * chance for token, chance in chances.items()}
            for token, share in shares.items():
                chances[token] = chances.get(token, 0) + 0.6 * share
        return chances
