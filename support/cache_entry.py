"""One folder of the cache: whether it is Tercet's, when it was last used, and who is using it."""

import itertools
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from .manifest import MANIFEST

# Installed programs. They need a network to come back, so they are outside the size limit.
TOOLS = "tools"
_OWN = ".tercet-"
# A hold takes a file descriptor, so a process keeps only its latest.
_MOST_HELD = 64
_held: dict[Path, BaseFileLock] = {}
_held_guard = threading.Lock()


@dataclass(frozen=True)
class Entry:
    folder: Path

    @property
    def kind(self) -> str:
        return self.folder.parent.name

    @property
    def is_ours(self) -> bool:
        return not self.folder.is_symlink() and self._mark.exists()

    def last_use(self) -> float:
        with suppress(OSError):
            return self._mark.stat().st_mtime
        return 0

    def size(self) -> int:
        total = 0
        for path in _files_under(self.folder):
            with suppress(OSError):  # a build is running there
                total += path.lstat().st_size
        return total

    def contents(self) -> list[str]:
        """What the build made. Python writes its bytecode again as it likes."""
        names = (path.relative_to(self.folder).as_posix() for path in _files_under(self.folder))
        return [x for x in names if not x.startswith((_OWN, MANIFEST)) and "__pycache__" not in x]

    def make_private(self) -> None:
        """A build may hold a board's key, and a file keeps its mode when it is copied out."""
        for path in _files_under(self.folder) if self.kind != TOOLS else ():
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & 0o700)

    def lock(self, wait: bool = True) -> BaseFileLock:
        """Whoever builds, holds or removes the entry takes this first."""
        return FileLock(self._lock_file, timeout=-1 if wait else 0)

    def hold(self) -> None:
        """Count it as just used, and keep other processes from removing it while this one lives."""
        self._mark.touch()
        with _held_guard:
            if earlier := _held.pop(self.folder, None):
                earlier.release()
            for slot in itertools.count():
                claim = FileLock(self.folder / f"{_OWN}held-{slot}", timeout=0, thread_local=False)
                with suppress(Timeout):
                    claim.acquire()
                    _held[self.folder] = claim
                    break
            if len(_held) > _MOST_HELD:
                _held.pop(next(iter(_held))).release()

    def empty(self) -> None:
        """Make it a folder with no build in it. Holds stay."""
        if not self.folder.is_dir():
            self.folder.unlink(missing_ok=True)
            self.folder.mkdir(0o777 if self.kind == TOOLS else 0o700)
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name != MANIFEST):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif not path.name.startswith(_OWN):
                path.unlink(missing_ok=True)

    def remove(self) -> bool:
        """False if it is in use, or cannot be removed."""
        with suppress(OSError), self.lock(wait=False):  # Timeout is an OSError
            for claim in self.folder.glob(f"{_OWN}held-*"):
                with FileLock(claim, timeout=0):
                    pass
            self.empty()
            shutil.rmtree(self.folder)
            self._lock_file.unlink()
            return True
        return False

    @property
    def _mark(self) -> Path:
        """It is named after its place, so that a user's copy of the entry is not taken for one."""
        return self.folder / f"{_OWN}of-{self.kind}-{self.folder.name}"

    @property
    def _lock_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.lock")


def release_holds() -> None:
    with _held_guard:
        while _held:
            _held.popitem()[1].release()


def _files_under(folder: Path) -> Iterator[Path]:
    """Links to folders count as files, and are not followed."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in files)
        yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))
