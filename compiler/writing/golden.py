"""A writer on the golden model, with the weights rounded as they are by default."""

import numpy as np
from numpy.typing import NDArray

from ...golden.machine import Machine
from ...golden.verify_distribution import rank
from ...model.weights import Model
from ...spec.numbers import Reals
from ...spec.passes import Node, Pass
from ...spec.state import StateBuffers
from ..draft_head.sizes import tapped_layers
from ..lowering.executable import lower
from ..lowering.limits import own_config
from ..lowering.steps import RESIDUAL
from ..rounding.storage import round_model
from .writer import Thought, Writer, draw

_CACHE_BYTES, _MOST_WINDOWS = 1 << 30, 128


class GoldenWriter(Writer):
    def __init__(self, model: Model) -> None:
        self._hidden, self._position, self._caches = model.architecture.hidden, 0, range(0)
        self._model = lower(round_model(model), config := own_config(model.architecture))
        self._model.check_fit()
        self._machine, self._alike = Machine(config), True
        self._taps = [self._model.layer_end(x) for x in tapped_layers(model.architecture)]
        self._model.upload(self._machine, 0)

    def room(self, length: int) -> int:
        spare = min(self._model.config.near_bytes - self._model.size, _CACHE_BYTES)
        return min(max(spare // self._window_bytes(length), 1), _MOST_WINDOWS)

    def _window_bytes(self, length: int) -> int:
        """Two buffers of state, which the passes take in turn, and then the cache."""
        return 2 * self._model.state_bytes + self._model.cache_bytes(length)

    def start(self, windows: int, length: int) -> None:
        first, size = self._model.size, self._window_bytes(length)
        self._caches = range(first, first + windows * size, size)
        self._position, self._alike = 0, True

    def _run(self, tokens: NDArray) -> tuple[list[Reals], Reals]:
        """The residual stream at each tap, and the logits."""
        if self._alike and len(tokens) > 1 and self._position:
            shared = self._machine.read(self._caches.start, self._caches.step)
            for cache in self._caches[1:]:
                self._machine.upload(cache, shared)
        self._alike &= len(tokens) == 1
        model, pairs = self._model, zip(tokens.tolist(), self._caches, strict=False)
        size, odd = model.state_bytes, self._position % 2
        nodes = [
            Node(token=x, root=True, position=self._position, cache=y + 2 * size) for x, y in pairs
        ]
        states = [
            StateBuffers(held=x + odd * size, next=x + size - odd * size) for x in self._caches
        ]
        writable = range(model.size, model.config.near_bytes)
        request = Pass(
            base=0,
            program=0,
            instructions=model.length(),
            nodes=(*nodes,),
            writable=writable,
            states=(*states,),
        )
        self._position += 1
        return self._machine.think(request, self._taps, slice(RESIDUAL, self._hidden))

    def sample(self, tokens: NDArray, random: np.random.Generator) -> NDArray:
        return np.hstack([draw(x[None].astype(np.float32), random) for x in self._run(tokens)[1]])

    def step(self, tokens: NDArray, kept: int) -> Thought:
        states, logits = self._run(tokens)
        best = np.array([rank(row, kept) for row in logits], np.int32)
        logits = np.take_along_axis(logits, best, axis=1).astype(np.float32)
        return Thought(np.stack(states, axis=1, dtype=np.float32), best, logits)
