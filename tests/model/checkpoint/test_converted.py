"""Fixtures as GGUF files, with the keys, tensor names and row order of llama.cpp's converter."""

import json

import gguf
import ml_dtypes  # noqa: F401 - lets safetensors read bfloat16
import numpy as np
import pytest
from damage import assert_refused, edit_gguf
from families import FAMILIES
from safetensors.numpy import load_file

from tercet.model.checkpoint import open_checkpoint
from tercet.model.forward import FloatModel

NAMES = ["granite", "minicpm", "phi3", "qwen3-yarn", "olmo2", "smollm3", "gemma3"]


def write_settings(writer, config, head_size):
    rope = config.get("rope_parameters") or config["rope_scaling"] | config
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head_size * rope.get("partial_rotary_factor", 1)))
    if rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if config.get("sliding_window"):
        writer.add_sliding_window(config["sliding_window"])
    if writer.arch == "gemma3":
        writer.add_sliding_window_pattern(config["sliding_window_pattern"])
        writer.add_rope_freq_base_swa(config["rope_local_base_freq"])
    if writer.arch in ("granite", "minicpm"):
        writer.add_embedding_scale(3.0)
        writer.add_residual_scale(0.5)
        writer.add_logit_scale(4.0)
    if writer.arch == "granite":
        writer.add_attention_scale(config["attention_multiplier"])


def converted(name, folder):
    family, path = FAMILIES[name], folder / "model.gguf"
    config, size = json.loads((family.folder / "config.json").read_text()), family.head_size
    writer = gguf.GGUFWriter(path, kind := config["model_type"].removesuffix("_text"))
    write_settings(writer, config, size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], config["num_hidden_layers"])
    for key, stored in load_file(family.folder / "model.safetensors").items():
        x = stored.astype(np.float32)
        if kind in ("granite", "minicpm", "smollm3") and ("q_proj" in key or "k_proj" in key):
            x = x.reshape(-1, 2, size // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        if kind == "gemma3" and key.endswith("norm.weight"):
            x += 1
            # GGUF has no place for this; in the published small models it is the head size.
            x *= (size / config["query_pre_attn_scalar"]) ** 0.5 if "q_norm" in key else 1
        writer.add_tensor(names.get_name(key, [".weight"]), x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", NAMES)
def test_the_gguf_file_gives_the_logits_of_transformers(tmp_path, name):
    family, model = FAMILIES[name], open_checkpoint(converted(name, tmp_path))
    assert family.error(FloatModel(model).logits(family.tokens)) < 1e-4


def test_a_gemma_file_may_leave_its_pattern_and_local_rope_unsaid(tmp_path):
    path = converted("gemma3", tmp_path)
    unsaid = ("gemma3.attention.sliding_window_pattern", "gemma3.rope.freq_base_swa")
    edit_gguf(path, dict.fromkeys(unsaid))
    model = open_checkpoint(path)
    assert (model.architecture.windows, model.notices) == ((6, 6), ())
    assert model.architecture.frequencies(1)[8] == pytest.approx(10_000**-0.5)


def test_olmo_3_is_not_taken_for_olmo_2(tmp_path):
    edit_gguf(path := converted("olmo2", tmp_path), {"olmo2.attention.sliding_window": 8})
    assert_refused(path, "olmo2.attention.sliding_window")
