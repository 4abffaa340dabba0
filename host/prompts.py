"""From a prompt in any of its forms to token ids that a model can run."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..compiler.image import Image
from ..model.text.tokenizer import ChatTokens, Tokenizer
from ..model.weights import Model
from ..support.errors import InputError

Messages = Sequence[Mapping[str, Any]]
Variables = Mapping[str, Any] | None
Prompt = str | Sequence[int] | NDArray[np.integer] | Messages


class PromptReader:
    def __init__(self, model: Model | Image, context: int) -> None:
        self._text = model.text
        self._vocab = model.architecture.vocab
        self._model_context = model.architecture.context
        self._context = min(context, self._model_context)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._text)

    @cached_property
    def has_tokenizer(self) -> bool:
        """A prompt of ids needs none."""
        try:
            return self.tokenizer is not None
        except InputError:
            return False

    def tokens_of(
        self,
        prompt: Prompt,
        chat: bool = False,
        system: str | None = None,
        variables: Variables = None,
    ) -> list[int]:
        """However many they are. A system prompt makes a conversation of a text."""
        if not isinstance(system, str | None):
            raise InputError(f"A system prompt cannot be of type {type(system).__name__}.")
        opening = [] if system is None else [{"role": "system", "content": system}]
        encoded = self._encode(prompt, chat or bool(opening), opening, variables)
        tokens = self.checked_ids(encoded)
        if isinstance(encoded, ChatTokens):
            tokens = ChatTokens(tokens)
            vars(tokens).update(vars(encoded))
        if not tokens:
            raise InputError("The prompt is empty. Give it some text, or at least one token id.")
        return tokens

    def read(
        self,
        prompt: Prompt,
        chat: bool = False,
        system: str | None = None,
        variables: Variables = None,
    ) -> list[int]:
        """The same, if they fit the context."""
        tokens = self.tokens_of(prompt, chat, system, variables)
        if len(tokens) > self._context:
            remedy = "Shorten it."
            if len(tokens) <= self._model_context:
                remedy = "Shorten it, or raise the configuration's max_context or memory_bytes."
            raise InputError(
                f"The prompt has {len(tokens):,} tokens, beyond the context of "
                f"{self._context:,}. {remedy}"
            )
        return tokens

    def checked_ids(self, tokens: Iterable[object]) -> list[int]:
        ids = []
        for token in tokens:
            if not isinstance(token, Integral):
                raise InputError(f"{token!r} is not a token id. Use whole numbers.")
            if not 0 <= int(token) < self._vocab:
                raise InputError(f"Token id {token} is out of range. Use 0 to {self._vocab - 1}.")
            ids.append(int(token))
        return ids

    def _encode(
        self, prompt: Prompt, chat: bool, opening: Messages, variables: Variables
    ) -> Iterable[object]:
        if isinstance(prompt, str):
            if not prompt:
                return []
            if not chat:
                _refuse(variables)
                return self.tokenizer.encode_prompt(prompt)[0]
            prompt = [{"role": "user", "content": prompt}]
        if isinstance(prompt, bytes | Mapping) or not isinstance(prompt, Iterable):
            raise InputError(
                f"A prompt cannot be of type {type(prompt).__name__}. Give text, a list of token "
                "ids or a list of messages."
            )
        items = list(prompt)
        if any(isinstance(item, Mapping) for item in items):
            if not all(isinstance(x, Mapping) and {"role", "content"} <= set(x) for x in items):
                raise InputError('Every message of a conversation needs a "role" and a "content".')
            messages = cast(Messages, items)
            if opening and messages[0]["role"] == "system":
                raise InputError("The messages have a system prompt already. Give only one.")
            return self.tokenizer.chat([*opening, *messages], template_vars=variables)
        if chat:
            raise InputError(
                "Token ids are used as given. Leave out --chat and --system, or give text."
            )
        _refuse(variables)
        return prompt if isinstance(prompt, ChatTokens) else items


def _refuse(variables: Variables) -> None:
    if variables:
        raise InputError(
            "A template's variables need a conversation. Add --chat, or give messages."
        )
