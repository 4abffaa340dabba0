"""Block diffusion beside plain and drafted decoding of the demo model, on the golden model.

python scripts/measure_diffusion.py shakespeare.txt
"""

import argparse
from pathlib import Path

import numpy as np

from tercet.checks.evaluate import log_softmax
from tercet.host import load, load_config
from tercet.model.checkpoint import open_checkpoint
from tercet.model.forward import FloatModel
from tercet.model.text.tokenizer import Tokenizer
from tercet.support.tables import table

PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 40, 32, 96
WAYS = [
    ("Plain", None, {"draft": None}, {}),
    ("Drafted, with `auto`", None, {}, {}),
    *(
        (f"Blocks, `--reveal {x}`", "block-demo", {}, {"reveal": x})
        for x in ("causal", 0.85, 0.5, 0.2, 0)
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare ways of decoding the demo model.")
    parser.add_argument("text", type=Path, help="the demo's text; prompts come from its last tenth")
    text = parser.parse_args().text.read_text(encoding="utf-8-sig")
    demo, config = open_checkpoint(), load_config("tiny", {"tokens": 8})
    held_out, judge = Tokenizer(demo.text).encode(text[-len(text) // 11 :]), FloatModel(demo)
    starts = np.linspace(0, len(held_out) - PROMPT_TOKENS, PROMPTS, dtype=int)
    rows = []
    for name, model, loading, options in WAYS:
        rows.append([name])
        for temperature in (0, 0.8):
            passes, losses = 0, []
            with load(model, backend="golden", config=config, **loading) as runner:
                for seed, start in enumerate(starts):
                    sampling = {"temperature": temperature, "seed": seed, "stop_ids": []}
                    prompt = held_out[start:][:PROMPT_TOKENS]
                    made = runner.generate(prompt, max_new=NEW_TOKENS, **sampling, **options)
                    passes += sum(x.head for x in made.prefill) + made.passes
                    scores = log_softmax(judge.logits(prompt + made.tokens[:-1])[-NEW_TOKENS:])
                    losses.append(-scores[range(NEW_TOKENS), made.tokens].mean())
            rows[-1] += [f"{PROMPTS * NEW_TOKENS / passes:.2f}", f"{np.mean(losses):.2f}"]
    figures = "tokens a pass", "nats a token"
    print(table(rows, ["Decoding", *(f"{x}: {y}" for x in ("Greedy", "Sampled") for y in figures)]))


if __name__ == "__main__":
    main()
