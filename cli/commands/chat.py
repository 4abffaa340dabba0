"""`tercet chat`: a conversation in the terminal, or from a pipe."""

import argparse
import re
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ...support.errors import InputError, TercetError
from ...support.limits import MAX_PROMPT_BYTES
from ...support.process import Interrupted, announce
from ...support.progress import notice
from ...support.textfile import read_standard_input
from .. import generating, options
from ..streams import print_exactly, print_json

if TYPE_CHECKING:
    from ...host.conversation import Conversation
    from ...host.options import Options
    from ...host.runner import Runner

HELP = "hold a conversation"

_PASTE_SECONDS = 0.03
_LEAVING = "/bye", "/exit", "/quit"
_HELP = (
    "/clear  forget the conversation",
    "/bye    leave, as Ctrl-D does",
    "/help   show this. Ctrl-C ends an answer",
)
_CUT_SHORT = {"length": "--max-new", "context": "the end of the context"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    generating.add_conversation_arguments(parser)
    generating.add_generation_arguments(parser, max_new=512)
    generating.add_backend_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    from ...host.conversation import Conversation, ready_to_talk
    from ...host.options import stop_strings
    from ...model.text.tokenizer import Tokenizer
    from ...perf.figures import basis_of

    name, typed = generating.backend_name(args), sys.stdin is not None and sys.stdin.isatty()
    model, config = options.model_from(args, golden=name == "golden")
    model, stops = ready_to_talk(model)
    settings = generating.generation_from(args) | generating.answer_from(args)
    settings["stop"] = stop_strings([*args.stop, *(() if settings.get("grammar") else stops)])
    tokenizer, turns = Tokenizer(model.text), []
    with (
        generating.backend_from(args, config) as (config, backend),
        generating.runner_from(args, model, config, backend, talking=True) as runner,
    ):
        framing = args.system, dict(args.template_var)
        conversation = Conversation(tokenizer, runner.context, args.max_new, *framing)
        basis = basis_of(backend)
        if typed:
            announce(f"{model.name} on {name}. /help lists the commands.")
        with _keeping(turns, args.json):
            for question in filter(str.strip, _typed_messages() if typed else _piped_lines()):
                if (command := question.strip().lower()) in _LEAVING:
                    break
                if _obey(command, conversation, typed):
                    continue
                try:
                    with _until_ctrl_c(typed):
                        answer = _answer(runner, conversation, question, settings, args, typed)
                        turns.append(answer | basis)
                except InputError as error:
                    if not typed:
                        raise
                    announce(str(error))
    return {"turns": turns}


def _obey(command: str, conversation: "Conversation", typed: bool) -> bool:
    """Whether it was a command. At a terminal, a mistyped one is not sent to the model."""
    if command == "/clear":
        conversation.turns.clear()
        announce("The conversation is forgotten.")
    elif command in ("/help", "/?") or (typed and re.fullmatch(r"/[a-z]+", command)):
        for line in _HELP:
            announce(line)
    else:
        return False
    return True


def _answer(
    runner: "Runner",
    conversation: "Conversation",
    question: str,
    settings: "Options",
    args: argparse.Namespace,
    typed: bool,
) -> dict:
    from ...host.conversation import Turn
    from ...perf.figures import generation_figures

    prompt, dropped = conversation.prompt_for(question)
    if dropped:
        which = "turn was" if dropped == 1 else f"{dropped} turns were"
        notice(f"the context of {runner.context:,} tokens is full, so the oldest {which} dropped")
    stream = runner.stream(prompt, **settings)
    show = print_exactly if typed or not args.json else lambda text: None
    with _until_ctrl_c(typed):
        for text in stream:
            show(text)
    job = stream.job
    job.stop = job.stop or "interrupted"
    conversation.turns.append(Turn(question, job.transcript.text))
    show("\n")
    if job.stop in _CUT_SHORT:
        notice(f"the answer was cut short by {_CUT_SHORT[job.stop]}")
    figures = generation_figures(job.generation(), runner.config)
    if typed or not args.json:
        announce(_speed(figures, runner.config.clock_mhz))
    if typed:
        show("\n")
    return {"user": question, **figures, "cached_tokens": job.cached, "dropped_turns": dropped}


def _speed(figures: dict, mhz: float) -> str:
    count, seconds = len(figures["tokens"]), figures["seconds"]
    parts = [f"{count} token{'s' * (count != 1)}"]
    if count > 1 and seconds:
        parts.append(f"{(count - 1) / seconds:,.1f} tok/s")
    if "tokens_per_second" in figures:
        parts.append(
            f"{figures['tokens_per_second']:,.1f} tok/s by the core's cycles at {mhz:g} MHz"
        )
    return f"[{', '.join(parts)}]"


@contextmanager
def _keeping(turns: list[dict], as_json: bool) -> Iterator[None]:
    """Finished answers are printed with the error."""
    try:
        yield
    except (TercetError, OSError, KeyboardInterrupt) as error:
        if as_json and turns:
            cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
            print_json({"turns": turns, "error": cause})
        raise


@contextmanager
def _until_ctrl_c(typed: bool = True) -> Iterator[None]:
    """At a terminal, Ctrl-C ends only the block. Other signals still end the command."""
    try:
        yield
    except Interrupted as signalled:
        if not typed or signalled.status != 128 + signal.SIGINT:
            raise


def _typed_messages() -> Iterator[str]:
    """Lines that arrive faster than anyone types were pasted, and are one message."""
    with suppress(ImportError):
        import readline  # it gives `input` its editing and history

        readline.parse_and_bind("set enable-bracketed-paste on")
    while True:
        lines: list[str] = []
        try:
            with _until_ctrl_c():
                lines.append(input("> " if sys.stdout.isatty() else ""))
                while select.select([sys.stdin], [], [], _PASTE_SECONDS)[0]:
                    lines.append(input())
                lines.append("")
        except EOFError:
            announce("")
            yield "\n".join(lines)
            return
        if lines and not lines[-1]:
            yield re.sub("\r\n?", "\n", re.sub("\x1b\\[20[01]~", "", "\n".join(lines))).strip("\n")
        else:
            announce("\nCtrl-D leaves.")


def _piped_lines() -> Iterator[str]:
    """Each as soon as it is whole, so that another program can read an answer before it goes on."""
    rest = ""
    for piece in read_standard_input(MAX_PROMPT_BYTES):
        *lines, rest = (rest + piece).split("\n")
        yield from lines
    yield rest
