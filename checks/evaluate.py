"""How far a device's logits are from the float model's, on a text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..compiler.image import Image
from ..model.text.corpus import first_tokens
from ..model.text.tokenizer import Tokenizer
from ..model.weights import Model
from ..spec.config import Config
from ..spec.numbers import Floats
from ..support.errors import InputError
from ..support.progress import notice, progress_bar

WINDOW = 512
_ROWS_AT_ONCE = 32

Scorer = Callable[[Sequence[int]], Floats]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Without a float model, only `perplexity` is known."""

    predictions: int
    perplexity: float
    float_perplexity: float | None = None
    kl: float | None = None  # mean KL(float || device), in nats
    top1: float | None = None  # the share of positions where both favour the same token


def read_windows(
    text: Iterator[str], model: Model | Image, config: Config, count: int
) -> list[Sequence[int]]:
    """The first `count` windows of a text that comes in pieces. They do not overlap."""
    encode = partial(Tokenizer(model.text).encode, add_special_tokens=False)
    length = min(WINDOW, model.architecture.context, config.max_context)
    if length < WINDOW:
        notice(f"the context holds only {length} tokens, so the windows are that long")
    tokens = first_tokens(text, encode, count * length)
    if len(tokens) < count * length:
        available = len(tokens) // length
        remedy = f"Ask for at most {available}, or use" if available else "Use"
        raise InputError(
            f"The text has {len(tokens):,} tokens, but {count} window{'s' * (count != 1)} of "
            f"{length} would take {count * length:,}. {remedy} a longer text."
        )
    return [tokens[start : start + length] for start in range(0, count * length, length)]


def evaluate(
    windows: Sequence[Sequence[int]], device: Scorer, reference: Scorer | None = None
) -> Evaluation:
    """Every token of a window but the first is predicted from those before it."""
    loss = float_loss = divergence = agreements = 0.0
    with progress_bar("Evaluating", len(windows), "windows") as bar:
        for window in windows:
            logits = device(window[:-1])
            float_logits = reference(window[:-1]) if reference else None
            for start in range(0, len(logits), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                ours = log_softmax(logits[rows])
                targets = np.arange(len(ours)), window[1:][rows]
                loss -= ours[targets].sum()
                if float_logits is not None:
                    theirs = log_softmax(float_logits[rows])
                    float_loss -= theirs[targets].sum()
                    divergence += (np.exp(theirs) * (theirs - ours)).sum()
                    agreements += (theirs.argmax(axis=1) == ours.argmax(axis=1)).sum()
            bar.update()
    count = sum(len(window) - 1 for window in windows)
    perplexity = float(np.exp(loss / count))
    if reference is None:
        return Evaluation(predictions=count, perplexity=perplexity)
    return Evaluation(
        predictions=count,
        perplexity=perplexity,
        float_perplexity=float(np.exp(float_loss / count)),
        kl=float(divergence / count),
        top1=float(agreements / count),
    )


def log_softmax(logits: Floats) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
