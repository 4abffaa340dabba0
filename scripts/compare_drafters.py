"""Measure the drafters on one size of SmolLM2, for the tables and the plot of docs/speculation.md.

Usage: compare_drafters.py PROMPTS.jsonl 135M|360M

Each prompt goes through every drafter in turn, so its keys and values are made once.
"""

import math
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from tercet.compiler.recipe import Recipe
from tercet.host import load
from tercet.host.draft_heads import add_draft_head
from tercet.host.drafting import DRAFTERS, Auto
from tercet.host.drafting.cost import core_cost
from tercet.host.loading import method_maker
from tercet.host.models import open_model
from tercet.host.scoring import score_continuations
from tercet.perf.canvas import canvas
from tercet.perf.host_time import DrivenMachine
from tercet.perf.prompt_bench import price_answers
from tercet.perf.prompt_file import read_prompts
from tercet.spec.config import PRESETS

DOCS = Path(__file__).parent.parent / "docs"
PAGE = DOCS / "speculation.md"
CONFIG, MAX_NEW = PRESETS["kv260"], 64
HEAD_TOKENS = {"135M": None, "360M": 49_152}
TEMPERATURES = {"greedy": 0.0, "at 0.8": 0.8}
MARGINS = (0, 0.5, 1, 2)
BEST, SECOND_MODEL, SECOND_NODES = "`auto` with the head", "135M as a draft", 3


def checkpoint(size):
    return open_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")


def makers_for(image):
    named = [name for name in DRAFTERS if name not in ("none", "auto")]
    no_levels = core_cost(image, CONFIG)._replace(level=math.inf)
    return {f"`{name}`": method_maker(name, image, CONFIG) for name in named} | {
        "`auto`": lambda: Auto(no_levels),
        BEST: method_maker("auto", image, CONFIG),
    }


def answer(runner, prompts, runs):
    """`runs` has, by name, what makes the drafter, and the options."""
    answers = defaultdict(list)
    for seed, prompt in enumerate(prompts):
        tokens = runner.tokenizer.chat([{"role": "user", "content": prompt.text}])
        for name, (make, options) in runs.items():
            if make:
                runner.replace_drafter(make())
            answers[name].append(runner.generate(tokens, max_new=MAX_NEW, seed=seed, **options))
    return answers


def surprise(runner, answers):
    """Nats a token, by the model itself."""
    scores = score_continuations(runner, [(x.prompt, x.tokens) for x in answers])
    return -sum(x.log_probability for _, x in scores) / sum(len(x.tokens) for x in answers)


def measure(prompts, size):
    """The cells of both tables, by row and column."""
    model = checkpoint(size)
    image = add_draft_head(Recipe().image(model, CONFIG), model, HEAD_TOKENS[size])
    makers, drafters, lossy = makers_for(image), defaultdict(dict), {}

    def cell(answers, draft=None):
        x = price_answers(prompts, answers, image, draft, CONFIG, simulated=False).overall
        return f"{x.tokens_per_pass:.2f}; **{x.speedup_with_host:.2f}**"

    def compare(runner, makers, draft=None):
        runs = {
            (name, f"{size}, {sampling}"): (make, {"temperature": temperature})
            for name, make in makers.items()
            for sampling, temperature in TEMPERATURES.items()
        }
        for (name, column), answers in answer(runner, prompts, runs).items():
            drafters[name][column] = cell(answers, draft)

    # Loaded for `skip`, since only that needs memory of its own.
    with load(image, backend=DrivenMachine(CONFIG), draft="skip") as runner:
        compare(runner, makers)
        if size == "135M":
            runs = {f"{x:g}": (makers[BEST], {"accept_within": x}) for x in MARGINS}
            for margin, answers in answer(runner, prompts, runs).items():
                lossy[margin] = {"Gain": cell(answers), "Nats": f"{surprise(runner, answers):.2f}"}
    if size != "135M":
        draft = Recipe().image(checkpoint("135M"), CONFIG)
        device = DrivenMachine(CONFIG)
        with load(image, backend=device, draft=draft, draft_nodes=SECOND_NODES) as runner:
            compare(runner, {SECOND_MODEL: None}, draft)
    return drafters, lossy


def update_table(corner, cells):
    """Change these cells of the table that starts with `corner`. Returns all its cells."""
    lines = PAGE.read_text("utf-8").split("\n")
    start = next(n for n, line in enumerate(lines) if line.startswith(f"| {corner} |"))
    end = lines.index("", start)
    heads, _, *rows = ([x.strip() for x in line.split("|")[1:-1]] for line in lines[start:end])
    table = {name: dict(zip(heads[1:], row, strict=True)) for name, *row in rows}
    for name, row in cells.items():
        table[name] = table.get(name, dict.fromkeys(heads[1:], "")) | row
    lines[start + 2 : end] = [f"| {' | '.join([x, *row.values()])} |" for x, row in table.items()]
    PAGE.write_text("\n".join(lines), "utf-8")
    return table


def draw(table):
    title = "SmolLM2 on kv260: speed-up with the host, from estimated cycles"
    with canvas(DOCS / "plots" / "drafters.png", title, len(HEAD_TOKENS)) as panels:
        for axes, size in zip(panels, HEAD_TOKENS, strict=True):
            rows = {name: row for name, row in table.items() if row[f"{size}, greedy"]}
            for offset, sampling in zip((-0.2, 0.2), TEMPERATURES, strict=True):
                gains = [float(row[f"{size}, {sampling}"].split("**")[1]) for row in rows.values()]
                axes.barh(np.arange(len(rows)) + offset, gains, 0.4, label=sampling)
            axes.set_yticks(range(len(rows)), [name.replace("`", "") for name in rows])
            axes.set_title(size)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.invert_yaxis()
        panels[0].legend(frameon=False)


def main(prompts, size):
    drafters, lossy = measure(read_prompts(Path(prompts)), size)
    print(drafters, lossy)
    update_table("X", lossy)
    draw(update_table("Drafter", drafters))


if __name__ == "__main__":
    main(*sys.argv[1:])
