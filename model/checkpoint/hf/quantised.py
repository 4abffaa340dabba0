"""GPTQ, AWQ, FP8 and compressed-tensors weights, read as the floats that they stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ....spec.config import ceil_div
from ....spec.numbers import Floats
from ....support.errors import InputError
from ..fields import DOWNLOAD_AGAIN, Fields
from .container import StoredTensor, Tensor

METHODS = ("gptq", "awq", "fp8", "fbgemm_fp8", "compressed-tensors")
_COMPRESSED_FORMATS = (
    *(f"{x}-quantized" for x in ("pack", "int", "float", "naive", "nvfp4-pack")),
    *("dense", "mixed-precision"),
)
# They say how activations and the KV cache would be rounded, which Tercet does in its own way.
_OF_ACTIVATIONS = {
    f"{what}_{part}"
    for what in ("input", "input_global", "activation", "output", "q", "k", "v", "kv")
    for part in ("scale", "zero_point")
}
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # where each of eight neighbours lies in their word
_FP4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel().astype(np.float32)
Rows = Callable[[int, int], NDArray]


@dataclass(frozen=True)
class _Dequantised:
    name: str
    label: str
    shape: tuple[int, ...]
    rows: Rows
    dtype: str = "F32"

    def read(self) -> NDArray:
        return self.read_rows(0, self.shape[0])

    def read_rows(self, start: int, stop: int) -> NDArray:
        return self.rows(start, min(stop, self.shape[0]))


def check_layout(settings: Fields) -> None:
    """Of a quantization_config whose method is among METHODS."""
    remedy = "Use the model in GPTQ's or AWQ's usual layout, or unquantised."
    layouts = {
        "gptq": (("checkpoint_format", "format"), ("gptq", "gptq_v2")),
        "awq": (("version", "format"), ("gemm",)),
        "compressed-tensors": (("format",), _COMPRESSED_FORMATS),
    }
    keys, known = layouts.get(_method(settings), ((), ()))
    for key in (x for x in keys if x in settings and settings.get(x, str).lower() not in known):
        raise settings.unsupported(key, remedy)
    settings.require_neutral("is_marlin_format", False)
    settings.require_neutral("transform_config", {})
    settings.section("sparsity_config").require_neutral("format", "dense")


def dequantised(
    tensors: Mapping[str, StoredTensor], settings: Fields, qkv_bias: bool
) -> dict[str, Tensor]:
    """Each quantised module's tensors become one, its "weight"."""
    if (method := _method(settings)) not in METHODS:
        return {**tensors}
    modules: dict[str, dict[str, StoredTensor]] = {}
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        if part not in _OF_ACTIVATIONS:
            modules.setdefault(module, {})[part] = tensor
    found: dict[str, Tensor] = {}
    for name, parts in modules.items():
        module = _Module(name, parts, settings)
        if "qweight" in parts:
            found[f"{name}.weight"] = module.awq() if method == "awq" else module.gptq()
            # Older tools give every module a bias.
            biased = qkv_bias and name.endswith(("q_proj", "k_proj", "v_proj"))
            if "bias" in parts and not biased and not parts["bias"].read().any():
                del parts["bias"]
        elif "weight_packed" in parts:
            found[f"{name}.weight"] = module.packed()
        elif "weight" in parts and parts["weight"].dtype.startswith(("F8", "I8")):
            found[f"{name}.weight"] = module.bytewise()
        found |= {f"{name}.{part}".lstrip("."): x for part, x in parts.items()}
    return found


def _method(settings: Fields) -> str:
    return settings.get("quant_method", str, "").lower()


class _Module:
    """Takes out of `parts` those that it uses."""

    def __init__(self, name: str, parts: dict[str, StoredTensor], settings: Fields) -> None:
        self._name, self._parts, self._settings = name, parts, settings
        self._origin = next(iter(parts.values())).path
        groups = settings.section("config_groups")
        self._schemes = [groups.section(x).section("weights") for x in groups.values] or [settings]

    def gptq(self) -> Tensor:
        """Whole numbers are packed along the inputs, and their zeros along the outputs."""
        codes = self._take("qweight", "I32")
        zeros = self._take("qzeros", "I32")
        scales = self._take("scales")
        groups, height = scales.shape
        bits = 32 * zeros.shape[1] // max(height, 1)
        self._require(
            bits in (2, 3, 4, 8) and codes.shape[1] == height and zeros.shape[0] == groups
        )
        self._require(bits * height == 32 * zeros.shape[1])
        width = 32 * codes.shape[0] // bits
        group_of = self._groups("g_idx", groups, width)
        # The first format stores each zero less one.
        late = "gptq_v2" in map(self._settings.values.get, ("checkpoint_format", "format"))

        def rows(start: int, stop: int) -> Floats:
            zero = (_unpacked(zeros.read(), bits)[:, start:stop] + (not late)) % 2**bits
            whole = _unpacked(codes.columns(start, stop).T, bits)[:, :width] - zero.T[:, group_of]
            return _times(whole, scales.columns(start, stop).T[:, group_of])

        return self._weight((height, width), rows)

    def awq(self) -> Tensor:
        """Both are packed along the outputs."""
        codes = self._take("qweight", "I32")
        zeros = self._take("qzeros", "I32")
        scales = self._take("scales")
        (groups, height), (width, words) = scales.shape, codes.shape
        self._require(height == 8 * words and zeros.shape == (groups, words))
        group_of = self._groups("g_idx", groups, width)

        def outputs(tensor: StoredTensor, start: int, stop: int) -> NDArray:
            nibbles = _unpacked(tensor.columns(start // 8, ceil_div(stop, 8)), 4)
            ordered = nibbles.reshape(len(nibbles), -1, 8)[..., _AWQ_ORDER]
            return ordered.reshape(len(nibbles), -1)[:, start % 8 :][:, : stop - start]

        def rows(start: int, stop: int) -> Floats:
            whole = outputs(codes, start, stop) - outputs(zeros, start, stop)[group_of]
            return _times(whole, scales.columns(start, stop)[group_of]).T

        return self._weight((height, width), rows)

    def packed(self) -> Tensor:
        """compressed-tensors' whole numbers, less half their range, or its floats of four bits."""
        codes = self._take("weight_packed", "I32", "U8")
        if codes.dtype == "U8":
            overall = self._take("weight_global_scale", rank=None).read().astype(np.float32)
            self._require(overall.size == 1 and overall.item() > 0)
            values = _FP4 / overall.item()
            shape = codes.shape[0], 2 * codes.shape[1]
            return self._scaled(shape, lambda a, b: values[_unpacked(codes.read_rows(a, b), 4)])
        shape = self._take("weight_shape", "I64", "I32", rank=1).read().tolist()
        self._require(len(shape) == 2 and shape[0] == codes.shape[0])
        height, width = shape
        listed = (x.count("num_bits", 4, 8) for x in self._schemes)
        fitting = {x for x in listed if ceil_div(width * x, 32) == codes.shape[1]}
        self._require(len(fitting) == 1)
        bits = fitting.pop()

        def signed(words: NDArray) -> NDArray:
            return _unpacked(words, bits) - 2 ** (bits - 1)

        def zeros(stored: NDArray) -> NDArray:
            return signed(stored.T).T[:height] if stored.dtype == np.int32 else stored

        return self._scaled(
            (height, width), lambda a, b: signed(codes.read_rows(a, b))[:, :width], zeros
        )

    def bytewise(self) -> Tensor:
        """Floats of eight bits, or whole numbers."""
        codes = self._take("weight", "I8", "F8_E4M3", "F8_E5M2")
        return self._scaled(codes.shape, codes.read_rows)

    def _scaled(self, shape: tuple[int, ...], codes: Rows, zeros: Callable = np.asarray) -> Tensor:
        """With a scale for the matrix, for each row, for each group in a row, or for each block."""
        name = "weight_scale_inv" if "weight_scale_inv" in self._parts else "weight_scale"
        scales, zero = self._take(name, rank=None), self._parts.pop("weight_zero_point", None)
        self._require(len(scales.shape) <= 2)
        grid = (*scales.shape, 1, 1)[:2]
        row_of = self._spread(grid[0], shape[0])
        group_of = self._groups("weight_g_idx", grid[1], shape[1])
        self._require(zero is None or zeros(zero.read()).size == grid[0] * grid[1])

        def spread(table: NDArray, start: int, stop: int) -> NDArray:
            return table.reshape(grid)[row_of[start:stop]][:, group_of].astype(np.float32)

        def rows(start: int, stop: int) -> Floats:
            values = codes(start, stop).astype(np.float32)
            own = partial(spread, start=start, stop=stop)
            return _times(values - own(zeros(zero.read())) if zero else values, own(scales.read()))

        return self._weight(shape, rows)

    def _groups(self, part: str, count: int, width: int) -> NDArray:
        """For each input."""
        listed = self._take(part, "I32", "I64", rank=1).read() if part in self._parts else None
        if listed is None or (listed == -1).all():
            return self._spread(count, width)
        self._require(len(listed) == width and 0 <= listed.min() and listed.max() < count)
        return listed

    def _spread(self, count: int, length: int) -> NDArray:
        """The last of a matrix's groups or blocks may be cut short."""
        sizes: list = []
        for scheme in self._schemes:
            for key in ("group_size", "block_structure", "weight_block_size"):
                sizes += value if isinstance(value := scheme.values.get(key), list) else [value]
        sizes += [length // count] * (0 < count <= length and length % count == 0) if count else []
        fitting = [x for x in sizes if type(x) is int and x > 0 and ceil_div(length, x) == count]
        self._require(bool(fitting))
        return np.arange(length) // min(fitting[0], length)

    def _take(self, part: str, *types: str, rank: int | None = 2) -> StoredTensor:
        if part not in self._parts:
            raise InputError(
                f"{self._origin}: tensor {self._name}.{part} is missing. {DOWNLOAD_AGAIN}"
            )
        tensor = self._parts.pop(part)
        typed = tensor.dtype in types if types else tensor.dtype.startswith(("F", "BF"))
        self._require(typed and rank in (None, len(tensor.shape)) and 0 not in tensor.shape)
        return tensor

    def _require(self, condition: bool) -> None:
        if not condition:
            raise InputError(
                f"{self._origin}: the tensors of {self._name} do not fit the layout of "
                f"{_method(self._settings)}. Use the settings that were saved with these weights."
            )

    def _weight(self, shape: tuple[int, ...], rows: Rows) -> Tensor:
        name = f"{self._name}.weight"
        return _Dequantised(name, f"{self._origin}: tensor {name}", shape, rows)


def _unpacked(words: NDArray, bits: int) -> NDArray[np.int16]:
    """Each row is a stream of bits, the lowest first."""
    stream = np.ascontiguousarray(words).view(np.uint8)
    if 8 % bits == 0:
        parts = stream[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    else:
        every = np.unpackbits(
            stream, axis=1, count=8 * stream.shape[1] // bits * bits, bitorder="little"
        )
        parts = np.packbits(every.reshape(len(stream), -1, bits), axis=2, bitorder="little")
    return parts.reshape(len(stream), -1).astype(np.int16)


def _times(values: NDArray, scales: NDArray) -> Floats:
    return np.multiply(values, scales.astype(np.float32), dtype=np.float32, order="C")
