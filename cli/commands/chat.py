"""`tercet chat`: a conversation in the terminal, or from a pipe."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ...support.errors import InputError
from ...support.limits import MAX_PROMPT_BYTES
from ...support.process import Interrupted, announce
from ...support.progress import notice
from ...support.textfile import read_standard_input
from .. import options
from ..streams import print_exactly

if TYPE_CHECKING:
    from ...host.conversation import Conversation
    from ...host.options import Options
    from ...host.runner import Runner

HELP = "hold a conversation"

_CUT_SHORT = {"length": "--max-new", "context": "the end of the context"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    options.add_conversation_arguments(parser)
    options.add_generation_arguments(parser, max_new=512)
    options.add_backend_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    from ...host.conversation import Conversation, ready_to_talk
    from ...host.options import stop_strings
    from ...host.text.tokenizer import Tokenizer
    from ...perf.figures import basis_of

    name, typed = options.backend_name(args), sys.stdin is not None and sys.stdin.isatty()
    model, config = options.model_from(args)
    model, stops = ready_to_talk(model)
    settings = options.generation_from(args)
    settings["stop"] = stop_strings([*args.stop, *stops])
    tokenizer, turns = Tokenizer(model.text), []
    with (
        options.backend_from(args, config) as (config, backend),
        options.runner_from(args, model, config, backend, talking=True) as runner,
    ):
        conversation = Conversation(tokenizer, runner.context, args.max_new, args.system)
        basis = basis_of(backend)
        if typed:
            announce(f"{model.name} on {name}. Ctrl-C ends an answer, and Ctrl-D the conversation.")
        for question in filter(str.strip, _typed_lines() if typed else _piped_lines()):
            try:
                with _until_ctrl_c(typed):
                    answer = _answer(runner, conversation, question, settings, args, typed)
                    turns.append(answer | basis)
            except InputError as error:
                if not typed:
                    raise
                announce(str(error))
    return {"turns": turns}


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
    show("\n\n" if typed else "\n")
    if job.stop in _CUT_SHORT:
        notice(f"the answer was cut short by {_CUT_SHORT[job.stop]}")
    figures = generation_figures(job.generation(), runner.config)
    return {"user": question, **figures, "cached_tokens": job.cached, "dropped_turns": dropped}


@contextmanager
def _until_ctrl_c(typed: bool = True) -> Iterator[None]:
    """At a terminal, Ctrl-C ends only the block. Other signals still end the command."""
    try:
        yield
    except Interrupted as signalled:
        if not typed or signalled.status != 128 + signal.SIGINT:
            raise


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` its editing and history)

    while True:
        try:
            line = None
            with _until_ctrl_c():
                line = input("> " if sys.stdout.isatty() else "")
        except EOFError:
            announce("")
            return
        if line is None:
            announce("\nCtrl-D leaves.")
        else:
            yield line


def _piped_lines() -> Iterator[str]:
    """Each as soon as it is whole, so that another program can read an answer before it goes on."""
    rest = ""
    for piece in read_standard_input(MAX_PROMPT_BYTES):
        *lines, rest = (rest + piece).split("\n")
        yield from lines
    yield rest
