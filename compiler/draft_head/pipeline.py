"""From a model to its draft head. Every step is kept in the cache, so an interruption loses one."""

from collections.abc import Callable, Sequence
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
from .dataset import Dataset, write_dataset
from .head_file import load_head, save_head
from .script import Director, script_of
from .training import Progress, Trainer
from .weights import DraftHead

_WINDOW = 384
# Short windows give a small budget enough steps.
_FEWEST_WINDOWS, _SHORTEST_WINDOW = 256, 64
_FILE = "tensors.safetensors"

# Gives the file of a named step, which the function writes unless it is in the cache.
_Steps = Callable[[str, Callable[[Path], object]], Path]


def train_draft_head(model: Model, tokens: int, prompts: Sequence[str] = ()) -> DraftHead:
    """`tokens` is the length of the text that the model writes. Some of it answers `prompts`."""
    shape, opening = model.architecture, len(script_of(model).opening)
    length = max(tokens // _FEWEST_WINDOWS, _WINDOW if prompts else _SHORTEST_WINDOW)
    length = min(length, _WINDOW, shape.context - opening)
    director, windows = Director(model, prompts, length), ceil_div(tokens, length)
    inputs = (
        fingerprint(model),
        repr((shape, model.text, director.prompts)),
        source_digest("compiler/draft_head/pipeline.py"),
    )

    def step(name: str, write: Callable[[Path], object]) -> Path:
        return cached_build("drafts", [*inputs, name], lambda new: write(new / _FILE)) / _FILE

    def write_head(path: Path) -> None:
        trainer = Trainer(model, _dataset(balance(model), director, windows, length, step), opening)
        save_head(trainer.finish(_train(trainer, f"{tokens} tokens", step).weights), None, path)

    return load_head(step(f"head of {tokens} tokens", write_head), shape, None)


def _dataset(model: Model, director: Director, total: int, length: int, step: _Steps) -> Dataset:
    writer, whole = open_writer(model), None
    most = writer.room(len(director.script.opening) + length)
    with progress_bar("Writing training text", total * length, "tokens") as bar:

        def write(own: range, path: Path) -> None:
            part = write_dataset(
                writer, model.architecture.vocab, director, own, length, bar.update
            )
            save_file(part._asdict(), path)

        for first in range(0, total, most):
            own = range(first, min(first + most, total))
            part = Dataset(**load_file(step(f"text {own, length}", partial(write, own))))
            whole = whole or Dataset._make(np.empty((total, *x.shape[1:]), x.dtype) for x in part)
            for everything, some in zip(whole, part, strict=True):
                everything[own] = some
            bar.update(own.stop * length - bar.n)
    assert whole
    return whole


def _train(trainer: Trainer, name: str, step: _Steps) -> Progress:
    progress, windows = trainer.begin(), trainer.epochs * trainer.windows_an_epoch
    with progress_bar("Training the draft head", windows, "windows") as bar:

        def write(progress: Progress, epoch: int, path: Path) -> None:
            leaves = jax.tree.leaves(trainer.run_epoch(progress, epoch, bar.update))
            save_file({str(n): np.array(x) for n, x in enumerate(leaves)}, path)

        for epoch in range(trainer.epochs):
            saved = load_file(step(f"epoch {epoch} of {name}", partial(write, progress, epoch)))
            leaves = [saved[str(n)] for n in range(len(saved))]
            progress = jax.tree.unflatten(jax.tree.structure(progress), leaves)
            bar.update((epoch + 1) * trainer.windows_an_epoch - bar.n)
    return progress
