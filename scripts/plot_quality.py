"""Draws docs/plots/quality.png from the table of docs/planes.md."""

import re
from pathlib import Path

from tercet.perf.plots.canvas import canvas

DOCS = Path(__file__).parent.parent / "docs"
SERIES = {"`--planes": "Tercet", "`--calibrate": "Tercet, calibrated", "llama.cpp": "llama.cpp"}


def main() -> None:
    page = (DOCS / "planes.md").read_text("utf-8")
    rows = re.findall(r"^\| ([^|]+) \| (\d\.\d+) \| (\d\.\d+) \|", page, re.MULTILINE)
    title = "SmolLM2-135M-Instruct on WikiText-2"
    with canvas(DOCS / "plots" / "quality.png", title, 1, (6, 3.8)) as [axes]:
        for start, label in SERIES.items():
            points = sorted((float(x), float(y)) for name, x, y in rows if name.startswith(start))
            axes.plot(*zip(*points, strict=True), marker="o", label=label)
        axes.set(xlabel="bits a weight", ylabel="perplexity over float")
        axes.legend(frameon=False)


if __name__ == "__main__":
    main()
