"""Finding a checkpoint by any name that its users know it by."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ...support.errors import InputError
from ...support.textfile import read_text
from .fields import Fields, read_json
from .files import ADAPTER_CONFIG, Files, folder_files
from .hub import repository_files

_DEMO = Path(__file__).parent.parent / "demo"
_OTHER_DEMOS = ("hybrid-demo", "block-demo")
_HUB_NAME = re.compile(
    r"""(?P<site>hf://|(https?://)?(www\.)?(huggingface|hf)\.co/)?
    (?P<repository>\w[\w.-]*/\w[\w.-]*)
    ((@|(?(site)/(tree|blob|resolve)/|(?!)))(?P<revision>refs/(pr|convert)/[\w.-]+|[\w.%-]+))?
    (/(?P<path>[^:?]*?))?/?(:(?P<tag>[\w.-]+))?(\?.*)?""",
    re.VERBOSE,
)
# Of one file of a GGUF model that is split.
PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_NO_MODEL = re.compile(r"(^|[-_./])(mmproj|imatrix(?=\.gguf$|_unsloth))", re.IGNORECASE)
_MAIN_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_FILE_SUFFIXES = (".gguf", ".json", ".safetensors", ".tercet")
_USUAL_TAG = "Q4_K_M"
_SOURCES = "Name a checkpoint folder, a .gguf file or a Hugging Face id such as owner/name."


class Place(NamedTuple):
    """A path on this computer, or a repository with a path in it."""

    path: Path | None
    tag: str | None = None  # chooses among GGUF files
    repository: str | None = None
    revision: str | None = None


def locate(source: str | Path | None) -> tuple[Files, str]:
    """The checkpoint's files, and the one that describes it: a JSON config or a GGUF file."""
    if source is None:
        return folder_files(_DEMO, "demo"), "config.json"
    if (place := place_of(source)) is None:
        raise InputError(f"{source} does not exist. {_SOURCES}")
    path, named = place.path, None
    if place.repository:
        files = repository_files(place.repository, place.revision)
        if path and path.suffix.lower() in _FILE_SUFFIXES:
            path, named = path.parent, path.name
        files = files.below(path.as_posix()) if path and path.name else files
    elif path and path.is_dir():
        files = folder_files(path, str(source).removesuffix(f":{place.tag}"))
    else:
        assert path
        files, named = folder_files(path.parent, str(path.parent)), _checked_file(path)
    if named and not _MAIN_WEIGHTS.fullmatch(named) and named != "adapter_model.safetensors":
        return files, PART.sub(r"-00001-of-\2", named)
    return files, _entry(files, place.tag)


def place_of(source: str | Path) -> Place | None:
    """Nothing is downloaded to find it."""
    if not (name := str(source)):
        raise InputError(f"The model's name is empty. {_SOURCES}")
    try:
        path = Path(source).expanduser()
        before, _, tag = name.rpartition(":")
        if path.exists():
            return Place(_snapshot(path))
        if before and (folder := Path(before).expanduser()).is_dir():
            return Place(_snapshot(folder), tag)
        if name in _OTHER_DEMOS:
            return Place(_DEMO.with_name(name))
        match = _HUB_NAME.fullmatch(name if "://" in name else path.as_posix())
        if match and not match["repository"].endswith(_FILE_SUFFIXES):
            inside = Path(unquote(match["path"])) if match["path"] else None
            # A missing file in a folder that exists is a typing error, not one on the Hub.
            if match["site"] or not (inside and Path(match["repository"]).is_dir()):
                revision = match["revision"] and unquote(match["revision"])
                return Place(inside, match["tag"], match["repository"], revision)
        return _of_ollama(name)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {source}: {error}. {_SOURCES}") from None


def _snapshot(path: Path) -> Path:
    """A folder of Hugging Face's cache stands for its main branch."""
    if (main := path / "refs" / "main").is_file():
        return path / "snapshots" / Path(read_text(main).strip()).name
    return path


def _of_ollama(name: str) -> Place | None:
    """A model that Ollama has pulled."""
    store = Path(os.environ.get("OLLAMA_MODELS", "~/.ollama/models")).expanduser()
    if match := re.fullmatch(r"(\w[\w.-]*)(?::(\w[\w.-]*))?", name):
        for manifest in store.glob(f"manifests/*/library/{match[1]}/{match[2] or 'latest'}"):
            for given in read_json(manifest).items("layers", dict):
                layer = Fields(str(manifest), given)
                if layer.get("mediaType", str).endswith(".model"):
                    blob = Path(layer.get("digest", str).replace(":", "-")).name
                    return Place(store / "blobs" / blob)
    return None


def _entry(files: Files, tag: str | None) -> str:
    found = (x for x in files.names if x.lower().endswith(".gguf") and not _NO_MODEL.search(x))
    ggufs = sorted({PART.sub(r"-00001-of-\2", name) for name in found})
    has_safetensors = any(name.endswith(".safetensors") for name in files.names)
    if tag and (tag != "latest" or len(ggufs) > 1):
        return _tagged(files, ggufs, _USUAL_TAG if tag == "latest" else tag)
    if "config.json" in files.names and (has_safetensors or not ggufs):
        return "config.json"
    if len(ggufs) == 1:
        return ggufs[0]
    if ggufs:
        raise InputError(
            f"{files.name} holds several GGUF files: {', '.join(ggufs)}. "
            f"Name one, as in {files.name}/{ggufs[0]}."
        )
    if ADAPTER_CONFIG in files.names:
        return ADAPTER_CONFIG
    if not has_safetensors:
        files.refuse_pickles()
    raise InputError(f"{files.name} has no config.json and no .gguf file. {_SOURCES}")


def _tagged(files: Files, ggufs: list[str], tag: str) -> str:
    ending = re.compile(rf"(^|[-_./]){re.escape(tag.removesuffix('.gguf'))}\.gguf$", re.IGNORECASE)
    if len(found := [name for name in ggufs if ending.search(PART.sub("", name))]) != 1:
        raise InputError(
            f"{files.name} has {len(found) or 'no'} GGUF files with the tag {tag}. It holds: "
            f"{', '.join(found or ggufs) or 'none'}."
        )
    return found[0]


def _checked_file(path: Path) -> str:
    """Ollama's files have no suffix."""
    suffix, name = path.suffix.lower(), path.name
    if suffix == ".safetensors" and not _MAIN_WEIGHTS.fullmatch(name.removeprefix("adapter_")):
        raise InputError(f"{path} is only part of a checkpoint. Name its folder, {path.parent}.")
    if suffix in (".gguf", ".json", ".safetensors") or (path.is_file() and _is_gguf(path)):
        return name
    Files(str(path), [name], Path).refuse_pickles()
    raise InputError(f"{path} is not a checkpoint. {_SOURCES}")


def _is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"
