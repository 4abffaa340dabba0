"""Finding a checkpoint's files: in the package, on disk or on the Hugging Face Hub."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...support.errors import InputError
from .fields import Fields, read_json

_DEMO = Path(__file__).parent.parent / "demo"
HYBRID_DEMO = "hybrid-demo"
_HUB_ID = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w.-]+))?(/(?P<file>.+\.gguf))?"
)
_FILE_SUFFIXES = (".gguf", ".json", ".safetensors", ".tercet")
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_SOURCES = "Name a checkpoint folder, a .gguf file or a Hugging Face id such as owner/name."


@dataclass(frozen=True)
class Files:
    """A folder or a repository. `fetch` gives a file's local path, downloading it if need be."""

    name: str
    names: list[str]
    fetch: Callable[[str], Path]

    def settings(self, name: str) -> Fields:
        """A JSON file that need not be there."""
        return read_json(self.fetch(name)) if name in self.names else Fields(name, {})

    def refuse_adapter(self) -> None:
        if "adapter_config.json" in self.names:
            raise InputError(
                f"{self.name} holds a PEFT adapter (adapter_config.json). Merge it into its base "
                "model with merge_and_unload, and save that to a folder of its own."
            )

    def refuse_pickles(self) -> None:
        for name in self.names:
            if name.endswith(_PICKLE_SUFFIXES) and name != "training_args.bin":
                raise InputError(
                    f"{self.name} holds its weights only as a pickle ({name}), which can run code "
                    "when it is read. Convert it to safetensors, with save_pretrained for example."
                )


def locate(source: str | Path | None) -> tuple[Files, str]:
    """The checkpoint's files, and the one that describes it: a JSON config or a GGUF file."""
    if source is None:
        return _folder(_DEMO, "demo"), "config.json"
    if not str(source):
        raise InputError(f"The model's name is empty. {_SOURCES}")
    try:
        path = Path(source).expanduser()
        is_folder, is_file = path.is_dir(), path.is_file()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {source}: {error}. {_SOURCES}") from None
    if is_folder:
        files = _folder(path, str(source))
        return files, _entry(files)
    if is_file:
        return _file(path)
    if source == HYBRID_DEMO:
        return _folder(_DEMO.with_name(HYBRID_DEMO), HYBRID_DEMO), "config.json"

    match = _HUB_ID.fullmatch(path.as_posix())
    if not match or match["repository"].endswith(_FILE_SUFFIXES) or _is_near_miss(path):
        raise InputError(f"{source} does not exist. {_SOURCES}")
    files = _repository(match["repository"], match["revision"])
    return files, match["file"] or _entry(files)


def _is_near_miss(path: Path) -> bool:
    """A missing file in a folder that exists is a typing error, not a file on the Hub."""
    return path.suffix == ".gguf" and path.parent.is_dir()


def _entry(files: Files) -> str:
    ggufs = [name for name in files.names if name.lower().endswith(".gguf")]
    has_safetensors = any(name.endswith(".safetensors") for name in files.names)
    if "config.json" in files.names and (has_safetensors or not ggufs):
        return "config.json"
    if len(ggufs) == 1:
        return ggufs[0]
    if ggufs:
        raise InputError(
            f"{files.name} holds several GGUF files: {', '.join(ggufs)}. "
            f"Name one, as in {files.name}/{ggufs[0]}."
        )
    files.refuse_adapter()
    if not has_safetensors:
        files.refuse_pickles()
    raise InputError(f"{files.name} has no config.json and no .gguf file. {_SOURCES}")


def _folder(path: Path, name: str) -> Files:
    try:
        # Hidden files include the "._model.gguf" that macOS leaves beside a copy.
        names = sorted(child.name for child in path.iterdir() if not child.name.startswith("."))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return Files(name, names, path.joinpath)


def _file(path: Path) -> tuple[Files, str]:
    suffix = path.suffix.lower()
    if suffix in (".gguf", ".json"):
        return _folder(path.parent, str(path.parent)), path.name
    if suffix == ".safetensors":
        raise InputError(f"{path} is only part of a checkpoint. Name its folder, {path.parent}.")
    Files(str(path), [path.name], Path).refuse_pickles()
    raise InputError(f"{path} is not a checkpoint. {_SOURCES}")


def _repository(repository: str, revision: str | None) -> Files:
    # Imported here because it is slow to load, and local checkpoints do not need it.
    from huggingface_hub import HfApi

    hub = HfApi()
    title = f"{repository}@{revision}" if revision else repository

    def fetch(name: str) -> Path:
        with _hub_errors(repository, name):
            return Path(hub.hf_hub_download(repository, name, revision=revision))

    try:
        with _hub_errors(repository, "the list of files"):
            return Files(title, hub.list_repo_files(repository, revision=revision), fetch)
    except InputError:
        if cached := _cached_snapshot(repository, revision):
            return _folder(cached, title)
        raise


def _cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """What earlier runs downloaded, so that a model keeps working without a network."""
    from huggingface_hub import CacheNotFound, constants, scan_cache_dir

    try:
        cache = scan_cache_dir(constants.HF_HUB_CACHE)
    except CacheNotFound:
        return None
    for cached in cache.repos:
        if (cached.repo_type, cached.repo_id) == ("model", repository):
            for snapshot in cached.revisions:
                if (revision or "main") in {*snapshot.refs, snapshot.commit_hash}:
                    return snapshot.snapshot_path
    return None


@contextmanager
def _hub_errors(repository: str, wanted: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{repository} is gated. Accept its terms on its Hugging Face page, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{repository} is neither a local folder nor a Hugging Face repository that you can "
            "read. Check the spelling; for a private one, run `hf auth login` or set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no such revision. Check the name after @.") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{repository} has no file {wanted}. Check its name.") from None
    except Exception as error:  # the transport's error classes change between hub releases
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"Cannot fetch {wanted} of {repository} from Hugging Face ({reason}). Check the name "
            "and the network, or name a local folder."
        ) from None
