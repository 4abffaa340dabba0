"""Whether a model fits a configuration, and the settings with which it would."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...model.architecture import Architecture
from ...spec.config import (
    DEFAULT_PRESET,
    MAX_CONTEXT,
    MAX_MEMORY_BYTES,
    PRESETS,
    SCALE_GROUP,
    Config,
    TooLargeError,
    ceil_div,
    next_power_of_two,
    round_up,
)
from ...support.errors import InputError
from ...support.limits import MIB
from ..image import Image


class Excess(NamedTuple):
    cause: str
    key: str
    needed: int


def exceeded_limits(shape: Architecture, config: Config) -> list[Excess]:
    sizes = (
        ("hidden size", "max_hidden", shape.hidden),
        ("attention width", "max_hidden", shape.heads * shape.head_size),
        ("FFN size", "max_ffn", shape.ffn),
        ("head size", "max_head_size", shape.head_size),
        ("number of query heads per KV head", "max_query_group", shape.heads // shape.kv_heads),
        ("vocabulary", "max_vocab", shape.vocab),
    )
    found = [
        Excess(f"its {what} is {needed}, beyond {key} = {getattr(config, key)}", key, needed)
        for what, key, needed in sizes
        if needed > getattr(config, key)
    ]
    if (words := shape.heads * (1 + ceil_div(shape.head_size, 4))) > config.head_words:
        hidden = ceil_div(16 * (next_power_of_two(words) // 2 + 1), 5)  # see `Config.head_words`
        cause = f"its {shape.heads} small heads overflow the head buffer"
        found.append(Excess(cause, "max_hidden", hidden))
    return found


def missing_parts(image: Image, config: Config) -> list[Excess]:
    lacking = any(x.grouped for x in image.matrices.values()) and not config.group_scales
    cause = f"it has a scale for each {SCALE_GROUP} inputs, and group_scales = false"
    return [Excess(cause, "group_scales", True)] if lacking else []


def own_config(shape: Architecture, base: Config = PRESETS[DEFAULT_PRESET]) -> Config:
    """`base` with limits that hold the model, as far as any do. It is for the golden model."""
    excesses = sorted(exceeded_limits(shape, base), key=lambda x: x.needed)
    limits: dict = {x.key: x.needed for x in excesses}
    limits["max_context"] = min(max(shape.context, base.max_context), MAX_CONTEXT)
    with suppress(InputError):
        return replace(base, **limits, memory_bytes=MAX_MEMORY_BYTES)
    return base


def exceeded_memory(size: int, config: Config) -> list[Excess]:
    """`size` counts the shortest KV cache."""
    cause = f"it needs {size:,} bytes to run, beyond memory_bytes = {config.memory_bytes:,}"
    excess = Excess(cause, "memory_bytes", round_up(size, MIB))
    return [excess] if size > config.memory_bytes else []


def too_large(name: str, config: Config, excesses: list[Excess]) -> TooLargeError:
    settings = {x.key: max(y.needed for y in excesses if y.key == x.key) for x in excesses}
    cause = excesses[0].cause
    problem = f"{name} does not fit the configuration: {cause}."
    if "memory_bytes" in settings:
        problem += " Use fewer --planes to save memory."
    try:
        larger = replace(config, **settings)
    except InputError as error:
        return TooLargeError(f"{problem} No configuration holds it: {error}.", cause)
    flags = " ".join(
        f"--set {key}={value // MIB}MiB"
        if key == "memory_bytes"
        else f"--set {key}={value}".lower()
        for key, value in settings.items()
    )
    remedy = f"Choose a larger preset with --config, or add {flags}."
    return TooLargeError(f"{problem} {remedy}", cause, larger)
