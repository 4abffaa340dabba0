"""What a finished build's folder held, so that damage to it is noticed."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from .errors import InputError
from .files import replace_atomically

MANIFEST = ".complete"
# A file's times are coarse: within this of one change, a second may leave them as they were.
_SETTLED_NS = 2 * 10**9


class _File(msgspec.Struct, array_like=True):
    name: str
    digest: str
    # Size and change time. While they stay the same, the file need not be read again.
    stamp: tuple[int, int] | None


def write_manifest(folder: Path, names: Iterable[str]) -> None:
    _save(folder, [_look_at(str(folder), name) for name in names])


def find_damage(folder: Path) -> str | None:
    """The name of a file that is missing or is not as it was built, if there is one."""
    try:
        recorded = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=list[_File])
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return MANIFEST
    present, base = [], str(folder)
    for file in recorded:
        try:
            present.append(_look_at(base, file.name, file))
        except OSError:
            return file.name
        if present[-1].digest != file.digest:
            return file.name
    if present != recorded:
        with suppress(InputError):  # the cache may be read-only
            _save(folder, present)
    return None


def stamp_of(status: os.stat_result) -> tuple[int, int] | None:
    """What any write to a file changes. None, if the last one is too recent to rely on that."""
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    return (status.st_size, status.st_ctime_ns) if settled else None


def _look_at(folder: str, name: str, known: _File | None = None) -> _File:
    path = f"{folder}/{name}"
    status = os.lstat(path)
    stamp = stamp_of(status)
    if known and stamp and known.stamp == stamp:
        return known
    return _File(name, _digest(Path(path), status.st_mode), stamp)


def _digest(path: Path, mode: int) -> str:
    """Of a link's target, or of a file's contents and whether it may be run."""
    if stat.S_ISLNK(mode):
        return hashlib.sha256(bytes(path.readlink())).hexdigest() + "@"
    if not stat.S_ISREG(mode):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() + "*" * bool(mode & stat.S_IXUSR)


def _save(folder: Path, files: list[_File]) -> None:
    with replace_atomically(folder / MANIFEST) as file:
        file.write(msgspec.json.encode(files))
