"""Takes an answer apart as it comes: its reasoning, its content and its calls."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from .syntaxes import UNREADABLE, Call, Syntax, Tool

# The tags around reasoning.
THOUGHTS = {"<think>": "</think>", "[THINK]": "[/THINK]"}


class Piece(NamedTuple):
    kind: Literal["reasoning", "content", "call"]
    text: str  # of a call: its arguments, as JSON
    name: str = ""


class Expected(NamedTuple):
    """What may be in an answer."""

    thinking: str | None = None  # the tag that the prompt has left open
    may_think: bool = True
    syntax: Syntax | None = None
    tools: Mapping[str, Tool] = {}
    one_call: bool = False
    call_or_content: bool = False  # the content is a grammar's, and may spell any tag


class Splitter:
    """The pieces do not depend on how the text is cut, but for where they are cut themselves.

    White space beside a tag is dropped. What looks like a call and cannot be read is content.
    """

    def __init__(self, expected: Expected) -> None:
        self._expected, self._held, self._ended, self.calls = expected, "", False, 0
        self._thought_end = THOUGHTS.get(expected.thinking or "", "")
        self._trim = bool(expected.thinking)
        self._state = self._reasoning if expected.thinking else self._beginning

    def push(self, text: str, last: bool) -> list[Piece]:
        self._held, self._ended, pieces = self._held + text, last, []
        while True:
            state = self._state
            if self._trim:
                self._held = self._held.lstrip()
                self._trim = not self._held
            pieces += (x for x in state() if x.text)
            if self._state == state:
                return pieces

    def _beginning(self) -> Iterator[Piece]:
        start, tags = self._held.lstrip(), THOUGHTS if self._expected.may_think else {}
        if opened := next((x for x in tags if start.startswith(x)), None):
            self._thought_end, self._held = tags[opened], start.removeprefix(opened)
            self._state, self._trim = self._reasoning, True
        elif self._ended or not any(x.startswith(start) for x in tags):
            self._state = self._answer
        yield from ()

    def _reasoning(self) -> Iterator[Piece]:
        text, found = self._take_until(self._thought_end)
        yield Piece("reasoning", text)
        if found:
            self._state, self._trim = self._answer, True

    def _answer(self) -> Iterator[Piece]:
        """Until it is clear whether it starts with a call."""
        syntax, start = self._expected.syntax, self._held.lstrip()
        signs = ([syntax.opening] if syntax.opening else ["{", "<|python_tag|>"]) if syntax else []
        if syntax and start.startswith(tuple(signs)):
            self._held, self._state = start.removeprefix(syntax.opening), self._call
        elif self._ended or not any(x.startswith(start) for x in signs):
            self._state = self._content
        yield from ()

    def _content(self) -> Iterator[Piece]:
        syntax = self._expected.syntax
        watched = syntax.opening if syntax and not self._expected.call_or_content else ""
        text, found = self._take_until(watched)
        yield Piece("content", text)
        if found:
            self._state = self._call

    def _call(self) -> Iterator[Piece]:
        """A closing tag within a string closes nothing, so each one is tried."""
        syntax, held = self._expected.syntax, self._held
        assert syntax
        tag = syntax.closing or syntax.opening
        ends = [x.start() for x in re.finditer(re.escape(tag), held)] if tag else []
        for end in ends + [len(held)] * self._ended:
            if calls := self._read(held[:end]):
                for call in calls[: 1 - self.calls if self._expected.one_call else None]:
                    self.calls += 1
                    yield call
                self._held, self._trim = held[end + len(syntax.closing) :], True
                self._state = self._between
                return
        if self._ended:
            self._held, self._state = "", self._content
            yield Piece("content", syntax.opening + held)

    def _between(self) -> Iterator[Piece]:
        self._state = self._content if self._ended and not self._held else self._answer
        yield from ()

    def _read(self, text: str) -> list[Piece]:
        syntax, tools = self._expected.syntax, self._expected.tools
        assert syntax
        try:
            calls = syntax.read(text.removeprefix("<|python_tag|>"), tools)
            if all(_is_sound(x) and (syntax.opening or x.name in tools) for x in calls):
                return [Piece("call", _json_of(x), x.name) for x in calls]
        except UNREADABLE:
            pass
        return []

    def _take_until(self, tag: str) -> tuple[str, bool]:
        """What is sure to lie before the tag, and whether that has come."""
        held = self._held
        if tag and tag in held:
            before, _, self._held = held.partition(tag)
            return before.rstrip(), True
        sure = len(held)
        if tag and not self._ended:
            starts = range(max(sure - len(tag) + 1, 0), sure)
            sure = len(held[: next((n for n in starts if tag.startswith(held[n:])), sure)].rstrip())
        self._held = held[sure:]
        return held[:sure], False


def _is_sound(call: Call) -> bool:
    named = isinstance(call.name, str) and call.name.isprintable() and call.name
    return bool(named) and isinstance(call.arguments, dict) and None not in call.arguments


def _json_of(call: Call) -> str:
    """Encoding it raises if an escape has left half a character."""
    return json.dumps(call.arguments, ensure_ascii=False, allow_nan=False).encode().decode()
