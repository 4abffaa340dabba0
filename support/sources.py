"""Which of Tercet's own files a cached result depends on."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# Tercet imports itself in no other way. Parsing every file would cost each command half a second.
_IMPORT = re.compile(r"^ *from (\.+|tercet\.)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def source_digest(*roots: str) -> bytes:
    """It is read once, as Python imports once: an edit during a run must not change the keys."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in source_files(*roots))).digest()


def source_files(*roots: str) -> list[Path]:
    """The files that match these patterns, from the package's root, and all that they import."""
    found, waiting = set(), [path for root in roots for path in PACKAGE.glob(root)]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imported_by(path) if path.suffix == ".py" else ()
    return sorted(found)


def _imported_by(path: Path) -> Iterator[Path]:
    for dots, module, names in _IMPORT.findall(path.read_text("utf-8")):
        start = PACKAGE if dots == "tercet." else path.parents[len(dots) - 1]
        base = start.joinpath(*module.split("."))
        for name in (base, *(base / name for name in re.findall(r"\w+", names))):
            yield from filter(Path.is_file, (name.with_suffix(".py"), name / "__init__.py"))
