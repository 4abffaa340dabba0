"""The grammar of a chat's answer: any reasoning, and then its content or its calls."""

from collections.abc import Mapping, Sequence

from .splitter import THOUGHTS, Expected
from .syntaxes import Syntax, Tool, mark_rule

_MOST_CALLS = 16
_RULES = [r"TEXT: /(.|\n)*/", r"SPACE: /\n{1,2}/", r'bare_value[lazy]: TEXT "\n</parameter>\n"']


def answer_grammar(
    expected: Expected,
    marks: Mapping[str, int],
    content: str | None,
    callable_tools: Sequence[Tool],
    must_call: bool,
    thought_tag: str | None,
) -> str:
    """`content` is its rule, or None for any text. The model may think if there is a tag."""
    rules, syntax, ways = [*_RULES], expected.syntax, [] if must_call else [content or "TEXT"]
    if syntax and callable_tools:
        rules += _call_rules(syntax, callable_tools, marks, expected.one_call)
        if must_call or content or not syntax.opening:
            ways.append(f"{mark_rule(syntax.opening, marks)} calls")
        else:
            ways.append(f"{_until('speech', syntax.opening, marks, rules)} calls")
        if not (must_call or content or syntax.opening):
            ways[0] = r"/[^{](.|\n)*/"
    thought = ""
    if tag := expected.thinking or thought_tag:
        thought = f"{_until('thought', THOUGHTS[tag], marks, rules)} SPACE?"
        thought = thought if expected.thinking else f"({mark_rule(tag, marks)} {thought})?"
    return "\n".join([f"start: {thought} ({' | '.join(ways)})", *rules])


def _call_rules(
    syntax: Syntax, tools: Sequence[Tool], marks: Mapping[str, int], one_call: bool
) -> list[str]:
    """From just after the first one's opening tag."""
    between, opening, closing = (
        mark_rule(x, marks) for x in (syntax.between, syntax.opening, syntax.closing)
    )
    more = "" if one_call or not opening else f"({between} {opening} call){{0,{_MOST_CALLS - 1}}}"
    bodies = " | ".join(syntax.rule(tool, marks) for tool in tools)
    return [f"calls: call {more}", f"call: ({bodies}) {closing}"]


def _until(name: str, tag: str, marks: Mapping[str, int], rules: list[str]) -> str:
    """Any text, and then the tag."""
    rules.append(f"{name}{'[lazy]' * (tag not in marks)}: TEXT {mark_rule(tag, marks)}")
    return name
