"""An attention layer as instructions."""

import math
from typing import NamedTuple

import numpy as np

from ...model.architecture import Architecture
from ...spec import isa
from ...spec.config import Config
from ...spec.layout import HeadLayout
from ...spec.numbers import PAGE_FRACTION, Floats
from ..image import CacheFormat
from ..rounding.planes import rotation_for
from .steps import Steps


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


def _plan_values(bits: int, turn: int, o_rotation: int, as_they_are: bool) -> _ValuePlan:
    """Narrow values are cached rotated. To rotate them again undoes it, but for a factor.

    A norm, a gate or signs need them `as_they_are`.
    """
    if bits == 8:
        return _ValuePlan(0, 1, 0, o_rotation)
    if not as_they_are and o_rotation == turn:
        return _ValuePlan(turn, 1, 0, 0)  # O wants just that rotation
    if not as_they_are and o_rotation == 0:
        return _ValuePlan(turn, 2.0**-turn, 0, turn)
    return _ValuePlan(turn, 2.0**-turn, turn, o_rotation)


def _window(shape: Architecture, layer: int) -> int:
    """A window that holds the longest context of any core hides nothing."""
    return shape.window(layer) if shape.window(layer) < min(shape.context, 1 << 16) else 0


class Attention:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._shape = steps, steps.shape
        self._rope_tables: dict[tuple[float, ...], int] = {}  # their addresses
        self._frequencies: tuple[float, ...] = ()  # that the core holds

    def emit(self, index: int, drafting: bool = False, attends: bool = True) -> None:
        """A draft head's layer is like that one. Unless it `attends`, it only fills its cache."""
        steps, shape = self._steps, self._shape
        width, kept = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        queries, keys = steps.take(width * attends), steps.take(2 * kept)
        rope = self._load_frequencies(shape.frequencies(index))
        if (biases := steps.vector("qkv_bias")) is not None:
            steps.load("biases", queries, biases[width * (not attends) :])
        roles = [*"qkv"][not attends :]
        steps.project("attention_norm", roles, queries, accumulate=biases is not None)
        cache = self.draft_cache if drafting else self._cache(shape.attention_layers.index(index))
        self.store(keys, cache, rope)
        steps.release(keys)
        if attends:
            window, lag = _window(shape, index), steps.image.attend_within * (not drafting)
            within = 0 if window else math.ceil(lag * 2**PAGE_FRACTION)
            self.attend(queries, shape.heads, cache | {"window": window, "within": within}, rope)
            steps.add_to_residual("o", steps.projection("o"), "attention_post_norm")

    def store(self, keys: int, cache: dict, rope: bool) -> None:
        """The values follow the keys."""
        steps, size, heads = self._steps, self._shape.head_size, cache["kv_heads"]
        self._quantise_keys(keys, heads, rope)
        steps.emit("store keys", isa.Store(**cache))
        plan, values = self._value_plan(), keys + heads * size
        steps.quantise("values", values, size, plan.before, None, heads, factor=plan.factor)
        steps.emit("store values", isa.Store(**cache, values=True))

    def attend(self, queries: int, heads: int, cache: dict, rope: bool) -> None:
        """It leaves the engine with the input of O."""
        steps, size, plan = self._steps, self._shape.head_size, self._value_plan()
        sharpness = math.log2(math.e) / math.sqrt(size) / 2**self._turn
        gains = self._head_gains("query norm", queries, steps.vector("q_norm"))
        steps.quantise(
            "queries", queries, size, self._turn, gains, heads, rope=rope, factor=sharpness
        )
        group = heads // cache["kv_heads"]
        steps.emit("attention", isa.Attend(**cache, group=group, destination=queries))
        if plan.after:
            steps.quantise("unrotate values", queries, size, plan.after, None, heads, in_place=True)
        if steps.has("g"):
            self._gate(queries)
        form = steps.projection("o").form._replace(rotation=plan.o_input)
        steps.input("o input", queries, heads * size, form, steps.vector("attention_sub_norm"))

    def commit(self, cache: dict | None = None) -> None:
        """Those heads, or all."""
        if self.cached_heads:
            fields: dict = cache or self._cache(0) | {"kv_heads": self.cached_heads}
            self._steps.emit("commit", isa.Commit(**fields))

    @property
    def cached_heads(self) -> int:
        return self._shape.cached_heads + self._steps.image.draft_kv_heads

    @property
    def draft_cache(self) -> dict:
        heads = self._steps.image.draft_kv_heads
        return self._cache(len(self._shape.attention_layers)) | {"kv_heads": heads}

    @property
    def _turn(self) -> int:
        """Rotating queries and keys alike spreads their outliers. Scores grow by 2^turn."""
        return rotation_for(self._shape.head_size)

    def _value_plan(self) -> _ValuePlan:
        steps, form = self._steps, self._steps.projection("o").form
        as_they_are = self._shape.sub_norms or steps.has("g") or form.signed
        return _plan_values(steps.image.cache.value_bits, self._turn, form.rotation, as_they_are)

    def _load_frequencies(self, frequencies: tuple[float, ...]) -> bool:
        """Unless the core holds them already. Returns whether they turn anything."""
        out = self._steps.out
        if any(frequencies) and frequencies != self._frequencies:
            if frequencies not in self._rope_tables:
                turns = np.rint(np.array(frequencies) / (2 * math.pi) % 1 * 2**32)
                words = (turns.astype(np.int64) % 2**32).astype(np.uint32)
                self._rope_tables[frequencies] = out.reserve(words.nbytes, lambda: [words])
            load = isa.Frequencies(address=self._rope_tables[frequencies], count=len(frequencies))
            out.emit("RoPE frequencies", load)
            self._frequencies = frequencies
        return any(frequencies)

    def _head_gains(self, name: str, source: int, gains: Floats | None) -> Floats | None:
        """What each head's QUANTISE is to apply. A norm over all heads at once runs now."""
        if gains is None or len(gains) == self._shape.head_size:
            return gains
        self._steps.quantise(name, source, len(gains), 0, gains, in_place=True)
        return None

    def _quantise_keys(self, keys: int, heads: int, rope: bool) -> None:
        steps, size, turn = self._steps, self._shape.head_size, self._turn
        gains = self._head_gains("key norm", keys, steps.vector("k_norm"))
        if (shift := steps.vector("key_shift")) is None:
            steps.quantise("keys", keys, size, turn, gains, heads, rope=rope)
            return
        steps.quantise("key RoPE", keys, size, 0, gains, heads, rope=rope, in_place=True)
        steps.load("centre keys", keys, shift, accumulate=True)
        steps.quantise("keys", keys, size, turn, None, heads)

    def _gate(self, mixed: int) -> None:
        steps, shape, rows = self._steps, self._shape, self._steps.projection("g").rows
        gates, times = steps.take(rows), isa.Epilogue.GATE
        steps.project("attention_norm", ["g"], gates, epilogue=isa.Epilogue.SIGMOID, bare=True)
        if shape.attention_gate == "element":
            steps.combine("gating", mixed, gates, rows, epilogue=times)
            return
        for head, size in enumerate([shape.head_size] * rows):
            steps.combine(
                "gating", mixed + head * size, gates + head, size, epilogue=times, scalar=True
            )

    def _cache(self, number: int) -> dict:
        """The fields that name the KV heads of one of the attention layers."""
        shape, cache = self._shape, self._steps.image.cache
        head_bytes = head_layout(shape, cache, self._steps.config).size
        return {
            **row_fields(shape, cache),
            "kv_heads": shape.kv_heads,
            "offset": number * shape.kv_heads * head_bytes,
            "stride": self.cached_heads * head_bytes,
        }
