"""Text to token ids and back, as transformers does it."""

import codecs
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any

import tokenizers
from gguf.vocab import bytes_to_unicode

from ...support.errors import InputError, TercetError
from ..weights import TextFormat
from .chat_template import render_chat, render_open
from .control_tokens import ControlTokens

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}


class ChatTokens(list[int]):
    """A conversation's token ids. What follows them is an answer, or the rest of an open one."""

    message_ends: Sequence[int] = ()
    is_open = False


class Tokenizer:
    def __init__(self, text: TextFormat):
        if text.tokenizer_json is None:
            raise InputError(
                "This model has no tokenizer. Give token ids with --tokens, or put a "
                "tokenizer.json beside the checkpoint's weights and, for an image, compile again."
            )
        self._tokenizer = _load(text.tokenizer_json, text.split_special_tokens)
        self._text, self.chat_template = text, text.chat_template or ""
        self.bytes_of = cache(self._bytes_of)

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Token ids, by default with what the model expects around a text, such as its BOS."""
        with _tokenising(text):
            return self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def encode_prompt(self, text: str) -> tuple[list[int], list[int]]:
        """Token ids, and where each starts in the text. A BOS that it has is not doubled."""
        with _tokenising(text):
            encoding = self._tokenizer.encode(text)
        ids, spans = encoding.ids, encoding.offsets
        if encoding.special_tokens_mask[:2] == [1, 0] and ids[0] == ids[1]:
            del ids[0], spans[0]
        # A span may leave out its token's leading space, and an added token's is empty.
        ends = accumulate((end for _, end in spans), max, initial=0)
        return ids, [
            min(a, end) if a < b else end for (a, b), end in zip(spans, ends, strict=False)
        ]

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        template_vars: Mapping[str, Any] | None = None,
    ) -> ChatTokens:
        """Token ids of a conversation. Its control tokens are the template's, never a message's."""
        if self._text.chat_template is None:
            raise InputError(
                "This model has no chat template. Name one with --chat-template FILE, use the "
                "model's instruction-tuned variant, or leave out --chat."
            )
        if not isinstance(given := template_vars or {}, Mapping):
            raise InputError("A chat template's variables must be a mapping of names to values.")
        if taken := given.keys() & {"messages", "add_generation_prompt"}:
            raise InputError(
                f"The template's variable {min(taken)} is set by Tercet. Leave it out."
            )
        cue = add_generation_prompt and not continue_final_message
        return self._chat(messages, cue, continue_final_message, given)

    def end_of_turn(self) -> int | None:
        """The control token that the template puts after an answer, if it has one."""
        roles = ("user", "assistant", "user")
        try:
            tokens = self._chat([{"role": x, "content": f"{x} 0{n}"} for n, x in enumerate(roles)])
        except InputError:  # whoever chats is told
            return None
        ends = tokens.message_ends
        after = (
            (x for x in tokens[ends[1] :] if self.piece(x).strip()) if len(ends) == 3 else iter(())
        )
        return token if (token := next(after, None)) in self._controls.texts else None

    def decode(self, tokens: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        """The text. Ids that only pad the model's vocabulary have none."""
        ids = [int(token) for token in tokens]
        return self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def piece(self, token: int) -> str:
        """One token's text in the middle of others, where SentencePiece keeps its leading space."""
        return self.bytes_of(token).decode(errors="replace")

    def stream(self, prompt: Sequence[int] | None = ()) -> "TextStream":
        """A decoder for the tokens that follow `prompt`, one at a time. None is some text."""
        opening = prompt is not None and not any(self.decode([x]) for x in reversed(prompt))
        return TextStream(self, opening)

    @cached_property
    def added_tokens(self) -> set[str]:
        return {token.content for token in self._tokenizer.get_added_tokens_decoder().values()}

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        added = self._tokenizer.get_added_tokens_decoder()
        return {token.content: index for index, token in added.items() if token.special}

    @cached_property
    def _controls(self) -> ControlTokens:
        return ControlTokens(self._tokenizer, self._text)

    def _chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        cue: bool = False,
        is_open: bool = False,
        given: Mapping[str, Any] | None = None,
    ) -> ChatTokens:
        spelled: list[str] = []
        with _tokenising():
            variables = self._controls.hide_in(given or {}, spelled)
            variables["messages"] = self._controls.hide(messages, spelled)
        variables = dict(self._text.special_tokens) | variables | {"add_generation_prompt": cue}
        text = (render_open if is_open else render_chat)(self.chat_template, variables)
        with _tokenising(text):
            text, encoding = self._controls.encode(text, spelled)
        tokens, starts = ChatTokens(encoding.ids), [start for start, _ in encoding.offsets]
        tokens.message_ends = [bisect_left(starts, end) for end in _message_ends(text, messages)]
        tokens.is_open = is_open
        return tokens

    def _bytes_of(self, token: int) -> bytes:
        once, twice = (self.decode([token] * n, skip_special_tokens=False) for n in (1, 2))
        if _INCOMPLETE not in once:
            return twice.removeprefix(once).encode()
        name = self._tokenizer.id_to_token(token) or ""
        if name.startswith("<0x"):
            return bytes.fromhex(name[3:-1])
        if set(name) <= _BYTES.keys() and self._tokenizer.model.id_to_token(token):
            return bytes(_BYTES[letter] for letter in name)
        return name.encode()


class TextStream:
    """Gives out text as tokens arrive, special ones too. It holds back an unfinished character."""

    def __init__(self, tokenizer: Tokenizer, opening: bool):
        self._tokenizer, self._opening = tokenizer, opening
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, token: int) -> str:
        """The text that this token completes, which may be empty."""
        data = self._tokenizer.bytes_of(token)
        if self._opening and data:  # SentencePiece drops the space before a text's first word
            alone, self._opening = self._tokenizer.decode([token], skip_special_tokens=False), False
            data = data if _INCOMPLETE in alone else alone.encode()
        return self._decoder.decode(data)

    def flush(self) -> str:
        """Whatever is held back. Call it after the last token."""
        return self._decoder.decode(b"", final=True)


@lru_cache(maxsize=2)
def _load(description: str, split_special_tokens: bool) -> tokenizers.Tokenizer:
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"This model's tokenizer cannot be read ({error}). Download the checkpoint again, "
            "or give token ids with --tokens."
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = split_special_tokens
    return tokenizer


@contextmanager
def _tokenising(text: str = "") -> Iterator[None]:
    try:
        text.encode()
        yield
    except TercetError:
        raise
    except Exception as error:  # as above
        raise InputError(f"The text cannot be tokenised ({error}). Give it as UTF-8.") from None


def _message_ends(text: str, messages: Sequence[Mapping[str, Any]]) -> Iterator[int]:
    """Of those whose content stands whole in the text."""
    end = 0
    for message in messages:
        content = message.get("content")
        if isinstance(content, str) and (content := content.strip()):
            if (start := text.find(content, end)) >= 0:
                yield (end := start + len(content))
