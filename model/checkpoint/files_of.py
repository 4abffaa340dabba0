"""The files on this computer that a model is made of. Nothing is downloaded to find them."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...support.errors import InputError
from .source import PART, locate, place_of

# Tercet's own results may lie beside a checkpoint, and be made again.
_RESULT_SUFFIXES = (".tercet", ".npy", ".png", ".svg", ".pdf", ".csv", ".toml")
# What is read beside a GGUF file whose own tokenizer cannot be used.
_TEXT_FILE = re.compile(
    r"(tokenizer.*|.*_tokens.*|(generation_)?config|vocab|tekken)\.json"
    r"|.*\.(model|jinja)|merges\.txt"
)
_TIMELINE = b'{"traceEvents"'


def model_files(source: str | None) -> Iterator[Path]:
    """None is the demo model. A name that is no model's has no files."""
    if source is None:
        files, _ = locate(None)
        yield from map(files.fetch, files.names)
        return
    try:
        path, _, repository, _ = place_of(source) or (None,) * 4
        if repository:
            from huggingface_hub.constants import HF_HUB_CACHE

            yield from Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}").rglob("*")
        elif path and path.is_dir():
            yield from _of_folder(path)
        elif path:
            yield path
            if path.suffix.lower() in (".json", ".safetensors"):
                yield from _of_folder(path.parent)
            elif path.suffix.lower() == ".gguf":
                whole, beside = PART.sub("", path.name), path.parent.iterdir()
                yield from (
                    x
                    for x in beside
                    if _TEXT_FILE.fullmatch(x.name) or PART.sub("", x.name) == whole
                )
    except (OSError, InputError):
        pass  # opening the model says what is wrong


def _of_folder(folder: Path) -> list[Path]:
    paths = list(folder.iterdir())
    if not any(x.suffix.lower() in (".safetensors", ".gguf") or "config" in x.name for x in paths):
        return []
    nested = [*folder.glob("*/*.jinja"), *folder.glob("*/*.safetensors")]
    return [path for path in paths if not _is_result(path)] + nested


def _is_result(path: Path) -> bool:
    if path.suffix.lower() in _RESULT_SUFFIXES or path.name.startswith("tercet_"):
        return True
    try:
        if path.suffix == ".json" and path.is_file():
            with path.open("rb") as file:
                return file.read(len(_TIMELINE)) == _TIMELINE
    except OSError:
        pass
    return False
