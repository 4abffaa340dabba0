"""Writing files so that a failure leaves the old contents, and no input is written over."""

import fcntl
import os
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

_PARTIALS = f".{'[0-9a-f]' * 16}.partial"
_guard: ContextVar[Callable[[Path], None]] = ContextVar("guard", default=lambda path: None)


@contextmanager
def guarded(guard: Callable[[Path], None]) -> Iterator[None]:
    """Within the block, `guard` may refuse any file that is about to be replaced."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


def identity(path: Path) -> tuple[int, int] | str:
    """Equal for all names and links of one file, whether it exists yet or not."""
    real = os.path.realpath(path)
    for name in (path, real):  # only the second passes through a folder that is yet to be made
        with suppress(OSError):
            status = Path(name).stat()
            return status.st_dev, status.st_ino
    return real


def check_writable(path: Path, new_folders: bool = False) -> None:
    """For a file that a long run writes at its end. With `new_folders`, its own may be missing."""
    with _writing(path):
        folder = _target(path)[0].parent
        while new_folders and not folder.exists():
            folder = folder.parent
        tempfile.TemporaryFile(dir=folder).close()


def make_folder(path: Path) -> None:
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)


def remove_output(path: Path) -> None:
    """An earlier run's result that this run does not replace."""
    with _writing(path):
        _guard.get()(path)
        path.unlink(missing_ok=True)


@contextmanager
def replace_atomically(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its mode, once the block ends without an error.

    Only its owner can ever read a `private` one.
    """
    with _writing(path):
        target, old = _target(path)
        _clear_leftovers(target.parent)
        with _partial(target.parent, 0o600 if private else 0o666) as file:
            if old and not private:
                with suppress(OSError):  # not every user may, and not every file system can
                    os.fchown(file.fileno(), old.st_uid if os.getuid() == 0 else -1, old.st_gid)
                with suppress(OSError):
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(target)


def write_files(
    folder: Path, contents: Mapping[str, str | memoryview], private: bool = False
) -> None:
    """The files belong together, so none replaces an old one until all are written."""
    with ExitStack() as stack:
        for name, content in contents.items():
            file = stack.enter_context(replace_atomically(folder / name, private))
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot write {path}: {reason}. Choose another path.") from None


def _target(path: Path) -> tuple[Path, os.stat_result | None]:
    """Where the links lead, and the status of the file that is there now."""
    _guard.get()(path)
    target = Path(os.path.realpath(path))
    try:
        status = target.stat()
    except FileNotFoundError:
        status = None
    # The link to a pipe, such as /dev/stdout, leads to no path at all.
    if not stat.S_ISREG(status.st_mode) if status else path.exists():
        raise InputError(f"Cannot write {path}: it is not a regular file. Name a file.")
    return target, status


@contextmanager
def _partial(folder: Path, mode: int) -> Iterator[BinaryIO]:
    """A new hidden file. Its lock shows that its writer lives, and ends with the process."""
    while True:
        path = folder / f".{secrets.token_hex(8)}.partial"
        try:
            with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
                with suppress(OSError):  # where there are no locks, nothing is cleared either
                    fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # or else it was cleared just before it was locked
                    yield file
                    return
        finally:
            path.unlink(missing_ok=True)


def _clear_leftovers(folder: Path) -> None:
    for path in folder.glob(_PARTIALS):
        if path.is_file():
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
