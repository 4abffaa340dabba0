"""All of an image but its memory, as JSON. Nothing that is read back is trusted.

The dataclasses are the schema. A field with a default may be absent, so older files still open.
"""

import json
from dataclasses import MISSING, asdict, fields, is_dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..spec.activations import ACTIVATIONS
from ..spec.config import MAX_PLANES
from ..spec.isa import INSTRUCTION_BYTES
from ..spec.layout import ALIGNMENT
from ..spec.sampling import CANDIDATES, MAX_LEVELS
from .image import Image, StoredDraftHead


def describe(image: Image) -> bytes:
    described = {x.name: getattr(image, x.name) for x in fields(image) if x.name != "memory"}
    return json.dumps(described, default=asdict).encode()


def image_from_description(encoded: bytes, memory: NDArray[np.uint8]) -> Image:
    """Raises ValueError when the description is not that of an image."""
    # msgspec's own parser would refuse the name of a folder that is not UTF-8.
    values = json.loads(encoded, parse_int=_whole, parse_float=_real, parse_constant=_real)
    try:
        image = msgspec.convert(msgspec.convert(values, dict) | {"memory": memory}, Image)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
    _check_all_read(values, image)
    _check_consistent(image)
    return image


def _real(text: str) -> float:
    if not abs(float(text)) < 2**63:
        raise ValueError(f"no value can be {text:.40}")
    return float(text)


def _whole(text: str) -> int:
    _real(text)
    return int(text)


def _check_all_read(values: dict[str, Any], record: Any) -> None:
    """msgspec skips a key that a dataclass lacks, but the key may change what the image means."""
    for key, value in values.items():
        if key not in {x.name for x in fields(record)}:
            raise ValueError(f"there is no key {key!r:.40}")
        if is_dataclass(part := getattr(record, key)):
            _check_all_read(value, part)


def _check_consistent(image: Image) -> None:
    shape = image.architecture
    sizes = [x.name for x in fields(shape) if x.type is int and x.default is MISSING]
    if min(getattr(shape, name) for name in sizes) < 1:
        raise ValueError("a size of the architecture is below 1")
    if min(shape.norm_eps, *shape.rope_frequencies, *image.text.stop_ids, 0) < 0:
        raise ValueError("norm_eps, a RoPE frequency or a stop id is negative")
    if shape.heads % shape.kv_heads or 2 * len(shape.rope_frequencies) != shape.head_size:
        raise ValueError("the heads do not fit together")
    if shape.other_rope_layers and 2 * len(shape.other_rope_frequencies) != shape.head_size:
        raise ValueError("the other RoPE frequencies do not fit the heads")
    if shape.activation not in ACTIVATIONS:
        raise ValueError(f"there is no activation {shape.activation!r:.40}")
    room = len(image.memory) // INSTRUCTION_BYTES
    if not 0 < image.body_instructions < image.instructions <= room:
        raise ValueError("the program does not fit the memory")
    if image.draft_head:
        _check_draft_head(image.draft_head, image)
    sizes = shape.projection_shapes | {"head": (shape.vocab, shape.hidden)}
    roles = [*shape.projection_shapes] * min(shape.layers, len(image.matrices)) + ["head"]
    if image.has_shortlist:
        columns = image.matrices[-1].columns
        sizes |= {"basis": (columns, shape.hidden), "coarse": (shape.vocab, columns)}
        roles += ["basis", "coarse"]
    if [x.role for x in image.matrices] != roles or not all(
        sizes[x.role] == (x.rows, x.columns) and 1 <= x.planes <= MAX_PLANES and x.scales > 0
        for x in image.matrices
    ):
        raise ValueError("the matrices do not fit the architecture")


def _check_draft_head(head: StoredDraftHead, image: Image) -> None:
    if not 1 <= head.levels <= MAX_LEVELS or not head.labels or len(head.labels) % head.levels:
        raise ValueError("the draft head's levels do not fit together")
    end = head.program + len(image.all_labels) * INSTRUCTION_BYTES
    if head.program < 0 or head.program % ALIGNMENT or end > len(image.memory):
        raise ValueError("the draft head's program does not fit the memory")
    known = all(0 <= token < image.architecture.vocab for token in head.tokens)
    if len(head.tokens) < CANDIDATES or not known or head.level_bytes < 0:
        raise ValueError("the draft head's rows do not fit the vocabulary")
