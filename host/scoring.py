"""How likely a model finds given continuations of given contexts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..spec.numbers import Floats
from ..support.errors import InputError
from .runner import Runner


class Likelihood(NamedTuple):
    log_probability: float  # in nats
    greedy: bool  # greedy decoding would write it


def score_continuations(
    runner: Runner, pairs: Sequence[tuple[Sequence[int], Sequence[int]]], longest: int | None = None
) -> Iterator[tuple[int, Likelihood]]:
    """Each (context, continuation)'s index and score. A context that is too long loses its start.

    Inputs run in sorted order, so what they begin with alike runs once and stays in the cache.
    Continuations that differ only in their last token share one run.
    """
    longest = longest or runner.context
    sharing: dict[tuple[int, ...], list[int]] = {}
    for index, (context, continuation) in enumerate(pairs):
        if not context or len(continuation) > longest:
            raise InputError(
                f"A continuation of {len(continuation):,} tokens after {len(context):,} cannot be "
                f"scored. It needs a token before it, and may have at most {longest:,}."
            )
        tokens = (*context, *continuation)[:-1][-longest:]
        sharing.setdefault(tokens if continuation else (), []).append(index)
    for tokens in sorted(sharing):
        continuations = [pairs[index][1] for index in sharing[tokens]]
        yield from zip(sharing[tokens], _scores(runner, tokens, continuations), strict=True)


def _scores(
    runner: Runner, tokens: Sequence[int], continuations: Sequence[Sequence[int]]
) -> list[Likelihood]:
    """The last row of logits scores the last token of every continuation."""
    scores = [Likelihood(0.0, True)] * len(continuations)
    rows = max(map(len, continuations))
    for from_end, logits in enumerate(last_logits(runner, tokens, rows) if rows else (), -rows):
        total, best = np.logaddexp.reduce(logits.astype(np.float64)), int(logits.argmax())
        for index, continuation in enumerate(continuations):
            if -from_end <= len(continuation):
                token, (so_far, greedy) = continuation[from_end], scores[index]
                more = float(logits[token] - total)
                scores[index] = Likelihood(so_far + more, greedy and bool(token == best))
    return scores


def last_logits(runner: Runner, tokens: Sequence[int], rows: int) -> Iterator[Floats]:
    """A row at a time, since those of a long text would take gigabytes."""
    (job,) = runner.jobs.make([tokens], {"max_new": 0, "keep_logits": True})
    job.logits_from = len(tokens) - rows
    scheduler = runner.open_scheduler(1, len(tokens))
    scheduler.add([job])
    while scheduler.busy:
        scheduler.prefill()
        while job.logits:
            yield from job.logits.pop(0)
