"""Rewrite the table of published models in docs/checkpoints.md from published_models.jsonl."""

import json
import re
from pathlib import Path

from tercet.compiler.lowering.executable import lower
from tercet.compiler.lowering.limits import exceeded_limits
from tercet.compiler.lowering.workload import Workload
from tercet.compiler.options import CompileOptions
from tercet.compiler.pipeline import outline
from tercet.host import InputError
from tercet.model.architecture import Architecture
from tercet.model.checkpoint.fields import Fields
from tercet.model.checkpoint.hf.config import read_config
from tercet.model.random import random_model
from tercet.model.shapes import SHAPES
from tercet.perf.estimates.estimator import Estimator
from tercet.spec.config import Config
from tercet.spec.presets import PRESETS

ROOT = Path(__file__).parent.parent
COLUMNS = ("ecpix5", "trellisboard", "kv260")
DECODE = [Workload(128)]


def weights(shape: Architecture) -> int:
    return shape.layer_weights + shape.vocab * shape.hidden * (2 - shape.tied_head)


def speed(name: str, shape: Architecture, config: Config) -> str:
    """With as many planes as fit, up to the default."""
    if excesses := exceeded_limits(shape, config):
        return f"`{excesses[0].key}`"
    for planes in (4, 3, 2):
        estimator = Estimator(
            lower(outline(random_model(name, shape), CompileOptions(planes=planes)), config)
        )
        if estimator.why_not({"decode": DECODE}) is None:
            rate = estimator.phase(DECODE).tokens_per_second
            return f"**{rate:.1f}**" + f" at {planes} planes" * (planes < 4)
    return "memory"


def row(name: str, source: str, config: dict | str) -> list[str]:
    """A model that is published only as GGUF has the name of its shape for a `config`."""
    try:
        shape = SHAPES[config] if isinstance(config, str) else read_config(Fields("", config))[0]
    except InputError as error:
        key = re.search(r": (\w+) = ", str(error))
        assert key, error
        return [name, source, f"No: `{key[1]}`", "", *[""] * len(COLUMNS)]
    speeds = (speed(name, shape, PRESETS[preset]) for preset in COLUMNS)
    return [name, source, "Yes", f"{weights(shape) / 1e9:.2f}", *speeds]


def models() -> list[dict]:
    lines = (ROOT / "scripts" / "published_models.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def main() -> None:
    heads = ["Model", "From", "Opens", "Weights, billions", *(f"`{x}`" for x in COLUMNS)]
    rows = [heads, ["---"] * len(heads), *(row(**model) for model in models())]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    page = ROOT / "docs" / "checkpoints.md"
    text = re.sub(r"\| Model \| From .*\n(\|.*\n)*", table, page.read_text("utf-8"))
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
