"""The bodies of OpenAI's two kinds of completion request."""

import hashlib
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ...spec.sampling import MAX_PENALTY, MIN_PENALTY
from ...support.limits import MAX_CHOICES
from ..prompts import Prompt
from .errors import ApiError

Count = Annotated[int, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]

# These ask nothing of the answer.
_IGNORED = {
    *("metadata", "service_tier", "parallel_tool_calls", "prediction"),
    *("prompt_cache_options", "prompt_cache_retention"),
}
# What Tercet cannot do, with the values that do not ask for it.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), (0,)),
    **dict.fromkeys(("tools", "functions"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("audio", "moderation", "web_search_options"), ()),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "store": (False,),
    "suffix": ("",),
}


class StreamOptions(Struct):
    include_usage: bool | None = None


class Completion(Struct, kw_only=True):
    model: str | None = None
    max_tokens: Count | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    stop: str | list[str] | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Fraction | None = None
    # Not OpenAI's, but other servers' clients know them.
    top_k: Count | None = None
    min_p: Fraction | None = None
    repetition_penalty: Annotated[float, Meta(ge=MIN_PENALTY, le=MAX_PENALTY)] | None = None

    @property
    def client(self) -> str:
        names = self.user, self.safety_identifier, self.prompt_cache_key
        return hashlib.sha256(ascii(names).encode()).hexdigest()

    def __post_init__(self) -> None:
        if self.stream_options and not self.stream:
            raise ApiError(400, "stream_options needs stream to be true.", "stream_options")


class TextRequest(Completion, kw_only=True):
    prompt: str | list[str | int | list[int]]
    best_of: int | None = None
    echo: bool = False
    logprobs: Alternatives | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.best_of not in (None, 1, self.n):
            raise ApiError(400, "best_of must equal n: Tercet ranks no completions.", "best_of")
        if self.n * len(self.prompts) > MAX_CHOICES:
            message = f"n times the number of prompts is past the limit of {MAX_CHOICES}."
            raise ApiError(400, message, "prompt")

    @property
    def prompts(self) -> list[str | list[int]]:
        given = self.prompt
        if isinstance(given, str):
            return [given]
        ids = [item for item in given if isinstance(item, int)]
        if 0 < len(ids) < len(given):
            raise ApiError(400, "prompt mixes token ids with whole prompts.", "prompt")
        return [item for item in given if not isinstance(item, int)] or [ids]

    @property
    def max_new(self) -> int | None:
        return 16 if self.max_tokens is None else self.max_tokens

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class ContentPart(Struct):
    type: Literal["text"]
    text: str


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[ContentPart]
    name: str | None = None
    tool_calls: Annotated[list, Meta(max_length=0)] | None = None
    function_call: None = None
    audio: None = None

    def for_template(self) -> dict[str, str]:
        text = self.content
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": text if isinstance(text, str) else "\n".join(part.text for part in text),
            **({"name": self.name} if self.name else {}),
        }


class ChatRequest(Completion, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true.", "top_logprobs")

    @property
    def prompts(self) -> list[Prompt]:
        return [[message.for_template() for message in self.messages]]

    @property
    def max_new(self) -> int | None:
        limits = (self.max_tokens, self.max_completion_tokens)
        return min((x for x in limits if x is not None), default=None)

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


R = TypeVar("R", bound=Completion)


def parse(body: bytes, kind: type[R]) -> R:
    """A null stands for a parameter's default."""
    try:
        fields = msgspec.json.decode(body.decode("utf-8-sig"), type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(400, f"The body is not a JSON object in UTF-8: {error}.") from None
    fields = {x: value for x, value in fields.items() if value is not None and x not in _IGNORED}
    for name in [name for name in fields if name in _UNSUPPORTED]:
        if fields.pop(name) not in _UNSUPPORTED[name]:
            message = f"Tercet does not support {name}. Leave it out."
            raise ApiError(400, message, name, "unsupported_parameter")
    for name in [name for name in fields if name not in kind.__struct_fields__]:
        message = f"There is no parameter '{name:.80}'. Leave it out."
        raise ApiError(400, message, name[:80], "unknown_parameter")
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        named = re.search(
            r" - at `\$\.(\w+)[^`]*`$|^Object missing required field `(\w+)`$", str(error)
        )
        raise ApiError(400, f"{error}.", named and (named[1] or named[2])) from None
