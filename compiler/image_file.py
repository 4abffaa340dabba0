"""`.tercet` files. docs/images.md gives the format."""

import hashlib
import json
import struct
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..spec.config import Config
from ..spec.errors import InputError
from ..spec.files import replace_atomically
from ..spec.isa import INSTRUCTION_BYTES
from ..spec.model import Architecture, TextFormat
from .image import Image, StoredMatrix

FORMAT_VERSION = 1
_MAGIC = b"\x89TERCET\n"
# Magic, format version, bytes of description, bytes of memory, SHA-256 of those two parts.
_HEADER = struct.Struct("<8sIIQ32s")


def save_image(image: Image, path: str | Path) -> None:
    description = {
        "name": image.name,
        "architecture": asdict(image.architecture),
        "text": asdict(image.text),
        "config": asdict(image.config),
        "labels": image.labels,
        "body_instructions": image.body_instructions,
        "matrices": image.matrices,
    }
    encoded = json.dumps(description).encode()
    checksum = _checksum(encoded, image.memory.data)
    with replace_atomically(Path(path)) as file:
        file.write(_HEADER.pack(_MAGIC, FORMAT_VERSION, len(encoded), len(image.memory), checksum))
        file.write(encoded)
        file.write(image.memory.data)


def load_image(path: str | Path) -> Image:
    path = Path(path)
    try:
        encoded, memory = _read_parts(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    try:
        return _describe(json.loads(encoded), memory)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise _damaged(path, f"its description is invalid ({error})") from None


def _read_parts(path: Path) -> tuple[bytes, np.ndarray]:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if header.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer; fetch the image with `git lfs pull`")
        if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise InputError(f"{path} is not a Tercet image; make one with `tercet compile`")
        if len(header) < _HEADER.size:
            raise _damaged(path, "it is cut short within its header")
        _, version, described, stored, checksum = _HEADER.unpack(header)
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this Tercet reads version "
                f"{FORMAT_VERSION}; upgrade Tercet or compile the model again"
            )
        expected, actual = _HEADER.size + described + stored, path.stat().st_size
        if actual != expected:
            state = "cut short" if actual < expected else "too long"
            raise _damaged(path, f"it is {state}, at {actual:,} bytes of {expected:,}")
        encoded = file.read(described)
        memory = np.fromfile(file, np.uint8, stored)
    if _checksum(encoded, memory.data) != checksum:
        raise _damaged(path, "its checksum does not match")
    return encoded, memory


def _describe(description: dict[str, Any], memory: np.ndarray) -> Image:
    image = Image(
        name=description["name"],
        architecture=Architecture(**_with_tuples(description["architecture"])),
        text=TextFormat(**_with_tuples(description["text"])),
        config=Config(**description["config"]),
        memory=memory,
        labels=tuple(description["labels"]),
        body_instructions=description["body_instructions"],
        matrices=tuple(StoredMatrix(*matrix) for matrix in description["matrices"]),
    )
    if not 0 < image.body_instructions < image.instructions <= len(memory) // INSTRUCTION_BYTES:
        raise ValueError("the program does not fit the memory")
    return image


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _checksum(encoded: bytes, memory: memoryview) -> bytes:
    digest = hashlib.sha256(encoded)
    digest.update(memory)
    return digest.digest()


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy it again, or compile the model again")
