"""A mixture of experts in each family's settings, as fields of `Architecture`."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...spec.config import MAX_EXPERTS
from ...support.errors import InputError
from ...support.limits import MAX_FFN
from ..architecture import Mixture
from .fields import Fields

# In the name of an expert's tensor, its number.
EXPERT = "#"
_HF_KEYS = "num_local_experts", "num_experts_per_tok"
_SOFTMAX, _SIGMOID = 1, 2  # GGUF's expert_gating_func


def qwen3(config: Fields, layers: int) -> dict:
    plain, step = config.items("mlp_only_layers", int, []), config.count("decoder_sparse_step", 1)
    routed = (n for n in range(layers) if n not in plain and (n + 1) % step == 0)
    size = config.count("moe_intermediate_size", 768, MAX_FFN)
    normalised = config.get("norm_topk_prob", bool, False)
    return _fields(config, layers, _HF_KEYS, routed, ffn=size, normalised=normalised)


def granite(config: Fields, layers: int) -> dict:
    size = config.count("intermediate_size", 11008, MAX_FFN)
    shared = _size(config, "shared_intermediate_size")
    return _fields(config, layers, _HF_KEYS, range(layers), ffn=size, shared_ffn=shared)


def lfm2(config: Fields, layers: int) -> dict:
    return _fields(
        config,
        layers,
        _HF_KEYS,
        range(config.index("num_dense_layers", 2), layers),
        ffn=config.count("moe_intermediate_size", 1792, MAX_FFN),
        sigmoid=True,
        normalised=config.get("norm_topk_prob", bool, True),
        scale=config.positive("routed_scaling_factor", 1),
        biased=config.get("use_expert_bias", bool, True),
    )


def in_gguf(settings: Fields, name: str, layers: int) -> dict:
    """llama.cpp normalises the weights in all of these families. Only LFM2's have a bias."""
    keys = f"{name}.expert_count", f"{name}.expert_used_count"
    if not settings.index(keys[0], 0):
        return {}
    lfm, size = name == "lfm2moe", f"{name}.expert_feed_forward_length"
    settings.require_neutral(f"{name}.expert_gating_func", 0, _SIGMOID if lfm else _SOFTMAX)
    settings.require_neutral(f"{name}.expert_weights_norm", True)
    scale = f"{name}.expert_weights_scale"
    return _fields(
        settings,
        layers,
        keys,
        range(settings.index(f"{name}.leading_dense_block_count", 0), layers),
        ffn=_size(settings, size) or settings.count(f"{name}.feed_forward_length", limit=MAX_FFN),
        shared_ffn=_size(settings, f"{name}.expert_shared_feed_forward_length"),
        sigmoid=lfm,
        scale=settings.positive(scale) if settings.values.get(scale) else 1.0,
        biased=lfm,
    )


def unstack(tensors: dict[str, Any], name: str, stack: Any, parts: Sequence[str]) -> None:
    """Replace a tensor of [expert, row, column] with its matrices. `parts` share each one's rows.

    One of another shape stays, and is refused as unused.
    """
    if len(stack.shape) != 3 or stack.shape[0] > MAX_EXPERTS or stack.shape[1] % len(parts):
        return
    rows = tensors.pop(name).shape[1] // len(parts)
    for index in range(stack.shape[0] * len(parts)):
        own = parts[index % len(parts)].replace(EXPERT, str(index // len(parts))) + ".weight"
        if own in tensors:
            raise InputError(f"{stack.label} holds the weights of {own} again. Keep one of them.")
        tensors[own] = stack.slab(index * rows, rows)


def _size(settings: Fields, key: str) -> int:
    return settings.within(key, settings.index(key, 0), MAX_FFN)


def _fields(
    settings: Fields, layers: int, keys: tuple[str, str], routed: Iterable[int], **more: Any
) -> dict:
    """`keys` give the numbers of experts, and of those chosen."""
    if not settings.index(keys[0]) or not (routed := tuple(routed)):
        return {}
    experts, chosen = settings.count(keys[0], limit=MAX_EXPERTS), settings.count(keys[1])
    if chosen > experts:
        raise settings.invalid(keys[1], f"at most the {experts} experts")
    mixture = Mixture(experts=experts, chosen=chosen, layers=routed, **more)
    return {"mixture": mixture} | ({"ffn": mixture.ffn} if len(routed) == layers else {})
