"""The cache folder, and builds in it that are named by a hash of what goes into them."""

import hashlib
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from .cache_entry import TOOLS, Entry, release_holds
from .errors import InputError
from .limits import CACHE_BYTES
from .manifest import MANIFEST, find_damage, write_manifest
from .progress import notice
from .quantities import parse_size

# Trimming reads every entry's size, so a run of quick builds does not do it after each.
_TRIM_SECONDS = 10
_last_trim: dict[Path, float] = {}


def cache_root() -> Path:
    """`TERCET_CACHE`, or the user's cache folder. All of it is safe to delete."""
    chosen = os.environ.get("TERCET_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("tercet")


def cache_limit() -> int:
    if not (text := os.environ.get("TERCET_CACHE_LIMIT")):
        return CACHE_BYTES
    size = parse_size("TERCET_CACHE_LIMIT", text)
    if size is None or not 0 <= size < 2**63:
        raise InputError(f"TERCET_CACHE_LIMIT is {text!r:.40}; set it to a size such as 20GiB")
    return int(size)


def _kind_folder(name: str) -> Path:
    """A subfolder of the cache, made if it is missing."""
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot use {cache_root()} as the cache ({error.strerror}): "
            "set TERCET_CACHE to a folder you can write to"
        ) from error
    return folder


def scratch_folder(kind: str, prefix: str) -> Path:
    """A new folder for one run's logs and waveforms. It is evicted as a build is."""
    _trim(cache_limit())
    entry = Entry(Path(tempfile.mkdtemp(prefix=prefix, dir=_kind_folder(kind))))
    with entry.lock():
        entry.hold()
    return entry.folder


def build_folder(kind: str, inputs: Iterable[str | bytes]) -> Path:
    """Where the build with these inputs lives, finished or not."""
    digest = hashlib.sha256()
    for item in inputs:
        data = item.encode(errors="surrogateescape") if isinstance(item, str) else item
        digest.update(hashlib.sha256(data).digest())
    return cache_root() / kind / digest.hexdigest()[:16]


def is_built(folder: Path) -> bool:
    """Finished and undamaged. If so, it stays in the cache while this process uses it."""
    if not (folder / MANIFEST).exists():
        return False
    entry = Entry(folder)
    with suppress(OSError), entry.lock():  # the cache may be read-only
        entry.hold()
    return find_damage(folder) is None


def cached_build(kind: str, inputs: Iterable[str | bytes], build: Callable[[Path], object]) -> Path:
    """Return the folder for `inputs`, first calling `build` on it if nobody has yet.

    A second process waits for the first. A failed or interrupted build keeps its logs in place,
    but is never returned: the next call starts it afresh. So it does if a file that `build` left
    has since changed or gone.
    """
    folder = build_folder(kind, inputs)
    if is_built(folder):
        return folder
    entry, limit = Entry(folder), cache_limit()
    _kind_folder(kind)
    with entry.lock():
        if damaged := find_damage(folder):
            if (folder / MANIFEST).exists():
                notice(f"{folder / damaged} is damaged or missing, so it is made again")
            entry.empty()
        entry.hold()
        if damaged:
            build(folder)
            entry.make_private()
            write_manifest(folder, entry.contents())
    _trim(limit)
    return folder


def cache_entries() -> list[Entry]:
    """Least recently used first. `TERCET_CACHE` may name a folder that holds other things too."""
    entries = []
    for folder in cache_root().glob("*/*"):
        with suppress(OSError):
            if (entry := Entry(folder)).is_ours:
                entries.append(entry)
    return sorted(entries, key=Entry.last_use)


def clear_cache(tools: bool = False) -> int:
    """Remove every entry that no other process is using, and return the bytes freed."""
    release_holds()
    sizes = {entry: entry.size() for entry in cache_entries() if tools or entry.kind != TOOLS}
    return sum(size for entry, size in sizes.items() if entry.remove())


def _trim(limit: int) -> None:
    if time.monotonic() - _last_trim.get(cache_root(), -math.inf) < _TRIM_SECONDS:
        return
    sizes = {entry: entry.size() for entry in cache_entries() if entry.kind != TOOLS}
    excess = sum(sizes.values()) - limit
    for entry, size in sizes.items():
        if excess > 0 and entry.remove():
            excess -= size
    _last_trim[cache_root()] = time.monotonic()
