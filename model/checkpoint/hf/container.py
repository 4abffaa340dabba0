"""The tensors of a safetensors checkpoint, in one file or in shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ....support.errors import InputError
from ....support.limits import MAX_HEADER_BYTES, MAX_HEADER_ENTRIES, MIB
from ....support.textfile import read_bytes
from ..fields import DOWNLOAD_AGAIN, Fields, past_limit, read_json
from ..source import Files

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class NoWeightsError(InputError):
    """A sound config.json has no weights beside it."""


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"{self.path}: tensor {self.name}"

    # The file is mapped afresh for each read, so its pages do not pile up in resident memory.
    def read(self) -> NDArray:
        with _mapped(self.path) as file:
            return file.get_tensor(self.name)

    def read_rows(self, start: int, stop: int) -> NDArray:
        with _mapped(self.path) as file:
            return file.get_slice(self.name)[start:stop]


def list_tensors(files: Files, config: Fields) -> dict[str, StoredTensor]:
    files.refuse_adapter()
    tensors: dict[str, StoredTensor] = {}
    for path in map(files.fetch, _shard_names(files, config)):
        header_size = int.from_bytes(read_bytes(path, 64)[:8], "little")
        if MAX_HEADER_BYTES < header_size < path.stat().st_size:
            raise past_limit(f"{path}: the header", f"{MAX_HEADER_BYTES // MIB} MiB")
        with _mapped(path) as file:
            if len(names := file.keys()) > MAX_HEADER_ENTRIES:
                raise past_limit(f"{path}: the number of tensors", f"{MAX_HEADER_ENTRIES:,}")
            for name in names:
                if name in tensors:
                    raise InputError(
                        f"{path}: tensor {name} is also in {tensors[name].path}. Keep one set of "
                        "weights in the folder."
                    )
                view = file.get_slice(name)
                tensors[name] = StoredTensor(path, name, view.get_dtype(), tuple(view.get_shape()))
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
    if shards:
        # Mistral ships a second copy in its own layout.
        return [name for name in shards if not name.startswith("consolidated")] or shards
    files.refuse_pickles()
    raise NoWeightsError(
        f"{files.name} has settings but no weights. Put {_SINGLE} beside them; only `tercet info` "
        "and estimates work without."
    )


@contextmanager
def _mapped(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, for safetensors; slow to load)

    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}). {DOWNLOAD_AGAIN}"
        ) from None
