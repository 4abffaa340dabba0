"""Completions in OpenAI's two forms, whole or as a stream of chunks."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate

import msgspec

from ...model.text.tokenizer import Tokenizer
from .chat.splitter import Piece, Splitter
from .errors import ApiError
from .jobs import Work
from .request_state import Delta, Scored
from .requests import ChatRequest, Completion, TextRequest

_REASONS = {None: None, "eos": "stop", "stop": "stop", "length": "length", "context": "length"}


class Reply(ABC):
    PREFIX: str
    WHOLE: str
    CHUNK: str

    def __init__(self, request: Completion, work: Work, tokenizer: Tokenizer, model: str) -> None:
        self._request, self._jobs, self._tokenizer = request, work.jobs, tokenizer
        self._heading = {
            "id": f"{self.PREFIX}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._with_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._begun: set[int] = set()

    def whole(self, deltas: Iterable[Delta]) -> dict:
        parts: list[list[Delta]] = [[] for _ in self._jobs]
        for item in deltas:
            parts[item.choice].append(item)
        choices = [self._choice(_joined(items), streamed=False) for items in parts]
        return {**self._heading, "object": self.WHOLE, "choices": choices, "usage": self.usage()}

    def events(self, deltas: Delta) -> bytes:
        """The reason for finishing comes in a chunk of its own."""
        choice = self._choice(deltas, streamed=True)
        choices = [choice | {"finish_reason": None}]
        if deltas.stop:
            empty: dict = {"delta": {}} if "delta" in choice else {"text": ""}
            choices.append(choice | empty | {"logprobs": None})
        return b"".join(event(self._chunk([x], None)) for x in choices)

    def last_events(self) -> bytes:
        return event(self._chunk([], self.usage())) * self._with_usage + b"data: [DONE]\n\n"

    def failure_events(self, error: ApiError) -> bytes:
        return event(error.body())

    @abstractmethod
    def _content(self, deltas: Delta, first: bool, streamed: bool) -> dict: ...

    def _choice(self, deltas: Delta, streamed: bool) -> dict:
        content = self._content(deltas, deltas.choice not in self._begun, streamed)
        self._begun.add(deltas.choice)
        return {"index": deltas.choice, "finish_reason": _REASONS[deltas.stop], **content}

    def _chunk(self, choices: list[dict], usage: dict | None) -> dict:
        chunk = {**self._heading, "object": self.CHUNK, "choices": choices}
        return chunk | {"usage": usage} if self._with_usage else chunk

    @property
    def first_token_time(self) -> float | None:
        return min(filter(None, (job.first_token_time for job in self._jobs)), default=None)

    def usage(self) -> dict:
        """A prompt counts once, however many choices it has."""
        firsts = self._jobs[:: self._request.n]
        read = sum(len(job.prompt) for job in firsts)
        written = sum(len(job.tokens) - len(job.prompt) for job in self._jobs)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(job.cached for job in firsts)},
        }


class ChatReply(Reply):
    PREFIX, WHOLE, CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: ChatRequest, work: Work, tokenizer: Tokenizer, model: str) -> None:
        super().__init__(request, work, tokenizer, model)
        self._splitters = [Splitter(work.expected) for _ in work.jobs]
        self._with_reasoning = request.include_reasoning

    def _content(self, deltas: Delta, first: bool, streamed: bool) -> dict:
        splitter = self._splitters[deltas.choice]
        index, pieces = splitter.calls, splitter.push(deltas.text, deltas.stop is not None)
        calls = [_tool_call(x) for x in pieces if x.kind == "call"]
        content, reasoning = (
            "".join(x.text for x in pieces if x.kind == kind) for kind in ("content", "reasoning")
        )
        message: dict = {"role": "assistant", "refusal": None} if first else {}
        message["content"] = content or (None if calls else "")
        if reasoning and self._with_reasoning:  # servers disagree on its name
            message |= {"reasoning": reasoning, "reasoning_content": reasoning}
        if calls:
            numbered = [{"index": n, **x} for n, x in enumerate(calls, index)]
            message["tool_calls"] = numbered if streamed else calls
        called = splitter.calls and _REASONS[deltas.stop] == "stop"
        logprobs = None
        if self._jobs[deltas.choice].logits_from is not None:
            logprobs = {"content": [self._entry(x) for x in deltas.scored], "refusal": None}
        reason = {"finish_reason": "tool_calls"} if called else {}
        return {"delta" if streamed else "message": message, "logprobs": logprobs, **reason}

    def _entry(self, scored: Scored) -> dict:
        best = [self._token(token, logprob) for token, logprob in scored.best]
        return self._token(scored.token, scored.logprob) | {"top_logprobs": best}

    def _token(self, token: int, logprob: float) -> dict:
        text, data = self._tokenizer.piece(token), self._tokenizer.bytes_of(token)
        return {"token": text, "logprob": logprob, "bytes": [*data]}


class TextReply(Reply):
    PREFIX, WHOLE, CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(self, request: TextRequest, work: Work, tokenizer: Tokenizer, model: str) -> None:
        super().__init__(request, work, tokenizer, model)
        self._echo = request.echo
        prompts = [self._with_starts(prompt) for prompt in request.prompts]
        self._prompts = [text for text, _ in prompts for _ in range(request.n)]
        self._starts = [iter(x if self._echo else ()) for _, x in prompts for _ in range(request.n)]
        # Offsets count from the start of the prompt.
        self._offsets = [len(text) for text in self._prompts]
        self._streams = [tokenizer.stream(job.prompt) for job in work.jobs]

    def _with_starts(self, prompt: str | list[int]) -> tuple[str, list[int]]:
        """Its text, and where each token starts in that."""
        if isinstance(prompt, str):
            return prompt, self._tokenizer.encode_prompt(prompt)[1] if self._echo else []
        stream = self._tokenizer.stream()
        pieces = [*map(stream.push, prompt)]
        return "".join(pieces) + stream.flush(), [*accumulate(map(len, pieces[:-1]), initial=0)]

    def _content(self, deltas: Delta, first: bool, streamed: bool) -> dict:
        job, echoing = self._jobs[deltas.choice], first and self._echo
        text = self._prompts[deltas.choice] + deltas.text if echoing else deltas.text
        if job.logits_from is None:
            return {"text": text, "logprobs": None}
        # Nothing comes before a prompt's first token, so it has no probability.
        unscored = [None] * echoing
        tokens = job.prompt[: len(unscored)] + [x.token for x in deltas.scored]
        logprobs = {
            "tokens": [self._tokenizer.piece(token) for token in tokens],
            "token_logprobs": unscored + [x.logprob for x in deltas.scored],
            "top_logprobs": unscored + [self._best(x) for x in deltas.scored],
            "text_offset": [self._offset(deltas.choice, token) for token in tokens],
        }
        return {"text": text, "logprobs": logprobs}

    def _best(self, scored: Scored) -> dict[str, float]:
        """Of two tokens with the same text, the likelier stands."""
        best: dict[str, float] = {}
        for token, logprob in [*scored.best, (scored.token, scored.logprob)]:
            best.setdefault(self._tokenizer.piece(token), logprob)
        return best

    def _offset(self, choice: int, token: int) -> int:
        if (start := next(self._starts[choice], None)) is not None:
            return start
        offset = self._offsets[choice]
        self._offsets[choice] += len(self._streams[choice].push(token))
        return offset


def event(data: dict) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def call_id() -> str:
    """Mistral's templates demand nine letters or digits."""
    return secrets.token_hex(5)[:9]


def _tool_call(piece: Piece) -> dict:
    function = {"name": piece.name, "arguments": piece.text}
    return {"id": call_id(), "type": "function", "function": function}


def _joined(parts: Sequence[Delta]) -> Delta:
    scored = [x for part in parts for x in part.scored]
    return parts[-1]._replace(text="".join(part.text for part in parts), scored=scored)
