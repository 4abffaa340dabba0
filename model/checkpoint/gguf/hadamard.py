"""Ternary Bonsai 2's basis: W stands for W H S, with signs S and a Hadamard H by blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from ....spec.numbers import Floats, hadamard
from ....support.errors import InputError
from ...weights import Layer, Matrix, Model
from ..fields import Fields

_PREFIX = "prism.hadamard."
_KEYS = (
    *("version", "tied_output", "block_size", "transform", "axis", "sign_mode", "sign_widths"),
    *("sign_values", "weight_names", "inverse_weight_names", "gdn_v_grouped"),
)
_POINTS = [1 << order for order in range(1, 10)]


@dataclass(frozen=True)
class Basis:
    origin: str
    points: int
    signs: Mapping[int, Floats] | None  # by the width of the input
    names: frozenset[str]  # of the tensors that lie in it
    grouped: bool  # the columns of a DeltaNet's `o` are in transformers' order

    @classmethod
    def of(cls, settings: Fields) -> Self | None:
        own = {key: x for key, x in settings.values.items() if key.startswith(_PREFIX)}
        if not own:
            return None
        fields, key = Fields(settings.origin, own), _PREFIX.__add__
        fields.refuse_unknown([*map(key, _KEYS)])
        fields.require_neutral(key("version"), 1, 2)
        fields.choice(key("transform"), ["normalized-sylvester-walsh-hadamard"])
        fields.choice(key("axis"), ["input-last-dimension"])
        if (points := fields.count(key("block_size"))) not in _POINTS:
            raise fields.invalid(key("block_size"), f"a power of two up to {_POINTS[-1]}")
        signs = None
        if fields.choice(key("sign_mode"), ["explicit", "identity"]) == "explicit":
            widths, values = (fields.items(key(x), int) for x in ("sign_widths", "sign_values"))
            if min(widths, default=0) < 1 or sum(widths) != len(values) or set(values) - {1, -1}:
                raise fields.invalid(key("sign_values"), "1 or -1 for each input of sign_widths")
            parts = np.split(np.array(values, np.float32), [*accumulate(widths)])
            signs = dict(zip(widths, parts, strict=False))
        names = [
            *fields.items(key("weight_names"), str),
            *fields.items(key("inverse_weight_names"), str, []),
        ]
        grouped = fields.get(key("gdn_v_grouped"), bool, False)
        return cls(settings.origin, points, signs, frozenset(names), grouped)

    def applied(self, model: Model, stored_as: Mapping[tuple[int | None, str], str]) -> Model:
        """`stored_as` names the tensor of each matrix, by its layer and role."""
        if unknown := sorted(self.names - {f"{name}.weight" for name in stored_as.values()}):
            raise InputError(
                f"{self.origin}: {_PREFIX}weight_names has {unknown[0]:.200}, which is no matrix."
            )

        def turned(owner: Layer | Model, layer: int | None) -> dict:
            keys = (key for key, name in stored_as.items() if f"{name}.weight" in self.names)
            return {role: self._matrix(getattr(owner, role)) for at, role in keys if at == layer}

        tables = turned(model, None)
        if model.head is model.embedding and tables:
            tables = dict.fromkeys(("embedding", "head"), next(iter(tables.values())))
        layers = tuple(replace(x, **turned(x, index)) for index, x in enumerate(model.layers))
        shape = replace(model.architecture, hadamard=self.points)
        return replace(model, architecture=shape, layers=layers, **tables)

    def _matrix(self, stored: Matrix) -> Matrix:
        width, order = stored.shape[1], self.points.bit_length() - 1
        if width % self.points or (self.signs is not None and width not in self.signs):
            raise InputError(
                f"{self.origin}: a matrix with {width} inputs does not fit {_PREFIX}block_size and "
                "sign_widths. Download the file again."
            )
        signs = np.ones(width, np.float32) if self.signs is None else self.signs[width]
        transform = hadamard(order).astype(np.float64)

        def rows(start: int, stop: int) -> Floats:
            # These sums are exact, so a row is the same however many are read with it.
            sums = stored.rows(start, stop).reshape(-1, self.points) @ transform
            return (sums.reshape(-1, width) * signs * self.points**-0.5).astype(np.float32)

        return Matrix(shape=stored.shape, rows=rows, ternary=stored.ternary, signs=signs)
