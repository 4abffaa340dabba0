"""What a draft head learns from: text that the model writes, and what it thought at each token."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.layer import rms_norm
from ...model.text.tokenizer import Tokenizer
from ...model.weights import Model
from ...support.errors import InputError
from ..writing.writer import Writer, draw, first_tokens

# The best logits of each position. The text is drawn from these alone.
KEPT_LOGITS = 32
# Questions should vary, and answers be like those that users get.
_QUESTION_TEMPERATURE, _ANSWER_TEMPERATURE = 1.0, 0.8
_LONGEST_QUESTION = 48


class Script(NamedTuple):
    """The tokens that a chat template puts around the turns. Without one, there is no cue."""

    opening: tuple[int, ...] = ()  # before the first question
    cue: tuple[int, ...] = ()  # between a question and its answer
    again: tuple[int, ...] = ()  # between an answer and the next question
    stop_ids: tuple[int, ...] = ()


class Dataset(NamedTuple):
    """Each is [window, position, ...]."""

    tokens: NDArray[np.int32]
    states: NDArray[np.float16]  # the residual stream after that token, with a mean square of 1
    best: NDArray[np.int32]  # the tokens that might follow it
    logits: NDArray[np.float16]  # theirs, less the highest


def write_dataset(
    writer: Writer, vocab: int, script: Script, windows: int, length: int, seed: int, tell: Callable
) -> Dataset:
    """`length` leaves out the opening. `tell` gets the number of tokens of each step."""
    random = np.random.default_rng(seed)
    *shared, last = script.opening if script.cue else (*script.opening, 0)
    writer.start(windows, len(shared) + length, shared)
    tokens = np.full(windows, last) if script.cue else first_tokens(vocab, windows, random)
    speakers, columns = [_Speaker(script) for _ in range(windows)], []
    for _ in range(length):
        states, best, logits = writer.step(tokens, min(KEPT_LOGITS, vocab))
        logits, states = np.maximum(logits - logits[:, :1], -100), rms_norm(states, 1, 1e-30)
        columns.append((tokens, states.astype(np.float16), best, logits.astype(np.float16)))
        temperatures = np.array([[x.temperature] for x in speakers], np.float32)
        drawn = best[
            np.arange(windows), draw(np.divide(logits, temperatures, dtype=np.float32), random)
        ]
        tokens = np.array([x.say(token) for x, token in zip(speakers, drawn.tolist(), strict=True)])
        tell(windows)
    tokens, states, best, logits = (np.stack(x, axis=1) for x in zip(*columns, strict=True))
    return Dataset(tokens.astype(np.int32), states, best.astype(np.int32), logits)


class _Speaker:
    """Plays both sides of one conversation, and puts the template's tokens between the turns."""

    def __init__(self, script: Script) -> None:
        self._script, self._queue = script, deque[int]()
        self._asking, self._said = bool(script.cue), 0

    @property
    def temperature(self) -> float:
        return _QUESTION_TEMPERATURE if self._asking else _ANSWER_TEMPERATURE

    def say(self, token: int) -> int:
        """The next token of the text, given the model's choice."""
        script = self._script
        if script.cue and not self._queue:
            self._said += 1
            if token in script.stop_ids or (self._asking and self._said > _LONGEST_QUESTION):
                self._change_turn(script.cue if self._asking else script.again)
        return self._queue.popleft() if self._queue else token

    def _change_turn(self, tokens: Sequence[int]) -> None:
        self._queue.extend(tokens)
        self._asking, self._said = not self._asking, 0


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
