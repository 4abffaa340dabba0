"""One request's jobs, and the deltas of them that crosses from the device's thread."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...golden.verify_distribution import rank
from ...spec.numbers import Floats
from ..options import SEEDS, JobMaker, Options, sampler_for, stop_strings
from ..scheduling.job import Job, Stop
from .errors import ApiError, blaming
from .requests import ChatRequest, TextRequest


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
        if text or scored or job.done:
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
        end = len(job.tokens) - (job.stop == "eos" and not self._echo)
        tokens = job.tokens[self._next_scored[job] : end]
        self._next_scored[job] += len(rows)
        return [
            _score(row, token, self._alternatives) for row, token in zip(rows, tokens, strict=False)
        ]


def _score(logits: Floats, token: int, count: int) -> Scored:
    shifted = logits.astype(np.float64) - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    best = rank(logprobs, count).tolist() if count else []
    return Scored(token, float(logprobs[token]), [(x, float(logprobs[x])) for x in best])


def jobs_for(
    request: TextRequest | ChatRequest, maker: JobMaker, chat_stops: Sequence[str]
) -> list[Job]:
    """`n` for each prompt. Choice i is sampled with `seed + i`."""
    chat = isinstance(request, ChatRequest)
    with blaming("stop"):
        stops = stop_strings([*stop_strings(request.stop), *(chat_stops if chat else ())])
    options: Options = {
        "max_new": maker.context if request.max_new is None else request.max_new,
        "seed": secrets.randbelow(SEEDS) if request.seed is None else request.seed % SEEDS,
        "stop": stops,
    }
    options.update(_sampling(request, maker))
    field = "messages" if chat else "prompt"
    with blaming(field):
        prompts = [maker.reader.tokens_of(prompt) for prompt in request.prompts]
        if (longest := max(map(len, prompts))) + min(options["max_new"], 1) > maker.context:
            message = (
                f"The prompt has {longest:,} tokens, which leaves no room in the context of "
                f"{maker.context:,}. Shorten it."
            )
            raise ApiError(400, message, field, "context_length_exceeded")
        jobs = maker.make([prompt for prompt in prompts for _ in range(request.n)], options)
    client, together = request.client, object()
    for job in jobs:
        job.client, job.request = client, together
    for job in jobs if request.alternatives is not None else ():
        if isinstance(request, TextRequest) and request.echo:
            job.logits_from = 0
        elif options["max_new"]:
            job.logits_from = len(job.prompt) - 1
    return jobs


def _sampling(request: TextRequest | ChatRequest, maker: JobMaker) -> Options:
    """Each setting is tried alone, so that a refusal can name it."""
    temperature, penalty, own = request.temperature, request.repetition_penalty, maker.recommended
    if temperature is None and "temperature" not in own:
        temperature = float(own.get("do_sample", True))
    elif temperature is None and own.get("do_sample", True):
        temperature = own["temperature"]
    scoring = isinstance(request, TextRequest) and request.echo and (request.max_new or 0) <= 1
    settings: list[Options] = [
        {"temperature": temperature},
        {"top_k": request.top_k},
        {"top_p": 1e-9 if request.top_p == 0 else request.top_p},  # it keeps the best token
        {"min_p": request.min_p},
        {"repetition_penalty": 1 if penalty is None and scoring else penalty},
    ]
    options: Options = {}
    for setting in settings:
        with blaming(*setting):
            sampler_for(maker.config, setting)
            maker.penalty_for({"repetition_penalty": setting.get("repetition_penalty", 1)})
        options.update(setting)
    return options
