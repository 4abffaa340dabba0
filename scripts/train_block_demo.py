"""Adapt the demo model to block diffusion, as SDAR adapts Qwen3.

pip install ".[train]"
python scripts/train_block_demo.py shakespeare.txt -o model/block-demo
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor
from train_demo import VOCAB, BitNet, View, learn_tokenizer, save_bitnet, save_tokenizer, train

BLOCK, MASK = 4, VOCAB
DEMO = Path(__file__).parent.parent / "model" / "demo"
# Of the blocks, those that teach the causal check: a mask after known tokens, seeing no further.
CAUSAL_SHARE = 0.25


def read_bitnet(folder: Path) -> BitNet:
    """With room for the mask. Each latent weight lies at random within its trit's range."""
    stored = {
        x.removeprefix("model."): y for x, y in load_file(folder / "model.safetensors").items()
    }
    state = {}
    for name, value in stored.items():
        if value.dtype == torch.uint8:
            trits = torch.cat([value >> shift & 3 for shift in (0, 2, 4, 6)]).float() - 1
            latent = trits * 1.3 + (torch.rand(trits.shape) - 0.5) * 0.7
            state[name] = latent * stored[f"{name}_scale"].float() / latent.abs().mean()
        elif not name.endswith("_scale"):
            state[name] = value.float()
    table, model = state["embed_tokens.weight"], BitNet(VOCAB + 1)
    state["embed_tokens.weight"] = torch.cat([table, table.mean(0, keepdim=True)])[: VOCAB + 1]
    model.load_state_dict(state)
    return model


def block_loss(model: BitNet, windows: Tensor) -> Tensor:
    """A masked copy of each block sees itself, and the clean blocks before it."""
    clean = windows[:, : windows.shape[1] // BLOCK * BLOCK]
    count, length = clean.shape
    positions = torch.arange(length)
    block, within = positions // BLOCK, positions % BLOCK

    def by_block(values: Tensor) -> Tensor:
        return values.repeat_interleave(BLOCK, 1)

    hidden = by_block(torch.randint(1, BLOCK + 1, (count, length // BLOCK)))
    causal = by_block(torch.rand(count, length // BLOCK) < CAUSAL_SHARE)
    shuffled = torch.rand(count, length // BLOCK, BLOCK).argsort().flatten(1)
    masked = torch.where(causal, BLOCK - 1 - within, shuffled) < hidden
    scored = masked & (~causal | (within == BLOCK - hidden))

    same, earlier = block[:, None] == block, block[:, None] > block
    own = same & (~causal[:, :, None] | (positions[:, None] >= positions))
    noisy_rows = torch.cat([own, earlier.expand_as(own)], 2)
    clean_rows = torch.cat([torch.zeros_like(same), same | earlier], 1).expand_as(noisy_rows)
    view = View(positions.repeat(2), torch.cat([noisy_rows, clean_rows], 1)[:, None])
    logits = model(torch.cat([clean.masked_fill(masked, MASK), clean], 1), view)[:, :length]
    return F.cross_entropy(logits[scored], clean[scored])


def main() -> None:
    parser = argparse.ArgumentParser(description="Adapt the demo model to block diffusion.")
    parser.add_argument("text", type=Path, help="the demo model's own text")
    parser.add_argument("-o", "--output", type=Path, required=True, help="checkpoint folder")
    parser.add_argument("--steps", type=int, default=700)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    tokenizer, tokens = learn_tokenizer(arguments.text.read_text(encoding="utf-8-sig"))
    split, model = len(tokens) * 9 // 10, read_bitnet(DEMO)
    train(model, tokens[:split], tokens[split:], arguments.steps, block_loss)

    tokenizer["added_tokens"].append(
        tokenizer["added_tokens"][0] | {"id": MASK, "content": "<|MASK|>"}
    )
    arguments.output.mkdir(parents=True, exist_ok=True)
    blocks = {"model_type": "bitnet_blocks", "block_size": BLOCK, "mask_token_id": MASK}
    save_bitnet(model, arguments.output, **blocks, vocab_size=VOCAB + 1)
    save_tokenizer(tokenizer, arguments.output)


if __name__ == "__main__":
    main()
