"""The names of a Hugging Face checkpoint's tensors, however they were saved."""

import re
from collections.abc import Mapping

from ....support.errors import InputError
from ..families import Family
from .container import StoredTensor

_NAMES = {"embedding": "model.embed_tokens", "final_norm": "model.norm", "head": "lm_head"}
_LAYER_NAMES = {
    "attention_norm": "input_layernorm",
    "q": "self_attn.q_proj",
    "k": "self_attn.k_proj",
    "v": "self_attn.v_proj",
    "o": "self_attn.o_proj",
    "q_norm": "self_attn.q_norm",
    "k_norm": "self_attn.k_norm",
    "attention_sub_norm": "self_attn.attn_sub_norm",
    "attention_post_norm": "post_attention_layernorm",
    "ffn_norm": "post_attention_layernorm",  # in a family that has no norm after attention
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
    "ffn_sub_norm": "mlp.ffn_sub_norm",
    "ffn_post_norm": "post_feedforward_layernorm",
}
# What torch.compile, data parallelism, FSDP, PEFT and training frameworks put around a module.
_WRAPPERS = re.compile(r"\b(_orig_mod|_(fsdp|checkpoint)_wrapped_module|base_layer)\.")
_PREFIXES = re.compile(r"((model|(_forward_)?module|base_model|language_model|transformer)\.)*")
# Copies of what the settings say, which transformers ignores too.
_BUFFERS = re.compile(r"(rotary_emb\.(inv_freq|cos_cached|sin_cached)|\._extra_state)$")


def names_for(family: Family) -> dict[str, str]:
    in_layers = {**_LAYER_NAMES, **family.tensors}
    return _NAMES | {role: f"model.layers.{{}}.{name}" for role, name in in_layers.items()}


def by_usual_name(tensors: Mapping[str, StoredTensor], tied: bool) -> dict[str, StoredTensor]:
    """The tensors under the names that transformers gives them in a model with a head."""
    renamed: dict[str, StoredTensor] = {}
    for stored, tensor in tensors.items():
        if _BUFFERS.search(stored):
            continue
        name = _PREFIXES.sub("", _WRAPPERS.sub("", stored), count=1)
        if name.startswith(("embed_tokens.", "layers.", "norm.")):
            name = f"model.{name}"
        if name in renamed:
            raise InputError(
                f"{tensor.label} and {renamed[name].name} name the same weights. Keep one of them."
            )
        renamed[name] = tensor
    # Of two tensors that share memory, safetensors keeps the first by name.
    embedding, head = (f"{_NAMES[role]}.weight" for role in ("embedding", "head"))
    if tied and embedding not in renamed and head in renamed:
        renamed[embedding] = renamed.pop(head)
    return renamed
