"""Train the bundled demo model: a ternary BitNet of about a million parameters.

    pip install ".[train]"
    python scripts/train_demo.py shakespeare.txt -o model/demo

The result is a Hugging Face checkpoint in the packed layout of BitNet 2B-4T. With --config, it is
a bfloat16 model of any family that transformers has, which then must be installed too.
"""

import argparse
import copy
import json
import math
import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

VOCAB, HIDDEN, FFN, LAYERS, HEADS, KV_HEADS, CONTEXT = 512, 128, 512, 4, 4, 2, 512
HEAD_SIZE = HIDDEN // HEADS
NORM_EPS, ROPE_THETA = 1e-5, 10_000.0
END_OF_TEXT = "<|endoftext|>"
TOKENS_PER_STEP = 2048
# GPT-2's split into words, which the ByteLevel pre-tokenizer applies too (here for ASCII only).
WORDS = re.compile(r"'s|'t|'re|'ve|'m|'ll|'d| ?[A-Za-z]+| ?\d+| ?[^\sA-Za-z\d]+|\s+(?!\S)|\s+")


def byte_alphabet() -> list[str]:
    """The printable character that stands for each byte in a byte-level vocabulary."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


def merged(pieces: list[str], pair: tuple[str, str]) -> list[str]:
    result: list[str] = []
    for piece in pieces:
        if result and (result[-1], piece) == pair:
            result[-1] += piece
        else:
            result.append(piece)
    return result


def learn_tokenizer(text: str) -> tuple[dict, Tensor]:
    """Byte-pair encoding: the content of tokenizer.json, and the text as token ids."""
    alphabet = byte_alphabet()
    words = WORDS.findall(text)
    counts = Counter(words)
    pieces = {word: [alphabet[byte] for byte in word.encode()] for word in counts}
    vocab = {token: index for index, token in enumerate([END_OF_TEXT, *alphabet])}
    merges = []
    while len(vocab) < VOCAB:
        pairs: Counter[tuple[str, str]] = Counter()
        for word, count in counts.items():
            for pair in pairwise(pieces[word]):
                pairs[pair] += count
        best = max(pairs, key=pairs.__getitem__)
        merges.append(best)
        vocab.setdefault("".join(best), len(vocab))
        pieces = {word: merged(parts, best) for word, parts in pieces.items()}

    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": END_OF_TEXT, "special": True, **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }
    return tokenizer, torch.tensor([vocab[piece] for word in words for piece in pieces[word]])


def straight_through(value: Tensor, rounded: Tensor) -> Tensor:
    return value + (rounded - value.detach())


def int8(x: Tensor) -> Tensor:
    step = x.detach().abs().amax(-1, keepdim=True).clamp(min=1e-5) / 127
    return straight_through(x, (x.detach() / step).round_().mul_(step))


class TernaryLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int, deviation: float = 0.05):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * deviation)

    def trits_and_scale(self) -> tuple[Tensor, Tensor]:
        latent = self.weight.detach()
        scale = latent.abs().mean().clamp(min=1e-5)
        return (latent / scale).round().clamp(-1, 1), scale.bfloat16().float()

    def forward(self, x: Tensor) -> Tensor:
        trits, scale = self.trits_and_scale()
        return F.linear(x, straight_through(self.weight, trits * scale))


def norm(size: int) -> nn.RMSNorm:
    return nn.RMSNorm(size, eps=NORM_EPS)


class View(NamedTuple):
    """Each token's position, and the tokens that it sees: without `seen`, those up to itself."""

    positions: Tensor
    seen: Tensor | None = None


def rope(x: Tensor, positions: Tensor) -> Tensor:
    frequencies = ROPE_THETA ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    angles = positions[:, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    low, high = x.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


# Attributes are named as in transformers, so the state dict is the checkpoint.
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj = TernaryLinear(HIDDEN, HIDDEN)
        self.k_proj = TernaryLinear(HIDDEN, KV_HEADS * HEAD_SIZE)
        self.v_proj = TernaryLinear(HIDDEN, KV_HEADS * HEAD_SIZE)
        self.attn_sub_norm = norm(HIDDEN)
        self.o_proj = TernaryLinear(HIDDEN, HIDDEN, deviation=0.02)

    def forward(self, x: Tensor, view: View) -> Tensor:
        x = int8(x)
        q, k, v = (
            project(x).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k, causal = rope(q, view.positions), rope(k, view.positions), view.seen is None
        mixed = F.scaled_dot_product_attention(
            q, k, v, view.seen, is_causal=causal, enable_gqa=True
        )
        return self.o_proj(int8(self.attn_sub_norm(mixed.transpose(1, 2).flatten(2))))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj = TernaryLinear(HIDDEN, FFN)
        self.up_proj = TernaryLinear(HIDDEN, FFN)
        self.ffn_sub_norm = norm(FFN)
        self.down_proj = TernaryLinear(FFN, HIDDEN, deviation=0.02)

    def forward(self, x: Tensor) -> Tensor:
        x = int8(x)
        gated = self.gate_proj(x).relu().square() * self.up_proj(x)
        return self.down_proj(int8(self.ffn_sub_norm(gated)))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_layernorm = norm(HIDDEN)
        self.self_attn = Attention()
        self.post_attention_layernorm = norm(HIDDEN)
        self.mlp = FeedForward()

    def forward(self, x: Tensor, view: View) -> Tensor:
        x = x + F.dropout(self.self_attn(self.input_layernorm(x), view), 0.1, self.training)
        return x + F.dropout(self.mlp(self.post_attention_layernorm(x)), 0.1, self.training)


class BitNet(nn.Module):
    def __init__(self, vocab: int = VOCAB):
        super().__init__()
        self.embed_tokens = nn.Embedding(vocab, HIDDEN)
        nn.init.normal_(self.embed_tokens.weight, std=0.1)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = norm(HIDDEN)

    def forward(self, tokens: Tensor, view: View | None = None) -> Tensor:
        x, view = self.embed_tokens(tokens), view or View(torch.arange(tokens.shape[1]))
        for layer in self.layers:
            x = layer(x, view)
        return F.linear(self.norm(x), self.embed_tokens.weight)

    def matrices(self) -> list[nn.Parameter]:
        return [x.weight for x in self.modules() if isinstance(x, TernaryLinear)]

    def save(self, folder: Path) -> None:
        save_bitnet(self, folder)


class OfAnyFamily(nn.Module):
    def __init__(self, config: Path):
        from transformers import AutoConfig, AutoModelForCausalLM

        super().__init__()
        settings = AutoConfig.from_pretrained(config, vocab_size=VOCAB, eos_token_id=0)
        self.model = AutoModelForCausalLM.from_config(settings, dtype=torch.float32)
        for name, weight in self.model.named_parameters():
            if name.endswith("dt_bias"):  # as Mamba starts them, so that some states last long
                weight.data.uniform_(math.log(1e-3), math.log(0.1))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, use_cache=False).logits

    def matrices(self) -> list[nn.Parameter]:
        layers = (x for x in self.model.base_model.modules() if isinstance(x, nn.Linear))
        return [x.weight for x in layers]

    def save(self, folder: Path) -> None:
        copy.deepcopy(self.model).bfloat16().save_pretrained(folder)


Model = BitNet | OfAnyFamily


def loss_of(model: Model, windows: Tensor) -> Tensor:
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


@torch.no_grad()
def muon_step(momenta: dict[nn.Parameter, Tensor], rate: float) -> None:
    """Muon, in float32: torch's own works in bfloat16, which most CPUs emulate slowly."""
    for weight, momentum in momenta.items():
        momentum.lerp_(weight.grad, 0.05)
        update = weight.grad.lerp(momentum, 0.95)
        tall = weight.shape[0] > weight.shape[1]
        x = (update.T if tall else update) / (update.norm() + 1e-12)
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
        weight.mul_(1 - 0.1 * rate).sub_(2 * x.T if tall else x, alpha=rate)
        weight.grad = None


@torch.no_grad()
def validation_loss(model: Model, tokens: Tensor) -> float:
    model.eval()
    windows = tokens.unfold(0, CONTEXT, CONTEXT)
    loss = sum(loss_of(model, window[None]).item() for window in windows) / len(windows)
    model.train()
    return loss


def train(
    model: Model, tokens: Tensor, held_out: Tensor, steps: int, loss_of: Callable = loss_of
) -> None:
    momenta = {weight: torch.zeros_like(weight) for weight in model.matrices()}
    adam = torch.optim.Adam([p for p in model.parameters() if p not in momenta], betas=(0.9, 0.98))
    for step in range(1, steps + 1):
        rate = min(step / 40, 1, (1 - step / steps) / 0.7 + 0.01)
        # Short windows are cheaper and more varied; the last steps teach the full context.
        length = 128 if step < 0.7 * steps else CONTEXT
        starts = torch.randint(len(tokens) - length, (TOKENS_PER_STEP // length, 1))
        loss_of(model, tokens[starts + torch.arange(length + 1)]).backward()
        muon_step(momenta, 0.015 * rate)
        adam.param_groups[0]["lr"] = 0.006 * rate
        adam.step()
        adam.zero_grad()
        if step % 100 == 0:
            sample = held_out[:4096].view(-1, length)
            with torch.no_grad():
                print(
                    f"step {step}/{steps}: held-out loss {loss_of(model, sample):.3f}", flush=True
                )


def packed_tensors(model: BitNet) -> dict[str, Tensor]:
    tensors = {f"model.{name}": value.bfloat16() for name, value in model.state_dict().items()}
    for name, module in model.named_modules(prefix="model"):
        if isinstance(module, TernaryLinear):
            trits, scale = module.trits_and_scale()
            a, b, c, d = (trits + 1).to(torch.uint8).chunk(4)
            tensors[f"{name}.weight"] = a | b << 2 | c << 4 | d << 6
            tensors[f"{name}.weight_scale"] = scale.reshape(1).bfloat16()
    return tensors


def save_bitnet(model: BitNet, folder: Path, **changes: object) -> None:
    config = {
        "architectures": ["BitNetForCausalLM"],
        "model_type": "bitnet",
        "vocab_size": VOCAB,
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": CONTEXT,
        "hidden_act": "relu2",
        "rms_norm_eps": NORM_EPS,
        "rope_theta": ROPE_THETA,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": 0,
        "quantization_config": {
            "quant_method": "bitnet",
            "linear_class": "autobitlinear",
            "quantization_mode": "offline",
        },
    }
    save_file(packed_tensors(model), folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | changes, indent=2) + "\n")


def save_tokenizer(tokenizer: dict, folder: Path) -> None:
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END_OF_TEXT}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2) + "\n")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the demo model.")
    parser.add_argument("text", type=Path, help="plain text; its last tenth is held out")
    parser.add_argument("-o", "--output", type=Path, required=True, help="checkpoint folder")
    parser.add_argument("--steps", type=int, default=1800)
    parser.add_argument("--config", type=Path, help="a config.json (default: the ternary BitNet)")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    text = arguments.text.read_text(encoding="utf-8-sig")
    tokenizer, tokens = learn_tokenizer(text)
    split = len(tokens) * 9 // 10
    model = OfAnyFamily(arguments.config) if arguments.config else BitNet()
    train(model, tokens[:split], tokens[split:], arguments.steps)

    model.bfloat16().float()  # measure what is shipped
    arguments.output.mkdir(parents=True, exist_ok=True)
    model.save(arguments.output)
    save_tokenizer(tokenizer, arguments.output)
    loss = validation_loss(model, tokens[split:])
    print(f"{sum(p.numel() for p in model.parameters()):,} parameters, {len(tokens):,} tokens")
    print(f"validation loss {loss:.3f} nats a token, perplexity {math.exp(loss):.1f}")


if __name__ == "__main__":
    main()
