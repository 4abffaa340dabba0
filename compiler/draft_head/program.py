"""A draft head as instructions and data behind an image. network.py is its twin.

The image's own program stays at byte 0. A copy of it lies behind the image, and runs on into the
head's levels.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...spec import isa
from ...spec.config import round_up
from ...spec.layout import ALIGNMENT
from ...spec.model import Floats, Matrix
from ...spec.numbers import float_bits
from ..assembler import Assembler, Sizer
from ..image import Image, StoredDraftHead
from ..planes import rotation_for
from ..projection import Projection
from ..storage import Storage
from .network import EPSILON
from .weights import LEVELS, PLANES, DraftHead

_STATE = 0  # where the model leaves its residual stream


def with_draft_head(image: Image, head: DraftHead) -> Image:
    length = image.instructions + len(outline_head(image, head)[1])
    start, out = round_up(len(image.memory), ALIGNMENT), Assembler(length)
    out.instructions += image.decoded()
    levels = _Levels(image, head, out, start)
    stored = levels.emit(embedding=_embedding_of(out.instructions))
    memory = np.concatenate(
        [image.memory, np.zeros(start - len(image.memory), np.uint8), out.link()]
    )
    return replace(image, memory=memory, draft_head=stored)


def outline_head(
    image: Image, head: DraftHead
) -> tuple[StoredDraftHead, list[isa.Instruction], int]:
    """The head without its addresses: its description, its instructions, and the bytes it adds."""
    out = Sizer(0)
    stored = _Levels(image, head, out, 0).emit(embedding=0)
    program = Assembler(image.instructions + len(out.instructions))
    return stored, out.instructions, program.size + out.size


def _embedding_of(program: list[isa.Instruction]) -> int:
    return next(op.address for op in program if isinstance(op, isa.Embed))


class _Levels:
    """`out` gives addresses from 0, and the image is `start` bytes long."""

    def __init__(self, image: Image, head: DraftHead, out: Assembler, start: int) -> None:
        self._image, self._head, self._out, self._start = image, head, out, start
        self._hidden = self._work = image.architecture.hidden
        self._matmuls: dict[str, isa.Matmul] = {}

    def emit(self, embedding: int) -> StoredDraftHead:
        head, out, start = self._head, self._out, self._start
        rows = partial(self._rows_of, embedding)
        own_table = start + out.reserve(2 * len(head.tokens) * self._hidden, rows)
        width = len(head.matrices["recur"][0])
        self._gains = [start + out.floats(x) for x in (head.state_gains, head.embedding_gains)]
        self._ones = start + out.floats(np.ones(width, np.float32))
        first = len(out.labels)
        for level in range(LEVELS):
            self._level(level, own_table if level else embedding)
        sizes = (
            x.size * PLANES[role] / 5 + 4 * len(x)
            for role, (x, _) in head.matrices.items()
            if role != "recur"
        )
        return StoredDraftHead(
            program=start,
            levels=LEVELS,
            labels=tuple(out.labels[first:]),
            tokens=tuple(head.tokens.tolist()),
            level_bytes=sum(sizes),
        )

    def _level(self, level: int, table: int) -> None:
        """The state goes first, so that its weights arrive while the last choice is still made."""
        name, work = f"draft level {level}: draft ", self._work
        entry, gains = ("recur", self._ones) if level else ("enter", self._gains[0])
        self._input(name + "state", _STATE, entry, gains)
        self._multiply(name, entry, _STATE)
        embed = isa.Embed(destination=work, address=table, count=self._hidden, chosen=True)
        self._out.emit(name + "embedding", embed)
        self._input(name + "token", work, "embed", self._gains[1])
        self._multiply(name, "embed", _STATE, accumulate=True)

        self._input(name + "FFN norm", _STATE, "gate", self._ones)
        self._multiply(name, "gate", work, finish=isa.Finish.SIGMOID)
        self._multiply(name, "up", work, finish=isa.Finish.GATE)
        self._input(name + "down input", work, "down")
        self._multiply(name, "down", _STATE, accumulate=True)

        self._input(name + "final norm", _STATE, "narrow", self._ones)
        self._multiply(name, "narrow", work)
        self._input(name + "rows input", work, "rows")
        self._multiply(name, "rows", level)

    def _input(self, label: str, source: int, role: str, gains: int | None = None) -> None:
        size, norm = self._head.matrices[role][0].shape[1], gains is not None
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
        finish: isa.Finish = isa.Finish.NONE,
    ) -> None:
        """The levels share their weights."""
        if role not in self._matmuls:
            self._matmuls[role] = self._store(role)
        fields: dict = {"destination": destination, "accumulate": accumulate, "finish": finish}
        self._out.emit(name + role, replace(self._matmuls[role], **fields))

    def _store(self, role: str) -> isa.Matmul:
        rounded, out, start = self._head.matrices[role], self._out, self._start
        matrix = Matrix(shape=rounded[0].shape, rows=_no_floats)
        part = Storage(key=(None, role), matrix=matrix, exact=False, planes=PLANES[role], groups=1)
        projection = Projection([part], self._image.config, 0, lambda *_: rounded)
        projection.emit(out, "", 0, kind=isa.Propose if role == "rows" else isa.Matmul)
        op, _ = out.instructions.pop(), out.labels.pop()
        assert isinstance(op, isa.Matmul)
        return replace(op, scales=start + op.scales, weights=start + op.weights)

    def _rows_of(self, table: int) -> Iterator[NDArray]:
        """The embeddings of the head's own rows, for the levels that follow a proposal."""
        vocab, size = self._image.architecture.vocab, 2 * self._hidden
        yield self._image.memory[table:][: vocab * size].reshape(vocab, size)[self._head.tokens]


def _no_floats(start: int, stop: int) -> Floats:
    raise TypeError("a draft head is stored rounded")
