"""Hugging Face checkpoints: their tensor names, and the ways they store ternary weights."""

from dataclasses import replace

import numpy as np

from ....spec.numbers import Floats
from ....support.errors import InputError
from ...weights import Matrix, Model
from .. import matrices
from ..assemble import assemble, with_multi_token
from ..families import FAMILIES, Family
from ..fields import DOWNLOAD_AGAIN
from ..files import Files
from ..folding import fold
from ..inventory import Inventory
from ..matrices import Shape, Trits
from .adapter import Adapter
from .config import load_config, read_config
from .container import Tensor, list_tensors
from .names import MULTI_TOKEN_NAMES, by_expert, by_usual_name, multi_token_tensors, names_for
from .quantised import dequantised
from .storage import Storage
from .text import read_text_format

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")


def open_safetensors(files: Files, config_name: str, adapter_files: Files | None = None) -> Model:
    # The small files come first, so that a refusal never waits for a download of weights.
    config, adapter = load_config(files, config_name), adapter_files and Adapter(adapter_files)
    architecture, storage, folds = read_config(config)
    notices: list[str] = []
    text = read_text_format(_text_files(files, adapter_files), config, architecture.vocab, notices)
    family, quantization = FAMILIES[architecture.family], config.section("quantization_config")
    stored = dequantised(list_tensors(files, config), quantization, architecture.qkv_bias)
    tensors = by_expert(by_usual_name(stored), names := names_for(family))
    ends = [names[role] for role in ("embedding", "head")]
    embedding, head = (f"{name}.weight" for name in ends)
    if architecture.tied_head:
        # Of two tensors that share memory, safetensors keeps the first by name.
        if embedding not in tensors and head in tensors:
            tensors[embedding] = tensors.pop(head)
        if adapter and any(map(adapter.touches, ends)) and embedding in tensors:
            tensors.setdefault(head, tensors[embedding])
            architecture = replace(architecture, tied_head=False)
    tensors |= adapter.whole if adapter else {}
    weights = _Weights(Inventory(files.name, tensors), family, storage, adapter)
    model = assemble(files.name, architecture, weights, text, notices)
    further = _Weights(Inventory(files.name, multi_token_tensors(stored)), family, storage)
    return fold(with_multi_token(model, further, MULTI_TOKEN_NAMES), folds)


def _text_files(base: Files, adapter: Files | None) -> Files:
    """An adapter that was saved with a tokenizer may have been trained with another template."""
    if not adapter or "tokenizer.json" not in adapter.names:
        return base
    kept = {"generation_config.json"}.intersection(base.names).difference(adapter.names)
    return Files(
        adapter.name, [*adapter.names, *kept], lambda x: (base if x in kept else adapter).fetch(x)
    )


class _Weights:
    tiled = False

    def __init__(
        self,
        tensors: Inventory[Tensor],
        family: Family,
        storage: Storage,
        adapter: Adapter | None = None,
    ):
        self.names, self._adapter = names_for(family), adapter
        self._gain_offset = np.float32(family.gain_offset)
        self._storage = storage
        self._tensors = tensors

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self._tensors

    def vector(self, name: str, size: int, suffix: str = "weight") -> Floats:
        values = self.array(f"{name}.{suffix}", (size,))
        return values + self._gain_offset if self._gain_offset and suffix == "weight" else values

    def array(self, name: str, *shapes: tuple[int, ...]) -> Floats:
        tensor = self._floats(name, *shapes)
        return matrices.finite(tensor.read(), tensor.label).ravel()

    def rates(self, name: str, size: int) -> Floats:
        return np.exp(self.array(name, (size,)).clip(max=80))

    def table(self, name: str, shape: Shape) -> Matrix:
        return self._adapted(name, self._table(name, shape))

    def projection(self, name: str, shape: Shape) -> Matrix:
        return self._adapted(name, self._projection(name, shape))

    def _adapted(self, name: str, matrix: Matrix) -> Matrix:
        return self._adapter.merged(name, matrix) if self._adapter else matrix

    def _table(self, name: str, shape: Shape) -> Matrix:
        tensor = self._floats(f"{name}.weight", shape)
        matrix = matrices.float_matrix(shape, tensor.read_rows, tensor.label)
        return matrices.with_trits_if_ternary(matrix)

    def _projection(self, name: str, shape: Shape) -> Matrix:
        if self._storage in (Storage.PACKED_TIMES_SCALE, Storage.PACKED_OVER_SCALE):
            return self._packed(name, shape)
        matrix = self._table(name, shape)
        # Ternarising what is ternary already would shrink it by its share of nonzero weights.
        if self._storage is Storage.FLOATS or matrix.ternary:
            return matrix
        return matrices.ternarised(matrix, in_bfloat16=self._storage is Storage.LATENT_BFLOAT16)

    def refuse_unused(self) -> None:
        self._tensors.refuse_unused()
        if self._adapter:
            self._adapter.refuse_unused()

    def _floats(self, name: str, *shapes: tuple[int, ...]) -> Tensor:
        tensor = self._tensors.peek(name)
        if tensor.dtype not in _FLOAT_TYPES:
            raise InputError(
                f"{tensor.label} has type {tensor.dtype}, but config.json calls for floats. "
                "Quantised weights need its quantization_config."
            )
        return self._tensors.take(name, *shapes)

    def _scale(self, name: str) -> np.float32:
        tensor = self._floats(f"{name}.weight_scale", (1,), (), (1, 1))
        scale = matrices.finite(tensor.read(), tensor.label).item()
        if not 1e-30 < scale < 1e30:
            raise InputError(f"{tensor.label} is {scale}, which is no scale. {DOWNLOAD_AGAIN}")
        return np.float32(1 / scale if self._storage is Storage.PACKED_OVER_SCALE else scale)

    def _packed(self, name: str, shape: Shape) -> Matrix:
        stored = self._tensors.peek(f"{name}.weight")
        scale = self._scale(name)
        if stored.dtype != "U8":
            # transformers unpacks the trits when it loads a model, and saves them as floats.
            return matrices.scaled(self._table(name, shape), scale, stored.label)

        quarter = -(-shape[0] // 4)
        self._tensors.take(f"{name}.weight", (quarter, shape[1]))

        def read(start: int, stop: int) -> Trits:
            # Bits 2k and 2k + 1 of the bytes hold the k-th quarter of the rows.
            parts = []
            for k in range(start // quarter, (stop - 1) // quarter + 1):
                first, end = max(start - k * quarter, 0), min(stop - k * quarter, quarter)
                parts.append(stored.read_rows(first, end) >> 2 * k & 3)
            return matrices.trits_from_codes(np.concatenate(parts), stored.label)

        return matrices.trit_matrix(shape, read, lambda: scale)
