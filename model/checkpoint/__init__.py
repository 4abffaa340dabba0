"""Checkpoint readers: Hugging Face safetensors and GGUF files become a `Model`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...spec.config import MAX_TOKEN_IDS
from ...support.errors import InputError
from ..architecture import Architecture
from ..provenance import note_files
from ..weights import Model, TextFormat
from .files import ADAPTER_CONFIG, Files
from .gguf.reader import open_gguf
from .hf.config import load_config, read_config
from .hf.container import NoWeightsError
from .hf.reader import open_safetensors
from .hf.text import read_chat_template, read_text_format
from .matrices import reordered
from .source import locate

__all__ = [
    "NoWeightsError",
    "check_weights",
    "open_checkpoint",
    "read_architecture",
    "read_chat_template",
    "read_settings",
]


def open_checkpoint(source: str | Path | None = None, adapter: str | Path | None = None) -> Model:
    """Open a checkpoint folder, a .gguf file or a Hugging Face id; None is the demo model.

    Names, shapes and norms are checked now. A matrix stays in its file, and its values are
    checked whenever it is read.
    """
    files, entry, adapter_files = _locate_both(source, adapter)
    used: list[Path] = []

    def noting(files: Files) -> Files:
        def fetch(name: str) -> Path:
            used.append(path := files.fetch(name))
            return path

        return replace(files, fetch=fetch)

    if entry.lower().endswith(".json"):
        model = open_safetensors(noting(files), entry, adapter_files and noting(adapter_files))
    elif adapter_files:
        raise InputError("An adapter is merged into safetensors. Name its base model, not a GGUF.")
    else:
        model = open_gguf(noting(files), entry)
    model = replace(
        _without_padding(model),
        source=None if source is None else str(source),
        adapter=None if adapter is None else str(adapter),
    )
    note_files(model, used)
    return model


def read_architecture(source: str | Path | None = None) -> Architecture:
    """The architecture alone. `source` may also be a config.json, and no safetensors are fetched.

    Floats that happen to be ternary, like TriLM's, are recognised only by `open_checkpoint`.
    """
    files, entry, _ = _locate_both(source)
    if not entry.lower().endswith(".json"):
        return _trimmed(open_gguf(files, entry).architecture)
    return _trimmed(read_config(load_config(files, entry))[0])


def read_settings(source: str | Path) -> tuple[Architecture, TextFormat]:
    """All that can be known of a checkpoint which raises `NoWeightsError`."""
    files, entry, _ = _locate_both(source)
    config = load_config(files, entry)
    architecture, *_ = read_config(config)
    return _trimmed(architecture), read_text_format(files, config, architecture.vocab, [])


def _locate_both(
    source: str | Path | None, adapter: str | Path | None = None
) -> tuple[Files, str, Files | None]:
    """An adapter that is named as the model brings the base that it names."""
    files, entry = locate(source)
    if entry == ADAPTER_CONFIG and adapter is None:
        config = files.settings(entry)
        base, revision = config.get("base_model_name_or_path", str), config.get("revision", str, "")
        try:
            return *locate(f"{base}@{revision}" if revision else base), files
        except InputError as error:
            remedy = f"Name the base model, with --adapter {files.name}."
            raise InputError(
                f"{files.name} is an adapter, whose base fails: {error} {remedy}"
            ) from None
    if adapter is None and ADAPTER_CONFIG in files.names and entry.endswith(".json"):
        raise InputError(
            f"{files.name} holds both a model and a PEFT adapter, which may be merged already. To "
            f"merge it, add --adapter {files.name}. If not, move {ADAPTER_CONFIG} away."
        )
    return files, entry, None if adapter is None else locate(adapter)[0]


def _trimmed(shape: Architecture) -> Architecture:
    """Gemma 3 from 4B up has 64 rows past the last id of a token: one for images, and padding."""
    padded = shape.family == "gemma3" and shape.vocab == MAX_TOKEN_IDS + 64
    return replace(shape, vocab=MAX_TOKEN_IDS) if padded else shape


def _without_padding(model: Model) -> Model:
    if (shape := _trimmed(model.architecture)) == model.architecture:
        return model
    cut = {x: reordered(x, np.arange(shape.vocab)) for x in {model.embedding, model.head}}
    return replace(model, architecture=shape, embedding=cut[model.embedding], head=cut[model.head])


def check_weights(model: Model) -> None:
    """Read every matrix once, so that a NaN or an invalid trit is refused before long work."""
    matrices = [matrix for layer in model.layers for matrix in layer.projections.values()]
    for matrix in dict.fromkeys([model.embedding, *matrices, model.head]):
        for _ in matrix.row_blocks():
            pass
