"""A transformer as a program. Read it beside model/layer.py, the same layer in floats."""

import math
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...model.architecture import Architecture
from ...spec import isa
from ...spec.activations import SIGMOIDS
from ...spec.config import Config
from ...spec.layout import HeadLayout
from ...spec.numbers import Floats, float_bits
from ..image import BASIS, COARSE, CacheFormat, Image
from ..rounding.planes import rotation_for
from .assembler import Assembler
from .projection import InputForm, Projection

RESIDUAL = 0  # the scratchpad holds the residual stream, then one working area


def row_fields(shape: Architecture, cache: CacheFormat) -> dict:
    """The fields of a `CacheAccess` that shape a head's rows."""
    narrow = {"narrow_keys": cache.key_bits == 4, "narrow_values": cache.value_bits == 4}
    return {"head_size": shape.head_size, **narrow}


def head_layout(shape: Architecture, cache: CacheFormat, config: Config) -> HeadLayout:
    return HeadLayout.of(isa.CacheAccess(**row_fields(shape, cache)), config)


class _ValuePlan(NamedTuple):
    """The Hadamard rotations that values meet, from the cache to the input of O."""

    before: int
    factor: float
    after: int  # an instruction of its own
    o_input: int


def _plan_values(bits: int, turn: int, o_rotation: int, sub_norm: bool) -> _ValuePlan:
    """Narrow values are cached rotated. To rotate them again undoes it, but for a factor."""
    if bits == 8:
        return _ValuePlan(0, 1, 0, o_rotation)
    if not sub_norm and o_rotation == turn:
        return _ValuePlan(turn, 1, 0, 0)  # O wants just that rotation
    if not sub_norm and o_rotation == 0:
        return _ValuePlan(turn, 2.0**-turn, 0, turn)
    return _ValuePlan(turn, 2.0**-turn, turn, o_rotation)


def _epilogue(activation: str) -> dict:
    """The fields of a MATMUL that apply it."""
    if activation in SIGMOIDS:
        return {"epilogue": isa.Epilogue.SIGMOID, "sigmoid": list(SIGMOIDS).index(activation)}
    return {"epilogue": {"relu2": isa.Epilogue.RELU2}[activation]}


def _window(shape: Architecture, layer: int) -> int:
    """A window that holds the longest context of any core hides nothing."""
    return shape.window(layer) if shape.window(layer) < min(shape.context, 1 << 16) else 0


class Transformer:
    def __init__(self, image: Image, config: Config, assembler: Assembler) -> None:
        self._image, self._shape, self._config = image, image.architecture, config
        self._out, self._work, self._format = assembler, self._shape.hidden, image.cache
        self._head_bytes = head_layout(self._shape, image.cache, config).size
        size = 2 * self._shape.vocab * self._shape.hidden
        self.embedding = assembler.reserve(size, lambda: [image.embedding()])
        self._rope_tables: dict[tuple[float, ...], int] = {}  # their addresses
        self._frequencies: tuple[float, ...] = ()  # that the core holds

    def emit(self) -> int:
        """Emit the whole program. Returns how many instructions come before the head."""
        shape, out = self._shape, self._out
        table = self.embedding
        out.emit("embedding", isa.Embed(destination=RESIDUAL, address=table, count=shape.hidden))

        for index in range(shape.layers):
            self._attention(index)
            self._ffn(index)
        body = len(out.instructions)

        self._head()
        every_head: dict = self._cache(0) | {"kv_heads": shape.layers * shape.kv_heads}
        out.emit("commit", isa.Commit(**every_head))
        return body

    def _head(self) -> None:
        shape, out, gains = self._shape, self._out, self._vector(None, "final_norm")
        if two_stages := self._image.has_shortlist:
            basis, coarse = self._projection(*BASIS), self._projection(*COARSE)
            self._input("final norm", RESIDUAL, shape.hidden, basis.form, gains)
            basis.emit(out, "coarse basis", self._work)
            self._input("coarse input", self._work, basis.rows, coarse.form, None)
            coarse.emit(out, "coarse head", 0, kind=isa.Score)
        head = self._projection(None, "head")
        self._input("final norm", RESIDUAL, shape.hidden, head.form, gains)
        head.emit(out, "head", 0, kind=isa.Refine if two_stages else isa.Head)

    def _attention(self, index: int) -> None:
        shape, out, name = self._shape, self._out, f"layer {index}: "
        size, width = shape.head_size, shape.heads * shape.head_size
        queries = self._work
        keys = queries + width
        values = keys + shape.kv_heads * size
        rope = self._load_frequencies(shape.frequencies(index))
        self._project_heads(index)

        # Rotating queries and keys alike spreads their outliers, and multiplies scores by 2^turn.
        turn, cache = rotation_for(size), self._cache(index)
        self._quantise_keys(index, keys, turn, rope)
        out.emit(name + "store keys", isa.Store(**cache))

        o = self._projection(index, "o")
        plan = _plan_values(self._format.value_bits, turn, o.form.rotation, shape.sub_norms)
        heads = shape.kv_heads
        self._quantise(name + "values", values, size, plan.before, None, heads, factor=plan.factor)
        out.emit(name + "store values", isa.Store(**cache, values=True))

        sharpness = math.log2(math.e) / math.sqrt(size) / 2**turn
        gains = self._head_gains(name + "query norm", queries, self._vector(index, "q_norm"))
        self._quantise(
            name + "queries", queries, size, turn, gains, shape.heads, rope=rope, factor=sharpness
        )
        group, window = shape.heads // shape.kv_heads, _window(shape, index)
        attend = isa.Attend(**cache, destination=self._work, group=group, window=window)
        out.emit(name + "attention", attend)

        if plan.after:
            label = name + "unrotate values"
            self._quantise(label, self._work, size, plan.after, None, shape.heads, in_place=True)
        form = o.form._replace(rotation=plan.o_input)
        self._input(
            name + "o input", self._work, width, form, self._vector(index, "attention_sub_norm")
        )
        self._add_to_residual(name + "o", o, self._vector(index, "attention_post_norm"))

    def _load_frequencies(self, frequencies: tuple[float, ...]) -> bool:
        """Unless the core holds them already. Returns whether they turn anything."""
        if any(frequencies) and frequencies != self._frequencies:
            if frequencies not in self._rope_tables:
                turns = np.rint(np.array(frequencies) / (2 * math.pi) * 2**32)
                words = (turns.astype(np.int64) % 2**32).astype(np.uint32)
                self._rope_tables[frequencies] = self._out.reserve(words.nbytes, lambda: [words])
            load = isa.Frequencies(address=self._rope_tables[frequencies], count=len(frequencies))
            self._out.emit("RoPE frequencies", load)
            self._frequencies = frequencies
        return any(frequencies)

    def _project_heads(self, index: int) -> None:
        """Queries, keys and values, one after another in the working area."""
        shape, out, name = self._shape, self._out, f"layer {index}: "
        if biased := shape.qkv_bias:
            self._load(name + "biases", self._work, self._image.vectors[index, "qkv_bias"])

        def kind(role: str) -> tuple[bool, int, int]:
            stored = self._image.matrices[index, role]
            return stored.rotated, stored.planes, 0 if stored.grouped else stored.scales

        destination, form = self._work, None
        for _, alike in groupby("qkv", kind):
            roles = list(alike)
            projection = self._projection(index, *roles)
            if projection.form != form:
                form, gains = projection.form, self._vector(index, "attention_norm")
                self._input(name + "attention norm", RESIDUAL, shape.hidden, form, gains)
            projection.emit(out, name + ", ".join(roles), destination, accumulate=biased)
            destination += projection.rows

    def _head_gains(self, label: str, source: int, gains: Floats | None) -> Floats | None:
        """What each head's QUANTISE is to apply. A norm over all heads at once runs now."""
        if gains is None or len(gains) == self._shape.head_size:
            return gains
        self._quantise(label, source, len(gains), 0, gains, in_place=True)
        return None

    def _quantise_keys(self, index: int, keys: int, turn: int, rope: bool) -> None:
        size, heads, name = self._shape.head_size, self._shape.kv_heads, f"layer {index}: "
        gains = self._head_gains(name + "key norm", keys, self._vector(index, "k_norm"))
        if (shift := self._vector(index, "key_shift")) is None:
            self._quantise(name + "keys", keys, size, turn, gains, heads, rope=rope)
            return
        self._quantise(name + "key RoPE", keys, size, 0, gains, heads, rope=rope, in_place=True)
        self._load(name + "centre keys", keys, shift, accumulate=True)
        self._quantise(name + "keys", keys, size, turn, None, heads)

    def _ffn(self, index: int) -> None:
        shape, out, name = self._shape, self._out, f"layer {index}: "
        gate, up, down = (self._projection(index, role) for role in ("gate", "up", "down"))

        self._input(
            name + "FFN norm", RESIDUAL, shape.hidden, gate.form, self._vector(index, "ffn_norm")
        )
        gate.emit(out, name + "gate", self._work, **_epilogue(shape.activation))
        if up.form != gate.form:
            self._input(
                name + "FFN norm", RESIDUAL, shape.hidden, up.form, self._vector(index, "ffn_norm")
            )
        up.emit(out, name + "up", self._work, epilogue=isa.Epilogue.GATE)
        self._input(
            name + "down input",
            self._work,
            shape.ffn,
            down.form,
            self._vector(index, "ffn_sub_norm"),
        )
        self._add_to_residual(name + "down", down, self._vector(index, "ffn_post_norm"))

    def _add_to_residual(self, label: str, projection: Projection, gains: Floats | None) -> None:
        out, size = self._out, self._shape.hidden
        if gains is None:
            projection.emit(out, label, RESIDUAL, accumulate=True)
            return
        projection.emit(out, label, self._work)
        self._quantise(label + " norm", self._work, size, 0, gains, in_place=True)
        fields: dict = {"accumulate": True, "multiply": True, "source": self._work}
        add = isa.Load(destination=RESIDUAL, address=self._ones, count=size, **fields)
        out.emit(label + " to residual", add)

    @cached_property
    def _ones(self) -> int:
        return self._out.floats(np.ones(self._shape.hidden))

    def _load(self, label: str, destination: int, values: Floats, accumulate: bool = False) -> None:
        address, count = self._out.floats(values), len(values)
        load = isa.Load(
            destination=destination, address=address, count=count, accumulate=accumulate
        )
        self._out.emit(label, load)

    def _input(
        self, label: str, source: int, size: int, form: InputForm, gains: Floats | None
    ) -> None:
        self._quantise(label, source, size, form.rotation, gains, grouped=form.grouped)

    def _quantise(
        self,
        label: str,
        source: int,
        size: int,
        rotation: int,
        gains: Floats | None,
        heads: int = 0,
        *,
        rope: bool = False,
        factor: float = 1.0,
        in_place: bool = False,
        grouped: bool = False,
    ) -> None:
        """Quantise so many heads for attention, or else one vector for the matmul engine.

        Heads that stay `in_place` are not rounded.
        """
        blocks, norm = max(heads, 1), gains is not None
        kind, largest = (isa.Transform, 1) if in_place else (isa.Quantise, 127)
        # The hardware divides by the root of a sum of squares, not of their mean.
        instruction = kind(
            source=source,
            norm=norm,
            rope=rope,
            rotation=rotation,
            to_attention=heads > 0 and not in_place,
            grouped=grouped,
            gains=self._out.floats(np.tile(gains, blocks)) if gains is not None else 0,
            blocks=blocks,
            size=size,
            epsilon=float_bits(self._shape.norm_eps * size) if norm else 0,
            factor=float_bits(factor / largest * (math.sqrt(size) if norm else 1)),
        )
        self._out.emit(label, instruction)

    def _projection(self, layer: int | None, *roles: str) -> Projection:
        return Projection([self._image.matrices[layer, role] for role in roles], self._config)

    def _vector(self, layer: int | None, role: str) -> Floats | None:
        return self._image.vectors.get((layer, role))

    def _cache(self, layer: int) -> dict:
        """The fields that name one layer's KV heads."""
        shape = self._shape
        return {
            **row_fields(shape, self._format),
            "kv_heads": shape.kv_heads,
            "offset": layer * shape.kv_heads * self._head_bytes,
            "stride": shape.layers * shape.kv_heads * self._head_bytes,
        }
