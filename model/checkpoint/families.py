"""How each family of models differs from a Llama, in both file formats.

The readers turn a `Family` into an `Architecture` and its weights. Nothing after them asks which
family a model is of.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..architecture import FFN_ROLES, Architecture
from . import mixtures
from .fields import Fields
from .gguf import hybrids as gguf_hybrids
from .hf import hybrids as hf_hybrids
from .hf import layers as hf_layers

# Fields of `Folds`, from a file's settings.
Multipliers = Callable[[Fields, Architecture], dict[str, float]]


def _no_multipliers(settings: Fields, shape: Architecture) -> dict[str, float]:
    return {}


@dataclass(frozen=True, kw_only=True)
class Gguf:
    """As llama.cpp converts and runs it."""

    names: tuple[str, ...]  # of its architecture
    tensors: Mapping[str, str] = field(default_factory=dict)  # whose names are not a Llama's
    interleaved: bool = False  # the halves of each head of Q and K, so that pairs are neighbours
    scales: tuple[str, ...] = ()  # the keys of multipliers that it may have
    multipliers: Multipliers = _no_multipliers  # that no key states
    absent: tuple[str, ...] = ()  # keys of features that Tercet lacks
    window_period: int = 0  # the last layer of so many sees everything
    window_theta: float | None = None  # layers with a window have a plain RoPE of their own
    rope_period: int = 0  # the last layer of so many has no RoPE
    blocks: gguf_hybrids.Blocks = gguf_hybrids.all_attention
    tiled: bool = False  # a key's value heads are not neighbours


@dataclass(frozen=True, kw_only=True)
class Family:
    """Fields from `classes` on describe config.json and safetensors, as transformers reads them."""

    structure: Mapping[str, Any] = field(default_factory=dict)  # fields of `Architecture`
    partial_rope: bool = False  # RoPE may turn only a part of each head
    gguf: Gguf | None = None

    classes: Mapping[str, tuple[str, ...]]  # by model_type, without their ForCausalLM
    defaults: Mapping[str, Any] = field(default_factory=dict)  # that are not a Llama's
    absent: tuple[str, ...] = ()  # keys of features that Tercet lacks
    activation_key: str = "hidden_act"
    tensors: Mapping[str, str] = field(default_factory=dict)  # whose names are not a Llama's
    gain_offset: float = 0  # is added to the weights of every norm
    multipliers: Multipliers = _no_multipliers
    windows: hf_layers.Windows = hf_layers.no_windows
    ropes: hf_layers.Ropes = hf_layers.one_rope
    blocks: hf_hybrids.Blocks = hf_hybrids.all_attention
    aliases: Mapping[str, str] = field(default_factory=dict)  # its own keys, for a Llama's
    wrappers: tuple[str, ...] = ()  # the model_types that hold one as their text_config


def _granite(config: Fields, shape: Architecture) -> dict[str, float]:
    return {
        "embedding": config.positive("embedding_multiplier", 1),
        "residual": config.positive("residual_multiplier", 1),
        "scores": config.positive("attention_multiplier", 1) * math.sqrt(shape.head_size),
        "logits": 1 / config.positive("logits_scaling", 1),
    }


def _minicpm(config: Fields, shape: Architecture) -> dict[str, float]:
    """transformers has no MiniCPM, so these are required: its makers' code gives their meaning."""
    return {
        "embedding": config.positive("scale_emb"),
        "residual": config.positive("scale_depth") / math.sqrt(shape.layers),
        "logits": config.positive("dim_model_base") / shape.hidden,
    }


def _gemma(shape: Architecture, score_divisor: float) -> dict[str, float]:
    scores = math.sqrt(shape.head_size / score_divisor)
    return {"embedding": math.sqrt(shape.hidden), "scores": scores}


def _gemma_gguf(settings: Fields, shape: Architecture) -> dict[str, float]:
    """The file lacks query_pre_attn_scalar. llama.cpp knows the 27B model by its depth."""
    return _gemma(shape, shape.hidden // shape.heads if shape.layers == 62 else shape.head_size)


_SCALES = ("embedding_scale", "residual_scale", "logit_scale")
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
_LFM_TENSORS = {
    "final_norm": "embedding_norm",
    "attention_norm": "operator_norm",
    "ffn_norm": "ffn_norm",
    "gate": "feed_forward.w1",
    "up": "feed_forward.w3",
    "down": "feed_forward.w2",
}
_LFM_DEFAULTS = {
    "max_position_embeddings": 128_000,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1_000_000,
    "tie_word_embeddings": True,
}


def _mamba_tensors(module: str) -> dict[str, str]:
    names = {"mix": "in_proj", "o": "out_proj", "taps": "conv1d", "state_norm": "norm"}
    names |= {"step_bias": "dt_bias", "rates": "A_log", "skip": "D"}
    return {f"mamba.{role}": f"{module}.{name}" for role, name in names.items()}


def _expert_tensors(module: str, router: str, *names: str) -> dict[str, str]:
    own = (f"{module}.experts.{mixtures.EXPERT}.{name}" for name in names)
    roles = (f"expert_{role}" for role in FFN_ROLES)
    return {"router": f"{module}.{router}", **dict(zip(roles, own, strict=True))}


_PROJECTIONS = "gate_proj", "up_proj", "down_proj"
_GRANITE_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
_GRANITE_TENSORS = {
    **dict.fromkeys(("gate", "up"), "shared_mlp.input_linear"),
    "down": "shared_mlp.output_linear",
    **_expert_tensors("block_sparse_moe", "router", *_PROJECTIONS),
}

FAMILIES = {
    "llama": Family(
        classes={"llama": ("Llama", "LLaMA", "Mistral", "Bitnet")},
        gguf=Gguf(names=("llama",), interleaved=True),
    ),
    "mistral": Family(
        # transformers saves a Mistral that has layer_types as a Ministral. In GGUF it is a Llama.
        classes={"mistral": ("Mistral", "Llama"), "ministral": ("Ministral", "Mistral")},
        defaults={
            "max_position_embeddings": 131072,
            "num_key_value_heads": 8,
            "sliding_window": 4096,
        },
        windows=hf_layers.mistral_windows,
    ),
    "ministral3": Family(
        classes={"ministral3": ("Ministral3",)},
        defaults={
            "head_dim": 128,
            "max_position_embeddings": 262144,
            "num_key_value_heads": 8,
            "rms_norm_eps": 1e-5,
        },
        windows=hf_layers.phi_windows,
        wrappers=("mistral3",),
        gguf=Gguf(names=("mistral3",), interleaved=True),
    ),
    "bitnet": Family(
        structure={"activation": "relu2", "sub_norms": True},
        classes={"bitnet": ("BitNet",)},
        defaults={"num_key_value_heads": 5, "rms_norm_eps": 1e-5, "rope_theta": 500_000},
        gguf=Gguf(names=("bitnet-b1.58", "bitnet-25")),
    ),
    "1bitllm": Family(
        structure={"sub_norms": True},
        classes={},  # it calls itself a Llama
        tensors={
            "attention_sub_norm": "self_attn.inner_attn_ln",
            "ffn_sub_norm": "mlp.ffn_layernorm",
        },
        gguf=Gguf(names=("bitnet",)),
    ),
    "qwen2": Family(
        structure={"qkv_bias": True},
        classes={"qwen2": ("Qwen2",)},
        defaults=_QWEN,
        windows=hf_layers.qwen_windows,
        gguf=Gguf(names=("qwen2",)),
    ),
    "qwen3": Family(
        structure={"qk_norms": True},
        classes={"qwen3": ("Qwen3",)},
        defaults=_QWEN | {"head_dim": 128},
        windows=hf_layers.qwen_windows,
        gguf=Gguf(names=("qwen3",)),
    ),
    "phi3": Family(
        partial_rope=True,
        classes={"phi3": ("Phi3",)},
        defaults={"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        tensors=dict.fromkeys("qkv", "self_attn.qkv_proj")
        | dict.fromkeys(("gate", "up"), "mlp.gate_up_proj"),
        windows=hf_layers.phi_windows,
        gguf=Gguf(names=("phi3",), tensors=dict.fromkeys("qkv", "attn_qkv") | {"gate": "ffn_up"}),
    ),
    "granite": Family(
        classes={"granite": ("Granite",)},
        multipliers=_granite,
        gguf=Gguf(names=("granite",), interleaved=True, scales=(*_SCALES, "attention.scale")),
    ),
    "minicpm": Family(
        classes={"minicpm": ("MiniCPM",)},
        defaults={"tie_word_embeddings": True},
        absent=("num_experts", "sparse_config"),
        multipliers=_minicpm,
        gguf=Gguf(names=("minicpm",), interleaved=True, scales=_SCALES),
    ),
    "olmo2": Family(
        structure={"pre_norms": False, "post_norms": True, "qk_norms": True, "wide_qk_norms": True},
        classes={"olmo2": ("Olmo2",)},
        defaults={"rms_norm_eps": 1e-5},
        gguf=Gguf(names=("olmo2",), absent=("attention.sliding_window",)),  # which is OLMo 3
    ),
    "smollm3": Family(
        classes={"smollm3": ("SmolLM3",)},
        defaults={
            "max_position_embeddings": 32768,
            "num_key_value_heads": 4,
            "rope_theta": 2_000_000,
            "tie_word_embeddings": True,
        },
        windows=hf_layers.smollm_windows,
        ropes=hf_layers.smollm_ropes,
        gguf=Gguf(names=("smollm3",), interleaved=True, rope_period=4),
    ),
    "gemma3": Family(
        structure={"activation": "gelu_pytorch_tanh", "post_norms": True, "qk_norms": True},
        classes={"gemma3_text": ("Gemma3", "Gemma3Text")},
        defaults={
            "head_dim": 256,
            "num_attention_heads": 8,
            "vocab_size": 262_208,
            "max_position_embeddings": 131072,
            "num_key_value_heads": 4,
            "rope_theta": 1_000_000,
            "sliding_window": 4096,
            "tie_word_embeddings": True,
        },
        absent=("attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"),
        activation_key="hidden_activation",
        tensors={"ffn_norm": "pre_feedforward_layernorm"},
        gain_offset=1,
        wrappers=("gemma3",),
        multipliers=lambda config, x: _gemma(x, config.positive("query_pre_attn_scalar", 256)),
        windows=hf_layers.gemma_windows,
        ropes=hf_layers.gemma_ropes,
        gguf=Gguf(names=("gemma3",), multipliers=_gemma_gguf, window_period=6, window_theta=10_000),
    ),
    "lfm2": Family(
        structure={"qk_norms": True},
        classes={"lfm2": ("Lfm2", "LFM2")},
        defaults=_LFM_DEFAULTS | {"num_key_value_heads": 8},
        aliases={"norm_eps": "rms_norm_eps", "tie_embedding": "tie_word_embeddings"},
        absent=("conv_bias",),
        tensors=_LFM_TENSORS
        | {
            "o": "self_attn.out_proj",
            "q_norm": "self_attn.q_layernorm",
            "k_norm": "self_attn.k_layernorm",
        },
        blocks=hf_hybrids.lfm2,
        wrappers=("lfm2_vl",),
        gguf=Gguf(
            names=("lfm2",), tensors={"final_norm": "token_embd_norm"}, blocks=gguf_hybrids.lfm2
        ),
    ),
    "lfm3": Family(
        structure={"qk_norms": True},
        partial_rope=True,
        classes={"lfm3": ("Lfm3",)},
        defaults=_LFM_DEFAULTS
        | {"head_dim": 128, "num_key_value_heads": 4, "sliding_window": 256}
        | {
            "rope_parameters": {
                "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5}
            }
        },
        aliases={"norm_eps": "rms_norm_eps"},
        absent=("conv_bias",),
        tensors=_LFM_TENSORS
        | {"attention_post_norm": "post_operator_norm", "ffn_post_norm": "post_ffn_norm"},
        windows=hf_layers.lfm_windows,
        ropes=hf_layers.lfm_ropes,
        blocks=hf_hybrids.lfm3,
    ),
    "qwen3_5": Family(
        structure={"qk_norms": True, "attention_gate": "element"},
        partial_rope=True,
        classes={"qwen3_5_text": ("Qwen3_5", "Qwen3_5Text")},
        defaults={
            "head_dim": 256,
            "max_position_embeddings": 32768,
            "num_key_value_heads": 4,
            "partial_rotary_factor": 0.25,
        },
        gain_offset=1,
        blocks=hf_hybrids.qwen3_5,
        wrappers=("qwen3_5",),
        gguf=Gguf(
            names=("qwen35",),
            tensors={"ffn_norm": "post_attention_norm"},
            blocks=gguf_hybrids.qwen3_5,
            tiled=True,
        ),
    ),
    "mamba2": Family(
        classes={"mamba2": ("Mamba2",)},
        defaults={"max_position_embeddings": 1 << 20, "rms_norm_eps": 1e-5},
        aliases={"layer_norm_epsilon": "rms_norm_eps"},
        absent=("use_bias",),
        tensors={"embedding": "embeddings", "final_norm": "norm_f", "attention_norm": "norm"}
        | _mamba_tensors("mixer"),
        blocks=hf_hybrids.mamba2,
        gguf=Gguf(names=("mamba2",), blocks=gguf_hybrids.mamba2),
    ),
    "granite4": Family(
        classes={"granitemoehybrid": ("GraniteMoeHybrid",)},
        defaults=_GRANITE_EXPERTS | {"shared_intermediate_size": 1024},
        aliases={"layers_block_type": "layer_types"},
        absent=("mamba_proj_bias",),
        tensors=_GRANITE_TENSORS | _mamba_tensors("mamba"),
        multipliers=_granite,
        ropes=hf_layers.granite_ropes,
        blocks=hf_hybrids.granite4,
        gguf=Gguf(
            names=("granitehybrid",),
            interleaved=True,
            scales=(*_SCALES, "attention.scale"),
            blocks=gguf_hybrids.granite4,
        ),
    ),
}


def _derive(name: str, base: str, in_gguf: Mapping[str, Any] | None, **changes: Any) -> None:
    """A family that differs from another only in these fields. Defaults and tensors add up."""
    old = FAMILIES[base]
    changes |= {x: {**getattr(old, x), **changes.get(x, {})} for x in ("defaults", "tensors")}
    gguf = replace(old.gguf, **in_gguf) if old.gguf and in_gguf else None
    FAMILIES[name] = replace(old, **changes, gguf=gguf, wrappers=())


_derive(
    "qwen3_moe",
    "qwen3",
    {"names": ("qwen3moe",), "blocks": mixtures.in_gguf},
    classes={"qwen3_moe": ("Qwen3Moe",)},
    defaults={"head_dim": None, "num_key_value_heads": 4}
    | {"num_local_experts": 128, "num_experts_per_tok": 8},
    aliases={"num_experts": "num_local_experts"},
    tensors=_expert_tensors("mlp", "gate", *_PROJECTIONS),
    windows=hf_layers.qwen_moe_windows,
    blocks=mixtures.qwen3,
)
_derive(
    "granite_moe",
    "granite",
    {"names": ("granitemoe",), "blocks": mixtures.in_gguf},
    classes={"granitemoe": ("GraniteMoe",), "granitemoeshared": ("GraniteMoeShared",)},
    defaults=_GRANITE_EXPERTS,
    tensors=_GRANITE_TENSORS,
    blocks=mixtures.granite,
)
_derive(
    "lfm2_moe",
    "lfm2",
    {"names": ("lfm2moe",), "blocks": gguf_hybrids.lfm2_moe},
    classes={"lfm2_moe": ("Lfm2Moe",)},
    defaults={"num_local_experts": 32, "num_experts_per_tok": 4},
    aliases={**FAMILIES["lfm2"].aliases, "num_experts": "num_local_experts"},
    tensors=_expert_tensors("feed_forward", "gate", "w1", "w3", "w2")
    | {"router_bias": "feed_forward.expert_bias"},
    blocks=hf_hybrids.lfm2_moe,
)
_derive("sdar", "qwen3", None, classes={"sdar": ("SDAR",)}, blocks=hf_hybrids.sdar)
_derive(
    "sdar_moe", "qwen3_moe", None, classes={"sdar_moe": ("SDARMoe",)}, blocks=hf_hybrids.sdar_moe
)
# The bundled block-demo.
_derive(
    "bitnet_blocks", "bitnet", None, classes={"bitnet_blocks": ("BitNet",)}, blocks=hf_hybrids.sdar
)
