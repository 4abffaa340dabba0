"""Write a SmolLM2 checkpoint as GGUF in float16, so that llama.cpp can be measured beside Tercet.

python scripts/write_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf
"""

import json
import sys

import gguf
import numpy as np

from tercet.model.checkpoint import open_checkpoint

NAMES = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}


def write(source: str, path: str) -> None:
    model = open_checkpoint(source)
    shape, out = model.architecture, gguf.GGUFWriter(path, "llama")
    out.add_context_length(shape.context)
    out.add_embedding_length(shape.hidden)
    out.add_block_count(shape.layers)
    out.add_feed_forward_length(shape.ffn)
    out.add_head_count(shape.heads)
    out.add_head_count_kv(shape.kv_heads)
    out.add_layer_norm_rms_eps(shape.norm_eps)
    out.add_rope_freq_base(shape.rope_frequencies[1] ** (-shape.head_size / 2))

    tokenizer = json.loads(model.text.tokenizer_json or "")
    vocab, added = tokenizer["model"]["vocab"], {x["content"] for x in tokenizer["added_tokens"]}
    tokens = sorted(vocab, key=vocab.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType["CONTROL" if x in added else "NORMAL"] for x in tokens])
    out.add_token_merges(
        [x if isinstance(x, str) else " ".join(x) for x in tokenizer["model"]["merges"]]
    )
    out.add_add_bos_token(False)

    out.add_tensor("token_embd.weight", model.embedding.rows(0, shape.vocab).astype(np.float16))
    out.add_tensor("output_norm.weight", model.final_norm)
    for index, layer in enumerate(model.layers):
        out.add_tensor(f"blk.{index}.attn_norm.weight", layer.attention_norm)
        out.add_tensor(f"blk.{index}.ffn_norm.weight", layer.ffn_norm)
        for role, matrix in layer.projections.items():
            rows = matrix.rows(0, matrix.shape[0]).astype(np.float16)
            if role in "qk":  # llama.cpp turns neighbours
                halves = rows.reshape(-1, 2, shape.head_size // 2, shape.hidden)
                rows = halves.swapaxes(1, 2).reshape(matrix.shape)
            out.add_tensor(f"blk.{index}.{NAMES.get(role, f'ffn_{role}')}.weight", rows)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
