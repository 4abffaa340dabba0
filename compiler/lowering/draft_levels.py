"""A draft head as instructions, which follow the model's own. draft_head/network.py is its twin."""

import math
from dataclasses import replace

import numpy as np

from ...spec import isa
from ...spec.numbers import float_bits
from ..draft_head.weights import EPSILON
from ..image import DRAFT, StoredMatrix
from ..rounding.planes import rotation_for
from .embedding import reserve_embedding
from .projection import Projection
from .steps import RESIDUAL, Steps

_STATE = RESIDUAL


class DraftLevels:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._image, self._config, self._out = (
            steps,
            steps.image,
            steps.config,
            steps.out,
        )
        self._work = steps.shape.hidden
        self._matmuls: dict[str, isa.Matmul] = {}

    def emit(self, embedding: isa.Embed) -> None:
        image, out, tokens = self._image, self._out, self._image.draft_tokens
        if tokens is None:
            return
        # The levels that follow a proposal look up the head's own rows.
        own_table = reserve_embedding(image, out, tokens)
        gains = (image.vectors[None, f"{DRAFT}{x}_gains"] for x in ("state", "embedding"))
        self._gains = [*map(out.floats, gains)]
        self._ones = out.floats(np.ones(self._matrix("recur").rows, np.float32))
        for level in range(image.levels):
            self._level(level, own_table if level else embedding)

    def _level(self, level: int, table: isa.Embed) -> None:
        """The state goes first, so that its weights arrive while the last choice is still made."""
        name, work = f"draft level {level}: draft ", self._work
        entry, gains = ("recur", self._ones) if level else ("enter", self._gains[0])
        self._input(name + "state", _STATE, entry, gains)
        self._multiply(name, entry, _STATE)
        self._steps.embed(name + "embedding", replace(table, destination=work, chosen=True))
        self._input(name + "token", work, "embed", self._gains[1])
        self._multiply(name, "embed", _STATE, accumulate=True)

        self._input(name + "FFN norm", _STATE, "gate", self._ones)
        self._multiply(name, "gate", work, epilogue=isa.Epilogue.SIGMOID)
        self._multiply(name, "up", work, epilogue=isa.Epilogue.GATE)
        self._input(name + "down input", work, "down")
        self._multiply(name, "down", _STATE, accumulate=True)

        self._input(name + "final norm", _STATE, "narrow", self._ones)
        self._multiply(name, "narrow", work)
        self._input(name + "rows input", work, "rows")
        self._multiply(name, "rows", level)

    def _input(self, label: str, source: int, role: str, gains: int | None = None) -> None:
        size, norm = self._matrix(role).columns, gains is not None
        quantise = isa.Quantise(
            source=source,
            norm=norm,
            rotation=rotation_for(size),
            gains=gains or 0,
            blocks=1,
            size=size,
            epsilon=float_bits(EPSILON * size * norm),
            factor=float_bits((math.sqrt(size) if norm else 1) / 127),
        )
        self._out.emit(label, quantise)

    def _multiply(
        self,
        name: str,
        role: str,
        destination: int,
        accumulate: bool = False,
        epilogue: isa.Epilogue = isa.Epilogue.NONE,
    ) -> None:
        """The levels share their weights."""
        if role not in self._matmuls:
            self._matmuls[role] = self._store(role)
        fields: dict = {"destination": destination, "accumulate": accumulate, "epilogue": epilogue}
        self._out.emit(name + role, replace(self._matmuls[role], **fields))

    def _store(self, role: str) -> isa.Matmul:
        kind, out = isa.Propose if role == "rows" else isa.Matmul, self._out
        Projection([self._matrix(role)], self._config).emit(out, "", 0, kind=kind)
        op, _ = out.instructions.pop(), out.labels.pop()
        assert isinstance(op, isa.Matmul)
        return op

    def _matrix(self, role: str) -> StoredMatrix:
        return self._image.matrices[None, DRAFT + role]
