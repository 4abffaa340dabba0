"""The bodies of OpenAI's two kinds of completion request."""

import hashlib
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ...spec.sampling import MAX_ADDED_PENALTY, MAX_PENALTY, MIN_PENALTY
from ...support.limits import MAX_CHOICES
from .dialects import Fields, translated
from .errors import ApiError
from .messages import Message, ToolChoice, ToolDefinition

Count = Annotated[int, Meta(ge=0)]
Limit = Annotated[int, Meta(ge=-1)]  # -1 is none
Fraction = Annotated[float, Meta(ge=0, le=1)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
AddedPenalty = Annotated[float, Meta(ge=-MAX_ADDED_PENALTY, le=MAX_ADDED_PENALTY)]
Schema = dict[str, Any]


class NamedSchema(Struct):
    schema: Schema | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema: Schema | None = None  # where llama.cpp has it


class StreamOptions(Struct):
    include_usage: bool | None = None


class Completion(Struct, kw_only=True):
    model: str | None = None
    max_tokens: Limit | None = None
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
    presence_penalty: AddedPenalty = 0
    frequency_penalty: AddedPenalty = 0
    logit_bias: dict[str, float | bool] = {}
    response_format: ResponseFormat | None = None
    # Not OpenAI's, but other servers' clients know them.
    top_k: Count | None = None
    min_p: Fraction | None = None
    repetition_penalty: Annotated[float, Meta(ge=MIN_PENALTY, le=MAX_PENALTY)] | None = None
    stop_token_ids: list[int] = []
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = False
    truncate_prompt_tokens: Annotated[int, Meta(ge=1)] | None = None
    cache_salt: str | None = None
    json_schema: Schema | str | None = None
    json_object: bool = False
    regex: str | None = None
    choice: Annotated[list[str], Meta(min_length=1)] | None = None
    grammar: str | None = None

    @property
    def client(self) -> str:
        names = self.user, self.safety_identifier, self.prompt_cache_key, self.cache_salt
        return hashlib.sha256(ascii(names).encode()).hexdigest()

    def __post_init__(self) -> None:
        if self.stream_options and not self.stream:
            raise ApiError(400, "stream_options needs stream to be true.", "stream_options")


class TextRequest(Completion, kw_only=True):
    prompt: str | list[str | int | list[int]]
    max_tokens: Limit | None = 16
    best_of: int | None = None
    echo: bool = False
    add_special_tokens: bool = True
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
        return None if self.max_tokens == -1 else self.max_tokens

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class ChatRequest(Completion, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: list[ToolDefinition] = []
    tool_choice: Literal["none", "auto", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    enable_thinking: bool | None = None
    documents: list[dict[str, Any]] | None = None
    include_reasoning: bool = True
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    add_special_tokens: bool = False
    echo: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true.", "top_logprobs")
        for name in (x for x in ("echo", "add_special_tokens") if getattr(self, x)):
            raise ApiError(400, f"Tercet supports {name} only for /v1/completions.", name)
        if self.add_generation_prompt and self.continue_final_message:
            message = "continue_final_message needs add_generation_prompt to be false."
            raise ApiError(400, message, "continue_final_message")

    @property
    def continues(self) -> bool:
        """Unless told otherwise, it goes on with the assistant's words if they come last."""
        last, flags = self.messages[-1], (self.continue_final_message, self.add_generation_prompt)
        begun = last.role == "assistant" and bool(last.content) and not last.tool_calls
        return bool(self.continue_final_message) or (begun and flags == (None, None))

    @property
    def template_vars(self) -> dict[str, Any]:
        effort, thinks = self.reasoning_effort, self.enable_thinking
        if thinks is None and effort:
            thinks = effort != "none"
        named = {"enable_thinking": thinks, "reasoning_effort": effort, "documents": self.documents}
        return {x: y for x, y in named.items() if y is not None} | self.chat_template_kwargs

    @property
    def max_new(self) -> int | None:
        limits = (self.max_tokens, self.max_completion_tokens)
        return min((x for x in limits if x is not None and x >= 0), default=None)

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


R = TypeVar("R", bound=Struct)


def fields_in(body: bytes) -> Fields:
    try:
        return translated(msgspec.json.decode(body.decode("utf-8-sig"), type=dict))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(400, f"The body is not a JSON object in UTF-8: {error}.") from None


def parse(fields: Fields, kind: type[R]) -> R:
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
