"""Print how far a model's shortlist is from its full head.

Usage: measure_shortlist.py MODEL TEXTFILE
"""

import sys
from pathlib import Path

import numpy as np

from tercet.checks.evaluate import log_softmax, read_windows
from tercet.compiler.options import CompileOptions
from tercet.compiler.pipeline import make_image, open_model
from tercet.host import load
from tercet.model.text.corpus import open_text
from tercet.spec.presets import PRESETS

CONFIG = PRESETS["kv260"]


def distances(full: np.ndarray, short: np.ndarray) -> list[float]:
    """A shortlisted token is known by its logit, which is the full head's to the bit."""
    log_p, log_q = log_softmax(np.stack([full, short]))
    p, q = np.exp(log_p), np.exp(log_q)
    same_best = full.argmax() == short.argmax()
    return [same_best, p[full == short].sum(), p @ (log_p - log_q), abs(p - q).sum() / 2]


def main(name: str, text: str) -> None:
    model = open_model(name)
    windows = read_windows(open_text(Path(text)), model, CONFIG, 8)
    images = [make_image(model, CompileOptions(head=head)) for head in ("full", "shortlist")]
    with (
        load(images[0], backend="golden", config=CONFIG) as full,
        load(images[1], backend="golden", config=CONFIG) as short,
    ):
        rows = [
            distances(*pair)
            for window in windows
            for pair in zip(full.logits(window), short.logits(window), strict=True)
        ]
    best, kept, kl, variation = np.mean(rows, axis=0)
    print(f"| {name} | {best:.2%} | {kept:.0%} | {kl:.3f} | {variation:.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
