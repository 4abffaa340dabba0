"""A request to /v1/responses, as the chat that it stands for."""

from typing import Any

from msgspec import Struct

from .dialects import Fields
from .errors import ApiError
from .messages import Content, text_of
from .requests import ChatRequest, Count, parse

_NAMES = {
    "messages": "input",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text",
}


class Item(Struct):
    type: str = "message"
    role: str = "user"
    content: Content = None
    summary: Content = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: Content = None


class Text(Struct):
    format: dict[str, Any] | None = None


class Own(Struct):
    """The parameters that differ from a chat's."""

    input: str | list[Item]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[dict[str, Any]] = []
    tool_choice: str | dict[str, Any] = "auto"
    text: Text | None = None
    include: list[str] = []
    top_logprobs: int = 0
    n: int = 1


def chat_for(fields: Fields) -> ChatRequest:
    own = parse({x: y for x, y in fields.items() if x in Own.__struct_fields__}, Own)
    if own.top_logprobs or own.n != 1 or "message.output_text.logprobs" in own.include:
        message = "A response has one choice and no logprobs here. Use /v1/chat/completions."
        raise ApiError(400, message, "n" if own.n != 1 else "top_logprobs", "unsupported_parameter")
    if other := next((x for x in own.tools if x.get("type") != "function"), None):
        message = f"Tercet runs no tools of type '{other.get('type')!s:.40}'. Define a function."
        raise ApiError(400, message, "tools", "unsupported_parameter")
    opening = [{"role": "system", "content": own.instructions}] if own.instructions else []
    items = [Item(content=own.input)] if isinstance(own.input, str) else own.input
    choice = own.tool_choice
    chat = {x: y for x, y in fields.items() if x not in Own.__struct_fields__} | {
        "messages": opening + _messages(items),
        "max_completion_tokens": own.max_output_tokens,
        "tools": [{"type": "function", "function": x} for x in own.tools],
        "tool_choice": choice if isinstance(choice, str) else {**choice, "function": choice},
        "response_format": own.text and own.text.format,
    }
    return parse(chat, ChatRequest)


def renamed(error: ApiError) -> ApiError:
    error.param = _NAMES.get(error.param or "", error.param)
    return error


def _messages(items: list[Item]) -> list[dict[str, Any]]:
    """The reasoning, the words and the calls of one turn come as separate items."""
    messages: list[dict[str, Any]] = []

    def turn(fresh: bool) -> dict[str, Any]:
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or (fresh and (last["content"] or last["tool_calls"])):
            messages.append({"role": "assistant", "content": "", "tool_calls": []})
        return messages[-1]

    for item in items:
        text = text_of(item.content or item.summary or item.output, "input")
        match item.type, item.role:
            case "message", "assistant":
                turn(fresh=True)["content"] = text
            case "message", role:
                messages.append({"role": role, "content": text})
            case "reasoning", _:
                turn(fresh=True)["reasoning_content"] = text
            case "function_call", _:
                function = {"name": item.name, "arguments": item.arguments}
                turn(fresh=False)["tool_calls"].append({"id": item.call_id, "function": function})
            case "function_call_output", _:
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": text})
            case _:
                raise ApiError(400, f"Tercet takes no input of type '{item.type:.40}'.", "input")
    return messages
