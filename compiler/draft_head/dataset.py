"""What a draft head learns from: text that the model writes, and what it thought at each token."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ...model.layer import rms_norm
from ..writing.writer import Writer, draw, first_tokens
from .script import Director, Draw

# The best logits of each position. The text is drawn from these alone.
KEPT_LOGITS = 32
STATE = ml_dtypes.float8_e4m3fn


class Dataset(NamedTuple):
    """Each is [window, position, ...]. The windows share their first tokens, the opening."""

    tokens: NDArray[np.int32]
    # The bits of `STATE`s: the residual stream after each tapped layer, with a mean square of 1.
    states: NDArray[np.uint8]
    best: NDArray[np.int32]  # the tokens that might follow
    logits: NDArray[np.float16]  # theirs, less the highest


def write_dataset(
    writer: Writer, vocab: int, director: Director, windows: range, length: int, tell: Callable
) -> Dataset:
    """`length` leaves out the opening. `tell` gets the number of tokens of each step."""
    script, count, columns = director.script, len(windows), []
    random, speeches = np.random.default_rng(windows.start), [*map(director.speech, windows)]

    def step(tokens: NDArray) -> tuple[NDArray, NDArray]:
        states, best, logits = writer.step(tokens, min(KEPT_LOGITS, vocab))
        logits, states = np.maximum(logits - logits[:, :1], -100), rms_norm(states, 1, 1e-30)
        column = tokens, states.astype(STATE).view(np.uint8), best, logits.astype(np.float16)
        columns.append([np.broadcast_to(x, (count, *x.shape[1:])) for x in column])
        return np.broadcast_to(best, (count, best.shape[1])), logits

    writer.start(count, len(script.opening) + length)
    best, logits = first_tokens(vocab, count, random)[:, None], np.zeros((1, 1), np.float32)
    for token in script.opening:
        best, logits = step(np.array([token]))
    wishes = [next(x) for x in speeches]
    for _ in range(length):
        draws = [x if isinstance(x, Draw) else Draw(1) for x in wishes]
        temperatures, may_stop = np.array(draws, np.float32).T[:, :, None]
        scores = logits / temperatures - 1e4 * np.isin(best, script.stop_ids) * (1 - may_stop)
        drawn = best[np.arange(count), draw(scores, random)].tolist()
        tokens = [y if isinstance(x, Draw) else x for x, y in zip(wishes, drawn, strict=True)]
        wishes = [x.send(token) for x, token in zip(speeches, tokens, strict=True)]
        best, logits = step(np.array(tokens))
        tell(count)
    tokens, states, best, logits = (np.stack(x, axis=1) for x in zip(*columns, strict=True))
    return Dataset(tokens.astype(np.int32), states, best.astype(np.int32), logits)
