"""The plot of `tercet bench --prompts`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...support.printable import one_line
from ..bench.speculation import DraftScore
from .canvas import canvas

_BAR = 0.4


def plot_scores(
    path: Path, title: str, basis: str, categories: Mapping[str, DraftScore], overall: DraftScore
) -> None:
    """`basis` says where the pass costs come from."""
    ranked = sorted(categories.items(), key=lambda item: item[1].tokens_per_pass)
    rows = [("all prompts", overall), *ranked]
    heights = np.arange(len(rows)) + 0.5 * (np.arange(len(rows)) > 0)  # the total stands apart
    with canvas(path, title, 1, (7.5, 1.6 + 0.42 * min(len(rows), 200)), dpi=130) as (axes,):
        for label, values, offset, colour in (
            ("tokens a pass", [x.tokens_per_pass for _, x in rows], _BAR / 2, "#9ecae1"),
            (f"speed-up ({basis})", [x.speedup for _, x in rows], -_BAR / 2, "#08519c"),
        ):
            bars = axes.barh(heights + offset, values, _BAR, label=label, color=colour)
            axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
        axes.axvline(1, color="grey", linestyle="--", linewidth=0.8)
        axes.set_yticks(heights, [f"{one_line(name[:40])} ({x.prompts})" for name, x in rows])
        axes.set_xlabel("relative to plain decoding")
        axes.margins(x=0.08, y=0.02)
        axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)
