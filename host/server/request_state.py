"""One request's jobs, and what crosses from the device's thread."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...golden.verify_distribution import rank
from ...spec.numbers import Floats
from ..options import JobMaker
from ..scheduling.job import Job, Stop
from .errors import ApiError
from .requests import ChatRequest, TextRequest

_FORBIDDEN = -9999.0  # OpenAI's logarithm of no chance


class Scored(NamedTuple):
    token: int
    logprob: float
    best: list[tuple[int, float]]  # the likeliest tokens in its place


class Delta(NamedTuple):
    """What a pass did for one choice."""

    choice: int
    text: str
    scored: list[Scored]
    stop: Stop | None


class RequestState:
    """The engine calls `report` and `fail`, and the request's task reads `deltas`."""

    def __init__(
        self, maker: JobMaker, jobs: Sequence[Job], request: TextRequest | ChatRequest
    ) -> None:
        self.maker, self.jobs, self._alternatives = maker, jobs, request.alternatives or 0
        self._echo = isinstance(request, TextRequest) and request.echo
        self._choices = {job: choice for choice, job in enumerate(jobs)}
        self._next_scored = {job: (job.logits_from or 0) + 1 for job in jobs}
        self._events = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Delta | ApiError] = asyncio.Queue()

    def report(self, job: Job) -> None:
        text, scored = "".join(job.transcript.take()), self._take_scores(job)
        if job.failure:
            self.fail(ApiError(400, job.failure, code="invalid_format"))
        elif text or scored or job.done:
            self._post(Delta(self._choices[job], text, scored, job.stop if job.done else None))

    def fail(self, error: ApiError) -> None:
        self._post(error)

    async def deltas(self) -> AsyncIterator[Delta]:
        unfinished = len(self.jobs)
        while unfinished:
            item = await self._queue.get()
            if isinstance(item, ApiError):
                raise item
            unfinished -= item.stop is not None
            yield item

    def _post(self, item: Delta | ApiError) -> None:
        with suppress(RuntimeError):  # the server has shut down
            self._events.call_soon_threadsafe(self._queue.put_nowait, item)

    def _take_scores(self, job: Job) -> list[Scored]:
        """Rows of logits are large, so they are reduced as they come."""
        rows = [row for part in job.logits for row in part]
        job.logits.clear()
        # Who scores an echo counts its entries from the end, so there a stop id has one too.
        end = len(job.tokens) - (job.at_stop_id and not self._echo)
        tokens = job.tokens[self._next_scored[job] : end]
        self._next_scored[job] += len(rows)
        return [
            _score(row, token, self._alternatives) for row, token in zip(rows, tokens, strict=False)
        ]


def _score(logits: Floats, token: int, count: int) -> Scored:
    shifted = logits.astype(np.float64) - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    best = [x for x in rank(logprobs, count).tolist() if logprobs[x] > _FORBIDDEN] if count else []
    return Scored(
        token, max(float(logprobs[token]), _FORBIDDEN), [(x, float(logprobs[x])) for x in best]
    )
