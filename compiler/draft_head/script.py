"""The conversations of a draft head's training text. The model plays both sides."""

import re
from collections.abc import Generator, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from ...model.text.tokenizer import Tokenizer
from ...model.weights import Model
from ...support.errors import InputError
from .tasks import TASKS

# Questions should vary, and answers be like those that users get.
_QUESTION_TEMPERATURE, _ANSWER_TEMPERATURES = 1.0, (0.1, 0.9)
# In tokens: the model may stop after the first, and is stopped after the second.
_LENGTHS = {"<sentence>": (2, 40), "<turn>": (4, 64), "<passage>": (90, 200)}
_LONGEST_ANSWERS = 96, 320
# A user's prompts open every other conversation, but none more often than this.
_MOST_REPEATS = 8
_COMMON_TOKENS = 30_000  # tokenizers list those first
_CHOICE, _MARK = re.compile(r"\[([^][]*)\]"), re.compile(r"(<(?:sentence|turn|passage)>)")


class Script(NamedTuple):
    """The tokens that a chat template puts around the turns. Without one, there is no cue."""

    opening: tuple[int, ...] = ()  # before the first question
    cue: tuple[int, ...] = ()  # between a question and its answer
    again: tuple[int, ...] = ()  # between an answer and the next question
    stop_ids: tuple[int, ...] = ()


class Draw(NamedTuple):
    """Asks for a token of the model's."""

    temperature: float
    may_stop: bool = True


# It gives a token or asks for one, and is sent the token that was taken.
Speech = Generator[int | Draw, int, None]


class Director:
    def __init__(self, model: Model, prompts: Sequence[str], length: int) -> None:
        """A window has `length` tokens after the opening."""
        self.script, self._length = script_of(model), length
        if model.text.tokenizer_json is None:
            if prompts:
                raise InputError(f"{model.name} has no tokenizer. Leave out --draft-prompts.")
            self.prompts = []
            return
        self._tokenizer = Tokenizer(model.text)
        self._piece = cache(self._tokenizer.piece)
        self.prompts = [self._asked(x)[-max(2 * length // 3, 1) :] for x in prompts]
        pieces = map(self._piece, range(min(model.architecture.vocab, _COMMON_TOKENS)))
        self._words = [x for x in pieces if re.fullmatch(" [A-Za-z]{4,}", x)] or [" it"]

    def speech(self, window: int) -> Speech:
        """All that follows the opening. It depends only on the window's number and the draws."""
        script, random, prompts = self.script, np.random.default_rng([2, window]), self.prompts
        is_own = window % 2 == 0 and window // 2 < _MOST_REPEATS * len(prompts)
        for turn in count():
            if is_own and not turn:
                yield from _say(prompts[window // 2 % len(prompts)])
            elif script.cue:
                yield from self._ask(random)
            yield from _say(script.cue)
            draw = Draw(random.uniform(*_ANSWER_TEMPERATURES) if script.cue else 0.8)
            for _ in range(random.integers(*_LONGEST_ANSWERS)):
                if (token := (yield draw)) in script.stop_ids:
                    yield from _say(script.again[token == script.again[0] :])
                    break
            else:
                yield from _say(script.again)

    def _asked(self, prompt: str) -> list[int]:
        if not self.script.cue:
            return self._tokenizer.encode(prompt, add_special_tokens=False)
        tokens = self._tokenizer.chat([{"role": "user", "content": prompt}])
        return tokens[len(self.script.opening) : -len(self.script.cue)]

    def _ask(self, random: np.random.Generator) -> Speech:
        def one_of(choices: Sequence[str]) -> str:
            return choices[int(random.integers(len(choices)))]

        task = one_of(TASKS)
        while _CHOICE.search(task):
            task = _CHOICE.sub(lambda x: one_of(x[1].split("|")), task)
        task = re.sub("<word>", lambda _: one_of(self._words), task)
        task = re.sub("<number>", lambda _: str(int(10 ** random.uniform(0.3, 2))), task)
        for part in _MARK.split(re.sub(r"(?<=[ \n$]) ", "", task).strip()):
            if part not in _LENGTHS:
                yield from _say(self._tokenizer.encode(part, add_special_tokens=False))
                continue
            least, most = (min(x, self._length // 2) for x in _LENGTHS[part])
            if part == "<passage>":
                least, most = (least := random.integers(least, most + 1)), least + 30
            for said in range(most):
                piece = self._piece((yield Draw(_QUESTION_TEMPERATURE, may_stop=False)))
                ends = ".?!\n" if part != "<turn>" or said > most // 2 else "?"
                if said >= least and piece.endswith((*ends,)):
                    break


def _say(tokens: Sequence[int]) -> Speech:
    for token in tokens:  # noqa: UP028 - a list takes nothing that is sent
        yield token


def script_of(model: Model) -> Script:
    """What the template puts around the turns is where two conversations have the same tokens."""
    text = model.text
    if text.tokenizer_json is None:
        return Script()
    tokenizer = Tokenizer(text)
    plain = Script(opening=tuple(tokenizer.encode("")[:1]))
    if text.chat_template is None:
        return plain

    def around(*turns: str, changed: int) -> tuple[list[int], list[int]]:
        """The tokens before and after one turn's text."""
        one, other = (
            tokenizer.chat(
                [
                    {"role": ("user", "assistant")[n % 2], "content": x if n == changed else turn}
                    for n, turn in enumerate(turns)
                ]
            )
            for x in ("A", "Z")
        )
        differing = [n for n, pair in enumerate(zip(one, other, strict=False)) if len({*pair}) > 1]
        if len(one) != len(other) or not differing:
            raise InputError("the template does not pass a message on as it is")
        return one[: differing[0]], one[differing[-1] + 1 :]

    try:
        opening, cue = around("A", changed=0)
        to_answer = around("A", "A", "A", changed=1)[0]
        to_question = around("A", "A", "A", changed=2)[0]
    except InputError:
        return plain
    again = to_question[len(to_answer) + 1 :]
    if not (opening and cue and again) or len(opening) > model.architecture.context // 2:
        return plain
    return Script(tuple(opening), tuple(cue), tuple(again), text.stop_ids)
