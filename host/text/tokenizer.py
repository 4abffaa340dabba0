"""Text to token ids and back, as transformers does it."""

from collections.abc import Iterable, Mapping, Sequence

import tokenizers

from ...spec.model import TextFormat
from ...support.errors import InputError
from .chat_template import notice_wrong_template, render_chat

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    def __init__(self, text: TextFormat):
        if text.tokenizer_json is None:
            raise InputError(
                "This model has no tokenizer. Give token ids with --tokens, or put a "
                "tokenizer.json beside the checkpoint's weights and, for an image, compile again."
            )
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(text.tokenizer_json).compile()
        except ValueError as error:
            raise InputError(
                f"This model's tokenizer cannot be read ({error}). Download the checkpoint again, "
                "or give token ids with --tokens."
            ) from None
        self._text = text
        self._has_chatted = False

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Token ids, by default with what the model expects around a text, such as its BOS."""
        try:
            text.encode()
            encoding = self._tokenizer.encode(
                text,
                add_special_tokens=add_special_tokens,
                encode_special_tokens=self._text.split_special_tokens,
                padding=None,
                truncation=None,
            )
        except ValueError as error:
            raise InputError(f"The text cannot be tokenised ({error}). Give it as UTF-8.") from None
        return list(encoding.ids)

    def chat(
        self, messages: Sequence[Mapping[str, str]], *, add_generation_prompt: bool = True
    ) -> list[int]:
        """Token ids of a conversation whose messages each have a "role" and a "content"."""
        if self._text.chat_template is None:
            raise InputError(
                "This model has no chat template. Name one with --chat-template FILE, use the "
                "model's instruction-tuned variant, or leave out --chat."
            )
        if not self._has_chatted:
            notice_wrong_template(self._text.chat_template)
            self._has_chatted = True
        variables = {"messages": list(messages), "add_generation_prompt": add_generation_prompt}
        text = render_chat(self._text.chat_template, dict(self._text.special_tokens) | variables)
        return self.encode(text, add_special_tokens=False)

    def decode(self, tokens: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        """The text. Ids that only pad the model's vocabulary have none."""
        ids = [int(token) for token in tokens]
        return self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def piece(self, token: int) -> str:
        """One token's text in the middle of others, where SentencePiece keeps its leading space."""
        once, twice = (self.decode([token] * n, skip_special_tokens=False) for n in (1, 2))
        return twice[len(once) :] if twice.startswith(once) else once

    def stream(self, prompt: Sequence[int] = ()) -> "TextStream":
        """A decoder for the tokens that follow `prompt`, one at a time."""
        return TextStream(self, prompt)


class TextStream:
    """Gives out text as tokens arrive, holding back the bytes of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]):
        self._decode = tokenizer.decode
        # A token's text can depend on the text before it: SentencePiece drops a leading space.
        self._context = list(prompt)
        self._pending: list[int] = []

    def push(self, token: int) -> str:
        """The text that this token completes, which may be empty."""
        self._pending.append(token)
        text = self._pending_text()
        return "" if text.endswith(_INCOMPLETE) else self._give(text)

    def flush(self) -> str:
        """Whatever is held back. Call it after the last token."""
        return self._give(self._pending_text())

    def _give(self, text: str) -> str:
        if text:
            self._context, self._pending = self._pending, []
        return text

    def _pending_text(self) -> str:
        before = self._decode(self._context)
        whole = self._decode(self._context + self._pending)
        if whole.startswith(before):
            return whole[len(before) :]
        # Stray bytes spoiled a character that is already out, or completed one of the prompt's.
        return self._decode(self._pending)
