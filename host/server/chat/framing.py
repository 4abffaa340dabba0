"""A conversation with tools, as a model's chat template can take it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ....model.text.tokenizer import Tokenizer
from ....support.errors import InputError
from .syntaxes import Call, Syntax, syntax_of

Message = dict[str, Any]
_INSTRUCTION = (
    "You can call the functions that are described between <tools> and </tools>.\n<tools>\n{}\n"
    "</tools>\n\nTo call one, answer with its name and its arguments as JSON, like this:\n"
    '<tool_call>\n{{"name": "the name", "arguments": {{"an argument": "its value"}}}}\n</tool_call>'
)


class Manner(NamedTuple):
    """What a template does with tools."""

    syntax: Syntax
    lists_tools: bool
    shows_calls: bool

    def frame(
        self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]
    ) -> tuple[list[Message], dict[str, Any]]:
        """The messages and the variables to give it. What it would leave out goes in as text."""
        messages = [*messages] if self.shows_calls else [*map(self._with_calls_as_text, messages)]
        if not (self.lists_tools or self.shows_calls):
            messages = _with_results_as_text(messages)
        if tools and not self.lists_tools:
            own = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
            listed = "\n".join(json.dumps(x, ensure_ascii=False) for x in tools)
            text = "\n\n".join([*own, _INSTRUCTION.format(listed)])
            messages.insert(0, {"role": "system", "content": text})
        return messages, {"tools": tools} if tools and self.lists_tools else {}

    def _with_calls_as_text(self, message: Message) -> Message:
        if "tool_calls" not in message:
            return message
        syntax, calls = self.syntax, [Call(**x["function"]) for x in message["tool_calls"]]
        written = syntax.between.join(
            syntax.opening + syntax.write(x) + syntax.closing for x in calls
        )
        rest = {key: x for key, x in message.items() if key != "tool_calls"}
        return rest | {"content": "\n".join(filter(None, [message["content"], written]))}


@lru_cache(maxsize=4)
def manner_of(tokenizer: Tokenizer) -> Manner:
    """Found by trying it."""
    asked = {"role": "user", "content": "Hello"}
    function = {"name": "tercet_probe", "description": "", "parameters": {"properties": {}}}
    made = {"name": function["name"], "arguments": {}}
    call = {"id": "a" * 9, "type": "function", "function": made}

    def shows(messages: list, **variables: Any) -> bool:
        with suppress(InputError):
            return function["name"] in tokenizer.decode(
                tokenizer.chat(messages, template_vars=variables)
            )
        return False

    lists = shows([asked], tools=[{"type": "function", "function": function}])
    calls = shows([asked, {"role": "assistant", "content": "", "tool_calls": [call]}])
    syntax = syntax_of(tokenizer.chat_template)
    if type(syntax) is Syntax and "<|tool_call_start|>" in tokenizer.added_tokens:
        syntax = syntax_of("<|tool_call_start|>")  # some of LFM's templates never write one
    return Manner(syntax if lists else Syntax(), lists, calls)


def _with_results_as_text(messages: Sequence[Message]) -> list[Message]:
    """Those that follow one another make one turn of the user's."""
    turns: list[Message] = []
    for before, message in zip([{}, *messages], messages, strict=False):
        if message["role"] != "tool":
            turns.append(message)
            continue
        earlier = [turns.pop()["content"]] if before.get("role") == "tool" else []
        text = f"<tool_response>\n{message['content']}\n</tool_response>"
        turns.append({"role": "user", "content": "\n".join([*earlier, text])})
    return turns
