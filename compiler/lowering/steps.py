"""The steps that every part of a program is made of, and the scratchpad that they work in."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ...spec import isa
from ...spec.config import Config, round_up
from ...spec.numbers import Floats, float_bits
from ...spec.state import STATE_ALIGNMENT
from ..image import DRAFT, HEAD, Image, Key
from .assembler import Assembler
from .projection import InputForm, Projection

RESIDUAL = 0  # the scratchpad holds the residual stream, and then a stack of working areas
INT8_PEAK = 127


class Steps:
    """Labels and roles are those of `layer` or, while `drafting`, of the draft head."""

    def __init__(self, image: Image, config: Config, out: Assembler) -> None:
        self.image, self.shape, self.config, self.out = image, image.architecture, config, out
        self.layer: int | None = None
        self.scratch_words = self._top = self._floor = self.shape.hidden
        self.residual, self._drafting = RESIDUAL, ""
        self._projections: dict[tuple[Key, ...], Projection] = {}
        self.state_bytes = 0
        self._loaded: tuple | None = None  # the norm of the residual that the engine holds

    def take(self, floats: int) -> int:
        """A working area."""
        floats = round_up(floats, self.config.vector_width)
        self._top += floats
        self.scratch_words = max(self.scratch_words, self._top)
        return self._top - floats

    @property
    def room(self) -> int:
        """Floats that are not taken."""
        return self.config.scratch_words - self._top

    def keep(self, floats: int) -> int:
        """An area that outlasts the layers. No working area may be open."""
        self._floor += round_up(floats, self.config.vector_width)
        return self.take(floats)

    @contextmanager
    def drafting(self, label: str) -> Iterator[None]:
        layer, self.layer, self._drafting, self._loaded = self.layer, None, label, None
        yield
        self.release(self._floor)
        self.layer, self.residual, self._drafting, self._loaded = layer, RESIDUAL, "", None

    def release(self, address: int) -> None:
        """Everything that was taken from there on."""
        self._top = address

    def take_state(self, size: int) -> int:
        """A share of each sequence's state."""
        offset = self.state_bytes
        self.state_bytes = round_up(offset + size, STATE_ALIGNMENT)
        return offset

    def label(self, name: str) -> str:
        if self._drafting:
            return f"draft {self._drafting}: draft {name}"
        return name if self.layer is None else f"layer {self.layer}: {name}"

    def emit(self, name: str, instruction: isa.Instruction) -> None:
        self.out.emit(self.label(name), instruction)

    def key(self, role: str) -> Key:
        return self.layer, DRAFT * bool(self._drafting) + role

    def has(self, role: str) -> bool:
        return self.key(role) in self.image.matrices

    def vector(self, role: str) -> Floats | None:
        return self.image.vectors.get(self.key(role))

    def projection(self, *roles: str) -> Projection:
        """Its weights are stored once, however often it runs."""
        if (keys := tuple(map(self.key, roles))) not in self._projections:
            parts = [self.image.matrices[key] for key in keys]
            self._projections[keys] = Projection(parts, self.config, self.shape.hadamard)
        return self._projections[keys]

    def project(self, norm: str, roles: Sequence[str], destination: int, **fields: Any) -> None:
        """Matrices times a norm of the residual, one after another from `destination` on."""
        for _, alike in groupby(roles, self._storage):
            projection = self.projection(*(stacked := list(alike)))
            self.multiply(norm, ", ".join(stacked), projection, destination, **fields)
            destination += projection.rows

    def stackable(self, roles: Sequence[str]) -> bool:
        """Whether one instruction can take them all."""
        first, *others = {*map(self._storage, roles)}
        return not others and first[-1] <= 1

    def _storage(self, role: str) -> tuple:
        x = self.image.matrices[self.key(role)]
        return x.rotated, x.signed, x.planes, 0 if x.grouped else x.scales

    def multiply(
        self, norm: str, name: str, projection: Projection, destination: int, **fields: Any
    ) -> None:
        if not self.holds(norm, projection.form):
            self.hold(norm, projection.form)
        projection.emit(self.out, self.label(name), destination, **fields)

    def holds(self, norm: str, form: InputForm) -> bool:
        """Whether the engine's input is this norm of the residual."""
        return self._loaded == (self.layer, norm, form)

    def hold(self, norm: str, form: InputForm) -> None:
        title = {"ffn_norm": "FFN norm"}.get(norm, norm.replace("_", " "))
        self.input(title, self.residual, self.shape.hidden, form, self.vector(norm))
        self._loaded = self.layer, norm, form

    def add_to_residual(self, role: str, projection: Projection, norm: str) -> None:
        """The product with the engine's input, which ends every working area."""
        size, label = self.shape.hidden, self.label(role)
        self.release(self._floor)
        if (gains := self.vector(norm)) is None:
            projection.emit(self.out, label, RESIDUAL, accumulate=True)
            return
        projection.emit(self.out, label, work := self.take(size))
        self.quantise(f"{role} norm", work, size, 0, gains, in_place=True)
        self.combine(f"{role} to residual", RESIDUAL, work, size, accumulate=True)
        self.release(work)

    def load(self, name: str, destination: int, values: Floats, **fields: Any) -> None:
        place: dict = {"address": self.out.floats(values), "count": len(values)}
        self.emit(name, isa.Load(destination=destination, **place | fields))

    def combine(self, name: str, destination: int, source: int, count: int, **fields: Any) -> None:
        """A LOAD of one area into another, as it is."""
        place: dict = {"address": self._ones, "count": count, "source": source, "multiply": True}
        self.emit(name, isa.Load(destination=destination, **place | fields))

    @cached_property
    def _ones(self) -> int:
        widths = (x.projections["o"][1] for x in self.shape.blocks if "g" in x.projections)
        experts = self.shape.mixture.experts if self.shape.mixture else 0
        return self.out.floats(np.ones(max([self.shape.hidden, experts, *widths])))

    def embed(self, name: str, op: isa.Embed) -> None:
        """A table in the Hadamard basis holds each row turned."""
        self.emit(name, op)
        if self.image.embedding is None and self.image.matrices[HEAD].signed:
            points, signs = self.shape.hadamard, self.image.signs(op.count)
            turn, where = points.bit_length() - 1, op.destination
            self.quantise(name, where, op.count, turn, None, factor=points**-0.5, in_place=True)
            self.load(name, where, signs, epilogue=isa.Epilogue.GATE)

    def input(
        self,
        name: str,
        source: int,
        size: int,
        form: InputForm,
        gains: Floats | None,
        epsilon: float | None = None,
        weighted: bool = False,
    ) -> None:
        """Give the engine a vector, after an RMSNorm if there are `gains`."""
        self._loaded, norm, factor = None, gains is not None, 1.0
        if form.signed:
            gains, factor = (
                self.image.signs(size) * (1 if gains is None else gains),
                2 ** (-form.rotation / 2),
            )
        fields: dict = {
            "norm": norm,
            "factor": factor,
            "grouped": form.grouped,
            "weighted": weighted,
        }
        self.quantise(
            name, source, size, form.rotation, gains, epsilon=epsilon and epsilon * size, **fields
        )

    def quantise(
        self,
        name: str,
        source: int,
        size: int,
        rotation: int,
        gains: Floats | None,
        heads: int = 0,
        *,
        norm: bool = True,
        epsilon: float | None = None,
        rope: bool = False,
        factor: float = 1.0,
        in_place: bool = False,
        grouped: bool = False,
        weighted: bool = False,
    ) -> None:
        """Quantise so many heads for a mixer, or else one vector for the matmul engine.

        Heads that stay `in_place` are not rounded. `gains` repeat, and bring a `norm` with them.
        """
        blocks, norm = max(heads, 1), norm and gains is not None
        kind, largest = (isa.Transform, 1) if in_place else (isa.Quantise, INT8_PEAK)
        # The hardware divides by the root of a sum of squares, not of their mean.
        epsilon = self.shape.norm_eps * size if epsilon is None else epsilon
        instruction = kind(
            source=source,
            norm=norm,
            rope=rope,
            rotation=rotation,
            to_attention=heads > 0 and not in_place,
            grouped=grouped,
            weighted=weighted,
            gained=gains is not None and not norm,
            gains=self.out.floats(np.resize(gains, blocks * size)) if gains is not None else 0,
            blocks=blocks,
            size=size,
            epsilon=float_bits(epsilon) if norm else 0,
            factor=float_bits(factor / largest * (math.sqrt(size) if norm else 1)),
        )
        self.emit(name, instruction)
