"""A small checkpoint of every family, for tests to loop over. scripts/make_fixtures.py writes them.

@pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
def test_logits(family):
    assert family.error(run(family.open(), family.tokens)) < 0.08
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tercet.model.checkpoint import open_checkpoint
from tercet.model.weights import Model

FIXTURES = Path(__file__).parent / "fixtures"


@dataclass(frozen=True)
class Family:
    name: str
    head_size: int
    ternary: bool

    def __str__(self) -> str:
        return self.name

    @property
    def folder(self) -> Path:
        return FIXTURES / self.name

    @property
    def source(self) -> Path | None:
        """What `open_checkpoint` takes."""
        if self.name == "demo":
            return None
        return self.folder / "model.gguf" if self.name.startswith("gguf") else self.folder

    @property
    def tokens(self) -> list[int]:
        return self.reference("tokens").tolist()

    @property
    def logits(self) -> np.ndarray:
        """What transformers gives for `tokens`, in float32."""
        return self.reference("logits")

    def reference(self, key: str) -> np.ndarray:
        with np.load(self.folder / "reference.npz") as arrays:
            return arrays[key]

    def open(self) -> Model:
        return open_checkpoint(self.source)

    def error(self, logits: np.ndarray) -> float:
        """The relative L2 distance from transformers' logits."""
        return float(np.linalg.norm(logits - self.logits) / np.linalg.norm(self.logits))


_MIXTURES = [
    *("qwen3-moe", "qwen3-moe-stacked", "granite-moe", "granite4-moe", "lfm2-moe"),
    *("gguf-qwen3moe", "gguf-granitemoe", "gguf-lfm2moe"),
]
FAMILIES = {
    family.name: family
    for family in (
        Family("demo", 32, ternary=True),
        Family("llama", 64, ternary=False),
        Family("llama3", 64, ternary=False),
        Family("llama-linear", 64, ternary=False),
        Family("qwen2", 64, ternary=False),
        Family("qwen3", 128, ternary=False),
        Family("bitnet", 128, ternary=True),
        Family("bitnet-latent", 128, ternary=True),
        Family("1bitllm", 96, ternary=True),
        Family("1bitllm-3b", 100, ternary=True),
        Family("llama3-packed", 128, ternary=True),
        Family("falcon3", 256, ternary=True),
        Family("falcon-e-latent", 128, ternary=True),
        Family("trilm", 64, ternary=True),
        Family("bonsai", 128, ternary=True),
        Family("gguf-tq1", 64, ternary=True),
        Family("gguf-tq2", 128, ternary=True),
        Family("gguf-i2s", 128, ternary=True),
        Family("gguf-1bitllm", 96, ternary=True),
        Family("gguf-qwen2", 64, ternary=False),
        Family("mistral", 32, ternary=False),
        Family("qwen2-windows", 32, ternary=False),
        Family("qwen3-yarn", 32, ternary=False),
        Family("phi3", 32, ternary=False),
        Family("phi4", 32, ternary=False),
        *(Family(x, 32, ternary=False) for x in ("ministral3", "gguf-ministral3", "gguf-phi4")),
        Family("granite", 32, ternary=False),
        Family("minicpm", 32, ternary=False),
        Family("olmo2", 16, ternary=False),
        Family("smollm3", 16, ternary=False),
        Family("gemma3", 32, ternary=False),
        *(Family(name, 24, ternary=False) for name in ("gemma3-wrapper", "granite4-dense")),
        *(Family(name, 24, ternary=False) for name in ("lfm2", "lfm3", "qwen3-5", "granite4")),
        *(Family(f"gguf-{name}", 24, ternary=False) for name in ("lfm2", "qwen35", "granite4")),
        *(Family(name, 0, ternary=False) for name in ("mamba2", "gguf-mamba2")),
        Family("gguf-bonsai2", 128, ternary=True),
        *(Family(name, 24, ternary=False) for name in _MIXTURES),
    )
}


# Between them they have every kind of step, for tests that are too slow to run on all.
VARIED = [FAMILIES[x] for x in ("qwen2-windows", "bitnet", "bonsai", "olmo2", "gemma3")]
HYBRIDS = [FAMILIES[x] for x in ("lfm2", "lfm3", "qwen3-5", "mamba2", "granite4", "gguf-bonsai2")]
MIXTURES = [FAMILIES[x] for x in _MIXTURES]


def cases(folder: str) -> dict[str, dict]:
    """Small inputs by name, each with the answers of an independent program."""
    return json.loads((FIXTURES / folder / "cases.json").read_text())
