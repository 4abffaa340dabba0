"""Keeping what a message says from becoming the tokens that frame a conversation."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers

from ..weights import TextFormat

_MARKUP = re.compile(r"<[|\uff5c].+[|\uff5c]>")
# The model writes these within its turn, and templates look for them there.
_ASSISTANTS_OWN = re.compile(r"think|thought|reason|tool.?call", re.IGNORECASE)


class ControlTokens:
    """The added tokens that are special, end a text, or are the template's markup.

    Before a template runs, `hide` puts a number in place of each one that a message spells. Those
    that are left in the template's text are its own, and only they become tokens in `encode`.
    """

    def __init__(self, tokenizer: tokenizers.Tokenizer, text: TextFormat) -> None:
        self._tokenizer, template = tokenizer, text.chat_template or ""
        self.texts = {
            index: x
            for index, token in tokenizer.get_added_tokens_decoder().items()
            if (x := token.content).strip()
            and (token.special or index in text.stop_ids or x in template or _MARKUP.fullmatch(x))
        }
        # Digits pass through a template's filters and a tokenizer's normaliser unchanged.
        self._hidden, self._own = (str(10**24 + secrets.randbelow(10**24)) for _ in range(2))

    def hide(self, messages: Sequence[Mapping[str, Any]], spelled: list[str]) -> list[Any]:
        """What it takes out is added to `spelled`."""

        def hidden(message: Mapping[str, Any]) -> Any:
            own = message.get("role") == "assistant"
            return _each_string(message, lambda text: self._hide(text, own, spelled))

        return [hidden(message) for message in messages]

    def hide_in(self, value: Any, spelled: list[str]) -> Any:
        """The same for any other variable of the template."""
        return _each_string(value, lambda text: self._hide(text, False, spelled))

    def encode(self, rendered: str, spelled: Sequence[str]) -> tuple[str, tokenizers.Encoding]:
        """The text that was tokenised, and its tokens."""
        if not spelled:
            return rendered, self._tokenizer.encode(rendered, add_special_tokens=False)
        pieces, done = [], 0
        for start, _, _ in self._find(rendered):
            pieces += [rendered[done:start], self._own]
            done = start
        marked = "".join([*pieces, rendered[done:]])
        text = re.sub(self._hidden + r"(\d{9})", lambda x: spelled[int(x[1])], marked)
        return text, self._strict.encode(text, add_special_tokens=False)

    def _hide(self, text: str, by_assistant: bool, spelled: list[str]) -> str:
        spans = [
            (start, end)
            for start, end, token in self._find(text)
            if not (by_assistant and _ASSISTANTS_OWN.search(token))
        ]
        # Whatever the template puts next might complete a token that the text only begins.
        end, longest = len(text.rstrip()), max(map(len, self.texts.values()), default=0)
        starts = range(max(end - longest, spans[-1][1] if spans else 0), end)
        spans += [(start, end) for start in starts if text[start:end] in self._beginnings][:1]
        pieces, done = [], 0
        for start, end in spans:
            pieces += [text[done:start], f"{self._hidden}{len(spelled):09}"]
            spelled.append(text[start:end])
            done = end
        return "".join([*pieces, text[done:]])

    def _find(self, text: str) -> list[tuple[int, int, str]]:
        """Where each starts and ends, without the spaces that it may swallow, and its text."""
        encoding, found = self._tokenizer.encode(text, add_special_tokens=False), []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            # Every piece that the vocabulary lacks becomes the unknown token.
            if token in self.texts and (span := text[start:end]).strip():
                if token != self._unknown or span.strip() == self.texts[token]:
                    margins = len(span) - len(span.lstrip()), len(span) - len(span.rstrip())
                    found.append((start + margins[0], end - margins[1], self.texts[token]))
        return found

    @cached_property
    def _unknown(self) -> int | None:
        name = getattr(self._tokenizer.model, "unk_token", None)
        return self._tokenizer.token_to_id(name) if name else None

    @cached_property
    def _beginnings(self) -> set[str]:
        return {
            x[:end] for x in self.texts.values() for end in range(1, len(x)) if not x[0].isalnum()
        }

    @cached_property
    def _strict(self) -> tokenizers.Tokenizer:
        """The same tokenizer, but each control token is spelled with a secret number in front."""
        names = {x: self._own + x.lstrip() for x in self.texts.values()}
        whole = json.loads(self._tokenizer.to_str())
        for token in whole["added_tokens"]:
            if token["content"] in names:
                token.update(content=names[token["content"]], single_word=False)
        model = whole["model"]
        if isinstance(model["vocab"], dict):
            model["vocab"] = {names.get(x, x): index for x, index in model["vocab"].items()}
        else:
            model["vocab"] = [(names.get(x, x), score) for x, score in model["vocab"]]
        if "merges" in model:
            model["merges"] = [
                (a, b) for a, b in model["merges"] if names.keys().isdisjoint((a, b, a + b))
            ]
        if model.get("unk_token") in names:
            model["unk_token"] = names[model["unk_token"]]
        return tokenizers.Tokenizer.from_str(json.dumps(whole))


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {_each_string(key, change): _each_string(x, change) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
