"""Hugging Face checkpoints: their tensor names, and the ways they store ternary weights."""

import numpy as np

from ....spec.numbers import Floats
from ....support.errors import InputError
from ...weights import Matrix, Model
from .. import matrices
from ..assemble import assemble, with_multi_token
from ..families import FAMILIES, Family
from ..fields import DOWNLOAD_AGAIN
from ..folding import fold
from ..inventory import Inventory
from ..matrices import Shape, Trits
from ..source import Files
from .config import load_config, read_config
from .container import StoredTensor, list_tensors
from .names import MULTI_TOKEN_NAMES, by_usual_name, multi_token_tensors, names_for
from .storage import Storage
from .text import read_text_format

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")


def open_safetensors(files: Files, config_name: str) -> Model:
    # The small files come first, so that a refusal never waits for a download of weights.
    config = load_config(files, config_name)
    architecture, storage, folds = read_config(config)
    notices: list[str] = []
    text = read_text_format(files, config, architecture.vocab, notices)
    family = FAMILIES[architecture.family]
    tensors = by_usual_name(stored := list_tensors(files, config), family, architecture.tied_head)
    weights = _Weights(Inventory(files.name, tensors), family, storage)
    model = assemble(files.name, architecture, weights, text, notices)
    further = _Weights(Inventory(files.name, multi_token_tensors(stored)), family, storage)
    return fold(with_multi_token(model, further, MULTI_TOKEN_NAMES), folds)


class _Weights:
    tiled = False

    def __init__(self, tensors: Inventory[StoredTensor], family: Family, storage: Storage):
        self.names = names_for(family)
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
        tensor = self._floats(f"{name}.weight", shape)
        matrix = matrices.float_matrix(shape, tensor.read_rows, tensor.label)
        return matrices.with_trits_if_ternary(matrix)

    def projection(self, name: str, shape: Shape) -> Matrix:
        if self._storage in (Storage.PACKED_TIMES_SCALE, Storage.PACKED_OVER_SCALE):
            return self._packed(name, shape)
        matrix = self.table(name, shape)
        # Ternarising what is ternary already would shrink it by its share of nonzero weights.
        if self._storage is Storage.FLOATS or matrix.ternary:
            return matrix
        return matrices.ternarised(matrix, in_bfloat16=self._storage is Storage.LATENT_BFLOAT16)

    def refuse_unused(self) -> None:
        self._tensors.refuse_unused()

    def _floats(self, name: str, *shapes: tuple[int, ...]) -> StoredTensor:
        tensor = self._tensors.peek(name)
        if tensor.dtype not in _FLOAT_TYPES:
            raise InputError(
                f"{tensor.label} has type {tensor.dtype}, but config.json calls for floats. "
                "Packed ternary weights need its quantization_config; for other types, use the "
                "model's unquantised checkpoint."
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
            return matrices.scaled(self.table(name, shape), scale, stored.label)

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
