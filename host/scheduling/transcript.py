"""The text of one sequence as it grows, and the strings that end it."""

from collections.abc import Container, Sequence

from ...model.text.tokenizer import Tokenizer


class Transcript:
    """Holds back whatever may turn out to begin a stop string, so none of one is ever given out.

    Without a tokenizer there is no text.
    """

    def __init__(
        self, tokenizer: Tokenizer | None, prompt: Sequence[int] | None, stops: Sequence[str]
    ) -> None:
        self._stops = stops
        self._stream = tokenizer.stream(prompt) if tokenizer else None
        self._held = ""
        self._pieces: list[str] = []
        self._taken = 0
        self.stopped = False
        self.keeps_stop = False  # the text ends with its stop string
        self.hidden: Container[int] = ()  # tokens that leave no text

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def take(self) -> list[str]:
        """The pieces that are new since the last call."""
        pieces, self._taken = self._pieces[self._taken :], len(self._pieces)
        return pieces

    def push(self, token: int) -> None:
        if text := self._stream and token not in self.hidden and self._stream.push(token):
            (self._add if self._stops else self._pieces.append)(text)

    def finish(self) -> None:
        if self._stream and not self.stopped:
            self._add(self._stream.flush())
            self._release(len(self._held))

    def _add(self, text: str) -> None:
        self._held = held = self._held + text
        if found := [(held.find(x) + len(x), held.find(x)) for x in self._stops if x in held]:
            end, start = min(found)  # the first to be complete, however the text was cut
            self._release(end if self.keeps_stop else start)
            self._held, self.stopped = "", True
            return
        starts = (n for n in range(len(held)) if any(x.startswith(held[n:]) for x in self._stops))
        self._release(next(starts, len(held)))

    def _release(self, length: int) -> None:
        if length:
            self._pieces.append(self._held[:length])
            self._held = self._held[length:]
