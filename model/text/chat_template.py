"""Rendering a chat template within limits.

A template is a stranger's program. Jinja's sandbox keeps it from files and objects, but one
expression can still take any time or memory, so it runs in a process of its own. Starting that
takes far longer than a conversation does, so it is kept for the next.
"""

import atexit
import json
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...support import limits
from ...support.errors import InputError, TercetError

_PROGRAM = Path(__file__).with_name("template_process.py")
# A thread takes a process out of this list while it uses it.
_idle: list[subprocess.Popen] = []
os.register_at_fork(after_in_child=_idle.clear)


def render_chat(template: str, variables: Mapping[str, object]) -> str:
    bounds = {
        "seconds": limits.MAX_TEMPLATE_SECONDS,
        "memory": limits.MAX_TEMPLATE_MEMORY_BYTES,
        "characters": limits.MAX_TEMPLATE_CHARACTERS,
        "depth": limits.MAX_TEMPLATE_DEPTH,
    }
    reply = _run({"template": template, "variables": variables, **bounds})
    if "text" in reply:
        return reply["text"]
    if "error" in reply:
        cause = "failed: " + "".join(x if x.isprintable() else " " for x in reply["error"])
    else:
        amounts = {
            "seconds": f"{bounds['seconds']} seconds of processor time",
            "memory": f"{bounds['memory'] // limits.MIB} MiB of memory",
            "characters": f"{bounds['characters']:,} characters of text",
            "depth": f"{bounds['depth']:,} nested calls",
        }
        cause = f"went past the limit of {amounts[reply['limit']]}"
    raise InputError(
        f"The chat template {cause.rstrip('.')}. Change the messages, or name another template "
        "with --chat-template FILE."
    )


def render_open(template: str, variables: Mapping[str, Any]) -> str:
    """As far as the end of the last message's content, for the model to go on with."""
    *earlier, last = variables["messages"]
    end = str(10**24 + secrets.randbelow(10**24))
    messages = [*earlier, {**last, "content": f"{last['content']}{end} "}]
    whole = render_chat(template, {**variables, "messages": messages})
    text, found, rest = whole.rpartition(end)
    if not found:
        raise InputError("The chat template leaves out the last message, so it cannot go on.")
    return text if rest.startswith(" ") else text.rstrip()  # some templates trim a message


def _run(request: dict[str, object]) -> dict[str, str]:
    encoded = json.dumps(request, default=lambda x: dict(x) if isinstance(x, Mapping) else str(x))
    if len(encoded) > limits.MAX_TEMPLATE_MEMORY_BYTES // 8:  # it is copied on its way in
        return {"limit": "memory"}
    process = _take_process()
    assert process.stdin and process.stdout
    reply = {}
    try:
        with suppress(BrokenPipeError):
            process.stdin.write(encoded.encode() + b"\n")
            process.stdin.flush()
        line = process.stdout.readline()
        reply = json.loads(line) if line.endswith(b"\n") else _cause_of_death(process)
    finally:
        if "text" in reply or "error" in reply:
            _idle.append(process)
        else:
            _end(process)
    return reply


def _take_process() -> subprocess.Popen:
    with suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _end(process)
        return process
    # -P keeps this folder's modules from hiding the standard library's. Its own session keeps
    # Ctrl-C from it; it ends with its input.
    command, pipe = [sys.executable, "-P", "-Wignore", _PROGRAM], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)


def _cause_of_death(process: subprocess.Popen) -> dict[str, str]:
    _, errors = process.communicate()
    if process.returncode == -signal.SIGPROF:
        return {"limit": "seconds"}
    if process.returncode == -signal.SIGSEGV:  # lists within lists, deep enough to fill the C stack
        return {"limit": "depth"}
    reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
    raise TercetError(f"The chat template's process ended with {process.returncode}: {reason}")


def _end(process: subprocess.Popen) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())
