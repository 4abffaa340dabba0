"""Checkpoint readers: Hugging Face safetensors and GGUF files become a `Model`."""

from dataclasses import replace
from pathlib import Path

from ..architecture import Architecture
from ..provenance import note_files
from ..weights import Model, TextFormat
from .gguf.reader import open_gguf
from .hf.config import load_config, read_config
from .hf.container import NoWeightsError
from .hf.reader import open_safetensors
from .hf.text import read_chat_template, read_text_format
from .source import locate

__all__ = [
    "NoWeightsError",
    "check_weights",
    "open_checkpoint",
    "read_architecture",
    "read_chat_template",
    "read_settings",
]


def open_checkpoint(source: str | Path | None = None) -> Model:
    """Open a checkpoint folder, a .gguf file or a Hugging Face id; None is the demo model.

    Names, shapes and norms are checked now. A matrix stays in its file, and its values are
    checked whenever it is read.
    """
    files, entry = locate(source)
    fetch, used = files.fetch, []

    def noting(name: str) -> Path:
        used.append(path := fetch(name))
        return path

    read = open_gguf if entry.lower().endswith(".gguf") else open_safetensors
    model = read(replace(files, fetch=noting), entry)
    model = replace(model, source=None if source is None else str(source))
    note_files(model, used)
    return model


def read_architecture(source: str | Path | None = None) -> Architecture:
    """The architecture alone. `source` may also be a config.json, and no safetensors are fetched.

    Floats that happen to be ternary, like TriLM's, are recognised only by `open_checkpoint`.
    """
    files, entry = locate(source)
    if entry.lower().endswith(".gguf"):
        return open_gguf(files, entry).architecture
    architecture, *_ = read_config(load_config(files, entry))
    return architecture


def read_settings(source: str | Path) -> tuple[Architecture, TextFormat]:
    """All that can be known of a checkpoint which raises `NoWeightsError`."""
    files, entry = locate(source)
    config = load_config(files, entry)
    architecture, *_ = read_config(config)
    return architecture, read_text_format(files, config, architecture.vocab, [])


def check_weights(model: Model) -> None:
    """Read every matrix once, so that a NaN or an invalid trit is refused before long work."""
    matrices = [matrix for layer in model.layers for matrix in layer.projections.values()]
    for matrix in dict.fromkeys([model.embedding, *matrices, model.head]):
        for _ in matrix.row_blocks():
            pass
