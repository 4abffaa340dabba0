"""GGUF checkpoints: their architectures, tensor names and row order."""

import re
from dataclasses import replace

import numpy as np

from ....spec.numbers import Floats
from ....support.errors import InputError
from ....support.limits import MAX_FFN, MAX_LAYERS, MAX_VOCAB, MAX_WIDTH
from ...architecture import FFN_ROLES, Architecture, rope_frequencies
from ...weights import Matrix, Model, TextFormat
from .. import matrices
from ..assemble import assemble, layer_names, with_multi_token
from ..families import FAMILIES, Gguf
from ..fields import DOWNLOAD_AGAIN, Fields
from ..folding import Folds, fold
from ..heads import NO_ATTENTION, read_heads
from ..hf import text as hf_text
from ..hf.layers import all_but_each, for_each_layer
from ..inventory import Inventory
from ..matrices import Shape
from ..mixers import value_order
from ..mixtures import EXPERT, unstack
from ..rope import Rope, describe_ropes, yarn_gain
from ..source import PART, Files
from . import text as gguf_text
from .container import I2_S, GgufTensor, read_parts
from .hadamard import Basis
from .tensors import decode_matrix, decode_vector

_ARCHITECTURES = {
    name: (key, x.gguf) for key, x in FAMILIES.items() if x.gguf for name in x.gguf.names
}
_BITNETS = ("bitnet", "1bitllm")
_NAMES = {"embedding": "token_embd", "final_norm": "output_norm", "head": "output"}
_LAYER_NAMES = {
    "attention_norm": "attn_norm",
    "q": "attn_q",
    "k": "attn_k",
    "v": "attn_v",
    "o": "attn_output",
    "q_norm": "attn_q_norm",
    "k_norm": "attn_k_norm",
    "attention_sub_norm": "attn_sub_norm",
    "attention_post_norm": "post_attention_norm",
    "ffn_norm": "ffn_norm",
    "gate": "ffn_gate",
    "up": "ffn_up",
    "down": "ffn_down",
    "ffn_sub_norm": "ffn_sub_norm",
    "ffn_post_norm": "post_ffw_norm",
    "router": "ffn_gate_inp",
    "router_bias": "exp_probs_b.bias",
    **{f"expert_{role}": f"ffn_{role}.{EXPERT}" for role in FFN_ROLES},
    **{f"routed.{role}": f"ffn_{role}_shexp" for role in FFN_ROLES},
    "conv.mix": "shortconv.in_proj",
    "conv.taps": "shortconv.conv",
    "conv.o": "shortconv.out_proj",
    "delta.mix": "attn_qkv",
    "delta.g": "attn_gate",
    "delta.o": "ssm_out",
    "mamba.mix": "ssm_in",
    "mamba.o": "ssm_out",
    "step": "ssm_alpha",
    "strength": "ssm_beta",
    "taps": "ssm_conv1d",
    "step_bias": "ssm_dt.bias",
    "rates": "ssm_a",
    "skip": "ssm_d",
    "state_norm": "ssm_norm",
}
_MULTI_TOKEN_NAMES = [f"blk.0.nextn.{x}" for x in ("enorm", "hnorm", "eh_proj", "shared_head_norm")]
_SCALES = ("embedding_scale", "residual_scale", "logit_scale", "attention.scale")
_ABSENT_FEATURES = (
    "attention.clamp_kqv",
    "attention.max_alibi_bias",
    "attn_logit_softcapping",
    "final_logit_softcapping",
)
_ROPE_KEYS = (
    *("dimension_count", "freq_base", "scale_linear", "scaling.type", "scaling.factor"),
    *("scaling.attn_factor", "scaling.original_context_length", "scaling.finetuned"),
    *(
        "scaling.yarn_beta_fast",
        "scaling.yarn_beta_slow",
        "dimension_sections",
        "scaling.yarn_log_multiplier",
    ),
)


def open_gguf(files: Files, file_name: str) -> Model:
    path = files.fetch(file_name)
    settings, tensors = read_parts(files, file_name)
    if settings.values.get("general.type") == "adapter":
        raise settings.unsupported(
            "general.type", "Merge it into its model with llama-export-lora."
        )
    if not tensors:
        raise InputError(f"{path} holds settings or a vocabulary, but no weights. Name a model.")
    notices: list[str] = []
    name = settings.choice("general.architecture", _ARCHITECTURES)
    settings, tensors, further = _split_extra_layers(settings, name, tensors)
    inventory = Inventory(str(path), _by_expert(tensors))
    architecture, folds = _architecture(settings, name, inventory, notices)
    if any(tensor.type == I2_S for tensor in tensors.values()):
        architecture = replace(architecture, int8_activations=True)
    text = _text_format(files, settings, architecture.vocab, notices)
    basis = Basis.of(settings)
    weights = _Weights(inventory, _ARCHITECTURES[name][1], architecture, basis)
    model = assemble(
        path.with_name(PART.sub("", path.name)).stem, architecture, weights, text, notices
    )
    extra = _Weights(Inventory(str(path), further), _ARCHITECTURES[name][1], architecture, None)
    model = fold(with_multi_token(model, extra, _MULTI_TOKEN_NAMES), folds)
    if basis is None:
        return model
    if architecture.mixture:
        raise InputError(f"{path} has experts in a Hadamard basis, which is not supported.")
    stored_as: dict = {(None, role): weights.names[role] for role in ("embedding", "head")}
    for index, block in enumerate(architecture.blocks):
        names = layer_names(architecture, weights, index)
        stored_as |= {(index, role): names[role] for role in block.projections}
    return basis.applied(model, stored_as)


def _by_expert(tensors: dict[str, GgufTensor]) -> dict[str, GgufTensor]:
    apart = dict(tensors)
    for name, tensor in tensors.items():
        if found := re.fullmatch(r"(blk\.\d+\.ffn)_(gate|up|down|gate_up)_exps\.weight", name):
            unstack(apart, name, tensor, [f"{found[1]}_{x}.{EXPERT}" for x in found[2].split("_")])
    return apart


def _split_extra_layers(
    settings: Fields, name: str, tensors: dict[str, GgufTensor]
) -> tuple[Fields, dict[str, GgufTensor], dict[str, GgufTensor]]:
    """Those that guess further ahead come last. The first of them is given as block 0."""
    key = f"{name}.nextn_predict_layers"
    count = settings.count(f"{name}.block_count", limit=MAX_LAYERS)
    if (layers := count - settings.index(key, 0)) < 1:
        raise settings.invalid(key, f"below the {count} blocks")
    extra = tuple(f"blk.{index}." for index in range(layers, count))
    kept = {key: x for key, x in tensors.items() if not key.startswith(extra)}
    first = f"blk.{layers}."
    further = {f"blk.0.{x[len(first) :]}": y for x, y in tensors.items() if x.startswith(first)}
    return (
        Fields(settings.origin, {**settings.values, f"{name}.block_count": layers}),
        kept,
        further,
    )


def _text_format(files: Files, settings: Fields, vocab: int, notices: list[str]) -> TextFormat:
    """The file's own tokenizer or, if it has none that can be used, the one beside it."""
    own = gguf_text.read_text_format(settings, vocab)
    if own.tokenizer_json is not None:
        return own
    beside = hf_text.read_text_format(files, files.settings("config.json"), vocab, notices)
    if beside.tokenizer_json is not None:
        notices.append("The file has no tokenizer that can be used, so the one beside it is.")
        stop_ids = tuple(sorted({*own.stop_ids, *beside.stop_ids}))
        template = beside.chat_template or own.chat_template
        special_tokens = tuple((dict(own.special_tokens) | dict(beside.special_tokens)).items())
        return replace(
            beside,
            chat_template=template,
            special_tokens=special_tokens,
            stop_ids=stop_ids,
            sampling=own.sampling or beside.sampling,
        )
    if kind := gguf_text.tokenizer_kind(settings):
        notices.append(
            f"The tokenizer ({kind}) is not supported. Give token ids, or put the model's "
            "tokenizer.json beside the file."
        )
    return own


def _architecture(
    settings: Fields, name: str, tensors: Inventory[GgufTensor], notices: list[str]
) -> tuple[Architecture, Folds]:
    family, gguf = _family(settings, name, notices), _ARCHITECTURES[name][1]
    hidden = settings.count(f"{name}.embedding_length", limit=MAX_WIDTH)
    context = settings.count(f"{name}.context_length")
    layers = settings.count(f"{name}.block_count", limit=MAX_LAYERS)
    blocks = gguf.blocks(settings, name, layers)
    attention, folds = NO_ATTENTION, Folds()
    if "attention" in blocks.get("mixers", ["attention"]):
        attention, folds = _attention(settings, name, layers, tensors, notices)
    for feature in (*_ABSENT_FEATURES, *gguf.absent, *(x for x in _SCALES if x not in gguf.scales)):
        settings.require_neutral(f"{name}.{feature}", 0)
    if "mixture" not in blocks:
        settings.require_neutral(f"{name}.expert_count", 0)
    vocab = settings.within("the vocabulary", tensors.peek("token_embd.weight").shape[0], MAX_VOCAB)
    if vocab == 0:
        raise InputError(f"{settings.origin}: the embedding has no rows. {DOWNLOAD_AGAIN}")
    ffn_key = f"{name}.feed_forward_length"
    architecture = Architecture(
        family=family,
        layers=layers,
        hidden=hidden,
        ffn=blocks.pop("ffn")
        if "ffn" in blocks
        else _alike(settings, ffn_key).count(ffn_key, limit=MAX_FFN),
        vocab=vocab,
        norm_eps=settings.positive(f"{name}.attention.layer_norm_rms_epsilon"),
        int8_activations=family in _BITNETS,
        tied_head="output.weight" not in tensors,
        **FAMILIES[family].structure,
        **{"context": context, **attention},
        **blocks,
    )
    folds = folds.times(_scales(settings, name, architecture.head_size) if gguf.scales else {})
    return architecture, folds.times(gguf.multipliers(settings, architecture))


def _attention(
    settings: Fields, name: str, layers: int, tensors: Inventory[GgufTensor], notices: list[str]
) -> tuple[dict, Folds]:
    """Its fields of `Architecture`."""
    prefix, gguf = f"{name}.attention", _ARCHITECTURES[name][1]
    keys = [f"{prefix}.{key}" for key in ("head_count", "head_count_kv", "key_length")]
    hidden, context = (settings.count(f"{name}.{x}_length") for x in ("embedding", "context"))
    heads, kv_heads, size = read_heads(
        _alike(settings, *keys[:2]), keys[0], keys[1], keys[2], hidden
    )
    settings.require_neutral(f"{prefix}.value_length", size)
    settings.require_neutral(f"{prefix}.causal", True)
    windows = _windows(settings, f"{prefix}.sliding_window", gguf, layers, context, notices)
    fields, folds = describe_ropes(_ropes(settings, name, size, windows, tensors), size)
    fields["windows"] = tuple(windows) if 0 < max(windows) < fields.get("context", context) else ()
    return fields | {"heads": heads, "kv_heads": kv_heads, "head_size": size}, folds


def _alike(settings: Fields, *keys: str) -> Fields:
    """A list by layer counts as its one value, if the layers that have any agree."""
    values = dict(settings.values)
    for key in keys:
        if (
            isinstance(values.get(key), list)
            and len(given := set(settings.items(key, int)) - {0}) == 1
        ):
            values[key] = given.pop()
    return Fields(settings.origin, values)


def _scales(settings: Fields, name: str, head_size: int) -> dict[str, float]:
    embedding, residual, logits, scores = (f"{name}.{key}" for key in _SCALES)
    return {
        "embedding": settings.positive(embedding),
        "residual": settings.positive(residual),
        "logits": 1 / settings.positive(logits),
        "scores": settings.positive(scores) * head_size**0.5 if settings.values.get(scores) else 1,
    }


def _family(settings: Fields, name: str, notices: list[str]) -> str:
    """Converters give both BitNets one name and record no activation; their tokenizers differ."""
    named = _ARCHITECTURES[name][0]
    if named not in _BITNETS:
        return named
    tokenizer = settings.get("tokenizer.ggml.model", str, "")
    family = {"gpt2": "bitnet", "llama": "1bitllm"}.get(tokenizer, named)
    if family != named:
        model, activation = ("BitNet 2B-4T", "ReLU²") if family == "bitnet" else ("1bitLLM", "SiLU")
        notices.append(
            f"The file names no activation. Its architecture is {name!r} but its tokenizer is of "
            f"{model}'s kind, so it runs with {activation}. The model's safetensors leave no doubt."
        )
    return family


def _windows(
    settings: Fields, key: str, gguf: Gguf, layers: int, context: int, notices: list[str]
) -> list[int]:
    window, pattern = settings.index(key, 0), f"{key}_pattern"
    if not window:
        return [0] * layers
    if isinstance(settings.values.get(pattern), list):
        sliding = for_each_layer(settings, pattern, int, layers)
    else:
        sliding = all_but_each(settings.index(pattern, gguf.window_period), layers)
    if any(sliding) and window < context and not gguf.window_period:
        notices.append(f"{key} is followed. llama.cpp leaves it unused for this architecture.")
    return [window if slides else 0 for slides in sliding]


def _ropes(
    settings: Fields, name: str, head_size: int, windows: list[int], tensors: Inventory[GgufTensor]
) -> list[Rope]:
    family, gguf = _ARCHITECTURES[name]
    prefix = f"{name}.rope"
    known = (*_ROPE_KEYS, "freq_base_swa") if gguf.window_theta else _ROPE_KEYS
    block = {key: value for key, value in settings.values.items() if key.startswith(prefix)}
    if not FAMILIES[family].partial_rope:
        settings.require_neutral(f"{prefix}.dimension_count", head_size)
    rope = local = _rope(settings, name, head_size, tensors)
    Fields(settings.origin, block).refuse_unknown([f"{prefix}.{key}" for key in known])
    if gguf.window_theta:
        theta = settings.positive(f"{prefix}.freq_base_swa", gguf.window_theta)
        local = Rope(rope_frequencies(head_size, theta))
    turning = all_but_each(gguf.rope_period, len(windows))
    if (
        family in ("granite", "granite_moe", "granite4")
        and settings.values.get(f"{prefix}.scaling.finetuned") is False
    ):
        turning = [False] * len(windows)  # which is how its converter says that it has no RoPE
    return [
        rope.stopped() if not turns else local if window else rope
        for turns, window in zip(turning, windows, strict=True)
    ]


def _rope(settings: Fields, name: str, head_size: int, tensors: Inventory[GgufTensor]) -> Rope:
    prefix, context = f"{name}.rope", settings.count(f"{name}.context_length")
    if (turned := settings.count(f"{prefix}.dimension_count", head_size, head_size)) % 2:
        raise settings.invalid(f"{prefix}.dimension_count", "even")
    theta = settings.positive(f"{prefix}.freq_base", 10_000)
    frequencies = np.array(rope_frequencies(turned, theta))
    kind = settings.choice(
        f"{prefix}.scaling.type", ("none", "linear", "yarn", "longrope"), "linear"
    )
    if kind == "linear":
        old_factor = settings.positive(f"{prefix}.scale_linear", 1)
        frequencies /= settings.positive(f"{prefix}.scaling.factor", old_factor)
    scaling = f"{prefix}.scaling"
    original = settings.count(f"{scaling}.original_context_length", context)

    def divisors(name: str) -> Floats:
        tensor = tensors.take(f"{name}.weight", (turned // 2,))
        if (values := decode_vector(tensor)).min() <= 0:
            raise InputError(f"{tensor.label} must be positive. {DOWNLOAD_AGAIN}")
        return values

    if "rope_factors_long.weight" in tensors:
        short, long = divisors("rope_factors_short"), divisors("rope_factors_long")
        fixed = original if original < context and (short != long).any() else None
        gain = settings.positive(f"{scaling}.attn_factor", 1)
        return Rope(tuple((frequencies / short).tolist()), gain, fixed)
    settings.require_neutral(f"{scaling}.attn_factor", 1)
    if "rope_freqs.weight" in tensors:  # Llama 3's scaling
        frequencies /= divisors("rope_freqs")
    sharpens = settings.values.get(f"{name}.attention.temperature_scale")  # Ministral 3
    rope = Rope(tuple(frequencies.tolist()), context=min(original, context) if sharpens else None)
    if kind != "yarn":
        return rope
    if theta <= 1:
        raise settings.invalid(f"{prefix}.freq_base", "above 1")
    fast = settings.positive(f"{scaling}.yarn_beta_fast", 32)
    slow = settings.positive(f"{scaling}.yarn_beta_slow", 1)
    factor, damping = settings.positive(f"{scaling}.factor"), f"{scaling}.yarn_log_multiplier"
    rope = rope.with_yarn(theta, factor, original, (fast, slow))
    below = yarn_gain(factor, settings.positive(damping)) if settings.values.get(damping) else 1
    return rope._replace(gain=rope.gain / below)


class _Weights:
    def __init__(
        self, tensors: Inventory[GgufTensor], gguf: Gguf, shape: Architecture, basis: Basis | None
    ):
        own = {**_NAMES, **_LAYER_NAMES, **gguf.tensors}
        self.names = {role: x if role in _NAMES else f"blk.{{}}.{x}" for role, x in own.items()}
        self._tensors = tensors
        self._interleaved = gguf.interleaved
        self._head_size = shape.head_size
        self.tiled = gguf.tiled and shape.value_heads > shape.key_heads > 1
        self._shape, self._basis = shape, basis

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self._tensors

    def vector(self, name: str, size: int, suffix: str = "weight") -> Floats:
        return decode_vector(self._tensors.take(f"{name}.{suffix}", (size,)))

    def array(self, name: str, *shapes: tuple[int, ...]) -> Floats:
        return decode_vector(self._tensors.take(name, *shapes))

    def rates(self, name: str, size: int) -> Floats:
        label, negated = self._tensors.peek(name).label, self.array(name, (size,), (size, 1))
        if negated.max() > 0:
            raise InputError(f"{label} must not be positive. {DOWNLOAD_AGAIN}")
        return -negated

    def table(self, name: str, shape: Shape) -> Matrix:
        return decode_matrix(self._tensors.take(f"{name}.weight", shape))

    def projection(self, name: str, shape: Shape) -> Matrix:
        label = self._tensors.peek(f"{name}.weight").label
        matrix = self.table(name, shape)
        if f"{name}.scale" in self._tensors:
            matrix = matrices.scaled(matrix, self.vector(name, 1, "scale")[0], label)
        if self._interleaved and name.endswith(("attn_q", "attn_k")):
            pairs = np.arange(shape[0]).reshape(-1, self._head_size // 2, 2)
            matrix = matrices.reordered(matrix, pairs.transpose(0, 2, 1).ravel())
        if self.tiled and name.endswith("ssm_out") and not (self._basis and self._basis.grouped):
            if self._basis and f"{name}.weight" in self._basis.names:
                raise InputError(f"{label} is rotated, and lacks gdn_v_grouped. Convert it again.")
            order = value_order(self._shape, True, self._shape.value_size)
            matrix = matrices.with_columns_in(matrix, order)
        return matrix

    def refuse_unused(self) -> None:
        self._tensors.refuse_unused()
