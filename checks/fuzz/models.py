"""Compiled models of random shapes."""

from dataclasses import replace

from ...compiler.draft_head.weights import DraftHead
from ...compiler.image import CacheFormat
from ...compiler.lowering.attention import head_layout
from ...compiler.lowering.executable import lower
from ...compiler.lowering.limits import exceeded_limits, working_words
from ...compiler.options import CompileOptions
from ...compiler.pipeline import outline
from ...model.architecture import MIXERS, Architecture, Mixture, rope_frequencies
from ...model.random import random_model, with_random_multi_token
from ...spec import isa
from ...spec.activations import ACTIVATIONS
from ...spec.config import MAX_PLANES, SCALE_GROUP, Config
from ...spec.numbers import PAGE_FRACTION
from ...spec.sampling import CANDIDATES
from .draws import Draws
from .sizes import (
    Program,
    draw_heads,
    draw_vocabulary,
    draw_width,
    draw_window,
    draw_within,
    key_step,
)


def compiled_model(draws: Draws, config: Config) -> Program:
    size, group, kv_heads = draw_heads(draws, config)
    layers, bits = draws.choice([1, 1, 2]), [8, 8, 4 if config.narrow_cache else 8]
    cache = CacheFormat(key_bits=draws.choice(bits), value_bits=draws.choice(bits))
    vocab, shortlist = draw_vocabulary(draws, config)
    grouped = draws.chance(0.1) and config.group_scales
    shape = Architecture(
        family="random",
        layers=layers,
        hidden=draw_width(draws, config.max_hidden, grouped, config),
        ffn=draw_width(draws, config.max_ffn, grouped, config),
        heads=kv_heads * group,
        kv_heads=kv_heads,
        head_size=size,
        vocab=vocab,
        context=config.max_context,
        norm_eps=1e-5,
        activation=draws.choice(list(ACTIVATIONS)),
        rope_frequencies=rope_frequencies(size, draws.choice([100, 10_000])),
        other_rope_layers=tuple(layer for layer in range(layers) if draws.chance(0.3)),
        other_rope_frequencies=draws.choice([rope_frequencies(size, 3), (0.0,) * (size // 2)]),
        pre_norms=draws.chance(0.8),
        post_norms=draws.chance(0.3),
        sub_norms=draws.chance(0.5),
        qk_norms=draws.chance(0.5),
        wide_qk_norms=draws.chance(0.4),
        qkv_bias=draws.chance(0.5),
        ternary=grouped or draws.chance(0.5),
        scale_columns=SCALE_GROUP * grouped,
        windows=tuple(draw_window(draws, config) for _ in range(layers)),
    )
    if config.max_taps and draws.chance(0.4):
        shape = _hybrid(draws, config, shape)
    if config.max_experts and draws.chance(0.3):
        shape = _with_experts(draws, config, shape)
    options = CompileOptions(
        attend_within=draw_within(draws, config) / 2**PAGE_FRACTION,
        planes=draws.between(1, MAX_PLANES),
        head="shortlist" if shortlist else "full",
        draft_head=vocab >= CANDIDATES and draws.chance(0.3),
        **vars(cache),
    )
    weights = random_model("random", shape)
    plain = shape.attention_layers and shape.ffn and not shape.mixture
    if options.draft_head and plain and draws.chance(0.4):
        weights = with_random_multi_token(weights)
    image = outline(weights, options)
    if options.draft_head and not weights.multi_token and draws.chance(0.7):
        image = DraftHead.random(shape, whole=True).added_to(image)
    model = lower(image, config)
    counts = len(model.program), model.body, vocab, model.cached_heads
    return Program(
        model.link(),
        *counts,
        head_layout(shape, cache, config),
        image.has_shortlist,
        image.levels,
        model.state_bytes,
    )


def _hybrid(draws: Draws, config: Config, plain: Architecture) -> Architecture:
    """With other mixers in some layers, if the core holds that."""
    kinds = MIXERS if config.recurrent_lanes and config.max_head_size >= 8 else MIXERS[:2]
    key_heads, step = draws.between(1, 2), key_step(config)
    shape = replace(
        plain,
        mixers=tuple(draws.choice(kinds) for _ in range(plain.layers)),
        ffn=plain.ffn * draws.chance(0.8),
        attention_gate=draws.choice(["", "element", "head"]),
        taps=draws.between(2, config.max_taps),
        conv_bias=draws.chance(0.5),
        key_heads=key_heads,
        value_heads=key_heads * draws.between(1, 2),
        key_size=step * draws.between(1, max(min(config.max_head_size // step, 4), 1)),
        value_size=draws.size(config.max_head_size, 2 * config.vector_width),
        hadamard=draws.choice([0, 2 * config.vector_width, config.max_hadamard]),
    )
    words = shape.hidden + working_words(shape)
    return plain if exceeded_limits(shape, config, words) else shape


def _with_experts(draws: Draws, config: Config, plain: Architecture) -> Architecture:
    experts, grouped = draws.between(1, min(config.max_experts, 12)), plain.scale_columns > 0
    sizes = [draw_width(draws, config.max_ffn, grouped, config) for _ in range(2)]
    mixture = Mixture(
        experts=experts,
        chosen=draws.between(1, min(experts, 3)),
        ffn=draws.choice([sizes[0], sizes[0] & -isa.PAIRED_ROWS or sizes[0]]),
        layers=tuple(range(draws.between(0, plain.layers - 1), plain.layers)),
        shared_ffn=sizes[1] * draws.chance(0.3),
        sigmoid=(sigmoid := draws.chance(0.4)),
        normalised=draws.chance(0.6),
        scale=draws.choice([1.0, 2.5]),
        biased=sigmoid and draws.chance(0.7),
    )
    shape = replace(plain, mixture=mixture, post_norms=False, sub_norms=False, hadamard=0)
    # A draft head may keep two states beside the residual.
    words = 3 * shape.hidden + working_words(shape)
    return shape if shape.ffn and words <= config.scratch_words else plain
