"""The `tercet` command.

A module of `commands` is a command when it has `HELP`, `add_arguments(parser)` and
`run(args) -> dict`. The dict is what `--json` prints; without `args.json`, `run` prints for people.
A command that can report a failure also has `succeeded(result) -> bool`. Commands import what is
slow inside `run`, so that `--help` and mistakes are answered at once. An argument that names
something to write has a `paths.Output` as its type.
"""

import argparse
import contextlib
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from ..spec.config import TooLargeError
from ..support.errors import InputError, TercetError
from ..support.printable import printable
from ..support.process import Interrupted, interruptible
from .paths import keeping_inputs
from .streams import OutputError, print_json, standard_streams

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        from importlib.metadata import version

        print("tercet", version("tercet"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        with standard_streams():
            return _run_and_report(arguments)
    except OutputError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            return _BROKEN_PIPE
        with standard_streams():
            print(f"tercet: cannot write to standard output: {error}", file=sys.stderr)
        return 1


def _run_and_report(arguments: list[str]) -> int:
    try:
        with interruptible():
            return _run(arguments)
    except TooLargeError as error:
        from ..perf.estimates.growth import with_verdict

        status, message = 2, with_verdict(error)
    except InputError as error:
        status, message = 2, str(error)
    except (TercetError, OSError) as error:
        status, message = 1, str(error)
    except MemoryError:
        status, message = 1, "out of memory. Close other programs, or use a smaller model."
    except KeyboardInterrupt as error:
        status = error.status if isinstance(error, Interrupted) else _INTERRUPTED
        message = "interrupted"
    print(f"tercet: {printable(message)}", file=sys.stderr)
    if "--json" in arguments:
        print_json({"error": message})
    return status


def _run(arguments: list[str]) -> int:
    commands = _commands(arguments[0] if arguments else "")
    parser, subparsers = _parsers(commands)
    if not arguments:
        parser.print_help(sys.stderr)
        return 2
    args = parser.parse_args(arguments)
    command = commands[args.command]
    args.given = _given(subparsers[args.command], arguments[1:])
    # Whatever a library prints must not spoil the JSON.
    with (
        contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout),
        keeping_inputs(subparsers[args.command]._actions, args),
    ):
        result = command.run(args)
    if args.json:
        print_json(result)
    return 0 if not hasattr(command, "succeeded") or command.succeeded(result) else 1


def _given(parser: _Parser, arguments: list[str]) -> dict[str, str]:
    """The flags that were typed, by their attribute. A default fills only one that is absent."""
    flags = {
        x.dest: x.option_strings[0 if x.nargs == 0 else -1]
        for x in parser._actions
        if x.option_strings
    }
    typed = parser.parse_args(arguments, argparse.Namespace(**dict.fromkeys(flags)))
    return {name: flag for name, flag in flags.items() if getattr(typed, name) is not None}


def _commands(wanted: str) -> dict[str, ModuleType]:
    """The wanted command alone if there is one of that name, otherwise all of them."""
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("commands"))])
    names = {x.name.replace("_", "-"): x.name for x in modules if not x.name.startswith("_")}

    def commands_among(chosen: Sequence[str]) -> dict[str, ModuleType]:
        imported = {
            x: importlib.import_module(f".commands.{names[x]}", __package__) for x in chosen
        }
        return {name: module for name, module in imported.items() if hasattr(module, "HELP")}

    return commands_among([wanted] if wanted in names else []) or commands_among(list(names))


def _parsers(commands: dict[str, ModuleType]) -> tuple[_Parser, dict[str, _Parser]]:
    """The whole parser, and each command's."""
    parser = _Parser(
        prog="tercet", description="An open LLM accelerator for FPGAs.", allow_abbrev=False
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in commands.items():
        subparser = subparsers.add_parser(
            name, help=command.HELP, description=command.HELP, allow_abbrev=False
        )
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
        for action in subparser._actions:
            if action.choices and action.type is None:
                action.type = str.lower
    return parser, subparsers.choices
