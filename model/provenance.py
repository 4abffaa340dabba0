"""Which checkpoint an image was compiled from, so that it is never compared with another."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from ..spec.numbers import Floats
from ..support.cache import cached_build
from ..support.errors import InputError
from ..support.manifest import stamp_of
from ..support.sources import source_digest
from .weights import Matrix, Model

# Hashing reads every weight, and both the image cache and the image's origin ask for it.
_fingerprints: WeakKeyDictionary[Model, str] = WeakKeyDictionary()
# What tells the files of a model, as it was read, from any others.
_stamps: WeakKeyDictionary[Model, str] = WeakKeyDictionary()
_BYTES_WORTH_REMEMBERING = 1 << 24


@dataclass(frozen=True, kw_only=True)
class Provenance:
    source: str | None  # a whole path or a Hugging Face id; None is the demo model
    fingerprint: str
    adapter: str | None = None


def provenance_of(model: Model) -> Provenance:
    source, adapter = full_name(model.source), full_name(model.adapter)
    return Provenance(source=source, fingerprint=fingerprint(model), adapter=adapter)


def without_home(name: str) -> str:
    """A path that names no user."""
    path, home = Path(name), Path.home()
    return str("~" / path.relative_to(home)) if home.name and path.is_relative_to(home) else name


def full_name(source: str | Path | None) -> str | None:
    """A name for the same checkpoint that holds in any working folder."""
    if source is None:
        return None
    path = Path(source).expanduser()
    return str(path.absolute() if path.exists() else source)


def fingerprint(model: Model) -> str:
    """SHA-256 of the weights as float32, so that how files store or share them does not count."""
    if model in _stamps and model not in _fingerprints:
        inputs = [_stamps[model], source_digest("model/checkpoint/**/*.py")]
        with suppress(OSError, InputError):
            folder = cached_build(
                "fingerprints", inputs, lambda x: (x / "hash").write_text(_hash(model))
            )
            _fingerprints[model] = (folder / "hash").read_text()
    if model not in _fingerprints:
        _fingerprints[model] = _hash(model)
    return _fingerprints[model]


def note_files(model: Model, paths: Sequence[Path]) -> None:
    """While these stay as they are, the model's fingerprint need not be worked out again."""
    found = [(path.resolve(), path.stat()) for path in paths]
    stamps = [(path, status.st_ino, stamp_of(status)) for path, status in found]
    large = sum(status.st_size for _, status in found) >= _BYTES_WORTH_REMEMBERING
    if large and all(stamp for *_, stamp in stamps):
        _stamps[model] = repr(stamps)


def _hash(model: Model) -> str:
    digest = hashlib.sha256()
    for name, tensor in _tensors(model):
        digest.update(name.encode())
        for block in tensor.row_blocks() if isinstance(tensor, Matrix) else [tensor]:
            digest.update(np.ascontiguousarray(block, "<f4").data)
    return digest.hexdigest()


def _tensors(model: Model) -> Iterator[tuple[str, Matrix | Floats]]:
    for parts in (vars(model), *(layer.parts for layer in model.layers)):
        for name, value in sorted(parts.items()):
            tied = name == "head" and value is model.embedding
            if isinstance(value, Matrix | np.ndarray) and not tied:
                yield name, value
