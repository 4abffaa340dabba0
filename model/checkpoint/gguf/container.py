"""The GGUF container: settings, and where each tensor lies.

The gguf package decodes the tensors. Its reader is not used for the header: it rejects a whole
file for one I2_S tensor, and it believes any length that a damaged header claims.
"""

import math
import mmap
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType
from numpy.typing import NDArray

from ....support.errors import InputError
from ....support.limits import MAX_HEADER_BYTES, MAX_HEADER_ENTRIES, MAX_HEADER_ITEMS, MIB
from ....support.textfile import read_bytes
from ..fields import DOWNLOAD_AGAIN, Fields, past_limit
from ..files import Files
from ..source import PART

# bitnet.cpp's type: two bits a weight, then 32 bytes that begin with one float32 scale.
I2_S = 36
# A float16 scale, then two bits a weight. A block has 64 weights in llama.cpp, and 128 in the fork
# that Ternary Bonsai is published for, which used the first id before it took the second.
Q2_0 = (42, 142)
# That fork's densest: 128 trits in 26 bytes, then a float16 scale.
PTQ1_0 = 143

_SCALAR_FORMATS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_DEEPEST_ARRAY = 8
_OLDER_FORMATS = (b"lmgg", b"fmgg", b"tjgg")
# Forks of llama.cpp gave these ids to different types, so none can be trusted.
_DISPUTED_TYPES = {38: "TL1", 39: "TL2 or MXFP4"}
_DECODED_PREFIXES = ("F16", "F32", "BF16", "TQ", "IQ", "Q2_K", "Q3", "Q4", "Q5", "Q6", "Q8_0")


@dataclass(frozen=True)
class GgufTensor:
    path: Path
    name: str
    type: int
    shape: tuple[int, ...]  # outermost first, the reverse of the file's order
    offset: int
    block: int = 128  # weights, of Q2_0

    @property
    def label(self) -> str:
        return f"{self.path}: tensor {self.name}"

    @property
    def size(self) -> int:
        weights = math.prod(self.shape)
        if self.type == I2_S:
            self._require_blocks(weights, 128)
            return weights // 4 + 32
        if self.type in Q2_0:
            block_weights, block_bytes = self.block, self.block // 4 + 2
        elif self.type == PTQ1_0:
            block_weights, block_bytes = 128, 28
        else:
            block_weights, block_bytes = GGML_QUANT_SIZES[self._known_type()]
        self._require_blocks(self.shape[-1], block_weights)
        return weights // block_weights * block_bytes

    def read(self, start: int, stop: int) -> NDArray[np.uint8]:
        """Bytes start..stop of the tensor."""
        try:
            data = np.fromfile(self.path, np.uint8, stop - start, offset=self.offset + start)
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        if len(data) < stop - start:
            raise InputError(f"{self.label} is cut short. {DOWNLOAD_AGAIN}")
        return data

    def slab(self, first: int, rows: int) -> "GgufTensor":
        """Some rows of a stack of matrices, counted through them all."""
        if self.type == I2_S:
            raise InputError(f"{self.label} holds experts as I2_S. Use TQ1_0 or TQ2_0.")
        row = replace(self, shape=self.shape[-1:])
        return replace(self, shape=(rows, *row.shape), offset=self.offset + first * row.size)

    def _known_type(self) -> GGMLQuantizationType:
        names = {int(known): known.name for known in GGMLQuantizationType} | _DISPUTED_TYPES
        name = names.get(self.type, "unknown")
        if not name.startswith(_DECODED_PREFIXES):
            raise InputError(
                f"{self.label} has quantisation type {self.type} ({name}), which is not supported. "
                "Use a TQ1_0, TQ2_0, I2_S, Q2_0, K-quant or float file, or its safetensors."
            )
        return GGMLQuantizationType(self.type)

    def _require_blocks(self, weights: int, block: int) -> None:
        if weights % block:
            raise InputError(
                f"{self.label} has shape {list(self.shape)}, which is not whole blocks of "
                f"{block}. {DOWNLOAD_AGAIN}"
            )


def read_parts(files: Files, first: str) -> tuple[Fields, dict[str, GgufTensor]]:
    """A model in one file or in several, of which the first has the settings."""
    settings, tensors = read_gguf(files.fetch(first))
    count, named = settings.index("split.count", 0), PART.search(first)
    if count > 1 and not (named and int(named[2]) == count):
        remedy = f"Keep its parts' names, which end like -00001-of-{count:05}.gguf."
        raise InputError(f"{settings.origin} is one of {count:,} parts. {remedy}")
    for number in range(1, count):
        if (name := PART.sub(f"-{number + 1:05}-of-{count:05}", first)) not in files.names:
            raise InputError(f"{files.name} lacks its part {name}. {DOWNLOAD_AGAIN}")
        own, more = read_gguf(files.fetch(name))
        if own.index("split.no", 0) != number or tensors.keys() & more.keys():
            raise InputError(
                f"{own.origin} is not part {number + 1} of this model. {DOWNLOAD_AGAIN}"
            )
        tensors |= more
    return settings, tensors


def read_gguf(path: Path) -> tuple[Fields, dict[str, GgufTensor]]:
    magic = read_bytes(path, 64)[:4]
    if magic in _OLDER_FORMATS:
        raise InputError(f"{path} is in GGML's older format. Use the model's GGUF or safetensors.")
    if magic != b"GGUF":
        raise InputError(f"{path} does not begin like a GGUF file. {DOWNLOAD_AGAIN}")
    file_size = path.stat().st_size
    mapped = min(file_size, MAX_HEADER_BYTES)
    with path.open("rb") as file, mmap.mmap(file.fileno(), mapped, access=mmap.ACCESS_READ) as data:
        header = _Header(path, data, file_size)
        _, version = header.numbers("I", 2)
        if version not in (2, 3):
            raise InputError(
                f"{path} is GGUF version {version}, or big-endian. Convert the model again, to "
                "little-endian version 3."
            )
        tensor_count, setting_count = (
            header.length(f"the number of {what}", MAX_HEADER_ENTRIES)
            for what in ("tensors", "settings")
        )
        settings = Fields(str(path), dict(header.setting() for _ in range(setting_count)))
        entries = [header.tensor_entry() for _ in range(tensor_count)]

    alignment = settings.count("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    start = header.position + -header.position % alignment
    tensors = [replace(entry, offset=start + entry.offset) for entry in entries]
    tensors = _with_block_size(tensors, file_size)
    _check_spans(tensors, start, alignment, file_size)
    by_name = {tensor.name: tensor for tensor in tensors}
    if len(by_name) < len(tensors):
        raise InputError(f"{path} names a tensor twice. {DOWNLOAD_AGAIN}")
    return settings, by_name


def _with_block_size(tensors: list[GgufTensor], file_size: int) -> list[GgufTensor]:
    """Nothing states the size of Q2_0's blocks, but the smaller take more bytes."""
    starts = sorted(tensor.offset for tensor in tensors)
    ends = dict(zip(starts, [*starts[1:], file_size], strict=False))
    small = all(
        x.shape[-1] % 64 == 0 and replace(x, block=64).size <= ends[x.offset] - x.offset
        for x in tensors
        if x.type in Q2_0
    )
    return [replace(tensor, block=64) for tensor in tensors] if small else tensors


def _check_spans(tensors: list[GgufTensor], start: int, alignment: int, file_size: int) -> None:
    """Tensors must fill the file. A gap or an overlap means that a type id has another meaning."""
    ordered = sorted(tensors, key=lambda tensor: tensor.offset)
    sizes = [tensor.size for tensor in ordered]
    if ordered and ordered[0].offset != start:
        raise InputError(f"{ordered[0].label} is not where the data begins. {DOWNLOAD_AGAIN}")
    ends = [tensor.offset for tensor in ordered[1:]] + [file_size]
    for tensor, size, end in zip(ordered, sizes, ends, strict=False):
        if tensor.offset + size > file_size:
            raise InputError(f"{tensor.label} runs past the end of the file. {DOWNLOAD_AGAIN}")
        if not size <= end - tensor.offset < size + alignment:
            raise InputError(
                f"{tensor.label} spans {end - tensor.offset:,} bytes, but type {tensor.type} needs "
                f"{size:,}. The file may be from a fork with another block size: use the model's "
                "safetensors, or download it again."
            )


class _Header:
    """A cursor that checks every length against the file before it reads."""

    def __init__(self, path: Path, data: mmap.mmap, file_size: int):
        self._path = path
        self._data = data
        self._file_size = file_size
        self._items = 0
        self.position = 0

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self._bytes(count * struct.calcsize(f"<{code}")))

    def length(self, what: str, limit: int) -> int:
        (length,) = self.numbers("Q")
        if length > self._file_size:
            raise self._damaged(f"claims a length of {length:,}")
        if length > limit:
            raise past_limit(f"{self._path}: {what}, {length:,},", f"{limit:,}")
        return length

    def setting(self) -> tuple[str, Any]:
        key = self._string()
        return key, self._values(self.numbers("I")[0], 1)[0]

    def tensor_entry(self) -> GgufTensor:
        """A tensor whose offset still counts from the start of the data."""
        name = self._string()
        (rank,) = self.numbers("I")
        if not 1 <= rank <= 4:
            raise self._damaged(f"gives a tensor {rank:,} dimensions")
        shape = self.numbers("Q", rank)[::-1]
        return GgufTensor(self._path, name, self.numbers("I")[0], shape, self.numbers("Q")[0])

    def _values(self, kind: Any, count: int, depth: int = 0) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return [self._string() for _ in range(count)]
        if kind == GGUFValueType.ARRAY and depth < _DEEPEST_ARRAY:
            return [self._array(depth + 1) for _ in range(count)]
        if kind not in _SCALAR_FORMATS:
            raise self._damaged(f"has a value of type {kind}")
        return list(self.numbers(_SCALAR_FORMATS[kind], count))

    def _array(self, depth: int) -> list[Any]:
        (kind,) = self.numbers("I")
        count = self.length("the length of a list", MAX_HEADER_ITEMS)
        self._items += count
        if self._items > MAX_HEADER_ITEMS:
            raise past_limit(f"{self._path}: the length of its lists", f"{MAX_HEADER_ITEMS:,}")
        return self._values(kind, count, depth)

    def _string(self) -> str:
        return self._bytes(self.numbers("Q")[0]).decode(errors="replace")

    def _bytes(self, count: int) -> bytes:
        if self.position + count > self._file_size:
            raise self._damaged("runs past the end of the file")
        self.position += count
        if self.position > MAX_HEADER_BYTES:
            raise past_limit(f"{self._path}: the header", f"{MAX_HEADER_BYTES // MIB} MiB")
        return self._data[self.position - count : self.position]

    def _damaged(self, problem: str) -> InputError:
        return InputError(f"{self._path}: the GGUF header {problem}. {DOWNLOAD_AGAIN}")
