"""The names of a Hugging Face checkpoint's tensors, however they were saved."""

import re
from collections.abc import Mapping
from typing import TypeVar

from ....support.errors import InputError
from ..families import Family
from ..mixtures import unstack
from .container import StoredTensor, Tensor

T = TypeVar("T", bound=Tensor)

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
    "g": "self_attn.gate_proj",
    "conv.mix": "conv.in_proj",
    "conv.taps": "conv.conv",
    "conv.o": "conv.out_proj",
    "delta.mix": "linear_attn.in_proj_qkv",
    "delta.g": "linear_attn.in_proj_z",
    "delta.step": "linear_attn.in_proj_a",
    "delta.strength": "linear_attn.in_proj_b",
    "delta.taps": "linear_attn.conv1d",
    "delta.step_bias": "linear_attn.dt_bias",
    "delta.rates": "linear_attn.A_log",
    "delta.state_norm": "linear_attn.norm",
    "delta.o": "linear_attn.out_proj",
}
# What torch.compile, data parallelism, FSDP, PEFT and training frameworks put around a module.
_WRAPPERS = re.compile(r"\b(_orig_mod|_(fsdp|checkpoint)_wrapped_module|base_layer)\.")
_PREFIXES = re.compile(
    r"((model|(_forward_)?module|base_model|pretrained_model|language_model|transformer|backbone)\.)*"
)
# Copies of what the settings say, which transformers ignores too.
_BUFFERS = re.compile(r"(rotary_emb\.(inv_freq|cos_cached|sin_cached)|\._extra_state)$")
# What plays no part in the logits of a text: other senses, heads that guess further ahead, and
# those that training has left.
_BESIDE = (
    *(
        "visual.",
        "vision_",
        "audio_",
        "multi_modal_projector.",
        "mm_projector.",
        "mtp.",
        "medusa_head.",
    ),
    *("v_head.", "value_head.", "reward_head.", "score.", "classifier."),
)
_OF_THE_MODEL = ("embed_tokens.", "embeddings.", "layers.", "norm.", "norm_f.", "embedding_norm.")
# The tensors that hold all of a layer's experts, and what they hold of each.
_STACKS = {
    **dict.fromkeys(("experts.gate_up_proj", "input_linear.weight"), ("gate", "up")),
    **dict.fromkeys(("experts.down_proj", "output_linear.weight"), ("down",)),
}
MULTI_TOKEN_NAMES = [
    f"model.{x}" for x in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm")
]


def _bare(stored: str) -> str:
    return _PREFIXES.sub("", _WRAPPERS.sub("", stored), count=1)


def multi_token_tensors(tensors: Mapping[str, T]) -> dict[str, T]:
    """Named as if they were a model of their own."""
    bare = {_bare(name): x for name, x in tensors.items()}
    return {f"model.{name[4:]}": x for name, x in bare.items() if name.startswith("mtp.")}


def names_for(family: Family) -> dict[str, str]:
    in_layers = {**_LAYER_NAMES, **family.tensors}
    return _NAMES | {
        role: f"model.{name}" if role in _NAMES else f"model.layers.{{}}.{name}"
        for role, name in in_layers.items()
    }


def by_usual_name(tensors: Mapping[str, T]) -> dict[str, T]:
    """The tensors under the names that transformers gives them in a model with a head."""
    renamed: dict[str, T] = {}
    for stored, tensor in tensors.items():
        name = _bare(stored)
        if _BUFFERS.search(stored) or name.startswith(_BESIDE):
            continue
        name = name.replace("self_attn.g_proj.", "self_attn.gate_proj.")
        name = name.replace(".router.layer.", ".router.")
        if name.startswith(_OF_THE_MODEL):
            name = f"model.{name}"
        if name in renamed:
            raise InputError(
                f"{tensor.label} and {renamed[name].name} name the same weights. Keep one of them."
            )
        renamed[name] = tensor
    return renamed


def by_expert(tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """With each stack of experts as the matrices that it holds."""
    apart = dict(tensors)
    for name, tensor in tensors.items() if "router" in names else ():
        found = re.fullmatch(r"model\.layers\.(\d+)\.\w+\.(.+)", name)
        if found and (roles := _STACKS.get(found[2])) and isinstance(tensor, StoredTensor):
            unstack(apart, name, tensor, [names[f"expert_{x}"].format(found[1]) for x in roles])
    return apart
