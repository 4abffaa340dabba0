"""One sequence to generate, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...spec.numbers import Floats
from ...spec.sampling import Penalty, Sampler
from .loaded_model import PassRecord
from .transcript import Transcript

Stop = Literal["eos", "stop", "length", "context", "interrupted"]


@dataclass(frozen=True, kw_only=True)
class SamplingParameters:
    """What the device is told once for a whole pass. Only jobs that agree on it can share one."""

    sampler: Sampler
    stop_ids: tuple[int, ...]
    penalty: Penalty | None = None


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

    @property
    def passes(self) -> int:
        """Passes after the one that gave the first token, not counting a draft model's."""
        return sum(record.head and not record.draft for record in self.decode)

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
    sampling: SamplingParameters
    transcript: Transcript
    logits_from: int | None = None  # the first position whose logits are wanted
    request: object = None  # lanes are shared fairly among these
    # On a server: whose it is. Only their jobs reuse its cache or learn from its text.
    client: str | None = None

    tokens: list[int] = field(init=False)  # the prompt, and then the new tokens as they come
    stop: Stop | None = None
    done: bool = False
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
        return len(self.tokens) > len(self.prompt)

    def wants_logits(self, position: int) -> bool:
        return self.logits_from is not None and position >= self.logits_from

    def generation(self) -> Generation:
        assert self.stop is not None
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
        )
