"""Run every drafter on a file of prompts, and rewrite the table and plot of docs/speculation.md.

Usage: compare_drafters.py PROMPTS.jsonl [more flags of `tercet bench`]
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tercet.perf.canvas import canvas

DOCS = Path(__file__).parent.parent / "docs"
MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
TEMPERATURES = {"greedy": "0", "at 0.8": "0.8"}
DRAFTERS = {
    **{name: ["--draft", name] for name in ("lookup", "recycle", "jacobi", "skip", "auto")},
    "head": ["--draft", "head", "--draft-head"],
    "auto with the head": ["--draft", "auto", "--draft-head"],
    "135M as a draft": ["--draft", MODELS["135M"]],
}
COLUMNS = [(size, sampling) for size in MODELS for sampling in TEMPERATURES]


def measure(drafter: str, size: str, sampling: str) -> dict | None:
    if MODELS[size] in DRAFTERS[drafter]:
        return None
    command = [sys.executable, "-m", "tercet.cli", "bench", MODELS[size], *DRAFTERS[drafter]]
    command += ["--temperature", TEMPERATURES[sampling], "--config=kv260", "--costs=estimated"]
    return json.loads(
        subprocess.check_output([*command, "--cold", "--json", "--prompts", *sys.argv[1:]])
    )


def write_table(results: dict[str, list[dict | None]]) -> None:
    rows = [["Drafter", *map(", ".join, COLUMNS)], ["---"] * (1 + len(COLUMNS))]
    for drafter, row in results.items():
        cells = (x and f"{x['tokens_per_pass']:.2f}; **{x['speedup_with_host']:.2f}**" for x in row)
        rows.append([re.sub(r"^[a-z]+", r"`\g<0>`", drafter), *(x or "" for x in cells)])
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    page = DOCS / "speculation.md"
    page.write_text(re.sub(r"\| Drafter .*\n(\|.*\n)*", table, page.read_text("utf-8")), "utf-8")


def draw(results: dict[str, list[dict | None]]) -> None:
    title = "SmolLM2 on kv260: speed-up with the host, from estimated cycles"
    with canvas(DOCS / "plots" / "drafters.png", title, len(MODELS)) as panels:
        for axes, size in zip(panels, MODELS, strict=True):
            for offset, sampling in zip((-0.2, 0.2), TEMPERATURES, strict=True):
                column = [row[COLUMNS.index((size, sampling))] for row in results.values()]
                gains = [x["speedup_with_host"] if x else 0 for x in column]
                axes.barh(np.arange(len(gains)) + offset, gains, 0.4, label=sampling)
            axes.set_yticks(range(len(results)), list(results))
            axes.set_title(size)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.invert_yaxis()
        panels[0].legend(frameon=False)


def main() -> None:
    results = {name: [measure(name, *column) for column in COLUMNS] for name in DRAFTERS}
    write_table(results)
    draw(results)


if __name__ == "__main__":
    main()
