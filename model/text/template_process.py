"""The program that renders chat templates, in Jinja's sandbox and the dialect of transformers.

For each line of JSON that it reads, it prints one: a "text", an "error", or the "limit" that was
passed. It imports nothing of Tercet, so that it starts quickly.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012  (declared by Jinja)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(maxsize=1)
def _compiled(template: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    return sandbox.from_string(template)


def _render(template: str, variables: dict[str, Any], characters: int) -> dict[str, str]:
    helpers = {"raise_exception": _raise_exception, "strftime_now": datetime.now().strftime}
    variables = {"tools": None, "documents": None, **helpers, **variables}
    parts = []
    for part in _compiled(template).generate(variables):
        characters -= len(part)
        if characters < 0:
            return {"limit": "characters"}
        parts.append(part)
    return {"text": "".join(parts)}


def _limit_this_process(seconds: float, memory: int, depth: int) -> None:
    """The system keeps the first two, so they hold inside any filter or operator."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    with suppress(ValueError):  # a lower limit is in force, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (memory, resource.getrlimit(resource.RLIMIT_AS)[1]))
    sys.setrecursionlimit(depth)


def _answer(line: bytes) -> dict[str, str]:
    try:
        request = json.loads(line)
        _limit_this_process(request["seconds"], request["memory"], request["depth"])
        return _render(request["template"], request["variables"], request["characters"])
    except MemoryError:
        return {"limit": "memory"}
    except RecursionError:
        return {"limit": "depth"}
    except Exception as error:  # a template is a program, and can fail in any way
        return {"error": str(error)[:500] or type(error).__name__}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    for line in sys.stdin.buffer:
        print(json.dumps(_answer(line)), flush=True)


if __name__ == "__main__":
    main()
