"""All of an image but its memory, as JSON. Nothing that is read back is trusted."""

import json
import math
from dataclasses import asdict, is_dataclass
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from ..spec.config import MAX_PLANES
from ..spec.isa import INSTRUCTION_BYTES
from .image import Image

_FIELDS = {name: kind for name, kind in get_type_hints(Image).items() if name != "memory"}


def describe(image: Image) -> bytes:
    return json.dumps({name: getattr(image, name) for name in _FIELDS}, default=asdict).encode()


def image_from_description(encoded: bytes, memory: NDArray[np.uint8]) -> Image:
    """Raises ValueError when the description is not that of an image."""
    image = Image(memory=memory, **_read_fields(json.loads(encoded), _FIELDS, "the description"))
    _check_consistent(image)
    return image


def _read_fields(value: Any, kinds: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(value, dict) or value.keys() != kinds.keys():
        raise ValueError(f"{name} must have exactly the keys {', '.join(kinds)}")
    return {key: _read(value[key], kind, key) for key, kind in kinds.items()}


def _read(value: Any, kind: Any, name: str) -> Any:
    """A JSON value as the annotated type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:  # always `X | None`
        return None if value is None else _read(value, parts[0], name)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**_read_fields(value, get_type_hints(kind), name))
    if origin is tuple:
        return _read_items(value, parts, name)
    if origin is None and issubclass(kind, tuple):
        return kind(*_read_items(value, tuple(get_type_hints(kind).values()), name))

    if origin is Literal:
        valid = value in parts
    elif type(value) is int:
        valid = kind in (int, float) and 0 <= value < 2**63
    else:
        valid = type(value) is kind and (kind is not float or 0 <= value < math.inf)
    if not valid:
        raise ValueError(f"{name} cannot be {value!r:.40}")
    return value


def _read_items(value: Any, kinds: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    if isinstance(value, list) and kinds[-1] is ...:
        kinds = kinds[:1] * len(value)
    if not isinstance(value, list) or len(value) != len(kinds):
        raise ValueError(f"{name} cannot be {value!r:.40}")
    return tuple(_read(item, kind, name) for item, kind in zip(value, kinds, strict=True))


def _check_consistent(image: Image) -> None:
    shape = image.architecture
    for name, value in asdict(shape).items():
        if type(value) is int and value == 0 and name != "norm_eps":
            raise ValueError(f"{name} cannot be 0")
    if shape.heads % shape.kv_heads or 2 * len(shape.rope_frequencies) != shape.head_size:
        raise ValueError("the heads do not fit together")
    room = len(image.memory) // INSTRUCTION_BYTES
    if not 0 < image.body_instructions < image.instructions <= room:
        raise ValueError("the program does not fit the memory")
    sizes = shape.projection_shapes | {"head": (shape.vocab, shape.hidden)}
    if len(image.matrices) != shape.layers * len(shape.projection_shapes) + 1 or not all(
        sizes.get(x.role) == (x.rows, x.columns) and 1 <= x.planes <= MAX_PLANES and x.scales
        for x in image.matrices
    ):
        raise ValueError("the matrices do not fit the architecture")
