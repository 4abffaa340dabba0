"""From a model to its draft head. Every step is kept in the cache, so an interruption loses one."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from ...model.provenance import fingerprint
from ...model.weights import Model
from ...spec.config import ceil_div
from ...support.cache import cached_build
from ...support.progress import progress_bar
from ...support.sources import source_digest
from ..rounding.own_text import Writer
from .dataset import Dataset, Script, script_of, write_dataset
from .training import EPOCHS, Progress, Trainer
from .weights import DraftHead

_WINDOW, _WINDOWS_A_STEP = 192, 128
# Fewer windows are written at once if their keys and values would pass this.
_CACHE_BYTES = 1500 << 20
_FILE = "tensors.safetensors"

# Gives the file of a named step, which the function writes unless it is in the cache.
_Steps = Callable[[str, Callable[[Path], object]], Path]


def train_draft_head(model: Model, tokens: int) -> DraftHead:
    """`tokens` is the length of the text that the model writes."""
    script = script_of(model)
    inputs = (
        fingerprint(model),
        repr((model.architecture, script)),
        source_digest("compiler/draft_head/pipeline.py"),
    )

    def step(name: str, write: Callable[[Path], object]) -> Path:
        return cached_build("drafts", [*inputs, name], lambda new: write(new / _FILE)) / _FILE

    def write_head(path: Path) -> None:
        trainer = Trainer(model, _dataset(model, script, tokens, step))
        trainer.finish(_train(trainer, f"{tokens} tokens", step).weights).save(path)

    return DraftHead.load(step(f"head of {tokens} tokens", write_head))


def _dataset(model: Model, script: Script, tokens: int, step: _Steps) -> Dataset:
    shape, writer = model.architecture, cache(partial(Writer, model))
    length = min(_WINDOW, shape.context - len(script.opening), tokens)
    room = _CACHE_BYTES // Writer.window_bytes(shape, len(script.opening) + length)
    total, most, parts = ceil_div(tokens, length), min(max(room, 1), _WINDOWS_A_STEP), []
    with progress_bar("Writing training text", total * length, "tokens") as bar:

        def write(windows: int, seed: int, path: Path) -> None:
            dataset = write_dataset(writer(), script, windows, length, seed, bar.update)
            save_file(dataset._asdict(), path)

        for seed, first in enumerate(range(0, total, most)):
            windows = min(most, total - first)
            path = step(f"text {windows, length, seed}", partial(write, windows, seed))
            parts.append(path)
            bar.update((first + windows) * length - bar.n)
    writer.cache_clear()
    return Dataset(
        *map(np.concatenate, zip(*(Dataset(**load_file(x)) for x in parts), strict=True))
    )


def _train(trainer: Trainer, name: str, step: _Steps) -> Progress:
    progress = trainer.begin()
    with progress_bar("Training the draft head", EPOCHS * trainer.tokens_an_epoch, "tokens") as bar:

        def write(progress: Progress, epoch: int, path: Path) -> None:
            trainer.run_epoch(progress, epoch, bar.update)
            weights, momenta = progress
            save_file({role: np.stack([x, momenta[role]]) for role, x in weights.items()}, path)

        for epoch in range(EPOCHS):
            pairs = load_file(step(f"epoch {epoch} of {name}", partial(write, progress, epoch)))
            progress = Progress(*({x: pairs[x][n] for x in progress.weights} for n in (0, 1)))
            bar.update((epoch + 1) * trainer.tokens_an_epoch - bar.n)
    return progress
