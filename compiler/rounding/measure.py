"""What a text shows about each matrix: where its inputs lie, and how much its outputs matter.

The model runs a layer at a time, and whatever grows with its depth waits in a folder.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...model.accelerator import gram, jax, jnp
from ...model.architecture import is_expert, plain_role
from ...model.layer import Array, Arrays, FloatLayer, LayerKind, arrays_of, rms_norm, softmax
from ...model.weights import Model
from ...spec.numbers import Floats
from ...support.errors import InputError
from ...support.progress import progress_bar
from ..image import HEAD, Key
from .planes import rotate

# The role whose Hessian serves a matrix with the same input.
_SAME_INPUT = {
    "k": "q",
    "v": "q",
    "mix_gate": "mix",
    "step": "mix",
    "strength": "mix",
    "up": "gate",
    "basis": "head",
}
# A window's first token can have a million times the energy of the others, and would drown them.
_MAX_TOKEN_ENERGY = 64  # times the median
# A backward pass takes twice as long as a forward one.
_GRADIENT_WINDOWS = 16
# The curvature across a matrix's rows needs several tokens a row.
_TOKENS_A_ROW = 4
_PROBED_TOKENS = 128


def _input_of(role: str) -> str:
    routed = is_expert(role) and plain_role(role) != "down"
    return "router" if routed else _SAME_INPUT.get(role, role)


class Measurements:
    def __init__(self, model: Model, wanted: Collection[Key], folder: Path) -> None:
        self._model, self._folder, self._wanted = model, folder, wanted
        self.key_centres: list[Floats] = []  # by layer
        self._lowest_layer = min((x for x, _ in wanted if x is not None), default=len(model.layers))

    @np.errstate(over="ignore", invalid="ignore")
    def run_forward(self, windows: Sequence[Sequence[int]]) -> None:
        model, shape = self._model, self._model.architecture
        streams, tokens = [*model.embedding.take(windows)], sum(map(len, windows))
        with progress_bar("Measuring inputs", shape.layers, "layers") as progress:
            for index, layer in enumerate(model.layers):
                self._save_streams(index, streams)
                roles = tuple(sorted({*map(_input_of, self._roles(index))}))
                weights, sums = jax.device_put(arrays_of(layer)), defaultdict[str, Any](int)
                for window, x in enumerate(streams):
                    run = _forward(LayerKind.of(shape, index), roles, weights, x)
                    streams[window], inputs, centre = run
                    sums["centre"] += centre
                    for role in roles:
                        sums[role] += gram(inputs[role])
                self.key_centres.append(self._finite(sums.pop("centre") / len(streams)))
                for role, total in sums.items():
                    self._save(index, role, total / tokens)
                progress.update()
        self._save_streams(shape.layers, streams)
        normed = (rms_norm(self._finite(x), model.final_norm, shape.norm_eps) for x in streams)
        self._save(*HEAD, sum(gram(_as_met(x)) for x in normed) / tokens)

    def hessian(self, key: Key) -> Floats:
        """The mean of x xᵀ over the inputs x that the matrix's rotated weights meet.

        After the backward pass, half of it counts each token by how much its output matters.
        """
        layer, role = key
        plain = np.load(self._path(layer, _input_of(role)))
        weighted = self._path(layer, f"{role}-inputs")
        return (plain + np.load(weighted)) / 2 if weighted.exists() else plain

    def curvature(self, key: Key) -> Floats:
        """Noise of covariance S in the matrix's outputs adds half the trace of S times this to the
        KL. It is only the diagonal where the text was too short for more.
        """
        return np.load(self._path(key[0], f"{key[1]}-outputs"))

    @np.errstate(over="ignore", invalid="ignore")
    def run_backward(self) -> None:
        model, shape = self._model, self._model.architecture
        gradients = self._run_head_backward(np.load(self._path(shape.layers, "stream")))
        tokens, layers = sum(map(len, gradients)), range(self._lowest_layer, shape.layers)
        with progress_bar("Measuring sensitivity", len(layers), "layers") as progress:
            for index in reversed(layers):
                kind, roles = LayerKind.of(shape, index), self._roles(index)
                weights = jax.device_put(arrays_of(model.layers[index]))
                sums = {role: _OutputSums(tokens, not is_expert(role)) for role in roles}
                for window, x in enumerate(np.load(self._path(index, "stream"))):
                    gradients[window], seen = _backward(kind, roles, weights, x, gradients[window])
                    for role in roles:
                        sums[role].add(*seen[role])
                for role, total in sums.items():
                    for name, values in total.means().items():
                        self._save(index, f"{role}-{name}", values)
                progress.update()

    def _run_head_backward(self, streams: Floats) -> list[Array]:
        model, flat = self._model, streams.reshape(-1, streams.shape[-1])
        head, parts, squares = jax.device_put(model.head.rows(0, model.head.shape[0])), [], 0
        for start in range(0, len(flat), _PROBED_TOKENS):
            x, epsilon = flat[start : start + _PROBED_TOKENS], model.architecture.norm_eps
            gradient, own = _probe(head, model.final_norm, epsilon, x, jax.random.key(start))
            parts, squares = [*parts, gradient], squares + own
        self._save(None, "head-outputs", squares / len(flat))
        return [*np.concatenate(parts).reshape(streams.shape)]

    def _roles(self, index: int) -> tuple[str, ...]:
        return tuple(role for layer, role in self._wanted if layer == index)

    def _save_streams(self, layer: int, streams: Sequence[Array]) -> None:
        if layer >= self._lowest_layer:
            count = min(len(streams), _GRADIENT_WINDOWS)
            self._save(layer, "stream", [streams[n * len(streams) // count] for n in range(count)])

    def _save(self, layer: int | None, name: str, values: Array) -> None:
        np.save(self._path(layer, name), self._finite(values))

    def _finite(self, values: Array) -> Floats:
        if not np.isfinite(values := np.asarray(values)).all():
            raise InputError(
                f"{self._model.name} overflows float32 on the calibration text; repair the "
                "checkpoint, or leave out --calibrate"
            )
        return values

    def _path(self, layer: int | None, name: str) -> Path:
        return self._folder / f"{layer}-{name}.npy"


class _Watched(FloatLayer):
    """It notes each matrix's input, and adds `nudges` to the outputs, for their gradients."""

    def __init__(self, kind: LayerKind, weights: Arrays, nudges: Arrays) -> None:
        super().__init__(kind, weights)
        self._nudges, self.seen = nudges, dict[str, Array]()

    def multiply(self, role: str, x: Array) -> Array:
        self.seen[role] = x
        return super().multiply(role, x) + self._nudges.get(role, 0)

    def history(self, name: str, x: Array) -> Array:
        self.seen[name] = x
        return x


@partial(jax.jit, static_argnums=(0, 1))
def _forward(kind: LayerKind, roles: Sequence[str], weights: Arrays, x: Array) -> tuple:
    """The layer's output, these matrices' inputs, and the keys' mean."""
    layer = _Watched(kind, weights, {})
    y, seen = layer(x), layer.seen
    centre = seen.get("keys", jnp.zeros((1, 0))).mean(axis=0).ravel()
    return y, {role: _as_met(seen[role]) for role in roles}, centre


@partial(jax.jit, static_argnums=(0, 1))
def _backward(kind: LayerKind, roles: Sequence[str], weights: Arrays, x: Array, dy: Array) -> tuple:
    """The gradient of the layer's input, and what `_OutputSums` adds for these matrices.

    An error E costs a token (g . E x)². The size of g counts with x, and its direction apart. So
    a token that matters far more than the rest, such as an attention sink, is fitted as an input,
    and does not drown the other gradients.
    """

    def run(x: Array, nudges: Arrays) -> tuple[Array, Arrays]:
        layer = _Watched(kind, weights, nudges)
        return layer(x), layer.seen

    nudges = {role: jnp.zeros((len(x), len(weights[role]))) for role in roles}
    _, back, inputs = jax.vjp(run, x, nudges, has_aux=True)
    (dx, gradients), seen = back(dy), {}
    for role, g in gradients.items():
        energy = _energy(g)
        seen[role] = _as_met(inputs[role]) * energy**0.5, g * energy**-0.25, (g * g).sum(axis=0)
    return dx, seen


class _OutputSums:
    def __init__(self, tokens: int, meets_all: bool) -> None:
        self._tokens, self._meets_all = tokens, meets_all
        self._inputs = self._outputs = self._squares = 0

    def add(self, inputs: Array, gradients: Array, squares: Array) -> None:
        self._squares += np.asarray(squares, np.float64)
        if self._meets_all and _TOKENS_A_ROW * len(squares) <= self._tokens:
            self._inputs += gram(inputs)
            self._outputs += gram(gradients)

    def means(self) -> dict[str, Array]:
        if not np.ndim(self._outputs):
            return {"outputs": self._squares / self._tokens}
        energy, trace = float(np.sum(self._squares)) + 1e-30, float(np.trace(self._outputs)) + 1e-60
        outputs = self._outputs * (energy / self._tokens / trace)
        return {"inputs": self._inputs / energy, "outputs": outputs}


@jax.jit
def _probe(head: Array, gain: Array, epsilon: float, x: Array, seed: Array) -> tuple[Array, Array]:
    """A random gradient of the logits whose covariance, diag(p) - p pᵀ, is the KL's curvature.

    Returns it as one of x, and the sums of its squares.
    """
    logits, back = jax.vjp(lambda x: rms_norm(x, gain, epsilon) @ head.T, x)
    p, (tokens, vocab) = softmax(logits), logits.shape
    signs = jnp.unpackbits(jax.random.bits(seed, (tokens, vocab // 8 + 1), np.uint8), axis=1)
    noise = jnp.sqrt(p) * (2.0 * signs[:, :vocab] - 1)
    probe = noise - p * noise.sum(axis=1, keepdims=True)
    return back(probe)[0], (probe * probe).sum(axis=0)


def _energy(rows: Array) -> Array:
    return (rows * rows).sum(axis=1, keepdims=True) + 1e-30


def _as_met(inputs: Array) -> Array:
    """Rotated, and with each token's energy limited."""
    xp, energy = inputs.__array_namespace__(), _energy(inputs)
    limiter = xp.minimum(_MAX_TOKEN_ENERGY * xp.median(energy) / energy, 1) ** 0.5
    return rotate(inputs * limiter, inverse=False)
