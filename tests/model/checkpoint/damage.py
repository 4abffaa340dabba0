"""Editable copies of the fixtures, for tests that change or break a checkpoint."""

import json
import shutil
import struct
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import pytest
from families import FIXTURES
from safetensors.numpy import load_file, save_file

from tercet.model.checkpoint import check_weights, open_checkpoint
from tercet.support.errors import InputError

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    3,
    1e-320,
    1e300,
    10**400,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    {"": 1},
]


def slots(value):
    """Every (container, key) in a JSON value, but only the first few of a long one."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys if len(keys) < 50 else keys[:3]:
            yield value, key
            yield from slots(value[key])


def copy_of(family: str, parent: Path) -> Path:
    return Path(shutil.copytree(FIXTURES / family, parent / family))


def edit_json(path: Path, **changes) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder: Path, change: Callable[[dict], object]) -> None:
    path = folder / "model.safetensors"
    tensors = {name: tensor.copy() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


def gguf_string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def overwrite(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def after(path: Path, name: str) -> int:
    """The offset of what follows a key or a tensor's name in a GGUF header."""
    return path.read_bytes().index(gguf_string(name)) + len(gguf_string(name))


def assert_refused(source: Path | str, message: str) -> str:
    with pytest.raises(InputError, match=message) as refusal:
        check_weights(open_checkpoint(source))
    return str(refusal.value).replace(str(source), "")


def edit_gguf(path: Path, changes: dict) -> None:
    """Write the file again with the gguf package. A setting of None is left out."""
    reader = gguf.GGUFReader(shutil.copy(path, path.with_name(".original")))
    stored = {key: x.contents() for key, x in reader.fields.items() if not key.startswith("GGUF.")}
    writer = gguf.GGUFWriter(path, stored.pop("general.architecture"))
    for key, value in (stored | changes).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def q2_0_blocks(weights, size):
    """A float16 scale, and then four codes a byte with the first in the lowest bits."""
    blocks = weights.reshape(-1, size)
    scales = np.abs(blocks).max(axis=1, keepdims=True).astype("<f2").view(np.uint8)
    codes = (np.sign(blocks) + 1).reshape(len(blocks), -1, 4) @ [1, 4, 16, 64]
    return np.hstack([scales, codes.astype(np.uint8)]).ravel().view(np.int8)
