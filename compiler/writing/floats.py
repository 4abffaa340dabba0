"""A writer on the float model, for a GPU."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...model.accelerator import jax, jnp
from ...model.layer import Array, Arrays, FloatLayer, LayerKind, arrays_of, rms_norm
from ...model.weights import Model
from ...support.errors import InputError
from ..draft_head.sizes import tapped_layers
from .writer import Thought, Writer

_CACHE_BYTES, _MOST_WINDOWS = 4 << 30, 1024


class _Decoder(FloatLayer):
    """One token of one window. `past` is what the layer has kept, which starts as zeros."""

    def __init__(self, kind: LayerKind, weights: Arrays, past: Arrays, at: Array, length: int):
        super().__init__(kind, weights)
        self.past, self._at, self._length = dict(past), at, length

    def positions(self, tokens: int) -> Array:
        return self._at[None]

    def history(self, name: str, x: Array) -> Array:
        held = self.past.get(name, jnp.zeros((self._length, *x.shape[1:])))
        self.past[name] = held.at[self._at].set(x[0])
        return self.past[name]

    def carried(self, name: str, start: Array) -> Array:
        return self.past.get(name, start)

    def carry(self, name: str, state: Array) -> None:
        self.past[name] = state


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def _decode(kind: LayerKind, length: int, weights: Arrays, past: Arrays, x: Array, at: Array):
    def one_window(past: Arrays, x: Array) -> tuple[Arrays, Array]:
        layer = _Decoder(kind, weights, past, at, length)
        y = layer(x[None])[0]
        return layer.past, y

    return jax.vmap(one_window)(past, x)


class FloatWriter(Writer):
    def __init__(self, model: Model) -> None:
        self._model, self._shape = model, model.architecture
        self._weights = [jax.device_put(arrays_of(layer)) for layer in model.layers]
        self._head = jax.device_put(model.head.rows(0, self._shape.vocab))
        self.start(0, 0)

    def room(self, length: int) -> int:
        shape = self._shape
        size = 8 * length * shape.cached_heads * shape.head_size
        size += 8 * shape.layers * (shape.state_width * shape.key_size + shape.hidden)
        return min(max(_CACHE_BYTES // size, 1), _MOST_WINDOWS)

    def start(self, windows: int, length: int) -> None:
        self._pasts: list[Arrays] = [{} for _ in self._weights]
        self._windows, self._length, self._position = windows, length, 0

    def sample(self, tokens: NDArray, random: np.random.Generator) -> NDArray:
        seed = jax.random.key(random.integers(2**31))
        return np.asarray(jax.random.categorical(seed, self._logits(self._run(tokens)[-1])))

    def step(self, tokens: NDArray, kept: int) -> Thought:
        states = self._run(np.broadcast_to(tokens, self._windows))
        logits, best = jax.lax.top_k(self._logits(states[-1]), kept)
        tapped = jnp.stack([states[x] for x in tapped_layers(self._shape)], axis=1)
        return Thought(*(np.asarray(x[: len(tokens)]) for x in (tapped, best, logits)))

    def _logits(self, x: Array) -> Array:
        model = self._model
        logits = jnp.inner(rms_norm(x, model.final_norm, self._shape.norm_eps), self._head)
        if not jnp.isfinite(logits).all():
            raise InputError(
                f"{model.name} overflows float32 on its own text; repair the checkpoint"
            )
        return logits

    def _run(self, tokens: NDArray) -> list[Array]:
        """The residual stream after each layer."""
        x, at, states = self._model.embedding.take(tokens), jnp.int32(self._position), []
        for index, (weights, past) in enumerate(zip(self._weights, self._pasts, strict=True)):
            kind = LayerKind.of(self._shape, index)
            self._pasts[index], x = _decode(kind, self._length, weights, past, x, at)
            states.append(x)
        self._position += 1
        return states
