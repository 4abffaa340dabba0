"""Which checkpoint an image was compiled from, so that it is never compared with another."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from ..spec.numbers import Floats
from .weights import Matrix, Model

# Hashing reads every weight, and both the image cache and the image's origin ask for it.
_fingerprints: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Provenance:
    source: str | None  # a whole path or a Hugging Face id; None is the demo model
    fingerprint: str


def provenance_of(model: Model) -> Provenance:
    return Provenance(source=full_name(model.source), fingerprint=fingerprint(model))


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
    if model not in _fingerprints:
        _fingerprints[model] = _hash(model)
    return _fingerprints[model]


def _hash(model: Model) -> str:
    digest = hashlib.sha256()
    for name, tensor in _tensors(model):
        digest.update(name.encode())
        for block in tensor.row_blocks() if isinstance(tensor, Matrix) else [tensor]:
            digest.update(np.ascontiguousarray(block, "<f4").data)
    return digest.hexdigest()


def _tensors(model: Model) -> Iterator[tuple[str, Matrix | Floats]]:
    for part in (model, *model.layers):
        for name, value in sorted(vars(part).items()):
            tied = name == "head" and value is model.embedding
            if isinstance(value, Matrix | np.ndarray) and not tied:
                yield name, value
