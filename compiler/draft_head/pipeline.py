"""From a model to its draft head. Every step is kept in the cache, so an interruption loses one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from ...model.accelerator import jax
from ...model.provenance import fingerprint
from ...model.weights import Model
from ...spec.config import ceil_div
from ...support.cache import cached_build
from ...support.progress import progress_bar
from ...support.sources import source_digest
from ..rounding.balance import balance
from ..writing.windows import open_writer
from .dataset import Dataset, Script, script_of, write_dataset
from .training import EPOCHS, Progress, Trainer
from .weights import DraftHead

_WINDOW = 192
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
        trainer = Trainer(model, _dataset(balance(model), script, tokens, step))
        trainer.finish(_train(trainer, f"{tokens} tokens", step).weights).save(path)

    return DraftHead.load(step(f"head of {tokens} tokens", write_head))


def _dataset(model: Model, script: Script, tokens: int, step: _Steps) -> Dataset:
    shape, writer = model.architecture, open_writer(model)
    length = min(_WINDOW, shape.context - len(script.opening), tokens)
    total, most, parts = ceil_div(tokens, length), writer.room(len(script.opening) + length), []
    with progress_bar("Writing training text", total * length, "tokens") as bar:

        def write(windows: int, seed: int, path: Path) -> None:
            dataset = write_dataset(writer, shape.vocab, script, windows, length, seed, bar.update)
            save_file(dataset._asdict(), path)

        for seed, first in enumerate(range(0, total, most)):
            windows = min(most, total - first)
            path = step(f"text {windows, length, seed}", partial(write, windows, seed))
            parts.append(path)
            bar.update((first + windows) * length - bar.n)
    return Dataset(
        *map(np.concatenate, zip(*(Dataset(**load_file(x)) for x in parts), strict=True))
    )


def _train(trainer: Trainer, name: str, step: _Steps) -> Progress:
    progress = trainer.begin()
    with progress_bar("Training the draft head", EPOCHS * trainer.tokens_an_epoch, "tokens") as bar:

        def write(progress: Progress, epoch: int, path: Path) -> None:
            leaves = jax.tree.leaves(trainer.run_epoch(progress, epoch, bar.update))
            save_file({str(n): np.array(x) for n, x in enumerate(leaves)}, path)

        for epoch in range(EPOCHS):
            saved = load_file(step(f"epoch {epoch} of {name}", partial(write, progress, epoch)))
            leaves = [saved[str(n)] for n in range(len(saved))]
            progress = jax.tree.unflatten(jax.tree.structure(progress), leaves)
            bar.update((epoch + 1) * trainer.tokens_an_epoch - bar.n)
    return progress
