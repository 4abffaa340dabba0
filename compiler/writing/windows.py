"""Choosing a writer, and plain text from it."""

import numpy as np

from ...model.accelerator import has_gpu
from ...model.weights import Model
from ...spec.config import ceil_div
from ...support.progress import progress_bar
from .floats import FloatWriter
from .golden import GoldenWriter
from .writer import Writer, first_tokens

_SEED = 0
# A passage keeps to one subject, so short ones make a small text more varied.
_PASSAGE = 64


def open_writer(model: Model) -> Writer:
    """On a processor, golden's integers are twice as fast as floats."""
    return FloatWriter(model) if has_gpu() else GoldenWriter(model)


def write_windows(model: Model, count: int, length: int) -> list[list[int]]:
    """Each is a run of passages. One starts with a random token, and goes on with draws from the
    model's own distribution.

    Its tail matters: text from the best 256 tokens alone doubles the KL of SmolLM2's `--fast`.
    """
    random, writer, passages = np.random.default_rng(_SEED), open_writer(model), []
    each = ceil_div(length, _PASSAGE)
    total, size = count * each, ceil_div(length, each)
    firsts = first_tokens(model.architecture.vocab, total, random)
    with progress_bar("Writing calibration text", total * (size - 1), "tokens") as progress:
        for batch in np.array_split(firsts, ceil_div(total, writer.room(size))):
            writer.start(len(batch), size)
            columns = [batch]
            for _ in range(size - 1):
                columns.append(writer.sample(columns[-1], random))
                progress.update(len(batch))
            passages.append(np.stack(columns, axis=1))
    return np.vstack(passages).reshape(count, -1)[:, :length].tolist()
