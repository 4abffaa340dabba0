"""The blocks of each hybrid family, from its config.json, as fields of `Architecture`."""

import math
from collections.abc import Callable, Mapping, Sequence

from ....spec.config import BLOCK_SIZES, MAX_TOKENS
from ....support.limits import MAX_FFN, MAX_WIDTH
from .. import mixtures
from ..fields import Fields
from ..mixers import read_taps, state_fields
from .layers import for_each_layer

Blocks = Callable[[Fields, int], dict]  # takes the number of layers

_ATTENTION = dict.fromkeys(("full_attention", "attention"), "attention")


def all_attention(config: Fields, layers: int) -> dict:
    return {}


def lfm2(config: Fields, layers: int) -> dict:
    attending = config.items("full_attn_idxs", int, list(range(layers)))
    usual = ["attention" if layer in attending else "conv" for layer in range(layers)]
    ffn = config.count("block_ff_dim", config.count("intermediate_size", 12288), 2 * MAX_FFN)
    if config.get("block_auto_adjust_ff_dim", bool, True):
        ffn = int(2 * ffn / 3)
        if config.values.get("block_ffn_dim_multiplier", 1) is not None:
            step = config.count("block_multiple_of", 256)
            ffn = math.ceil(int(config.positive("block_ffn_dim_multiplier", 1) * ffn) / step) * step
    return {
        "mixers": _mixers(config, usual, {"conv": "conv"}),
        "ffn": config.within("the FFN's size", ffn, MAX_FFN),
        "taps": read_taps(config, "conv_L_cache", 3),
    }


def lfm2_moe(config: Fields, layers: int) -> dict:
    mixers = _mixers(config, ["attention"] * layers, {"conv": "conv"})
    taps = read_taps(config, "conv_L_cache", 3)
    return {"mixers": mixers, "taps": taps, **mixtures.lfm2(config, layers)}


def lfm3(config: Fields, layers: int) -> dict:
    own = {"conv": "conv", "sliding_attention": "attention"}
    usual = ["attention" if layer and layer % 2 == 0 else "conv" for layer in range(layers)]
    return {
        "mixers": _mixers(config, usual, own),
        "taps": read_taps(config, "conv_L_cache", 7),
        "post_norms": config.get("use_sandwich_norm", bool, True),
        "attention_gate": "head" * config.get("use_attention_gate", bool, True),
    }


def qwen3_5(config: Fields, layers: int) -> dict:
    period = config.count("full_attention_interval", 4)
    usual = ["linear_attention" if (layer + 1) % period else "attention" for layer in range(layers)]
    heads = config.count("linear_num_key_heads", 16), config.count("linear_num_value_heads", 32)
    sizes = config.count("linear_key_head_dim", 128), config.count("linear_value_head_dim", 128)
    config.require_neutral("hidden_act", "silu", "swish")
    return {
        "mixers": _mixers(config, usual, {"linear_attention": "delta"}),
        "taps": read_taps(config, "linear_conv_kernel_dim", 4),
        **state_fields(config, *heads, sizes),
    }


def mamba2(config: Fields, layers: int) -> dict:
    heads = config.count("n_groups", 8), config.count("num_heads", 128)
    sizes = config.count("state_size", 128), config.count("head_dim", 64)
    fields = _mamba(config, "conv_kernel", "use_conv_bias") | state_fields(config, *heads, sizes)
    return {"mixers": ("mamba",) * layers, "ffn": 0, **fields}


def granite4(config: Fields, layers: int) -> dict:
    own = {"mamba": "mamba", "linear_attention": "mamba"}
    mixers = _mixers(config, ["mamba"] * layers, own)
    fields = {"mixers": mixers, "ffn": config.count("shared_intermediate_size", limit=MAX_FFN)}
    fields |= mixtures.granite(config, layers)
    if "mamba" not in mixers:
        return fields
    heads = config.count("mamba_n_groups", 1), config.count("mamba_n_heads", 128)
    width = config.count("mamba_expand", 2, 64) * config.count("hidden_size", limit=MAX_WIDTH)
    config.require_neutral("mamba_d_head", "auto", width / heads[1])
    sizes = config.count("mamba_d_state", 256), width // heads[1]
    return (
        fields
        | _mamba(config, "mamba_d_conv", "mamba_conv_bias")
        | state_fields(config, *heads, sizes)
    )


def sdar(config: Fields, layers: int) -> dict:
    """Its published settings give neither number, but its code and its tokenizer do."""
    size, mask = config.count("block_size", 4, MAX_TOKENS), config.index("mask_token_id", 151_669)
    if size not in BLOCK_SIZES:
        raise config.invalid("block_size", f"one of {', '.join(map(str, BLOCK_SIZES))}")
    if mask >= config.count("vocab_size"):
        raise config.invalid("mask_token_id", "the id of the mask token, below vocab_size")
    config.require_neutral("use_sliding_window", False)
    return {"block_size": size, "mask_token": mask}


def sdar_moe(config: Fields, layers: int) -> dict:
    return sdar(config, layers) | mixtures.qwen3(config, layers)


def _mamba(config: Fields, taps_key: str, bias_key: str) -> dict:
    config.require_neutral("time_step_limit", [0, math.inf], [0, {"__float__": "Infinity"}])
    config.require_neutral("hidden_act", "silu", "swish")
    return {"taps": read_taps(config, taps_key, 4), "conv_bias": config.get(bias_key, bool, True)}


def _mixers(config: Fields, usual: Sequence[str], own: Mapping[str, str]) -> tuple[str, ...]:
    known = {**_ATTENTION, **own}
    types = (
        for_each_layer(config, "layer_types", str, len(usual)) if "layer_types" in config else usual
    )
    if not known.keys() >= set(types):
        raise config.unsupported("layer_types", f"Use a model with only {', '.join(known)}.")
    return tuple(known[kind] for kind in types)
