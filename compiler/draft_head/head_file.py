"""A draft head in a file of its own: safetensors, with the fingerprint of its checkpoint."""

import json
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ...model.architecture import Architecture
from ...spec.config import ceil_div
from ...support.errors import InputError
from ...support.files import check_writable, replace_atomically
from ..image import STORED_GROUP, StoredMatrix, Trits
from .weights import DraftHead

_KEY, _FORMAT = "tercet.draft_head", 1


class _Description(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    fingerprint: str | None
    columns: dict[str, int]  # of each matrix


def save_head(head: DraftHead, fingerprint: str | None, path: Path) -> None:
    tensors = dict(head.vectors)
    for role, matrix in head.matrices.items():
        tensors[role], tensors[f"{role}.scales"], _ = matrix.read()
    columns = {role: x.columns for role, x in head.matrices.items()}
    described = msgspec.json.encode(_Description(_FORMAT, fingerprint, columns)).decode()
    with replace_atomically(path) as file:
        file.write(
            save({x: np.ascontiguousarray(y) for x, y in tensors.items()}, {_KEY: described})
        )


def check_replaceable(path: Path) -> None:
    """The same flag names an input too, so a slip must not cost a file."""
    check_writable(path)
    if path.exists():
        raise InputError(
            f"{path} exists already. To use the head in it, leave out --draft-head. To save a new "
            "one, choose another path."
        )


def load_head(path: Path, shape: Architecture, fingerprint: str | None) -> DraftHead:
    """A `fingerprint` that is not known matches any."""
    try:
        path.open("rb").close()  # for the system's own words
        with safe_open(path, "numpy") as file:
            values = json.loads((file.metadata() or {})[_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}
    except OSError as error:
        advice = "Check the path, or add --draft-head to make a head and save it there."
        raise InputError(f"Cannot read {path}: {error.strerror}. {advice}") from None
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a whole draft head. Copy it again, or make one with `tercet compile "
            "--draft-head --draft-head-file FILE`."
        ) from None
    try:
        if msgspec.convert(values, dict).get("format") != _FORMAT:
            raise ValueError("its format is a later Tercet's")
        described = msgspec.convert(values, _Description)
        if len({fingerprint, described.fingerprint} - {None}) > 1:
            raise ValueError("it was made for another checkpoint")
        if not all(np.isfinite(x).all() for x in tensors.values()):
            raise ValueError("a value is not finite")
        matrices = {x: _matrix(tensors, x, y) for x, y in described.columns.items()}
        (head := DraftHead(matrices, tensors)).check_fits(shape)
    except (ValueError, LookupError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot use the draft head in {path}: {cause}.") from None
    return head


def _matrix(tensors: dict, role: str, columns: int) -> StoredMatrix:
    codes, scales = tensors.pop(role), tensors.pop(f"{role}.scales")
    planes, rows, count = codes.shape
    fits = scales.shape == (rows, 1) and count == ceil_div(columns, STORED_GROUP)
    if not fits or (codes.dtype, scales.dtype) != ("u1", "f4") or codes.max() >= 3**STORED_GROUP:
        raise ValueError(f"its matrix {role!r:.40} is damaged")
    trits = Trits(codes, scales, np.empty((rows, 0), np.uint16))
    return StoredMatrix(rows=rows, columns=columns, planes=planes, rotated=True, read=lambda: trits)
