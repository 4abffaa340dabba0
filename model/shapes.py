"""Published model shapes, for benchmarks and estimates that need no weights."""

from dataclasses import replace

from ..spec.config import SCALE_GROUP
from .architecture import Architecture, Mixture, rope_frequencies

# A shape has no context limit of its own, so the configuration's limit always comes first.
_ANY_CONTEXT = 2**31 - 1

SHAPES: dict[str, Architecture] = {
    # 1bitLLM/bitnet_b1_58-large
    "bitnet-0.7b": Architecture(
        family="1bitllm",
        layers=24,
        hidden=1536,
        ffn=4096,
        heads=16,
        kv_heads=16,
        head_size=96,
        vocab=32002,
        context=_ANY_CONTEXT,
        norm_eps=1e-5,
        activation="silu",
        rope_frequencies=rope_frequencies(96, 10_000),
        int8_activations=True,
        sub_norms=True,
        ternary=True,
        tied_head=True,
    ),
    # microsoft/bitnet-b1.58-2B-4T
    "bitnet-2b": Architecture(
        family="bitnet",
        layers=30,
        hidden=2560,
        ffn=6912,
        heads=20,
        kv_heads=5,
        head_size=128,
        vocab=128256,
        context=_ANY_CONTEXT,
        norm_eps=1e-5,
        activation="relu2",
        rope_frequencies=rope_frequencies(128, 500_000),
        int8_activations=True,
        sub_norms=True,
        ternary=True,
        tied_head=True,
    ),
    # HuggingFaceTB/SmolLM2-135M-Instruct
    "smollm2-135m": Architecture(
        family="llama",
        layers=30,
        hidden=576,
        ffn=1536,
        heads=9,
        kv_heads=3,
        head_size=64,
        vocab=49152,
        context=_ANY_CONTEXT,
        norm_eps=1e-5,
        activation="silu",
        rope_frequencies=rope_frequencies(64, 100_000),
        tied_head=True,
    ),
}

# Qwen/Qwen3-1.7B, ternary throughout: with a scale a row, and grouped as Ternary Bonsai is.
SHAPES["ternary-1.7b"] = Architecture(
    family="qwen3",
    layers=28,
    hidden=2048,
    ffn=6144,
    heads=16,
    kv_heads=8,
    head_size=128,
    vocab=151936,
    context=_ANY_CONTEXT,
    norm_eps=1e-6,
    activation="silu",
    rope_frequencies=rope_frequencies(128, 1_000_000),
    qk_norms=True,
    ternary=True,
    tied_head=True,
    scale_columns=6144,
)
SHAPES["ternary-1.7b-grouped"] = replace(SHAPES["ternary-1.7b"], scale_columns=SCALE_GROUP)

# LiquidAI/LFM2.5-230M
SHAPES["lfm2.5-230m"] = Architecture(
    family="lfm2",
    layers=14,
    hidden=1024,
    ffn=2560,
    heads=16,
    kv_heads=8,
    head_size=64,
    vocab=65536,
    context=_ANY_CONTEXT,
    norm_eps=1e-5,
    rope_frequencies=rope_frequencies(64, 1_000_000),
    qk_norms=True,
    tied_head=True,
    mixers=("conv", "conv", *("attention", "conv") * 6),
    taps=3,
)
# Qwen/Qwen3.5-0.8B, and the 2B as prism-ml/Ternary-Bonsai-2-2B-gguf has it.
SHAPES["qwen3.5-0.8b"] = Architecture(
    family="qwen3_5",
    layers=24,
    hidden=1024,
    ffn=3584,
    heads=8,
    kv_heads=2,
    head_size=256,
    vocab=248320,
    context=_ANY_CONTEXT,
    norm_eps=1e-6,
    rope_frequencies=rope_frequencies(64, 10_000_000) + (0.0,) * 96,
    qk_norms=True,
    tied_head=True,
    mixers=("delta", "delta", "delta", "attention") * 6,
    attention_gate="element",
    taps=4,
    key_heads=16,
    value_heads=16,
    key_size=128,
    value_size=128,
)
SHAPES["bonsai2-2b"] = replace(
    SHAPES["qwen3.5-0.8b"],
    hidden=2048,
    ffn=6144,
    ternary=True,
    scale_columns=SCALE_GROUP,
    hadamard=512,
)

# ibm-granite/granite-3.1-1b-a400m-instruct
SHAPES["granite-1b-a400m"] = Architecture(
    family="granite_moe",
    layers=24,
    hidden=1024,
    ffn=512,
    heads=16,
    kv_heads=8,
    head_size=64,
    vocab=49155,
    context=_ANY_CONTEXT,
    norm_eps=1e-6,
    rope_frequencies=rope_frequencies(64, 1_500_000),
    tied_head=True,
    mixture=Mixture(experts=32, chosen=8, ffn=512, layers=tuple(range(24))),
)
