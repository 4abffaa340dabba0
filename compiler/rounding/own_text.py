"""Text that the model writes itself, many windows at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...model.architecture import Architecture
from ...model.layer import FloatLayer, MixBackward, no_gradient, rms_norm, softmax_in_place
from ...model.weights import Matrix, Model
from ...spec.config import ceil_div
from ...support.errors import InputError
from ...support.progress import progress_bar

_SEED = 0
# Windows are written in as few batches as keep their keys and values within this.
_CACHE_BYTES = 800 << 20
# Tokenizers list the common tokens first. A rare one would start a window of noise.
_FIRST_TOKENS = 8192
_CONVERTED = 1 << 17  # weights that become floats at once, and stay in the processor's cache


def write_windows(model: Model, count: int, length: int) -> list[list[int]]:
    """Each starts with a random token, and goes on with draws from the model's own distribution."""
    random, writer, windows = np.random.default_rng(_SEED), Writer(model), []
    size = count * Writer.window_bytes(model.architecture, length)
    batches = min(ceil_div(size, _CACHE_BYTES), count)
    with progress_bar("Writing calibration text", count * (length - 1), "tokens") as progress:
        for firsts in np.array_split(writer.first_tokens(count, random), batches):
            writer.start(len(firsts), length)
            columns = [firsts]
            for _ in range(length - 1):
                columns.append(draw(writer.step(columns[-1])[1], random))
                progress.update(len(firsts))
            windows += np.stack(columns, axis=1).tolist()
    return windows


def draw(logits: NDArray, random: np.random.Generator) -> NDArray:
    """An index for each row. The logits are lost."""
    totals = softmax_in_place(logits).cumsum(axis=1, dtype=np.float64)
    return (totals < random.random((len(logits), 1)) * totals[:, -1:]).sum(axis=1)


class Writer:
    """Runs the next token of each window through the model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._layers = [_Decoder(model, index) for index in range(len(model.layers))]
        self._head = _Bytes(model.head)

    @staticmethod
    def window_bytes(shape: Architecture, length: int) -> int:
        return 8 * length * shape.layers * shape.kv_heads * shape.head_size

    def first_tokens(self, count: int, random: np.random.Generator) -> NDArray:
        return random.integers(min(self._model.architecture.vocab, _FIRST_TOKENS), size=count)

    def start(self, windows: int, length: int, opening: Sequence[int] = ()) -> None:
        """All the windows share the `opening`, which runs only once."""
        for layer in self._layers:
            layer.start(windows, length)
        for token in opening:
            self.step(np.array([token]))

    @np.errstate(over="ignore", invalid="ignore")
    def step(self, tokens: NDArray) -> tuple[NDArray, NDArray]:
        """The residual stream after the last layer, and the logits."""
        model = self._model
        x = np.vstack([model.embedding.rows(token, token + 1) for token in tokens])
        for layer in self._layers:
            x = layer(x)[0]
        logits = self._head.times(rms_norm(x, model.final_norm, model.architecture.norm_eps)[0])
        if not np.isfinite(logits).all():
            raise InputError(
                f"{model.name} overflows float32 on its own text; repair the checkpoint"
            )
        return x, logits


class _Bytes:
    """A matrix at a byte a weight, so that the whole model fits in memory."""

    def __init__(self, matrix: Matrix) -> None:
        self._blocks = []
        for block in matrix.row_blocks(_CONVERTED):
            scales = np.maximum(np.abs(block).max(axis=1, keepdims=True), np.float32(1e-30)) / 127
            self._blocks.append((np.rint(block / scales).astype(np.int8), scales.T))

    def times(self, x: NDArray) -> NDArray:
        parts = [x @ block.astype(np.float32).T * scales for block, scales in self._blocks]
        return np.hstack(parts)


class _Decoder(FloatLayer):
    """A layer whose rows are the next token of each window, and which keeps their caches."""

    def __init__(self, model: Model, index: int) -> None:
        super().__init__(model, index)
        self._matrices = {role: _Bytes(x) for role, x in self._layer.projections.items()}
        self.start(0, 0)

    def start(self, windows: int, length: int) -> None:
        size = (2, self._shape.kv_heads, windows, length, self._shape.head_size)
        self._cache, self._cached = np.empty(size, np.float32), 0

    def _positions(self, tokens: int) -> NDArray:
        return np.full(tokens, self._cached)

    def _multiply(self, role: str, x: NDArray) -> NDArray:
        return self._matrices[role].times(x)

    def _mix(self, q: NDArray, k: NDArray, v: NDArray) -> tuple[NDArray, MixBackward]:
        self._cache[:, :, :, self._cached] = k[:, 0], v[:, 0]
        self._cached += 1
        first = max(self._cached - self._window, 0) if self._window else 0
        keys, values = self._cache[:, :, : q.shape[2], first : self._cached]
        scores = (q * q.shape[-1] ** -0.5).swapaxes(1, 2) @ keys.mT
        return (softmax_in_place(scores) @ values).swapaxes(1, 2), no_gradient
