"""The ways in which models write a call of a tool. Each can be written, read and enforced."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...structured.grammars import ANY_OBJECT, json_rule, text_rule

Json = Any
UNREADABLE = (
    ValueError,
    SyntaxError,
    TypeError,
    KeyError,
    AttributeError,
    RecursionError,
    MemoryError,
)


class Tool(NamedTuple):
    name: str
    parameters: Mapping[str, Json]  # a JSON schema

    @property
    def properties(self) -> dict[str, dict]:
        """Each one's schema, which can stand alone."""
        listed, shared = self.parameters.get("properties"), ("$defs", "definitions")
        definitions = {x: self.parameters[x] for x in shared if x in self.parameters}
        pairs = listed.items() if isinstance(listed, dict) else ()
        return {name: definitions | (x if isinstance(x, dict) else {}) for name, x in pairs}

    def requires(self, name: str) -> bool:
        return isinstance(required := self.parameters.get("required"), list) and name in required


class Call(NamedTuple):
    name: str
    arguments: dict[str, Json]


class Syntax:
    """Qwen3's, after Hermes: JSON between two tags. `read` raises one of UNREADABLE.

    Without an `opening`, a call is the whole answer. Without a `closing`, it lasts until the next.
    """

    opening, closing, between = "<tool_call>", "</tool_call>", "\n"
    margin, arguments = "\n", "arguments"

    def write(self, call: Call) -> str:
        text = _dumps({"name": call.name, self.arguments: call.arguments})
        return self.margin + text + self.margin

    def read(self, text: str, tools: Mapping[str, Tool]) -> list[Call]:
        """Some write a list, or several objects in a row."""
        found, decoder = [], json.JSONDecoder(strict=False)
        while text := text.lstrip("; \n"):
            value, end = decoder.raw_decode(text)
            found += value if isinstance(value, list) else [value]
            text = text[end:].strip()
        calls = [(x["name"], x.get("arguments", x.get("parameters", {}))) for x in found]
        return [Call(name, json.loads(x) if isinstance(x, str) else x) for name, x in calls]

    def rule(self, tool: Tool, marks: Mapping[str, int]) -> str:
        """Of what stands between `opening` and `closing`. `marks` are the special tokens."""
        start = f'{self.margin}{{"name": {_dumps(tool.name)}, "{self.arguments}": '
        return f"{text_rule(start)} {_arguments_rule(tool)} {text_rule('}' + self.margin)}"


class Bare(Syntax):
    """Llama 3's."""

    opening = closing = between = margin = ""
    arguments = "parameters"


class Listed(Syntax):
    """Granite 3's, and Mistral's before it had [ARGS]."""

    closing = between = margin = ""

    def __init__(self, opening: str) -> None:
        self.opening = opening

    def write(self, call: Call) -> str:
        return f"[{super().write(call)}]"

    def rule(self, tool: Tool, marks: Mapping[str, int]) -> str:
        return f'"[" {super().rule(tool, marks)} "]"'


class Named(Syntax):
    """Mistral's."""

    opening, closing, between = "[TOOL_CALLS]", "", ""

    def write(self, call: Call) -> str:
        return f"{call.name}[ARGS]{_dumps(call.arguments)}"

    def read(self, text: str, tools: Mapping[str, Tool]) -> list[Call]:
        name, _, arguments = text.partition("[ARGS]")
        return [Call(name.strip(), json.loads(arguments, strict=False))]

    def rule(self, tool: Tool, marks: Mapping[str, int]) -> str:
        return f"{text_rule(tool.name)} {mark_rule('[ARGS]', marks)} {_arguments_rule(tool)}"


class Tagged(Syntax):
    """Qwen3.5's: a tag for each argument, in which a string stands bare."""

    def write(self, call: Call) -> str:
        values = (
            (name, x if isinstance(x, str) else _dumps(x)) for name, x in call.arguments.items()
        )
        tags = "".join(f"<parameter={name}>\n{x}\n</parameter>\n" for name, x in values)
        return f"\n<function={call.name}>\n{tags}</function>\n"

    def read(self, text: str, tools: Mapping[str, Tool]) -> list[Call]:
        whole: Any = re.fullmatch(r"<function=([^>\n]+)>(.*)</function>", text.strip(), re.DOTALL)
        schemas, arguments = tools[whole[1]].properties if whole[1] in tools else {}, {}
        for part in whole[2].split("</parameter>")[:-1]:
            tag: Any = re.fullmatch(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?", part, re.DOTALL)
            arguments[tag[1]] = _typed(tag[2], schemas.get(tag[1], {}))
        return [Call(whole[1], arguments)]

    def rule(self, tool: Tool, marks: Mapping[str, int]) -> str:
        parts, end = [text_rule(f"\n<function={tool.name}>\n")], text_rule("\n</parameter>\n")
        for name, schema in tool.properties.items():
            value = f"{json_rule(schema)} {end}"
            if "string" in _types(schema):
                options = [
                    text_rule(x) for x in _resolved(schema).get("enum", ()) if isinstance(x, str)
                ]
                value = f"({' | '.join(options)}) {end}" if options else "bare_value"
            tag = text_rule(f"<parameter={name}>\n")
            parts.append(f"({tag} {value})" + "?" * (not tool.requires(name)))
        return " ".join([*parts, text_rule("</function>\n")])


class Pythonic(Syntax):
    """LFM's: a list of Python's calls. JSON is taken for a value too."""

    opening, closing, between = "<|tool_call_start|>", "<|tool_call_end|>", ""

    def write(self, call: Call) -> str:
        return f"[{call.name}({', '.join(f'{name}={x!r}' for name, x in call.arguments.items())})]"

    def read(self, text: str, tools: Mapping[str, Tool]) -> list[Call]:
        with suppress(*UNREADABLE):
            return super().read(text, tools)
        tree: Any = ast.parse(text := text.strip(), mode="eval").body
        calls: Any = tree.elts if isinstance(tree, ast.List) else [tree]
        # A name with a hyphen parses as a difference, whose last term is the call.
        ends: Any = [x.right if isinstance(x, ast.BinOp) else x for x in calls]
        if any(x.args for x in ends):
            raise ValueError("an argument has no name")
        names = (_source(text, x).partition("(")[0] for x in calls)
        values = ({x.arg: _literal(_source(text, x.value)) for x in end.keywords} for end in ends)
        return [*map(Call, names, values)]

    def rule(self, tool: Tool, marks: Mapping[str, int]) -> str:
        items = {x: f"{text_rule(x + '=')} {json_rule(y)}" for x, y in tool.properties.items()}
        needed = [x for name, x in items.items() if tool.requires(name)]
        others = [x for name, x in items.items() if not tool.requires(name)]

        def then(first: str, rest: Sequence[str]) -> str:
            return " ".join([first, *(f'(", " {x})?' for x in rest)])

        inside = then(' ", " '.join(needed), others)
        if others and not needed:
            inside = f"({' | '.join(then(x, others[n + 1 :]) for n, x in enumerate(others))})?"
        return f'{text_rule(f"[{tool.name}(")} {inside} ")]"'


def syntax_of(template: str) -> Syntax:
    signs = {
        "<function=": Tagged(),
        "<|tool_call_start|>": Pythonic(),
        "<|tool_list_start|>": Pythonic(),
        "<|tool_response_start|>": Pythonic(),
        "<tool_call>": Syntax(),
        "[ARGS]": Named(),
        **{x: Listed(x) for x in ("[TOOL_CALLS]", "<|tool_call|>")},
        "ipython": Bare(),
    }
    return next((syntax for sign, syntax in signs.items() if sign in template), Syntax())


def mark_rule(text: str, marks: Mapping[str, int]) -> str:
    return f"<[{marks[text]}]>" if text in marks else text_rule(text) * bool(text)


def _dumps(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _arguments_rule(tool: Tool) -> str:
    closed = (
        {} if tool.parameters.keys() - {"type", "properties"} else {"additionalProperties": False}
    )
    return json_rule({**ANY_OBJECT, **closed, **tool.parameters})


def _resolved(schema: dict) -> dict:
    with suppress(*UNREADABLE):
        _, folder, name = schema["$ref"].split("/")
        return {**schema[folder][name]}
    return schema


def _types(schema: dict) -> list[str]:
    own = _resolved(schema)
    given, options = own.get("type", []), own.get("anyOf", own.get("oneOf"))
    types = [*given] if isinstance(given, list) else [given]
    for option in options if isinstance(options, list) else ():
        types += [option.get("type")] if isinstance(option, dict) else []
    listed = own.get("enum")
    return types + ["string"] * (isinstance(listed, list) and str in map(type, listed))


def _typed(text: str, schema: dict) -> Json:
    types = _types(schema)
    if "string" not in types or ("null" in types and text in ("null", "None")):
        with suppress(*UNREADABLE):
            return _literal(text)
    return text


def _literal(text: str) -> Json:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return ast.literal_eval(text)


def _source(text: str, node: ast.AST) -> str:
    return ast.get_source_segment(text, node) or ""
