"""Following one answer through a grammar: the tokens that it allows, and those that it forces."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...spec.sampling import mask_bytes
from ..drafting.interface import Guess
from ..drafting.tree import Path, paths_of
from .vocabulary import Vocabulary, cause_of


@dataclass
class _State:
    forced: Sequence[int]
    complete: bool  # the text so far would do
    ended: bool  # and nothing can follow
    mask: bytes | None = None  # once it has been needed


class Constraint:
    """A path is some tokens after those so far. What it says of one depends on no other."""

    def __init__(self, vocabulary: Vocabulary, grammar: str, stop_ids: Collection[int]) -> None:
        self._vocab, self._stop_ids = vocabulary.size, stop_ids
        self._matcher = vocabulary.matcher(grammar)
        self._ahead: Path = ()  # of the answer, the matcher has consumed these
        self._states: dict[Path, _State] = {(): self._new_state(())}

    @property
    def complete(self) -> bool:
        return self._states[()].complete

    @property
    def ended(self) -> bool:
        return self._states[()].ended

    @property
    def failure(self) -> str | None:
        """Why the answer cannot go on, if it cannot."""
        if not (self.ended or self.forced()):
            self.mask()
        return cause_of(self._matcher.get_error()) if self._matcher.is_error() else None

    def forced(self, path: Path = ()) -> Sequence[int]:
        return self._state(path).forced

    def allows(self, token: int, path: Path = ()) -> bool:
        if forced := self.forced(path):
            return token == forced[0]
        return bool(self.mask(path)[token >> 3] >> (token & 7) & 1)

    def mask(self, path: Path = ()) -> bytes:
        if (state := self._state(path)).mask is None:
            mask, also = bytearray(mask_bytes(self._vocab)), state.forced[:1]
            if not state.forced:
                self._go_to(path)
                bits = self._matcher.compute_bitmask()[: len(mask)]
                mask[: len(bits)], also = bits, self._stop_ids if state.complete else ()
            for token in also:
                mask[token >> 3] |= 1 << (token & 7)
            state.mask = bytes(mask)
        return state.mask

    def push(self, token: int) -> None:
        """The answer has gone on with a token that was allowed."""
        self._state((token,))
        if self._ahead[:1] != (token,):
            self._go_to((token,))
        self._ahead = self._ahead[1:]
        self._states = {path[1:]: x for path, x in self._states.items() if path[:1] == (token,)}

    def tree(self, guesses: Sequence[Guess], limit: int) -> list[Guess]:
        """The guesses that it allows, each followed by the tokens that it then forces."""
        kept: list[Guess] = []
        index: dict[Path, int | None] = {(): None}
        for path in paths_of(guesses):
            if len(kept) < limit and path not in index and self._goes_on(path, index):
                while len(kept) < limit and not self._state(path).ended:
                    index[path] = len(kept)
                    kept.append(Guess(path[-1], index[path[:-1]]))
                    if not (forced := self.forced(path)):
                        break
                    path += (forced[0],)
        return kept

    def _goes_on(self, path: Path, known: Collection[Path]) -> bool:
        before, token = path[:-1], path[-1]
        return before in known and token not in self._stop_ids and self.allows(token, before)

    def _state(self, path: Path) -> _State:
        if path not in self._states:
            rest = self._state(path[:-1]).forced[1:]
            self._states[path] = _State(rest, False, False) if rest else self._new_state(path)
        return self._states[path]

    def _new_state(self, path: Path) -> _State:
        self._go_to(path)
        complete, ended = self._matcher.is_accepting(), self._matcher.is_stopped()
        forced = () if complete else self._matcher.compute_ff_tokens()
        return _State(forced, complete, ended)

    def _go_to(self, path: Path) -> None:
        pairs = enumerate(zip(self._ahead, path, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(self._ahead), len(path)))
        if shared < len(self._ahead):
            self._matcher.rollback(len(self._ahead) - shared)
        if shared < len(path):
            self._matcher.consume_tokens([*path[shared:]])
        self._ahead = path
