"""Whether a recurrent state drifts: KL to the float model, early and late in long windows.

    python scripts/measure_state.py hybrid-demo shakespeare.txt

The windows come from the text's last tenth, which the demo was not trained on. The first rows round
only the float model's state, after each token. The last is the golden model, at 5 planes.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.special import log_softmax

from tercet.host import load
from tercet.model import layer
from tercet.model.checkpoint import open_checkpoint
from tercet.model.forward import FloatModel
from tercet.support.tables import table

WINDOW, PART = 8192, 512


def floats(state: np.ndarray, bits: int) -> np.ndarray:
    fraction, exponent = np.frexp(state)
    return np.ldexp(np.round(fraction * 2**bits), exponent - bits)


def columns(state: np.ndarray, bits: int) -> np.ndarray:
    """Integers that share an exponent, with a bit of headroom."""
    exponent = np.frexp(np.abs(state).max(axis=1, keepdims=True))[1] - (bits - 2)
    return np.ldexp(np.round(np.ldexp(state, -exponent)), exponent)


FORMATS = {
    "8-bit integers by column": partial(columns, bits=8),
    "bfloat16": partial(floats, bits=8),
    "16-bit integers by column": partial(columns, bits=16),
    "24-bit floats": partial(floats, bits=16),
}


def with_state_as(rounded: Callable, model: FloatModel, tokens: list[int]) -> np.ndarray:
    scan = layer._scan

    def rounding_scan(step: Callable, *arguments: object) -> object:
        def rounding_step(*given: object) -> tuple:
            state, result = step(*given)
            return rounded(state), result

        return scan(rounding_step, *arguments)

    with patch.object(layer, "_scan", rounding_scan):
        return model.logits(tokens)


def main(source: str, path: str) -> None:
    model, golden = FloatModel(open_checkpoint(source)), load(source, backend="golden", planes=5)
    tokens = golden.tokenizer.encode(Path(path).read_text("utf-8-sig"))
    starts = range(len(tokens) * 9 // 10, len(tokens) - WINDOW + 1, WINDOW)
    windows = [tokens[start : start + WINDOW] for start in starts]
    exact = np.array([log_softmax(model.logits(x).astype(float), axis=-1) for x in windows])
    ways = {name: partial(with_state_as, x, model) for name, x in FORMATS.items()}
    rows = []
    for name, logits_of in (ways | {"the golden model": golden.logits}).items():
        found = np.array([log_softmax(logits_of(x).astype(float), axis=-1) for x in windows])
        kl = (np.exp(exact) * (exact - found)).sum(axis=-1)
        first, last = kl[:, :PART].mean(), kl[:, -PART:].mean()
        rows.append((name, f"{first:.2g}", f"{last:.2g}", f"{last / first:.2f}"))
    print(f"{len(windows)} windows of {WINDOW:,} tokens")
    print(table(rows, ("state", f"KL, first {PART}", f"last {PART}", "ratio")))


if __name__ == "__main__":
    main(*sys.argv[1:])
