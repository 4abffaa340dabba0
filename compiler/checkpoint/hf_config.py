"""Reading a Hugging Face config.json. Defaults are those of transformers."""

import math
from enum import Enum, auto

from ...spec.model import Architecture, rope_frequencies
from .fields import Fields, read_json
from .heads import read_heads
from .source import Files

_CLASSES = {
    "llama": ("LlamaForCausalLM", "LLaMAForCausalLM", "BitnetForCausalLM"),
    "bitnet": ("BitNetForCausalLM",),
    "qwen2": ("Qwen2ForCausalLM",),
    "qwen3": ("Qwen3ForCausalLM",),
}


class Storage(Enum):
    """How stored projections become real weights."""

    FLOATS = auto()
    PACKED_TIMES_SCALE = auto()
    PACKED_OVER_SCALE = auto()
    LATENT = auto()
    LATENT_BFLOAT16 = auto()


def load_config(files: Files, name: str) -> Fields:
    config = read_json(files.fetch(name))
    # Falcon-E keeps its latent weights on this branch, where they may look like any Llama's.
    if files.name.endswith("@prequantized"):
        return Fields(config.origin, {**config.values, "is_bitnet_config": True})
    return config


def read_config(config: Fields) -> tuple[Architecture, Storage]:
    family = _family(config)
    storage = _storage(config, family)
    is_bitnet, is_qwen = family == "bitnet", family.startswith("qwen")
    context = config.count("max_position_embeddings", 32768 if is_qwen else 2048)
    layers = config.count("num_hidden_layers", limit=4096)
    hidden = config.count("hidden_size")
    if family == "qwen3" and "head_dim" not in config:
        config = Fields(config.origin, {**config.values, "head_dim": 128})
    heads, kv_heads, head_size = read_heads(
        config, "num_attention_heads", "num_key_value_heads", "head_dim", hidden
    )
    _refuse_sliding_window(config, family, layers, context)
    config.require_neutral("mlp_bias", False)
    config.require_neutral("rope_interleaved", False)
    if family != "qwen2":
        config.require_neutral("attention_bias", False)
    activation = config.choice(
        "hidden_act", ("silu", "swish", "relu2"), "relu2" if is_bitnet else "silu"
    )
    architecture = Architecture(
        family=family,
        layers=layers,
        hidden=hidden,
        ffn=config.count("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        vocab=config.count("vocab_size"),
        context=context,
        norm_eps=config.positive("rms_norm_eps", 1e-5 if is_bitnet else 1e-6),
        activation="relu2" if activation == "relu2" else "silu",
        rope_frequencies=_rope(config, head_size, 500_000 if is_bitnet else 10_000, context),
        int8_activations=storage is not Storage.FLOATS,
        sub_norms=family in ("bitnet", "1bitllm"),
        qk_norms=family == "qwen3",
        qkv_bias=family == "qwen2",
        ternary=storage is not Storage.FLOATS,
        tied_head=config.get("tie_word_embeddings", bool, False),
    )
    return architecture, storage


def _family(config: Fields) -> str:
    model_type = config.choice("model_type", _CLASSES)
    classes = config.items("architectures", str, [])
    if not set(classes) <= set(_CLASSES[model_type]):
        raise config.unsupported("architectures", f"Use a {_CLASSES[model_type][0]} checkpoint.")
    # 1bitLLM's models call themselves Llama, and only the class name gives them away.
    return "1bitllm" if "BitnetForCausalLM" in classes else model_type


def _storage(config: Fields, family: str) -> Storage:
    quantization = config.section("quantization_config")
    if not quantization.values:
        if family == "1bitllm":
            config.require_neutral("weight_bits", 1)
            config.require_neutral("input_bits", 8)
            return Storage.LATENT
        # Falcon's mark. Its tools round latent weights in bfloat16.
        is_falcon = config.get("is_bitnet_config", bool, False)
        return Storage.LATENT_BFLOAT16 if is_falcon else Storage.FLOATS

    if quantization.get("quant_method", str) != "bitnet":
        raise quantization.unsupported("quant_method", "Use the model's unquantised checkpoint.")
    quantization.require_neutral("use_rms_norm", False)
    for module in quantization.items("modules_to_not_convert", str, []):
        if not module.endswith(("lm_head", "embed_tokens")):
            remedy = "Use a model whose projections are all ternary."
            raise quantization.unsupported("modules_to_not_convert", remedy)
    linear_class = quantization.choice("linear_class", ("bitlinear", "autobitlinear"), "bitlinear")
    mode = quantization.choice("quantization_mode", ("offline", "online"), "offline")
    if linear_class == "bitlinear":
        return Storage.PACKED_OVER_SCALE
    return Storage.LATENT if mode == "online" else Storage.PACKED_TIMES_SCALE


def _refuse_sliding_window(config: Fields, family: str, layers: int, context: int) -> None:
    remedy = "Use a model whose layers all attend to the whole context."
    if set(config.items("layer_types", str, [])) - {"full_attention"}:
        raise config.unsupported("layer_types", remedy)
    if family.startswith("qwen"):
        # Most Qwen configs name a window and then switch it off.
        enabled = config.get("use_sliding_window", bool, False) and "layer_types" not in config
        first = config.values.get("max_window_layers", 28)
        if enabled and not (isinstance(first, int) and first >= layers):
            raise config.unsupported("use_sliding_window", remedy)
    elif config.count("sliding_window", context) < context:
        raise config.unsupported("sliding_window", remedy)


def _rope(config: Fields, head_size: int, default_theta: float, context: int) -> tuple[float, ...]:
    rope = config.section(
        "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    )
    for fields in (config, rope):
        fields.require_neutral("partial_rotary_factor", 1)
    for key, value in rope.values.items():
        if isinstance(value, dict):
            raise rope.unsupported(key, "Use a model with the same RoPE in every layer.")
    theta = rope.positive("rope_theta", config.positive("rope_theta", default_theta))
    frequencies = rope_frequencies(head_size, theta)

    key = "rope_type" if "rope_type" in rope else "type"
    kind = rope.choice(key, ("default", "linear", "llama3"), "default")
    if kind == "default":
        rope.require_neutral("factor", 1)
        return frequencies
    factor = rope.positive("factor")
    if kind == "linear":
        return tuple(frequency / factor for frequency in frequencies)

    # Llama 3 slows the pairs that turn rarely in the original context, and blends in between.
    few, many = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if many <= few:
        raise rope.invalid("high_freq_factor", "above low_freq_factor")
    original_context = rope.count("original_max_position_embeddings", context)

    def stretched(frequency: float) -> float:
        turns = original_context * frequency / math.tau
        kept = min(max((turns - few) / (many - few), 0), 1)
        return frequency * (kept + (1 - kept) / factor)

    return tuple(map(stretched, frequencies))
