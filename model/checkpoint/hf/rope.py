"""RoPE's frequencies from a Hugging Face config.json."""

import math

from ...architecture import rope_frequencies
from ..fields import Fields
from ..rope import Rope, yarn_gain

_PARTIAL, _ORIGINAL = "partial_rotary_factor", "original_max_position_embeddings"
_COMMON_KEYS = "rope_type", "type", "rope_theta", "factor", _PARTIAL, _ORIGINAL
_OWN_KEYS = {
    "default": ("mrope_section", "mrope_interleaved"),  # for text, its three positions are equal
    "proportional": (),
    "linear": (),
    "llama3": ("low_freq_factor", "high_freq_factor"),
    "yarn": (
        "attention_factor",
        "beta_fast",
        "beta_slow",
        "mscale",
        "mscale_all_dim",
        "truncate",
        "llama_4_scaling_beta",
        "max_position_embeddings",
    ),
    "longrope": ("attention_factor", "short_factor", "long_factor"),
}


def read_rope(config: Fields, head_size: int, may_be_partial: bool) -> Rope:
    context = config.count("max_position_embeddings")
    config.require_neutral("rope_interleaved", False)
    old, new = config.section("rope_scaling"), config.section("rope_parameters")
    old_kind, new_kind = _checked_kind(old), _checked_kind(new)
    rope, kind = (old, old_kind) if old.values else (new, new_kind)

    for block in () if may_be_partial else (config, old, new):
        block.require_neutral(_PARTIAL, 1)
    sharer = rope if _PARTIAL in rope else config
    turned = int(head_size * sharer.positive(_PARTIAL, 1))
    if turned % 2 or not 0 < turned <= head_size:
        raise sharer.invalid(_PARTIAL, f"a share of {head_size} elements that is even")
    theta = rope.positive("rope_theta", config.positive("rope_theta"))
    plain = Rope(rope_frequencies(turned, theta))
    original = config.count(_ORIGINAL, rope.count(_ORIGINAL, context))
    match kind:
        case "proportional":  # the slowest pairs of the whole head stand still
            turning = rope_frequencies(head_size, theta)[: turned // 2]
            slowed = (x / rope.positive("factor", 1) for x in turning)
            return Rope((*slowed, *[0.0] * ((head_size - turned) // 2)))
        case "linear":
            return Rope(tuple(x / rope.positive("factor") for x in plain.frequencies))
        case "llama3":
            return _llama3(rope, plain, original)
        case "yarn":
            return _yarn(rope, plain, theta, original, context)
        case "longrope":
            return _longrope(rope, plain, original, context)
        case _:
            rope.require_neutral("factor", 1)
            return plain


def _yarn(rope: Fields, plain: Rope, theta: float, original: int, context: int) -> Rope:
    if theta <= 1:
        raise rope.invalid("rope_theta", "above 1")
    factor = rope.positive("factor", context / original)
    turns = rope.positive("beta_fast", 32), rope.positive("beta_slow", 1)
    scaled = plain.with_yarn(theta, factor, original, turns, rope.get("truncate", bool, True))
    gain, strengths = scaled.gain, ("mscale", "mscale_all_dim")
    if all(map(rope.values.get, strengths)):
        above, below = (yarn_gain(factor, rope.positive(key)) for key in strengths)
        gain = above / below
    # Ministral 3 sharpens its queries once a text passes the original context.
    fixed = min(original, context) if rope.values.get("llama_4_scaling_beta") else None
    return scaled._replace(gain=rope.positive("attention_factor", gain), context=fixed)


def _longrope(rope: Fields, plain: Rope, original: int, context: int) -> Rope:
    divisors, pairs = rope.get("short_factor", list), len(plain.frequencies)
    if len(divisors) != pairs or not all(
        type(x) in (int, float) and 0 < x < 1e30 for x in divisors
    ):
        raise rope.invalid("short_factor", f"{pairs} positive numbers")
    factor = max(rope.positive("factor", context / original), 1)
    changes = context > original and rope.get("long_factor", list) != divisors
    gain = math.sqrt(1 + math.log(factor, max(original, 2)))
    frequencies = tuple(x / y for x, y in zip(plain.frequencies, divisors, strict=True))
    return Rope(frequencies, rope.positive("attention_factor", gain), original if changes else None)


def _llama3(rope: Fields, plain: Rope, original_context: int) -> Rope:
    factor = rope.positive("factor")
    # Llama 3 slows the pairs that turn rarely in the original context, and blends in between.
    few, many = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if many <= few:
        raise rope.invalid("high_freq_factor", "above low_freq_factor")

    def stretched(frequency: float) -> float:
        turns = original_context * frequency / math.tau
        kept = min(max((turns - few) / (many - few), 0), 1)
        return frequency * (kept + (1 - kept) / factor)

    return Rope(tuple(map(stretched, plain.frequencies)))


def _checked_kind(rope: Fields) -> str:
    for key, value in rope.values.items():
        if isinstance(value, dict):
            raise rope.unsupported(key, "Use a model with the same RoPE in every layer.")
    kind = rope.choice("rope_type" if "rope_type" in rope else "type", _OWN_KEYS, "default")
    rope.refuse_unknown([*_COMMON_KEYS, *_OWN_KEYS[kind]])
    return kind
