"""Which arguments a command reads and which it writes, so that it never writes what it reads.

An argument's `type` says so. A plain `Path` is an input, so an output that was not declared with
`Output` cannot replace any file at all.
"""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..spec.presets import PRESETS
from ..support.errors import InputError
from ..support.files import check_writable, guarded, identity

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class NamedInput:
    """The type of an argument that stays a name, but may stand for files that are read."""

    files: Callable[[str | None], Iterable[Path]]

    def __call__(self, text: str) -> str:
        return text


@dataclass(frozen=True, kw_only=True)
class Output:
    """The type of a file that is written or, with `names`, of a folder and its files."""

    suffixes: Sequence[str] = ()
    names: Callable[[argparse.Namespace], Iterable[str]] | None = None

    def __call__(self, text: str) -> Path:
        if not text:
            raise argparse.ArgumentTypeError("the path is empty")
        if self.suffixes and not Path(text).suffix.lower().endswith(tuple(self.suffixes)):
            endings = " or ".join(self.suffixes)
            raise argparse.ArgumentTypeError(f"cannot write {text}: end its name in {endings}")
        return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's fails on an unknown user)


def _model_files(source: str | None) -> Iterable[Path]:
    from ..model.checkpoint.files_of import model_files

    return model_files(source)


def _draft_files(source: str | None) -> Iterable[Path]:
    from ..host.drafting.user import class_in_file

    named = class_in_file(source or "")
    return [named[0]] if named else _model_files(source)


def _own_file(source: str | None) -> Iterable[Path]:
    return [] if source is None else [Path(os.path.expanduser(source))]  # noqa: PTH111


def _config_files(source: str | None) -> Iterable[Path]:
    return [] if source in PRESETS else _own_file(source)


def _board_files(source: str | None) -> Iterable[Path]:
    return _config_files(source) if source and source.lower().endswith(".py") else []


FILE = NamedInput(_own_file)
BOARD = NamedInput(_board_files)
MODEL = NamedInput(_model_files)
ADAPTER = NamedInput(lambda source: _model_files(source) if source else [])
DRAFT = NamedInput(_draft_files)
CONFIG = NamedInput(_config_files)
PLOT = Output(suffixes=PLOT_SUFFIXES)


@contextmanager
def keeping_inputs(actions: Sequence[argparse.Action], args: argparse.Namespace) -> Iterator[None]:
    """Refuse the declared outputs now if they are unfit, and any other when it is written."""

    def guard(path: Path) -> None:
        if isinstance(written := identity(path), str):
            return  # nothing is there to lose
        for flag, read in _inputs(actions, args):
            if identity(read) == written:
                which = "it" if read == path else f"it is {read}, which"
                raise InputError(
                    f"Cannot write {path}: {which} is an input of this command, by {flag}, and "
                    "would be lost. Choose another path."
                )

    with guarded(guard):
        writers: dict[object, str] = {}
        for flag, path, in_folder in outputs(actions, args):
            if other := writers.get(identity(path)):
                raise InputError(
                    f"Cannot write {path} for {flag}: it is the same file as {other}. "
                    "Choose another path."
                )
            writers[identity(path)] = f"{path} for {flag}"
            check_writable(path, new_folders=in_folder)
        yield


def outputs(
    actions: Sequence[argparse.Action], args: argparse.Namespace
) -> Iterator[tuple[str, Path, bool]]:
    """Each file to be written, after its flag, and whether that flag names its folder."""
    for action in actions:
        if isinstance(action.type, Output) and (path := getattr(args, action.dest)):
            if action.type.names is None:
                yield _flag(action), path, False
            else:
                yield from ((_flag(action), path / x, True) for x in action.type.names(args))


def _inputs(
    actions: Sequence[argparse.Action], args: argparse.Namespace
) -> Iterator[tuple[str, Path]]:
    for action in actions:
        value = getattr(args, action.dest, None)
        for given in value if isinstance(value, list) else [value]:
            if isinstance(action.type, NamedInput):
                yield from ((_flag(action), path) for path in action.type.files(given))
            elif isinstance(given, Path) and not isinstance(action.type, Output):
                yield from ((_flag(action), path) for path in (given, *given.glob("*")))


def _flag(action: argparse.Action) -> str:
    return action.option_strings[0] if action.option_strings else action.dest.upper()
