"""Reading a Hugging Face config.json. Defaults are those of transformers."""

from functools import partial

from ....spec.activations import ACTIVATIONS, SYNONYMS
from ....support.limits import MAX_FFN, MAX_LAYERS, MAX_VOCAB, MAX_WIDTH
from ...architecture import Architecture
from ..families import FAMILIES, Family
from ..fields import Fields, read_json
from ..folding import Folds
from ..heads import read_heads
from ..rope import describe_ropes
from ..source import Files
from .rope import read_rope
from .storage import Storage, read_storage

_MODEL_TYPES = {kind: name for name, family in FAMILIES.items() for kind in family.classes}
_LLAMA_DEFAULTS = {
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000,
    "tie_word_embeddings": False,
}
# A null here is not the default: it means as many KV heads as query heads, or no window.
_NULLABLE = ("num_key_value_heads", "sliding_window")


def load_config(files: Files, name: str) -> Fields:
    config = read_json(files.fetch(name))
    if (newest := config.newest_file("configuration_files", name)) in set(files.names) - {name}:
        config = read_json(files.fetch(newest))
    # Falcon-E keeps its latent weights on this branch, where they may look like any Llama's.
    if files.name.endswith("@prequantized"):
        return Fields(config.origin, {**config.values, "is_bitnet_config": True})
    return config


def read_config(config: Fields) -> tuple[Architecture, Storage, Folds]:
    name = _family_name(config)
    family, storage = FAMILIES[name], read_storage(config, name)
    config = _with_defaults(config, family)
    _refuse_absent_features(config, family)
    context = config.count("max_position_embeddings")
    layers = config.count("num_hidden_layers", limit=MAX_LAYERS)
    hidden = config.count("hidden_size", limit=MAX_WIDTH)
    keys = ("num_attention_heads", "num_key_value_heads", "head_dim")
    heads, kv_heads, head_size = read_heads(config, *keys, hidden)
    read = partial(read_rope, head_size=head_size, may_be_partial=family.partial_rope)
    rope, folds = describe_ropes(family.ropes(config, layers, read), head_size)
    windows = family.windows(config, layers)
    architecture = Architecture(
        family=name,
        layers=layers,
        hidden=hidden,
        ffn=config.count("intermediate_size", limit=MAX_FFN),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        vocab=config.count("vocab_size", limit=MAX_VOCAB),
        context=context,
        norm_eps=config.positive("rms_norm_eps"),
        windows=tuple(windows) if 0 < max(windows) < context else (),
        int8_activations=storage is not Storage.FLOATS,
        ternary=storage is not Storage.FLOATS,
        tied_head=config.get("tie_word_embeddings", bool),
        **{**family.structure, **rope, "activation": _activation(config, family)},
    )
    return architecture, storage, folds.times(family.multipliers(config, architecture))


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
    if config.count("num_attention_heads") % defaults.get("num_key_value_heads", 1):
        del defaults["num_key_value_heads"]
    given = {key: x for key, x in config.values.items() if x is not None or key in _NULLABLE}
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
