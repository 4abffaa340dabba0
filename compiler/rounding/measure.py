"""What a text shows about each matrix: where its inputs lie, and how much its outputs matter.

The model runs a layer at a time, and whatever grows with its depth waits in a folder.
"""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...model.layer import KEYS, FloatLayer, rms_norm, softmax_in_place
from ...model.weights import Model
from ...spec.numbers import Floats
from ...support.errors import InputError
from ...support.progress import progress_bar
from ..image import Key
from .planes import rotate

# The role whose Hessian serves a matrix with the same input.
_SAME_INPUT = {"k": "q", "v": "q", "up": "gate", "basis": "head"}
# A window's first token can have a million times the energy of the others, and would drown them.
_MAX_TOKEN_ENERGY = 64  # times the median
# A backward pass takes twice as long as a forward one.
_GRADIENT_WINDOWS = 16
# The curvature across a matrix's rows needs several tokens a row.
_TOKENS_A_ROW = 4


class Measurements:
    def __init__(self, model: Model, wanted: Collection[Key], folder: Path) -> None:
        self._model, self._folder = model, folder
        self._wanted = wanted
        self._inputs = {_input_of(key) for key in wanted}
        self.key_centres: list[Floats] = []  # by layer
        self._lowest_layer = min((x for x, _ in wanted if x is not None), default=len(model.layers))

    @np.errstate(over="ignore", invalid="ignore")
    def run_forward(self, windows: Sequence[Sequence[int]]) -> None:
        model, shape = self._model, self._model.architecture
        streams = [np.vstack([model.embedding.rows(x, x + 1) for x in part]) for part in windows]
        sums = _InputSums(self._inputs)
        with progress_bar("Measuring inputs", shape.layers, "layers") as progress:
            for index in range(shape.layers):
                self._save_streams(index, streams)
                run = FloatLayer(model, index, partial(sums.add, index))
                for window, x in enumerate(streams):
                    streams[window] = self._finite(run(x)[0])
                self._save_hessians(sums)
                self.key_centres.append(self._finite(sums.take_key_centre()))
                progress.update()
        self._save_streams(shape.layers, streams)
        for x in streams:
            sums.add(None, "head", rms_norm(x, model.final_norm, shape.norm_eps)[0])
        self._save_hessians(sums)

    def hessian(self, key: Key) -> Floats:
        """The mean of x xᵀ over the inputs x that the matrix's rotated weights meet.

        After the backward pass, half of it counts each token by how much its output matters.
        """
        plain, weighted = (
            np.load(self._path(*_input_of(key))),
            self._path(key[0], f"{key[1]}-inputs"),
        )
        return (plain + np.load(weighted)) / 2 if weighted.exists() else plain

    def curvature(self, key: Key) -> Floats:
        """Noise of covariance S in the matrix's outputs adds half the trace of S times this to the
        KL. It is only the diagonal where the text was too short for more.
        """
        return np.load(self._path(key[0], f"{key[1]}-outputs"))

    @np.errstate(over="ignore", invalid="ignore")
    def run_backward(self) -> None:
        model, shape = self._model, self._model.architecture
        final = np.load(self._path(shape.layers, "stream"))
        tokens = final.shape[0] * final.shape[1]
        sums = _OutputSums(self._wanted, tokens)

        def save() -> None:
            for (layer, role), (inputs, outputs) in sums.take().items():
                np.save(self._path(layer, f"{role}-outputs"), self._finite(outputs))
                if inputs is not None:
                    np.save(self._path(layer, f"{role}-inputs"), self._finite(inputs))

        random = np.random.default_rng(0)
        gradients = []
        for x in final:
            x, norm_back = rms_norm(x, model.final_norm, shape.norm_eps)
            probe = _probe(np.hstack([x @ block.T for block in model.head.row_blocks()]), random)
            sums.add(None, "head", x, probe)
            gradient, row = np.zeros_like(x), 0
            for block in model.head.row_blocks():
                gradient += probe[:, row : row + len(block)] @ block
                row += len(block)
            gradients.append(norm_back(gradient))
        save()

        layers = range(self._lowest_layer, shape.layers)
        with progress_bar("Measuring sensitivity", len(layers), "layers") as progress:
            for index in reversed(layers):
                run = FloatLayer(model, index, see_gradients=partial(sums.add, index))
                streams = np.load(self._path(index, "stream"))
                gradients = [run(x)[1](dy) for x, dy in zip(streams, gradients, strict=True)]
                save()
                progress.update()

    def _save_streams(self, layer: int, streams: Sequence[NDArray]) -> None:
        if layer >= self._lowest_layer:
            step = max(len(streams) // _GRADIENT_WINDOWS, 1)
            np.save(self._path(layer, "stream"), streams[::step][:_GRADIENT_WINDOWS])

    def _save_hessians(self, sums: "_InputSums") -> None:
        for key, hessian in sums.take().items():
            np.save(self._path(*key), self._finite(hessian))

    def _finite(self, values: NDArray) -> NDArray:
        if not np.isfinite(values).all():
            raise InputError(
                f"{self._model.name} overflows float32 on the calibration text; repair the "
                "checkpoint, or leave out --calibrate"
            )
        return values

    def _path(self, layer: int | None, name: str) -> Path:
        return self._folder / f"{layer}-{name}.npy"


class _InputSums:
    def __init__(self, wanted: Collection[Key]) -> None:
        self._wanted = wanted
        self._sums: dict[Key, tuple[NDArray, int]] = {}
        self._key_means: list[NDArray] = []

    def add(self, layer: int | None, role: str, inputs: NDArray) -> None:
        if role == KEYS:
            self._key_means.append(inputs.mean(axis=0))
        if (layer, role) not in self._wanted:
            return
        x = _as_met(inputs)
        total, tokens = self._sums.get((layer, role), (0, 0))
        self._sums[layer, role] = total + x.T @ x, tokens + len(x)

    def take(self) -> dict[Key, NDArray]:
        sums, self._sums = self._sums, {}
        return {key: total / tokens for key, (total, tokens) in sums.items()}

    def take_key_centre(self) -> Floats:
        means, self._key_means = self._key_means, []
        return np.mean(means, axis=0)


class _OutputSums:
    """An error E costs a token (g . E x)². The size of g counts with x, and its direction apart.

    So a token that matters far more than the rest, such as an attention sink, is fitted as an
    input, and does not drown the other gradients.
    """

    def __init__(self, wanted: Collection[Key], tokens: int) -> None:
        self._wanted, self._tokens = wanted, tokens
        self._sums: dict[Key, list[Any]] = {}

    def add(self, layer: int | None, role: str, inputs: NDArray, gradients: NDArray) -> None:
        if (layer, role) not in self._wanted:
            return
        energy = _energy(gradients)
        if layer is None or _TOKENS_A_ROW * gradients.shape[1] > self._tokens:
            parts = [0, np.einsum("tr,tr->r", gradients, gradients, dtype=np.float64)]
        else:
            x = _as_met(inputs) * np.sqrt(energy)[:, None].astype(np.float32)
            g = gradients * (energy**-0.25)[:, None].astype(np.float32)
            parts = [x.T @ x, g.T @ g]
        before = self._sums.get((layer, role), [0, 0, 0])
        self._sums[layer, role] = [
            a + b for a, b in zip(before, [*parts, energy.sum()], strict=True)
        ]

    def take(self) -> dict[Key, tuple[NDArray | None, NDArray]]:
        sums, self._sums = self._sums, {}
        return {
            key: (None, outputs / self._tokens)
            if outputs.ndim == 1
            else (
                inputs / float(energy),
                outputs * float(energy / self._tokens / (outputs.trace(dtype=np.float64) + 1e-60)),
            )
            for key, (inputs, outputs, energy) in sums.items()
        }


def _energy(rows: NDArray) -> NDArray:
    return np.einsum("tc,tc->t", rows, rows, dtype=np.float64) + 1e-30


def _as_met(inputs: NDArray) -> NDArray:
    """Rotated, and with each token's energy limited."""
    energy = _energy(inputs)
    limiter = np.sqrt(np.minimum(_MAX_TOKEN_ENERGY * np.median(energy) / energy, 1))
    return rotate(inputs * limiter[:, None].astype(np.float32), inverse=False)


def _input_of(key: Key) -> Key:
    return key[0], _SAME_INPUT.get(key[1], key[1])


def _probe(logits: NDArray, random: np.random.Generator) -> NDArray:
    """A random gradient whose covariance, diag(p) - p pᵀ, is the KL's curvature in the logits."""
    for row in logits:
        p = softmax_in_place(row)
        noise = np.sqrt(p) * (2 * random.integers(2, size=len(p), dtype=np.int8) - 1)
        row[:] = noise - p * noise.sum()
    return logits
