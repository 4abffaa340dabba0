"""`.tercet` files. docs/images.md gives the format."""

import hashlib
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..model.architecture import MIXERS, Architecture
from ..model.provenance import Provenance
from ..model.weights import TextFormat
from ..spec.activations import ACTIVATIONS
from ..spec.config import BLOCK_SIZES, MAX_EXPERTS, MAX_PLANES, SCALE_GROUP, Config, ceil_div
from ..support.errors import InputError
from ..support.files import replace_atomically
from ..support.limits import MAX_ATTEND_WITHIN, MAX_DESCRIPTION_BYTES, MAX_LAYERS, MIB
from .draft_head.weights import DraftHead
from .image import BASIS, COARSE, HEAD, STORED_GROUP, CacheFormat, Image, StoredMatrix, Trits
from .migration import tensors_of_a_program

FORMAT_VERSION = 3
_MAGIC = b"\x89TERCET\n"
# Magic, format version, bytes of description, bytes of tensors, SHA-256 of those two parts.
_HEADER = struct.Struct("<8sIIQ32s")
_ALIGNMENT = 4
# What formats 1 and 2 say of the program that they hold.
_PROGRAM_KEYS = ("matrices", "labels", "body_instructions", "draft_head")


class _Description(msgspec.Struct):
    """What every format says of a model. A key that an earlier one lacks takes its default."""

    name: str
    architecture: Architecture
    text: TextFormat
    config: Config | None
    origin: Provenance | None = None
    cache: CacheFormat = CacheFormat()
    attend_within: Annotated[float, msgspec.Meta(ge=0, le=MAX_ATTEND_WITHIN)] = 0


class _Matrix(msgspec.Struct, array_like=True):
    layer: int | None
    role: str
    rows: int
    columns: int
    planes: int
    scales: int
    rotated: bool
    grouped: bool
    signed: bool = False


# Layer and role, whether it holds whole numbers, and its length.
_Vectors = list[tuple[int | None, str, bool, int]]
_MATRIX_FIELDS = [x.name for x in fields(StoredMatrix) if x.name != "read"]


def is_image_file(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(".tercet")


def save_image(image: Image, path: str | Path) -> None:
    described: dict = {name: getattr(image, name) for name in _Description.__struct_fields__}
    described["matrices"] = [
        [*key, *(getattr(x, name) for name in _MATRIX_FIELDS)] for key, x in image.matrices.items()
    ]
    described["vectors"] = [[*key, x.dtype.kind == "i", len(x)] for key, x in image.vectors.items()]
    described["head_embeds"] = image.embedding is None
    encoded = json.dumps(described, default=asdict).encode()
    _check_description_size(path, len(encoded))
    digest, size = hashlib.sha256(encoded), 0
    with replace_atomically(Path(path)) as file:
        file.write(bytes(_HEADER.size) + encoded)
        for tensor in _tensors(image):
            for data in (
                np.ascontiguousarray(tensor).ravel().data,
                bytes(-tensor.nbytes % _ALIGNMENT),
            ):
                digest.update(data)
                size += file.write(data)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, FORMAT_VERSION, len(encoded), size, digest.digest()))


def _tensors(image: Image) -> Iterator[NDArray]:
    if image.embedding:
        yield image.embedding()
    for matrix in image.matrices.values():
        yield from matrix.read()
    yield from (x.astype("<i4" if x.dtype.kind == "i" else "<f4") for x in image.vectors.values())


def load_image(path: str | Path) -> Image:
    path = Path(path)
    try:
        version, encoded, body = _read_parts(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    try:
        # msgspec's own parser would refuse the name of a folder that is not UTF-8.
        values = json.loads(encoded, parse_int=_whole, parse_float=_real, parse_constant=_real)
        values = msgspec.convert(values, dict)
        own = ("matrices", "vectors", "head_embeds") if version == 3 else _PROGRAM_KEYS
        listed = {key: values.pop(key) for key in own if key in values}
        described = msgspec.convert(values, _Description)
        _check_description(values, described)
        if version == 3:
            tensors = _tensors_in(body, described.architecture, listed)
        else:
            tensors = tensors_of_a_program(body, values, listed)
        image = Image(**msgspec.structs.asdict(described), **tensors)
        _check_tensors(image)
    except (ValueError, LookupError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _damaged(path, f"its description is invalid ({cause})") from None
    return image


def _read_parts(path: Path) -> tuple[int, bytes, NDArray[np.uint8]]:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if header.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer; fetch the image with `git lfs pull`")
        if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise InputError(f"{path} is not a Tercet image; make one with `tercet compile`")
        if len(header) < _HEADER.size:
            raise _damaged(path, "it is cut short within its header")
        _, version, described, stored, checksum = _HEADER.unpack(header)
        if not 1 <= version <= FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this Tercet reads 1 to "
                f"{FORMAT_VERSION}; upgrade Tercet or compile the model again"
            )
        expected, actual = _HEADER.size + described + stored, path.stat().st_size
        if actual != expected:
            state = "cut short" if actual < expected else "too long"
            raise _damaged(path, f"it is {state}, at {actual:,} bytes of {expected:,}")
        _check_description_size(path, described)
        encoded, body = file.read(described), np.fromfile(file, np.uint8, stored)
    (digest := hashlib.sha256(encoded)).update(body.data)
    if digest.digest() != checksum:
        raise _damaged(path, "its checksum does not match")
    return version, encoded, body


def _tensors_in(body: NDArray[np.uint8], shape: Architecture, listed: dict) -> dict[str, Any]:
    end = 0

    def take(kind: str, *sizes: int) -> NDArray:
        nonlocal end
        start = end + -end % _ALIGNMENT
        end = start + math.prod(sizes) * np.dtype(kind).itemsize
        if min(sizes) < 0 or end > len(body):
            raise ValueError("a tensor runs past the end")
        return body[start:end].view(kind).reshape(sizes)

    tied, matrices = msgspec.convert(listed.get("head_embeds", False), bool), {}
    table = None if tied else take("<u2", shape.vocab, shape.hidden)
    for entry in msgspec.convert(listed["matrices"], list[_Matrix]):
        layer, role, *values = msgspec.structs.astuple(entry)
        rows, columns, planes, scales, _, grouped, _ = values
        trits = Trits(
            take("u1", planes, rows, ceil_div(columns, STORED_GROUP)),
            take("<f4", rows, 1 if grouped else scales),
            take("<u2", rows, grouped * columns // SCALE_GROUP),
        )
        sizes: dict = dict(zip(_MATRIX_FIELDS, values, strict=True))
        matrices[layer, role] = StoredMatrix(**sizes, read=lambda trits=trits: trits)
    vectors = {
        (layer, role): take("<i4" if whole else "<f4", length)
        for layer, role, whole, length in msgspec.convert(listed["vectors"], _Vectors)
    }
    if len(body) - end >= _ALIGNMENT:
        raise ValueError("its tensors do not fill the file")
    return {"embedding": None if tied else lambda: table, "matrices": matrices, "vectors": vectors}


def _real(text: str) -> float:
    if not abs(float(text)) < 2**63:
        raise ValueError(f"no value can be {text:.40}")
    return float(text)


def _whole(text: str) -> int:
    _real(text)
    return int(text)


def _check_description(values: dict[str, Any], described: _Description) -> None:
    # msgspec skips a key that it does not know, but the key may change what the image means.
    for unknown in values.keys() - {*described.__struct_fields__}:
        raise ValueError(f"there is no key {unknown!r:.40}")
    x = described.architecture
    parts = [(getattr(described, key), value) for key, value in values.items()]
    for part, value in [*parts, (x.mixture, values["architecture"].get("mixture"))]:
        for unknown in value.keys() - {x.name for x in fields(part)} if is_dataclass(part) else ():
            raise ValueError(f"there is no key {unknown!r:.40}")
    _check_methods(x)
    if x.layers > MAX_LAYERS or not {len(x.windows), len(x.mixers)} <= {0, x.layers}:
        raise ValueError("the layers do not fit together")
    if set(x.mixers) - set(MIXERS) or x.attention_gate not in ("", "element", "head"):
        raise ValueError("there is no such mixer or gate")
    sizes = [x.layers, x.hidden, x.vocab, x.context, x.ffn + bool(x.mixers)]
    sizes += [x.heads, x.kv_heads, x.head_size] if x.attention_layers else []
    sizes += [x.taps - 1] if x.has_state else []
    sizes += [x.key_heads, x.value_heads, x.key_size, x.value_size] if x.is_recurrent else []
    if min(sizes) < 1:
        raise ValueError("a size of the architecture is below 1")
    if min(x.norm_eps, *x.rope_frequencies, *described.text.stop_ids, 0) < 0:
        raise ValueError("norm_eps, a RoPE frequency or a stop id is negative")
    if x.value_heads % max(x.key_heads, 1) or x.hadamard not in (0, *(2**n for n in range(1, 10))):
        raise ValueError("the recurrent heads or the Hadamard transform do not fit")
    if x.heads % max(x.kv_heads, 1) or 2 * len(x.rope_frequencies) != x.head_size:
        raise ValueError("the heads do not fit together")
    if x.other_rope_layers and 2 * len(x.other_rope_frequencies) != x.head_size:
        raise ValueError("the other RoPE frequencies do not fit the heads")
    if x.activation not in ACTIVATIONS:
        raise ValueError(f"there is no activation {x.activation!r:.40}")


def _check_methods(shape: Architecture) -> None:
    if (x := shape.mixture) and not (
        1 <= x.chosen <= x.experts <= MAX_EXPERTS
        and min(x.ffn, x.shared_ffn + 1, shape.ffn, x.scale) > 0
        and not (shape.post_norms or shape.sub_norms or shape.hadamard)
    ):
        raise ValueError("the experts do not fit the model")
    if shape.block_size and not (
        shape.block_size in BLOCK_SIZES
        and 0 <= shape.mask_token < shape.vocab
        and not (shape.mixers or shape.windows)
    ):
        raise ValueError("the blocks of diffusion do not fit the model")


def _check_tensors(image: Image) -> None:
    shape, blocks = image.architecture, list(enumerate(image.architecture.blocks))
    sizes: dict = {(n, role): x for n, block in blocks for role, x in block.projections.items()}
    sizes[HEAD] = shape.vocab, shape.hidden
    if image.has_shortlist:
        columns = image.matrices[COARSE].columns
        sizes |= {BASIS: (columns, shape.hidden), COARSE: (shape.vocab, columns)}
    if {key: (x.rows, x.columns) for key, x in image.own_matrices.items()} != sizes or not all(
        1 <= x.planes <= MAX_PLANES and x.scales > 0 for x in image.matrices.values()
    ):
        raise ValueError("the matrices do not fit the architecture")
    if not (image.embedding or image.matrices[HEAD].can_embed):
        raise ValueError("the head cannot stand for the embedding")
    lengths: dict = {(n, role): x for n, y in blocks for role, x in (y.norms | y.vectors).items()}
    lengths |= {
        (None, f"signs.{x.columns}"): x.columns for x in image.matrices.values() if x.signed
    }
    if shape.qkv_bias:
        lengths |= {
            (n, "qkv_bias"): sum(sizes[n, role][0] for role in "qkv")
            for n in shape.attention_layers
        }
    if any(
        len(image.vectors[key]) != x
        for key, x in (lengths | {(None, "final_norm"): shape.hidden}).items()
    ):
        raise ValueError("the norms do not fit the architecture")
    if image.draft_tokens is not None:
        DraftHead.of(image).check_fits(shape)


def _check_description_size(path: str | Path, size: int) -> None:
    if size > MAX_DESCRIPTION_BYTES:
        raise InputError(
            f"the description of {path} takes {size:,} bytes, past the limit of "
            f"{MAX_DESCRIPTION_BYTES // MIB} MiB; use a model with a smaller tokenizer"
        )


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy it again, or compile the model again")
