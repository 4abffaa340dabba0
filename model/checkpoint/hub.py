"""Repositories of the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...support.errors import InputError
from .files import Files


def repository_files(repository: str, revision: str | None) -> Files:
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
            names = [x.relative_to(cached).as_posix() for x in cached.rglob("*") if x.is_file()]
            return Files(title, sorted(names), cached.joinpath)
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
