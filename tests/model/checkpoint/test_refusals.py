"""What cannot be imported faithfully is refused by name."""

import shutil
import struct
import tracemalloc

import numpy as np
import pytest
from damage import after, assert_refused, copy_of, edit_json, edit_tensors, gguf_string, overwrite
from families import FAMILIES, FIXTURES

from tercet.model.checkpoint import open_checkpoint, read_architecture, read_settings
from tercet.model.checkpoint.gguf.container import read_gguf

UP = "model.layers.0.mlp.up_proj.weight"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n"
ONLINE = {"linear_class": "autobitlinear", "quantization_mode": "online"}


def bitnet_with(**options):
    return {"quantization_config": {"quant_method": "bitnet", **options}}


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"model_type": "gpt2"}, "model_type = 'gpt2' is not supported.*llama"),
        ("llama", {"architectures": ["LlamaForTokenClassification"]}, "TokenClassification"),
        ("llama", {"hidden_act": "gelu"}, "gelu"),
        ("llama", {"attention_bias": True}, "attention_bias"),
        ("llama", {"mlp_bias": True}, "mlp_bias"),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, "dynamic"),
        ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.1}}, "share of 32 elements"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"hidden_activation": "gelu"}, "hidden_activation = 'gelu'"),
        ("gemma3", {"rope_parameters": {"rope_theta": 9}}, "rope_theta.*does not know"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "no_rope_layers.*4 layers"),
        ("olmo2", {"sliding_window": 8}, "sliding_window"),
        ("qwen3", {"model_type": "mixtral"}, "model_type = 'mixtral' is not supported"),
        ("granite-moe", {"num_experts_per_tok": 6}, "at most the 5 experts"),
        ("granite-moe", {"num_local_experts": 257}, "past the limit of 256"),
        ("granite-moe", {"num_local_experts": 4}, r"router.weight has shape \[5, 48\]"),
        ("sdar", {"block_size": 3}, "one of 2, 4, 8, 16"),
        ("sdar", {"mask_token_id": 80}, "below vocab_size"),
        ("llama", {"model_type": "mamba"}, "mamba"),
        ("minicpm", {"scale_depth": None}, "scale_depth is missing"),
        ("minicpm", {"num_experts": 8}, "num_experts"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 4}}, "dynamic"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor"),
        ("llama", {"rope_scaling": {"factor": 8}}, "factor"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"sliding_window": 64}, "sliding_window"),
        ("qwen3", {"layer_types": ["sliding_attention"]}, "sliding_attention.*use_sliding_window"),
        ("qwen3", {"layer_types": ["linear_attention"]}, "linear_attention"),
        ("qwen3", {"layer_types": ["full_attention"] * 2}, "layer_types.*1 layers"),
        ("llama", {"attention_chunk_size": 8}, "attention_chunk_size"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2, "mscale": 2}}, "mscale"),
        ("llama", {"rope_parameters": {"low_freq_factor": 1}}, "low_freq_factor"),
        ("llama-linear", {"rope_parameters": {"interleaved": True}}, "interleaved"),
        ("llama", {"quantization": {"bits": 4, "group_size": 64}}, "MLX.*unquantised"),
        ("llama", {"quantization_config": {"bits": 4, "group_size": 64}}, "MLX.*unquantised"),
        ("bitnet", {"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ("llama", {"quantization_config": {"load_in_8bit": True}}, "bitsandbytes"),
        ("llama", {"quantization_config": {"wbits": 4}}, "wbits but no quant_method"),
        ("llama", {"compression_config": {"format": "dense"}}, "compression_config"),
        ("bitnet", bitnet_with(group_size=128), "group_size.*does not know"),
        ("bitnet", bitnet_with(offline_quantization=False), "offline_quantization"),
        ("bitnet", bitnet_with(offline_quantization=True, linear_class="bitlinear"), "contradicts"),
        ("bitnet-latent", bitnet_with(**ONLINE, modules_to_not_convert=[]), "head ternary"),
        ("llama", {"quantization_config": {"quant_method": "hqq"}}, "hqq.*unquantised"),
        ("bitnet", bitnet_with(use_rms_norm=True), "use_rms_norm"),
        ("bitnet", bitnet_with(linear_class="other"), "linear_class"),
        ("bitnet", bitnet_with(modules_to_not_convert=["q_proj"]), "q_proj"),
        ("bitnet", {"quantization_config": None}, "q_proj.weight has type U8"),
        ("llama", bitnet_with(), "weight_scale is missing"),
        ("1bitllm", {"architectures": ["LlamaForCausalLM"]}, "nothing .* uses .*inner_attn_ln"),
        ("llama", {"num_hidden_layers": 1}, "nothing .* uses model.layers.1"),
        ("llama", {"num_hidden_layers": 3}, "model.layers.2.* is missing"),
        ("llama", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("llama", {"intermediate_size": 64}, r"gate_proj.weight has shape \[96, 64\].*\[64, 64\]"),
        ("bitnet", {"intermediate_size": 24}, r"gate_proj.weight has shape \[24, 256\]"),
        ("llama", {"hidden_size": None}, "hidden_size is missing"),
        ("llama", {"hidden_size": "64"}, "hidden_size = '64'.*whole number"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads = 3.*divisor"),
        ("llama", {"head_dim": 63}, "head_dim = 63.*even"),
        ("llama", {"head_dim": 10**9}, "head_dim"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps"),
    ],
)
def test_config(tmp_path, family, changes, message):
    folder = copy_of(family, tmp_path)
    edit_json(folder / "config.json", **changes)
    assert "damaged" not in assert_refused(folder, message)


@pytest.mark.parametrize(
    ("family", "name", "value", "message"),
    [
        ("llama", UP, np.nan, "NaN"),
        ("llama", "model.embed_tokens.weight", np.inf, "infinite"),
        ("llama", "model.norm.weight", np.nan, "NaN"),
        ("bitnet-latent", UP, np.nan, "NaN"),
        ("bitnet", UP, 0b00110000, "invalid trit code 3"),
        ("bitnet", f"{UP}_scale", np.nan, "NaN"),
        ("falcon3", f"{UP}_scale", 0, "no scale"),
    ],
)
def test_tensor_values(tmp_path, family, name, value, message):
    folder = copy_of(family, tmp_path)
    edit_tensors(folder, lambda tensors: tensors[name].put(-1, value))
    assert_refused(folder, f"{name} .*{message}")


@pytest.mark.parametrize(
    ("family", "name"),
    [("llama", "model.safetensors"), ("llama", "tokenizer.json"), ("gguf-tq1", "model.gguf")],
)
def test_git_lfs_pointer(tmp_path, family, name):
    folder = copy_of(family, tmp_path)
    (folder / name).write_text(LFS_POINTER)
    assert_refused(folder, f"{name} is a Git LFS pointer.*git lfs pull")


def test_pickle_only(tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, r"pickle \(pytorch_model.bin\).*safetensors")
    assert_refused(folder / "pytorch_model.bin", "pickle")


def test_an_adapter_is_not_left_out(tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / "adapter_config.json").write_text("{}")
    assert_refused(folder, "PEFT adapter.*--adapter")
    (folder / "config.json").unlink()
    assert_refused(folder, "adapter")


def test_sound_files_without_weights_are_not_called_damaged(tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / "model.safetensors").unlink()
    assert "damaged" not in assert_refused(folder / "config.json", "settings but no weights")
    assert read_settings(folder) == (read_architecture(folder), FAMILIES["llama"].open().text)
    vocabulary = FIXTURES / "vocabularies" / "byte-level.gguf"
    assert "damaged" not in assert_refused(vocabulary, "vocabulary, but no weights")


def test_a_checkpoints_code_is_not_run(tmp_path):
    folder = copy_of("1bitllm", tmp_path)
    (folder / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})
    open_checkpoint(folder)
    assert not (tmp_path / "ran").exists()


def test_shards(tmp_path):
    folder = copy_of("llama3", tmp_path)
    first, second, *_ = sorted(folder.glob("*.safetensors"))
    shutil.copyfile(first, second)
    assert_refused(folder, "is also in")
    second.unlink()
    assert_refused(folder, f"lacks its shard {second.name}")


def test_paths(tmp_path):
    assert_refused(tmp_path / "absent", "does not exist")
    assert_refused(tmp_path / "absent.gguf", "does not exist")
    assert_refused("", "empty")
    assert_refused(tmp_path, "no config.json")
    (tmp_path / "a.gguf").touch()
    assert_refused(tmp_path, "does not begin like a GGUF file")
    (tmp_path / "b.gguf").touch()
    assert_refused(tmp_path, "several GGUF files: a.gguf, b.gguf")


def gguf_copy(family, tmp_path):
    return copy_of(family, tmp_path) / "model.gguf"


@pytest.mark.parametrize(
    ("type_id", "message"),
    [
        (42, "type 42 needs"),
        (39, "TL2 or MXFP4"),
        (200, r"type 200 \(unknown\)"),
        (34, "spans 33,792 bytes, but type 34 needs 27,648"),
    ],
)
def test_gguf_type(tmp_path, type_id, message):
    path = gguf_copy("gguf-tq2", tmp_path)
    overwrite(path, after(path, "blk.0.ffn_up.weight") + 4 + 16, struct.pack("<I", type_id))
    assert_refused(path, f"ffn_up.weight .*{message}")


@pytest.mark.parametrize(
    ("family", "old", "new", "message"),
    [
        ("gguf-tq1", "llama", "gemma", "gemma"),
        ("gguf-qwen2", "linear", "ntk-v2", "rope.scaling.type = 'ntk-v2'"),
        ("gguf-tq1", "llama.rope.freq_base", "llama.rope.freq_bias", "freq_bias.*does not know"),
        ("gguf-tq1", "rope_freqs.weight", "rope_other.weight", "nothing .* uses rope_other"),
        ("gguf-tq1", "blk.0.attn_v.weight", "blk.0.attn_k.weight", "names a tensor twice"),
        ("gguf-tq1", "blk.0.attn_v.weight", "blk.0.attn_w.weight", "attn_v.weight is missing"),
        ("gguf-tq1", "llama.attention.head_count_kv", "llama.attention.head_count_xx", "shape"),
        ("gguf-tq2", "qwen3.attention.value_length", "qwen3.attn_logit_softcapping", "softcapping"),
    ],
)
def test_gguf_header(tmp_path, family, old, new, message):
    path = gguf_copy(family, tmp_path)
    path.write_bytes(path.read_bytes().replace(gguf_string(old), gguf_string(new)))
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("family", "offset", "data", "message"),
    [
        ("gguf-tq2", -3, b"\x0c", "invalid trit code 3"),
        ("gguf-i2s", -33, b"\x0c", "invalid trit code 3"),
        ("gguf-tq1", -2, np.float16("nan").tobytes(), "NaN"),
        ("gguf-i2s", -32, np.float32("nan").tobytes(), "NaN"),
    ],
)
def test_gguf_values(tmp_path, family, offset, data, message):
    path = gguf_copy(family, tmp_path)
    tensor = read_gguf(path)[1]["blk.0.ffn_up.weight"]
    overwrite(path, tensor.offset + tensor.size + offset, data)
    assert_refused(path, f"ffn_up.weight .*{message}")


@pytest.mark.parametrize("size", [4_000_000, 99_000_000, 2**40, 2**63])
@pytest.mark.parametrize("field", ["header", "tensors", "settings", "key", "array", "dimension"])
def test_a_huge_claim_allocates_little(tmp_path, field, size):
    if field == "header":
        path, offset = copy_of("llama", tmp_path) / "model.safetensors", 0
    else:
        path = gguf_copy("gguf-tq1", tmp_path)
        array, dimension = after(path, "tokenizer.ggml.token_type"), after(path, "output.weight")
        offsets = {"tensors": 8, "settings": 16, "key": 24}
        offset = (offsets | {"array": array + 8, "dimension": dimension + 4})[field]
    overwrite(path, offset, struct.pack("<Q", size))
    tracemalloc.start()
    try:
        assert_refused(path.parent, "damaged")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
