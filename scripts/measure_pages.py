"""What `--attend-within` saves and costs at the end of a long context, on the golden model.

python scripts/measure_pages.py HuggingFaceTB/SmolLM2-135M-Instruct TEXTFILE --simulate
"""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from tercet.checks.evaluate import log_softmax
from tercet.checks.lockstep.device import Lockstep
from tercet.compiler.image import Image
from tercet.compiler.lowering.executable import lower
from tercet.compiler.pipeline import make_image, open_model
from tercet.golden.execution import Step
from tercet.golden.machine import Machine
from tercet.host import load, load_config
from tercet.host.scoring import last_logits
from tercet.model.forward import FloatModel
from tercet.model.text.tokenizer import Tokenizer
from tercet.sim.designs import core_verilog
from tercet.spec.config import PAGE_ROWS, Config
from tercet.spec.passes import Pass
from tercet.support.tables import table

SCORED, TREE = 128, 8


class Watched(Machine):
    """It keeps the last request, and the pages of a pass that has the scored tokens."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.pages: list[np.ndarray] = []

    def watch(self, step: Step) -> None:
        self.pages += [] if step.pages is None else [step.pages]

    def run(self, request: Pass, meanwhile=None):
        self.request = request
        return super().run(request, meanwhile)


def measure(image: Image, config: Config, tokens: list[int], simulate: bool) -> tuple:
    """The last tokens' log-probabilities, and the figures of what was read."""
    device, figures = Watched(config), {}
    with load(image, backend=device, draft=None) as runner:
        runner.generate(tokens[: 1 - SCORED], max_new=1)
        device.observer = device.watch
        scores = log_softmax(np.array([*last_logits(runner, tokens, SCORED)]))
        if device.pages:
            pages = np.array(device.pages).swapaxes(0, 1)[-SCORED:]
            rows = np.arange(len(tokens) - SCORED, len(tokens)) + 1
            for name, size in (("one token", 1), (f"{TREE} in a row", TREE)):
                read = pages.reshape(-1, size, *pages.shape[1:]).any(axis=1).sum(axis=-1)
                share = PAGE_ROWS * read.mean(axis=(1, 2)) / rows[size - 1 :: size]
                figures[f"Value bytes read for {name}"] = f"{share.mean():.1%}"
        if simulate:
            runner.generate(tokens, max_new=1)
            figures |= simulated(image, config, device)
    return scores, figures


def simulated(image: Image, config: Config, golden: Watched) -> dict:
    """The last token's pass again, over the same cache."""
    request = golden.request
    [node] = request.nodes
    with closing(Lockstep(config, core_verilog(config))) as core:
        core.upload(
            0, golden.read(0, node.cache + lower(image, config).cache_bytes(node.position + 1))
        )
        counters = core.run(request).counters
    fetched = counters["cache_beats"] * config.port_bytes
    useful = image.useful_bytes(node.position + 1, fetched=fetched)
    return {
        "Simulated cycles": f"{counters['cycles']:,}",
        "Utilisation": f"{useful / counters['cycles'] / config.memory_rate:.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the skipping of value pages.")
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--within", type=float, nargs="+", default=[10, 8, 6])
    parser.add_argument("--skip", type=int, default=0, help="characters of the text")
    parser.add_argument("--config", default="kv260")
    parser.add_argument("--simulate", action="store_true", help="also run one pass on the RTL")
    arguments = parser.parse_args()

    model, config = open_model(arguments.model), load_config(arguments.config)
    text = arguments.text.read_text(encoding="utf-8-sig")[arguments.skip :][
        : 10 * arguments.context
    ]
    tokens = Tokenizer(model.text).encode(text, add_special_tokens=False)[: arguments.context]
    exact, image = log_softmax(FloatModel(model).logits(tokens)[-SCORED:]), make_image(model)
    columns = []
    for within in (0, *arguments.within):
        paged = replace(image, attend_within=within)
        scores, figures = measure(paged, config, tokens, arguments.simulate)
        divergence = (np.exp(exact) * (exact - scores)).sum(axis=1).mean()
        columns.append({"KL from the float model": f"{divergence:.4f}", **figures})
    rows = ([name, *(x.get(name, "") for x in columns)] for name in columns[-1])
    print(table(rows, ["", "Off", *(f"X = {x:g}" for x in arguments.within)]))


if __name__ == "__main__":
    main()
