"""A checkpoint's files, in a folder or in a repository."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...support.errors import InputError
from .fields import Fields, read_json

ADAPTER_CONFIG = "adapter_config.json"
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


@dataclass(frozen=True)
class Files:
    """A folder or a repository. `fetch` gives a file's local path, downloading it if need be."""

    name: str
    names: list[str]
    fetch: Callable[[str], Path]

    def settings(self, name: str) -> Fields:
        """A JSON file that need not be there."""
        return read_json(self.fetch(name)) if name in self.names else Fields(name, {})

    def below(self, folder: str) -> "Files":
        names = [x.removeprefix(f"{folder}/") for x in self.names if x.startswith(f"{folder}/")]
        return Files(f"{self.name}/{folder}", names, lambda name: self.fetch(f"{folder}/{name}"))

    def refuse_pickles(self) -> None:
        for name in self.names:
            if name.endswith(_PICKLE_SUFFIXES) and name != "training_args.bin":
                raise InputError(
                    f"{self.name} holds its weights only as a pickle ({name}), which can run code "
                    "when it is read. Convert it to safetensors, with save_pretrained for example."
                )


def folder_files(path: Path, name: str) -> Files:
    try:
        # Hidden files include the "._model.gguf" that macOS leaves beside a copy.
        names = sorted(child.name for child in path.iterdir() if not child.name.startswith("."))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return Files(name, names, path.joinpath)
