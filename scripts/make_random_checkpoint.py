"""Write a checkpoint with the size and packed layout of BitNet 2B-4T, and random weights.

    python scripts/make_random_checkpoint.py FOLDER

It takes 1.2 GB and has no tokenizer. It is for timing the compiler and the golden model.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

from tercet.model.shapes import SHAPES

SHAPE = SHAPES["bitnet-2b"]
VALID_BYTES = np.array(
    [a | b << 2 | c << 4 | d << 6 for a, b, c, d in itertools.product(range(3), repeat=4)], np.uint8
)
NORM_SIZES = {
    "input_layernorm": SHAPE.hidden,
    "post_attention_layernorm": SHAPE.hidden,
    "self_attn.attn_sub_norm": SHAPE.hidden,
    "mlp.ffn_sub_norm": SHAPE.ffn,
}


def random_tensors(layers: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)

    def gains(size: int) -> np.ndarray:
        return random.uniform(0.5, 1.5, size).astype(bfloat16)

    embedding = np.empty((SHAPE.vocab, SHAPE.hidden), bfloat16)
    for block in np.array_split(embedding, 64):
        block[:] = random.standard_normal(block.shape, np.float32) * SHAPE.hidden**-0.5
    tensors = {"model.embed_tokens.weight": embedding, "model.norm.weight": gains(SHAPE.hidden)}
    for layer in range(layers):
        for name, size in NORM_SIZES.items():
            tensors[f"model.layers.{layer}.{name}.weight"] = gains(size)
        for role, (rows, columns) in SHAPE.blocks[0].projections.items():
            block = "mlp" if role in ("gate", "up", "down") else "self_attn"
            name = f"model.layers.{layer}.{block}.{role}_proj"
            choices = random.integers(len(VALID_BYTES), size=(rows // 4, columns), dtype=np.uint8)
            tensors[f"{name}.weight"] = VALID_BYTES[choices]
            tensors[f"{name}.weight_scale"] = np.array([columns**-0.5], bfloat16)
    return tensors


def config(layers: int) -> dict[str, object]:
    return {
        "architectures": ["BitNetForCausalLM"],
        "model_type": "bitnet",
        "vocab_size": SHAPE.vocab,
        "hidden_size": SHAPE.hidden,
        "intermediate_size": SHAPE.ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": SHAPE.heads,
        "num_key_value_heads": SHAPE.kv_heads,
        "max_position_embeddings": 4096,
        "hidden_act": SHAPE.activation,
        "rms_norm_eps": SHAPE.norm_eps,
        "rope_theta": 500_000.0,
        "tie_word_embeddings": True,
        "eos_token_id": [128001, 128009],
        "quantization_config": {
            "quant_method": "bitnet",
            "linear_class": "autobitlinear",
            "quantization_mode": "offline",
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a random checkpoint like BitNet 2B-4T.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=SHAPE.layers)
    arguments = parser.parse_args()

    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    save_file(random_tensors(arguments.layers), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config(arguments.layers), indent=2) + "\n")


if __name__ == "__main__":
    main()
