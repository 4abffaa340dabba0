"""Regenerate tests/fixtures: a small checkpoint of each family, with transformers' outputs.

transformers needs an older tokenizers than Tercet does, so use an environment of its own. The GGUF
fixtures also need llama.cpp's llama-tokenize on the PATH (build 9222, from conda-forge).

    pip install torch transformers==5.27.1 accelerate gguf==0.19.0 sentencepiece protobuf tiktoken
    pip install peft==0.22.0 compressed-tensors==0.21.0
    pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.9
    python scripts/make_fixtures.py [NAME ...]
"""

import argparse
import shutil
import tempfile
import zlib
from pathlib import Path

import gguf
import torch
from fixtures import (
    adapters,
    configs,
    diffusion,
    gguf_export,
    gguf_hybrids,
    hybrids,
    llama_cpp,
    mixtures,
    models,
    quantised,
    tokenizer_files,
    vocabularies,
)
from fixtures.models import edit_config, load, random_model, save, save_reference, signs, ternary
from fixtures.vocabularies import VOCAB
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file, save_model
from transformers import BitNetQuantConfig, GenerationConfig
from transformers.integrations.bitnet import WeightQuant

ROOT = Path(__file__).parent.parent
ONLINE = BitNetQuantConfig(linear_class="autobitlinear", quantization_mode="online").to_dict()
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def with_tokenizer(folder: Path, tokenizer, **options) -> None:
    tokenizer.save_pretrained(folder, **options)
    vocabularies.save_text_reference(folder, folder)


def llama(folder: Path) -> None:
    """Like SmolLM2: a tied head, and the config keys of transformers 4."""
    model = random_model(
        "llama",
        hidden=64,
        heads=(2, 1),
        head_size=64,
        num_hidden_layers=2,
        vocab_size=VOCAB,
        tie_word_embeddings=True,
    )
    save(model, folder)
    edit_config(folder, "rope_parameters", rope_theta=100000, rope_scaling=None)
    with_tokenizer(folder, vocabularies.smollm(), save_jinja_files=False)
    save_reference(folder, load(folder))


def llama3(folder: Path) -> None:
    """Shards, an untied head, Llama 3's RoPE and several stop ids."""
    model = random_model(
        "llama",
        hidden=64,
        heads=(4, 2),
        head_size=64,
        vocab_size=VOCAB,
        eos_token_id=1,
        rope_parameters=dict(LLAMA3_ROPE),
    )
    save(model, folder, max_shard_size="100KB")
    GenerationConfig(eos_token_id=[1, 2]).save_pretrained(folder)
    with_tokenizer(folder, vocabularies.llama3())
    save_reference(folder, load(folder))


def llama_linear(folder: Path) -> None:
    model = random_model("llama", hidden=64, heads=(1, 1), head_size=64)
    save(model, folder, torch.float32)
    scaling = {"type": "linear", "factor": 4.0}
    edit_config(folder, "rope_parameters", "head_dim", rope_scaling=scaling)
    save_reference(folder, load(folder))


def qwen2(folder: Path) -> None:
    save(random_model("qwen2", hidden=128, heads=(2, 1), head_size=64), folder)
    edit_config(folder, "layer_types", sliding_window=16, use_sliding_window=False)
    save_reference(folder, load(folder))


def qwen3(folder: Path) -> None:
    save(random_model("qwen3", hidden=64, heads=(2, 1), head_size=128), folder)
    save_reference(folder, load(folder))


def mistral(folder: Path) -> None:
    """The window is a third of the reference's tokens."""
    shape = {"hidden": 64, "heads": (2, 1), "head_size": 32, "num_hidden_layers": 2}
    save(random_model("mistral", **shape, sliding_window=8), folder)
    save_reference(folder, load(folder))


def qwen2_windows(folder: Path) -> None:
    """Only the second layer has a window."""
    shape = {"hidden": 64, "heads": (2, 1), "head_size": 32, "num_hidden_layers": 2}
    window = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
    save(random_model("qwen2", **shape, **window), folder)
    save_reference(folder, load(folder))


def qwen3_yarn(folder: Path) -> None:
    yarn = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}
    shape = {"hidden": 64, "heads": (2, 1), "head_size": 32, "intermediate_size": 32}
    save(random_model("qwen3", **shape, rope_parameters=yarn), folder)
    save_reference(folder, load(folder))


def phi3(folder: Path) -> None:
    """Stacked matrices, a window, and RoPE on three quarters of each head."""
    shape = {"hidden": 64, "heads": (2, 1), "head_size": 32, "intermediate_size": 32}
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.75}
    model = random_model("phi3", **shape, rope_parameters=rope, sliding_window=9, pad_token_id=None)
    save(model, folder)
    save_reference(folder, load(folder))


def granite_model(**multipliers):
    shape = {"hidden": 64, "heads": (2, 1), "head_size": 32, "intermediate_size": 32}
    multipliers |= {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 4.0}
    return random_model("granite", **shape, **multipliers, tie_word_embeddings=True)


def granite(folder: Path) -> None:
    save(granite_model(attention_multiplier=0.05), folder)
    save_reference(folder, load(folder))


def minicpm(folder: Path) -> None:
    """transformers lacks MiniCPM. It is a Granite whose multipliers have other names."""
    save(granite_model(attention_multiplier=32**-0.5, num_hidden_layers=4), folder)
    save_reference(folder, load(folder))
    removed = [f"{x}_multiplier" for x in ("attention", "embedding", "residual")]
    names = {"model_type": "minicpm", "architectures": ["MiniCPMForCausalLM"]}
    multipliers = {"scale_emb": 3, "scale_depth": 1.0, "dim_model_base": 16}
    edit_config(folder, *removed, "logits_scaling", "tie_word_embeddings", **names, **multipliers)


def _phi4():
    """Like Phi-4-mini: longrope sharpens only the part that turns."""
    shape = {"hidden": 64, "heads": (2, 1), "head_size": 32, "intermediate_size": 32}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
    rope |= {"short_factor": [1 + n / 4 for n in range(8)], "long_factor": [9.0] * 8}
    contexts = {"original_max_position_embeddings": 32, "max_position_embeddings": 4096}
    return random_model("phi3", **shape, **contexts, rope_parameters=rope, pad_token_id=None)


def phi4(folder: Path) -> None:
    save(_phi4(), folder)
    save_reference(folder, load(folder))


def _ministral3():
    rope = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 8.0, "beta_fast": 32.0}
    rope |= {"beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
    rope["original_max_position_embeddings"] = 32
    shape = {"hidden": 48, "heads": (2, 1), "head_size": 32, "intermediate_size": 32}
    return random_model("ministral3", **shape, rope_parameters=rope, tie_word_embeddings=True)


def ministral3(folder: Path) -> None:
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
    vision |= {"model_type": "pixtral", "num_attention_heads": 1, "image_size": 4, "patch_size": 2}
    save(hybrids.wrapped("mistral3", text := _ministral3(), vision), folder)
    save_reference(folder, text)


def gguf_phi4(folder: Path) -> None:
    _without_text(folder, _phi4(), "phi3")


def gguf_ministral3(folder: Path) -> None:
    _without_text(folder, _ministral3(), "mistral3")


def _without_text(folder: Path, model, architecture: str) -> None:
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    gguf_export.write_settings(writer, model)
    gguf_export.write_tensors(writer, model, *[Type.BF16] * 3)
    save_reference(folder, model)
    gguf_export.finish(writer)


def olmo2(folder: Path) -> None:
    shape = {"hidden": 64, "heads": (4, 2), "head_size": 16, "intermediate_size": 32}
    save(random_model("olmo2", **shape, num_hidden_layers=2), folder)
    save_reference(folder, load(folder))


def smollm3(folder: Path) -> None:
    """The fourth layer has no RoPE, and so none of YaRN's sharpening."""
    yarn = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16}
    shape = {"hidden": 32, "heads": (2, 1), "head_size": 16, "intermediate_size": 32}
    settings = {"num_hidden_layers": 4, "pad_token_id": None}
    model = random_model("smollm3", **shape, **settings, rope_parameters=yarn | {"rope_theta": 50})
    # Random layers add little to so many before them.
    for projection in ("q_proj", "o_proj"):
        getattr(model.model.layers[3].self_attn, projection).weight.data *= 2
    save(model, folder)
    save_reference(folder, load(folder))


def gemma3(folder: Path) -> None:
    """A layer with a window and one without, each with its own RoPE, in the older keys."""
    shape = {"hidden": 48, "heads": (2, 1), "head_size": 32, "intermediate_size": 64}
    settings = {"num_hidden_layers": 2, "sliding_window": 6, "query_pre_attn_scalar": 48}
    model = random_model("gemma3_text", **shape, **settings)
    for name, weight in model.named_parameters():
        if name.endswith("norm.weight"):
            weight.data -= 1
    save(model, folder)
    ropes = {"rope_theta": 1000.0, "rope_local_base_freq": 20.0, "sliding_window_pattern": 2}
    scaling = {"rope_type": "linear", "factor": 4.0}
    removed = ("rope_parameters", "layer_types", "_sliding_window_pattern", "tie_word_embeddings")
    edit_config(folder, *removed, **ropes, rope_scaling=scaling)
    save_reference(folder, load(folder))


def savers(folder: Path) -> None:
    """One tied model, with its tensors named by each of several tools."""
    shape = {"hidden": 16, "heads": (2, 1), "head_size": 8, "intermediate_size": 16}
    model = random_model("qwen3", **shape, vocab_size=32, tie_word_embeddings=True)
    model.model.save_pretrained(folder)
    (folder / "model.safetensors").rename(folder / "headless.safetensors")
    for name, wrapped in {
        "save-model": model,
        "compiled": torch.compile(model),
        "parallel": torch.nn.DataParallel(model),
        "wrapped": torch.nn.ModuleDict({"model": model}),
    }.items():
        save_model(wrapped, folder / f"{name}.safetensors")
    save_reference(folder, model)


def packed(folder: Path, model, linear_class: str) -> None:
    models.save_packed(ternary(model), folder, linear_class)
    save_reference(folder, load(folder), signs(model))


def bitnet_2b(**settings):
    shape = {"hidden": 256, "heads": (2, 1), "head_size": 128}
    return random_model("bitnet", **shape, tie_word_embeddings=True, **settings)


def bitnet(folder: Path) -> None:
    packed(folder, bitnet_2b(num_hidden_layers=2), "autobitlinear")


def llama3_packed(folder: Path) -> None:
    """Falcon-E's packed checkpoints have this layout and head size too."""
    model = random_model("llama", hidden=128, heads=(2, 1), head_size=128, num_hidden_layers=2)
    packed(folder, model, "bitlinear")
    edit_config(folder, quantization_config={"quant_method": "bitnet"})


def falcon3(folder: Path) -> None:
    model = random_model("llama", hidden=128, heads=(2, 1), head_size=256, is_bitnet_config=True)
    packed(folder, model, "bitlinear")


def latent(folder: Path, model, dtype) -> None:
    save(model, folder, dtype)
    edit_config(folder, quantization_config=ONLINE)
    loaded = load(folder)
    modules = models.projections(loaded).items()
    save_reference(folder, loaded, {n: WeightQuant.apply(m.weight).sign() for n, m in modules})


def bitnet_latent(folder: Path) -> None:
    latent(folder, random_model("bitnet", hidden=128, heads=(1, 1), head_size=128), torch.bfloat16)


def onebitllm_model(heads: int, head_size: int, **settings):
    """1bitLLM's models bring their own code. transformers' BitNet with SiLU computes the same."""
    return random_model(
        "bitnet",
        hidden=heads * head_size,
        heads=(heads, heads),
        head_size=head_size,
        hidden_act="silu",
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": 1e4},
        **settings,
    )


def as_onebitllm(folder: Path, model) -> None:
    latent(folder, model, torch.float16)
    path = folder / "model.safetensors"
    tensors = {
        name.replace("attn_sub_norm", "inner_attn_ln").replace(
            "ffn_sub_norm", "ffn_layernorm"
        ): value
        for name, value in load_file(path).items()
    }
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = model.model.rotary_emb.inv_freq
    save_file(tensors, path, metadata={"format": "pt"})
    removed = ("quantization_config", "rope_parameters")
    settings = {"model_type": "llama", "rope_theta": 1e4, "weight_bits": 1, "input_bits": 8}
    edit_config(folder, *removed, architectures=["BitnetForCausalLM"], **settings)


def onebitllm(folder: Path) -> None:
    vocabularies.sentencepiece().save_pretrained(folder)
    vocabularies.save_text_reference(folder, folder)
    as_onebitllm(folder, onebitllm_model(1, 96, vocab_size=VOCAB))


def onebitllm_3b(folder: Path) -> None:
    as_onebitllm(folder, onebitllm_model(2, 100, intermediate_size=54))


def falcon_e_latent(folder: Path) -> None:
    """The reference is the packed model that Falcon's bfloat16 rounding makes of these weights."""
    model = random_model("llama", hidden=64, heads=(2, 1), head_size=128, is_bitnet_config=True)
    save(model, folder)
    for module in models.projections(model).values():
        weight = module.weight.bfloat16()
        inverse_scale = 1 / weight.abs().mean()
        trits = (weight * inverse_scale).round().clamp(-1, 1)
        module.weight.data = trits.float() / inverse_scale.float()
    with tempfile.TemporaryDirectory() as scratch:
        models.save_packed(model, Path(scratch), "bitlinear")
        save_reference(folder, load(Path(scratch)), signs(model))


def trilm(folder: Path) -> None:
    """A scale for each of two training shards, which split some matrices by columns."""
    model = random_model("llama", hidden=128, heads=(2, 2), head_size=64)
    ternary(model, lambda name, _: (1, 2) if name.endswith(("o_proj", "down_proj")) else (2, 1))
    save(model, folder, torch.float16)
    save_reference(folder, load(folder), signs(model))


def bonsai(folder: Path) -> None:
    """Qwen3 with a scale for every 128 weights, and a ternary embedding."""
    shape = {"hidden": 128, "heads": (2, 1), "head_size": 128, "intermediate_size": 128}
    model = random_model("qwen3", **shape, tie_word_embeddings=True)
    ternary(model, lambda _, weight: (len(weight), weight.shape[1] // 128))
    models.make_ternary(model.lm_head.weight, (model.config.vocab_size, 1))
    save(model, folder, torch.float16)
    save_reference(folder, load(folder), signs(model))


def gguf_text_reference(writer: gguf.GGUFWriter, saved: Path, folder: Path) -> None:
    """llama.cpp's ids, from a copy of the vocabulary alone because it cannot open I2_S."""
    keys = {key: x.value for key, x in writer.kv_data[0].items() if key.startswith("tokenizer.")}
    llama_cpp.write_vocabulary(saved / "vocabulary.gguf", keys)

    def encode(text: str, add_special_tokens: bool = True) -> list[int]:
        flags = [] if add_special_tokens else ["--no-bos"]
        return llama_cpp.tokenize(saved / "vocabulary.gguf", text, *flags)[0]

    # llama.cpp cuts words wrongly when a byte-level vocabulary does not say how.
    is_unnamed = keys["tokenizer.ggml.model"] == "gpt2" and "tokenizer.ggml.pre" not in keys
    vocabularies.save_text_reference(saved, folder, None if is_unnamed else encode)


def as_gguf(folder: Path, model, architecture: str, types: tuple, tokenizer, split) -> None:
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    gguf_export.write_settings(writer, model)
    gguf_export.write_tensors(writer, model, *types)
    trits = None if types[0] == Type.Q8_0 else signs(model)
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch)
        tokenizer.save_pretrained(saved)
        gguf_export.write_vocabulary(writer, tokenizer, saved, VOCAB, split)
        gguf_text_reference(writer, saved, folder)
        if types[0] == gguf_export.I2_S:
            models.save_packed(model, saved, "autobitlinear")
            model = load(saved)
        save_reference(folder, model, trits)
    gguf_export.finish(writer)


def gguf_tq1(folder: Path) -> None:
    shape = {"hidden": 256, "heads": (4, 2), "head_size": 64, "intermediate_size": 256}
    model = random_model("llama", **shape, vocab_size=VOCAB, rope_parameters=dict(LLAMA3_ROPE))
    ternary(model, lambda _, weight: (len(weight), 1))
    types = (Type.TQ1_0, Type.Q4_K, Type.Q6_K)
    as_gguf(folder, model, "llama", types, vocabularies.llama3(), "llama-bpe")


def gguf_tq2(folder: Path) -> None:
    shape = {"hidden": 256, "heads": (4, 1), "head_size": 128, "intermediate_size": 512}
    model = random_model("qwen3", **shape, vocab_size=VOCAB, tie_word_embeddings=True)
    ternary(model, lambda name, weight: (len(weight), 2) if "down" in name else (1, 1))
    types = (Type.TQ2_0, Type.Q6_K, None)
    as_gguf(folder, model, "qwen3", types, vocabularies.qwen(), "qwen2")


def gguf_i2s(folder: Path) -> None:
    """Like the published 2B-4T file, it names no pre-tokenizer and only one stop id."""
    model = ternary(bitnet_2b(vocab_size=VOCAB))
    types = (gguf_export.I2_S, Type.F16, None)
    as_gguf(folder, model, "bitnet-b1.58", types, vocabularies.llama3(), None)


def gguf_onebitllm(folder: Path) -> None:
    """With 192 columns, I2_S blocks straddle rows."""
    model = ternary(onebitllm_model(2, 96, vocab_size=VOCAB))
    types = (gguf_export.I2_S, Type.F16, None)
    as_gguf(folder, model, "bitnet", types, vocabularies.sentencepiece(), None)


def gguf_qwen2(folder: Path) -> None:
    shape = {"hidden": 128, "heads": (2, 1), "head_size": 64}
    model = random_model("qwen2", **shape, vocab_size=VOCAB, rope_parameters=dict(LINEAR_ROPE))
    types = (Type.Q8_0, Type.BF16, Type.Q4_0)
    as_gguf(folder, model, "qwen2", types, vocabularies.smollm(), "smollm")


def demo(folder: Path) -> None:
    """Only the references: the checkpoint is the one in the package."""
    checkpoint = ROOT / "model" / "demo"
    model = load(checkpoint)
    save_reference(folder, model, signs(model))


WRITERS = {
    writer.__name__.replace("onebitllm", "1bitllm").replace("_", "-"): writer
    for writer in (
        *(llama, llama3, llama_linear, qwen2, qwen3, mistral, qwen2_windows, savers),
        *(qwen3_yarn, phi3, phi4, granite, minicpm, olmo2, smollm3, gemma3),
        *(bitnet, bitnet_latent, onebitllm, onebitllm_3b, llama3_packed, falcon3, falcon_e_latent),
        *(trilm, bonsai, gguf_tq1, gguf_tq2, gguf_i2s, gguf_onebitllm, gguf_qwen2, demo),
        *(hybrids.lfm2, hybrids.lfm3, hybrids.qwen3_5, hybrids.mamba2, hybrids.granite4),
        *(hybrids.granite4_dense, hybrids.gemma3_wrapper, gguf_hybrids.gguf_bonsai2),
        *(gguf_hybrids.gguf_lfm2, gguf_hybrids.gguf_qwen35, gguf_hybrids.gguf_mamba2),
        *(gguf_hybrids.gguf_granite4, quantised.quantised, adapters.adapters),
        *(ministral3, gguf_ministral3, gguf_phi4, *mixtures.WRITERS),
        *(diffusion.sdar, diffusion.block_demo),
    )
} | {
    "configs": configs.write_cases,
    "tokenizer-files": tokenizer_files.write_cases,
    "vocabularies": llama_cpp.write_cases,
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description="Regenerate the checkpoint fixtures.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WRITERS)}; default all")
    torch.compiler.set_stance("force_eager")
    for name in parser.parse_args().names or WRITERS:
        write, folder = WRITERS[name], ROOT / "tests" / "fixtures" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        torch.manual_seed(zlib.crc32(name.encode()))
        write(folder)
        print(f"{name}: {sum(path.stat().st_size for path in folder.iterdir()):,} bytes")


if __name__ == "__main__":
    main()
