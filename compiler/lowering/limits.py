"""Whether a model fits a configuration, and the settings with which it would."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from ...model.architecture import Architecture
from ...spec.config import (
    MAX_CONTEXT,
    NEAR_BYTES,
    SCALE_GROUP,
    Config,
    TooLargeError,
    ceil_div,
    next_power_of_two,
    round_up,
)
from ...spec.presets import DEFAULT_PRESET, PRESETS
from ...support.errors import InputError
from ...support.limits import MIB
from ..image import Image


class Excess(NamedTuple):
    cause: str
    key: str
    needed: int


def sizes_of(shape: Architecture) -> list[tuple[str, str, int]]:
    """What the model asks of each key: its name, the key and its size."""
    head = max(shape.key_size, shape.value_size)
    return [
        ("hidden size", "max_hidden", shape.hidden),
        ("attention width", "max_hidden", shape.heads * shape.head_size),
        ("FFN size", "max_ffn", max(shape.ffn_sizes)),
        ("head size", "max_head_size", shape.head_size),
        ("number of query heads per KV head", "max_query_group", shape.query_group),
        ("vocabulary", "max_vocab", shape.vocab),
        ("recurrent width", "max_ffn", shape.state_width),
        ("size of a recurrent head", "max_head_size", head),
        ("size of a recurrent head", "max_hidden", head),
        ("number of taps", "max_taps", shape.taps * shape.has_state),
        ("Hadamard transform's size", "max_hadamard", shape.hadamard),
        ("block of diffusion", "tokens", shape.block_size),
    ]


def _experts(shape: Architecture) -> int:
    return next_power_of_two(max(shape.mixture.experts, 2)) if shape.mixture else 0


def widest_vectors(shape: Architecture) -> int:
    """The largest `vector_width` that divides the half of each block that it quantises."""
    sizes = shape.hidden, *shape.ffn_sizes, shape.head_size, shape.key_size, shape.value_size
    common = math.gcd(*sizes, shape.hadamard)
    return max((common & -common) // 2, 1)


def exceeded_limits(shape: Architecture, config: Config, scratch_words: int = 0) -> list[Excess]:
    found = [
        Excess(f"its {what} is {needed}, beyond {key} = {getattr(config, key)}", key, needed)
        for what, key, needed in sizes_of(shape)
        if needed > getattr(config, key)
    ]
    if (words := shape.heads * (1 + ceil_div(shape.head_size, 4))) > config.head_words:
        hidden = ceil_div(16 * (next_power_of_two(words) // 2 + 1), 5)  # see `Config.head_words`
        cause = f"its {shape.heads} small heads overflow the head buffer"
        found.append(Excess(cause, "max_hidden", hidden))
    if (width := widest_vectors(shape)) < config.vector_width:
        cause = f"its sizes are not all multiples of {2 * config.vector_width}, twice vector_width"
        found.append(Excess(cause, "vector_width", width))
    if shape.is_recurrent and not config.recurrent_lanes:
        found.append(
            Excess("it has recurrent layers, and recurrent_lanes = 0", "recurrent_lanes", 8)
        )
    if shape.mixture and shape.mixture.experts > config.max_experts:
        cause = f"its number of experts is {shape.mixture.experts}, beyond max_experts"
        found.append(Excess(f"{cause} = {config.max_experts}", "max_experts", _experts(shape)))
    if shape.block_size and not config.block_attention:
        cause = "it decodes by block diffusion, and block_attention = false"
        found.append(Excess(cause, "block_attention", True))
    grown = max([config.max_hidden, *(x.needed for x in found if x.key == "max_hidden")])
    if scratch_words > max(config.scratch_words, 4 * grown, grown + max(shape.ffn_sizes)):
        cause = f"its vectors take {scratch_words:,} floats, beyond max_ffn = {config.max_ffn}"
        found.append(Excess(cause, "max_ffn", scratch_words - grown))
    return found


def working_words(shape: Architecture) -> int:
    """At least what any mixer or mixture takes of the scratchpad, beside the residual."""
    state = shape.state_width + shape.key_heads * shape.key_size
    mixer = shape.state_width and 2 * state + 3 * shape.value_heads
    x = shape.mixture
    return max(mixer, shape.hidden + 2 * round_up(x.experts, 8) + x.ffn + x.shared_ffn if x else 0)


def needed_parts(image: Image) -> dict[str, str]:
    """The keys of the optional parts that it uses, each with what for."""
    uses = {
        "group_scales": f"it has a scale for each {SCALE_GROUP} inputs",
        "narrow_cache": "its cache has four bits an element",
        "shortlist": "its head is a shortlist",
        "value_pages": "it skips pages of values",
    }
    grouped = any(x.grouped for x in image.matrices.values())
    narrow = 4 in (image.cache.key_bits, image.cache.value_bits)
    return dict(compress(uses.items(), (grouped, narrow, image.has_shortlist, image.attend_within)))


def missing_parts(image: Image, config: Config) -> list[Excess]:
    lacking = {key: use for key, use in needed_parts(image).items() if not getattr(config, key)}
    return [Excess(f"{use}, and {key} = false", key, True) for key, use in lacking.items()]


def spare_parts(image: Image) -> dict:
    """The settings that leave out what it does not use."""
    optional = "group_scales", "narrow_cache", "shortlist", "sampled_drafts", "foresight"
    optional += ("logit_processing", "value_pages")
    spare: dict = {key: False for key in optional if key not in needed_parts(image)}
    shape = image.architecture
    spare |= {"max_taps": shape.taps * shape.has_state, "max_hadamard": max(shape.hadamard, 64)}
    spare |= {"max_experts": _experts(shape), "block_attention": bool(shape.block_size)}
    return spare | ({} if shape.is_recurrent else {"recurrent_lanes": 0})


def own_config(shape: Architecture, base: Config = PRESETS[DEFAULT_PRESET]) -> Config:
    """`base` with limits that hold the model, as far as any do. It is for the golden model."""
    words = max(base.max_hidden, shape.hidden, shape.heads * shape.head_size) + working_words(shape)
    excesses = sorted(exceeded_limits(shape, base, words), key=lambda x: x.needed)
    limits: dict = {x.key: x.needed for x in excesses}
    limits["max_context"] = min(max(shape.context, base.max_context), MAX_CONTEXT)
    with suppress(InputError):
        return replace(base, **limits, foresight=True, value_pages=True, memory_bytes=NEAR_BYTES)
    return base


def exceeded_memory(size: int, config: Config) -> list[Excess]:
    """`size` counts the shortest KV cache."""
    cause = f"it needs {size:,} bytes to run, beyond memory_bytes = {config.memory_bytes:,}"
    excess = Excess(cause, "memory_bytes", round_up(size, MIB))
    return [excess] if size > config.near_bytes else []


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
