"""One sequence to generate, and what came of it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...spec.numbers import Floats
from ...spec.sampling import Sampler
from ...support.errors import InputError
from ..structured.constraint import Constraint
from .loaded_model import PassRecord
from .offsets import Terms
from .transcript import Transcript

Stop = Literal["eos", "stop", "length", "context", "interrupted"]
# How block diffusion reveals tokens: those above a confidence, or those that pass a causal check.
Reveal = float | Literal["causal"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Generation:
    prompt: list[int]
    tokens: list[int]  # the new ones, with those that ended them
    text: str  # of the new tokens; empty when the model has no tokenizer
    stop: Stop
    # With `keep_logits`: a row for each prompt token, and each new token but the last.
    logits: Floats | None
    # The device's passes up to the first new token, and from there to the last.
    prefill: tuple[PassRecord, ...]
    decode: tuple[PassRecord, ...]
    seconds: float = 0.0  # of wall time, from the first new token to the last
    by_blocks: bool = False  # then a pass without the head, which stores a block, is its own too

    @property
    def passes(self) -> int:
        """Passes after the one that gave the first token, not counting a draft model's."""
        return sum((record.head or self.by_blocks) and not record.draft for record in self.decode)

    @property
    def host_seconds(self) -> float:
        """The part of `seconds` in which the device was not running a pass."""
        return self.seconds - sum(record.seconds for record in self.decode)

    @property
    def prefill_cycles(self) -> int | None:
        """None on a device that counts no cycles."""
        return self._cycles(self.prefill)

    @property
    def decode_cycles(self) -> int | None:
        return self._cycles(self.decode)

    def _cycles(self, records: Sequence[PassRecord]) -> int | None:
        counted = any(record.cycles is not None for record in self.prefill)
        return sum(record.cycles or 0 for record in records) if counted else None


@dataclass(kw_only=True, eq=False)
class Job:
    """A `Scheduler` fills in everything from `tokens` on."""

    prompt: list[int]
    max_length: int
    seed: int
    sampler: Sampler
    stop_ids: tuple[int, ...]
    transcript: Transcript
    terms: Terms | None = None
    constraint: Constraint | None = None
    reveal: Reveal | None = None
    logits_from: int | None = None  # the first position whose logits are wanted
    request: object = None  # lanes are shared fairly among these
    # On a server: whose it is. Only their jobs reuse its cache or learn from its text.
    client: str | None = None

    tokens: list[int] = field(init=False)  # the prompt, and then the new tokens as they come
    ahead: dict[int, int] = field(default_factory=dict)  # of a block: later tokens, by position
    stop: Stop | None = None
    done: bool = False
    at_stop_id: bool = False  # its last token ended it, and has no text
    failure: str | None = None  # why its grammar could not go on
    cached: int = 0  # tokens of the prompt that were in a cache already
    logits: list[Floats] = field(default_factory=list)
    prefill: list[PassRecord] = field(default_factory=list)
    decode: list[PassRecord] = field(default_factory=list)
    first_token_time: float | None = None
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.tokens = list(self.prompt)

    @property
    def answering(self) -> bool:
        """A pass has given it a token."""
        return self.first_token_time is not None

    def append(self, token: int, context: int) -> None:
        """A stop id ends a grammar's answer only where that is complete."""
        self.tokens.append(token)
        constraint = self.constraint
        if token in self.stop_ids and (constraint is None or constraint.complete):
            self.stop, self.at_stop_id = "eos", True
            self.transcript.finish()
        else:
            self.transcript.push(token)
            if self.terms:
                self.terms.push(token)
            if constraint:
                constraint.push(token)
            self.check_end(context)
        if self.transcript.stopped:
            self.stop = "stop"

    def note_time(self) -> None:
        """A pass has given it tokens."""
        now = time.perf_counter()
        self.first_token_time = self.first_token_time or now
        self.seconds = now - self.first_token_time

    def check_end(self, context: int) -> None:
        if self.constraint and (cause := self.constraint.failure):
            self.failure = (
                f"The answer cannot go on in its format with this model's tokens: {cause}"
            )
        if self.constraint and (self.constraint.ended or self.failure):
            self.stop = "eos"
        elif len(self.tokens) >= min(self.max_length, context):
            self.stop = "length" if len(self.tokens) >= self.max_length else "context"
        if self.stop:
            self.transcript.finish()

    def wants_logits(self, position: int) -> bool:
        return self.logits_from is not None and position >= self.logits_from

    def generation(self) -> Generation:
        assert self.stop is not None
        if self.failure:
            raise InputError(self.failure)
        rows = max(len(self.prompt), len(self.tokens) - 1)
        return Generation(
            prompt=self.prompt,
            tokens=self.tokens[len(self.prompt) :],
            text=self.transcript.text,
            stop=self.stop,
            logits=np.concatenate(self.logits)[:rows] if self.logits else None,
            prefill=tuple(self.prefill),
            decode=tuple(self.decode),
            seconds=self.seconds,
            by_blocks=self.reveal is not None,
        )
