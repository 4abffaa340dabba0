"""The tensors of a safetensors checkpoint, in one file or in shards."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ....support.errors import InputError
from ....support.limits import MAX_HEADER_BYTES, MAX_HEADER_ENTRIES, MIB
from ....support.textfile import read_bytes
from ..fields import DOWNLOAD_AGAIN, Fields, past_limit, read_json
from ..files import Files

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_TYPES = {
    **{"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"},
    **{"I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1"},
}
_EIGHT_BITS = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}


class NoWeightsError(InputError):
    """A sound config.json has no weights beside it."""


class Tensor(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> NDArray: ...
    def read_rows(self, start: int, stop: int) -> NDArray: ...


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int  # in the file

    @property
    def label(self) -> str:
        return f"{self.path}: tensor {self.name}"

    def read(self) -> NDArray:
        return self._values(0, math.prod(self.shape)).reshape(self.shape)

    def read_rows(self, start: int, stop: int) -> NDArray:
        rows, width = min(stop, self.shape[0]) - start, math.prod(self.shape[1:])
        return self._values(start * width, rows * width).reshape(rows, *self.shape[1:])

    def slab(self, first: int, rows: int) -> "StoredTensor":
        """Some rows of a stack of matrices, counted through them all."""
        start = self.start + first * self.shape[-1] * self._kind().itemsize
        return replace(self, shape=(rows, self.shape[-1]), start=start)

    def columns(self, start: int, stop: int) -> NDArray:
        with _reading(self.path):
            whole = np.memmap(self.path, self._kind(), "r", self.start, self.shape)
        return self._decoded(np.array(whole[:, start:stop]))

    def _values(self, first: int, count: int) -> NDArray:
        kind = self._kind()
        with _reading(self.path):
            values = np.fromfile(self.path, kind, count, offset=self.start + first * kind.itemsize)
            if len(values) < count:
                raise OSError("it has been cut short")
        return self._decoded(values)

    def _kind(self) -> np.dtype:
        if self.dtype not in _TYPES | _EIGHT_BITS:
            raise InputError(f"{self.label} has type {self.dtype}, which Tercet does not read.")
        return np.dtype(_TYPES.get(self.dtype, "u1"))

    def _decoded(self, values: NDArray) -> NDArray:
        if self.dtype in _EIGHT_BITS:
            import ml_dtypes  # slow to load

            return values.view(getattr(ml_dtypes, _EIGHT_BITS[self.dtype])).astype(np.float32)
        if self.dtype == "BF16":  # the top half of a float32, and no type of NumPy's
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values


def list_tensors(files: Files, config: Fields) -> dict[str, StoredTensor]:
    return tensors_in(map(files.fetch, _shard_names(files, config)))


def tensors_in(paths: Iterable[Path]) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for path in paths:
        header_size = int.from_bytes(read_bytes(path, 64)[:8], "little")
        if MAX_HEADER_BYTES < header_size < path.stat().st_size:
            raise past_limit(f"{path}: the header", f"{MAX_HEADER_BYTES // MIB} MiB")
        with _reading(path), safe_open(path, framework="numpy") as file:  # checks the header
            header = json.loads(np.fromfile(path, np.uint8, header_size, offset=8).tobytes())
            if len(names := file.keys()) > MAX_HEADER_ENTRIES:
                raise past_limit(f"{path}: the number of tensors", f"{MAX_HEADER_ENTRIES:,}")
            for name in names:
                if name in tensors:
                    raise InputError(
                        f"{path}: tensor {name} is also in {tensors[name].path}. Keep one set of "
                        "weights in the folder."
                    )
                entry = header[name]
                start = 8 + header_size + entry["data_offsets"][0]
                tensors[name] = StoredTensor(path, name, entry["dtype"], (*entry["shape"],), start)
    return tensors


def _shard_names(files: Files, config: Fields) -> list[str]:
    chosen = config.get("transformers_weights", str, "")
    if chosen and chosen not in files.names:
        raise config.invalid("transformers_weights", "the name of a file beside it")
    entry = chosen or next((name for name in (_SINGLE, _INDEX) if name in files.names), "")
    if entry.endswith(".json"):
        weight_map = read_json(files.fetch(entry)).section("weight_map")
        shards = sorted({weight_map.get(tensor, str) for tensor in weight_map.values})
        for shard in shards:
            if shard not in files.names:
                raise InputError(f"{files.name} lacks its shard {shard}. {DOWNLOAD_AGAIN}")
        return shards
    if entry:
        return [entry]
    # Without an index, a missing or foreign shard still shows as missing or unused tensors.
    shards = [name for name in files.names if name.endswith(".safetensors") and "/" not in name]
    shards = [name for name in shards if not name.startswith("adapter_model")]
    if shards:
        # Mistral ships a second copy in its own layout.
        return [name for name in shards if not name.startswith("consolidated")] or shards
    files.refuse_pickles()
    raise NoWeightsError(
        f"{files.name} has settings but no weights. Put {_SINGLE} beside them; only `tercet info` "
        "and estimates work without."
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}). {DOWNLOAD_AGAIN}"
        ) from None
