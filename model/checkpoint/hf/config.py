"""Reading a Hugging Face config.json. Defaults are those of transformers."""

from collections.abc import Sequence
from functools import partial

from ....spec.activations import ACTIVATIONS, SYNONYMS
from ....support.limits import MAX_FFN, MAX_LAYERS, MAX_VOCAB, MAX_WIDTH
from ...architecture import Architecture
from ..families import FAMILIES, Family
from ..fields import Fields, read_json
from ..files import Files
from ..folding import Folds
from ..heads import NO_ATTENTION, read_heads
from ..rope import describe_ropes
from .rope import read_rope
from .storage import Storage, read_storage

_MODEL_TYPES = {kind: name for name, family in FAMILIES.items() for kind in family.classes}
_WRAPPED = {kind: [*x.classes][-1] for x in FAMILIES.values() for kind in x.wrappers}
_OUTER_KEYS = ("tie_word_embeddings", "eos_token_id", "quantization_config", "quantization")
_LLAMA_DEFAULTS = {
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000,
    "tie_word_embeddings": False,
}
# A null here is not the default: it means as many KV heads as query heads, or no window.
_NULLABLE = ("num_key_value_heads", "sliding_window", "block_ffn_dim_multiplier")


def load_config(files: Files, name: str) -> Fields:
    config = read_json(files.fetch(name))
    if (newest := config.newest_file("configuration_files", name)) in set(files.names) - {name}:
        config = read_json(files.fetch(newest))
    # Falcon-E keeps its latent weights on this branch, where they may look like any Llama's.
    if files.name.endswith("@prequantized"):
        return Fields(config.origin, {**config.values, "is_bitnet_config": True})
    return _with_quantization(_unwrapped(config), files)


def _with_quantization(config: Fields, files: Files) -> Fields:
    """Older tools keep its settings under another key, or in a file of their own."""
    given = config.section("quantization_config").values
    if "quant_method" in (older := config.section("compression_config").values):
        given = given or older
    for name, method in (("quantize_config.json", "gptq"), ("quant_config.json", "awq")):
        if name in files.names and "quant_method" not in given:
            given = {**files.settings(name).values, **given, "quant_method": method}
    return Fields(config.origin, {**config.values, "quantization_config": given or None})


def _unwrapped(config: Fields) -> Fields:
    """The text model of a multimodal one. The wrapper has the last word on its head and its end."""
    if (kind := config.values.get("model_type")) not in [*_WRAPPED]:
        return config
    outer = {key: config.values[key] for key in _OUTER_KEYS if key in config}
    inner = config.get("text_config", dict)
    return Fields(
        config.origin, {"model_type": _WRAPPED[str(kind)], **inner, **outer, "architectures": None}
    )


def read_config(config: Fields) -> tuple[Architecture, Storage, Folds]:
    name = _family_name(config)
    family, storage = FAMILIES[name], read_storage(config, name)
    config = _with_defaults(config, family)
    _refuse_absent_features(config, family)
    context = config.count("max_position_embeddings")
    layers = config.count("num_hidden_layers", limit=MAX_LAYERS)
    hidden = config.count("hidden_size", limit=MAX_WIDTH)
    blocks = family.blocks(config, layers)
    attention, folds = _attention(config, family, layers, blocks.get("mixers", ()))
    architecture = Architecture(
        family=name,
        layers=layers,
        hidden=hidden,
        ffn=blocks.pop("ffn")
        if "ffn" in blocks
        else config.count("intermediate_size", limit=MAX_FFN),
        vocab=config.count("vocab_size", limit=MAX_VOCAB),
        norm_eps=config.positive("rms_norm_eps"),
        int8_activations=storage is not Storage.FLOATS,
        ternary=storage is not Storage.FLOATS,
        tied_head=config.get("tie_word_embeddings", bool),
        **{
            "context": context,
            **family.structure,
            **attention,
            **blocks,
            "activation": _activation(config, family),
        },
    )
    return architecture, storage, folds.times(family.multipliers(config, architecture))


def _attention(
    config: Fields, family: Family, layers: int, mixers: Sequence[str]
) -> tuple[dict, Folds]:
    """Its fields of `Architecture`."""
    if mixers and "attention" not in mixers:
        return NO_ATTENTION, Folds()
    if mixers and "layer_types" in config:  # the others have no window, and their RoPE is unused
        types = zip(config.items("layer_types", str), mixers, strict=True)
        own = [kind if mixer == "attention" else "full_attention" for kind, mixer in types]
        config = Fields(config.origin, {**config.values, "layer_types": own})
    keys = ("num_attention_heads", "num_key_value_heads", "head_dim")
    heads, kv_heads, head_size = read_heads(config, *keys, config.count("hidden_size"))
    read = partial(read_rope, head_size=head_size, may_be_partial=family.partial_rope)
    fields, folds = describe_ropes(family.ropes(config, layers, read), head_size)
    windows = family.windows(config, layers)
    context = fields.get("context") or config.count("max_position_embeddings")
    fields["windows"] = tuple(windows) if 0 < max(windows) < context else ()
    return fields | {"heads": heads, "kv_heads": kv_heads, "head_size": head_size}, folds


def _family_name(config: Fields) -> str:
    # MiniCPM's older files name only their class.
    unnamed = "minicpm" if config.values.get("architectures") == ["MiniCPMForCausalLM"] else None
    model_type = config.choice("model_type", _MODEL_TYPES, unnamed)
    known = FAMILIES[_MODEL_TYPES[model_type]].classes[model_type]
    # A model that was saved without its head is whole if the head is tied.
    classes = {
        name.removesuffix("ForCausalLM").removesuffix("Model")
        for name in config.items("architectures", str, [])
    }
    if not classes <= set(known):
        raise config.unsupported("architectures", f"Use a {known[0]}ForCausalLM checkpoint.")
    # 1bitLLM's models call themselves Llama, and only the class name gives them away.
    return "1bitllm" if "Bitnet" in classes else _MODEL_TYPES[model_type]


def _with_defaults(config: Fields, family: Family) -> Fields:
    defaults = {**_LLAMA_DEFAULTS, **family.defaults}
    usual = defaults.get("num_key_value_heads", 1)
    if (
        usual > 1
        and config.count("num_attention_heads", defaults.get("num_attention_heads")) % usual
    ):
        del defaults["num_key_value_heads"]
    given = {key: x for key, x in config.values.items() if x is not None or key in _NULLABLE}
    given |= {usual: given[own] for own, usual in family.aliases.items() if own in given}
    return Fields(config.origin, defaults | given)


def _refuse_absent_features(config: Fields, family: Family) -> None:
    config.require_neutral("is_causal", True)
    config.require_neutral("per_layer_config", {})
    config.require_neutral("attention_chunk_size")
    biases = ("mlp_bias",) if family.structure.get("qkv_bias") else ("mlp_bias", "attention_bias")
    for key in (*biases, *family.absent):
        config.require_neutral(key, False)


def _activation(config: Fields, family: Family) -> str:
    usual = family.structure.get("activation", Architecture.activation)
    name = config.choice(family.activation_key, [*ACTIVATIONS, *SYNONYMS], usual)
    return SYNONYMS.get(name, name)
