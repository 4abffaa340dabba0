"""A conversation that forgets its oldest turns when the context fills."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ..compiler.image import Image
from ..model.text.tokenizer import Tokenizer
from ..model.weights import Model
from ..support.errors import InputError
from ..support.progress import notice
from .prompts import Variables

_SCRIPT = (
    "{% for m in messages %}{{ m.role | upper }}:\n{{ m.content }}\n\n{% endfor %}ASSISTANT:\n\n"
)


def ready_to_talk(model: Model | Image) -> tuple[Model | Image, list[str]]:
    """The model with a chat template, and the stop strings that its answers need."""
    if model.text.chat_template is not None or model.text.tokenizer_json is None:
        return model, []
    notice(
        f"{model.name} has no chat template, so it is shown a script of USER: and ASSISTANT: "
        "speeches. Name a template with --chat-template FILE."
    )
    return replace(model, text=replace(model.text, chat_template=_SCRIPT)), ["\n\n"]


class Turn(NamedTuple):
    question: str
    answer: str


class Conversation:
    def __init__(
        self,
        tokenizer: Tokenizer,
        context: int,
        max_new: int,
        system: str | None = None,
        variables: Variables = None,
    ) -> None:
        self._tokenizer, self._context, self._variables = tokenizer, context, variables
        self._room = context - max(min(max_new, context // 4), 1)
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self.turns: list[Turn] = []

    def prompt_for(self, question: str) -> tuple[list[int], int]:
        """The tokens to continue, and how many old turns were dropped to make room.

        What is kept moves in the cache and must run again, so half of the context is freed at once.
        """
        without = cache(lambda dropped: self._encode(self.turns[dropped:], question))
        dropped, count = 0, len(self.turns)
        if len(without(0)) > self._room:
            if len(without(count)) >= self._context:
                raise InputError(
                    f"The message comes to {len(without(count)):,} tokens with the template and "
                    f"system prompt, which leaves no room in the context of {self._context:,}. "
                    "Shorten it."
                )
            half = self._context // 2
            dropped = bisect_left(range(count), True, key=lambda n: len(without(n)) <= half)
        tokens = without(dropped)
        del self.turns[:dropped]
        return tokens, dropped

    def _encode(self, turns: list[Turn], question: str) -> list[int]:
        messages = [
            {"role": role, "content": text}
            for turn in turns
            for role, text in zip(("user", "assistant"), turn, strict=True)
        ]
        asked = {"role": "user", "content": question}
        return self._tokenizer.chat(
            [*self._opening, *messages, asked], template_vars=self._variables
        )
