"""A writer on the golden model, with the weights rounded as they are by default."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...golden.chip import Chip
from ...golden.machine import Machine
from ...golden.verify_distribution import rank
from ...model.weights import Model
from ...spec.passes import Node, Pass
from ...spec.state import StateBuffers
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
        self._machine = Machine(config)
        self._machine.upload(0, self._model.link())

    def room(self, length: int) -> int:
        spare = min(self._model.config.memory_bytes - self._model.size, _CACHE_BYTES)
        return min(max(spare // self._window_bytes(length), 1), _MOST_WINDOWS)

    def _window_bytes(self, length: int) -> int:
        """Two buffers of state, which the passes take in turn, and then the cache."""
        return 2 * self._model.state_bytes + self._model.cache_bytes(length)

    def start(self, windows: int, length: int, opening: Sequence[int] = ()) -> None:
        first, size = self._model.size, self._window_bytes(length)
        self._caches, self._position = range(first, first + windows * size, size), 0
        for token in opening:
            self._run(np.array([token]))
        for cache in self._caches[1:] if opening else ():
            self._machine.upload(cache, self._machine.read(first, size))

    def _run(self, tokens: NDArray) -> Chip:
        model, pairs = self._model, zip(tokens.tolist(), self._caches, strict=False)
        size, odd = model.state_bytes, self._position % 2
        nodes = [
            Node(token=x, root=True, position=self._position, cache=y + 2 * size) for x, y in pairs
        ]
        states = [
            StateBuffers(held=x + odd * size, next=x + size - odd * size) for x in self._caches
        ]
        writable = range(model.size, model.config.memory_bytes)
        request = Pass(
            base=0,
            program=0,
            instructions=model.sampling,
            nodes=(*nodes,),
            writable=writable,
            states=(*states,),
        )
        self._position += 1
        return self._machine.think(request)

    def sample(self, tokens: NDArray, random: np.random.Generator) -> NDArray:
        return np.hstack(
            [draw(x[None].astype(np.float32), random) for x in self._run(tokens).logits]
        )

    def step(self, tokens: NDArray, kept: int) -> Thought:
        chip = self._run(tokens)
        best = np.array([rank(row, kept) for row in chip.logits], np.int32)
        logits = np.take_along_axis(chip.logits, best, axis=1).astype(np.float32)
        return Thought(chip.scratch[:, RESIDUAL : self._hidden].astype(np.float32), best, logits)
