"""The messages and the tools of a chat's request."""

import json
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from .errors import ApiError

Name = Annotated[str, Meta(pattern=r"^[\w.-]{1,128}\Z")]


class ContentPart(Struct):
    type: str
    text: str | None = None


Content = str | list[ContentPart] | None


def text_of(content: Content, param: str) -> str:
    if not isinstance(content, list):
        return content or ""
    if other := next((x.type for x in content if x.text is None), None):
        message = f"Tercet takes only text, but {param} has a part of type '{other:.40}'."
        raise ApiError(400, message, param)
    return "\n".join(part.text or "" for part in content)


class FunctionCall(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None

    def for_template(self) -> dict[str, Any]:
        """Templates take the arguments as a mapping."""
        given = self.arguments or {}
        try:
            return {
                "name": self.name,
                "arguments": {**(json.loads(given) if isinstance(given, str) else given)},
            }
        except (ValueError, TypeError, RecursionError):
            message = (
                f"The arguments of an earlier call of '{self.name:.80}' are not a JSON object."
            )
            raise ApiError(400, message, "messages") from None


class ToolCall(Struct):
    function: FunctionCall
    id: str = ""
    type: Literal["function"] = "function"


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    function_call: None = None
    audio: None = None

    def for_template(self) -> dict[str, Any]:
        if self.content is None and self.role not in ("assistant", "tool"):
            raise ApiError(400, f"The {self.role}'s messages need a content.", "messages")
        calls = [
            {"id": x.id, "type": x.type, "function": x.function.for_template()}
            for x in self.tool_calls or ()
        ]
        others = {
            "name": self.name,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
            "reasoning_content": self.reasoning_content or self.reasoning,
        }
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": text_of(self.content, "messages"),
            **{key: value for key, value in others.items() if value},
        }


class Function(Struct, omit_defaults=True):
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ToolDefinition(Struct):
    type: Literal["function"]
    function: Function


class ToolChoice(Struct):
    type: Literal["function"]
    function: Function
