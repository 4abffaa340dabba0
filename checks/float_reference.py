"""Finding the checkpoint that an image is measured against. An image holds no float weights."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..compiler.image import Image
from ..model.checkpoint import open_checkpoint
from ..model.provenance import Provenance, fingerprint, full_name
from ..model.weights import Model
from ..support.errors import InputError
from ..support.progress import notice


class Reference(NamedTuple):
    model: Model
    source: str | None  # None is the demo model
    verified: bool  # its weights are known to be those that the image was compiled from

    @property
    def name(self) -> str:
        return _title(self.source)


def find_reference(
    model: Model | Image, source: str | None, named: str | None = None
) -> Reference | None:
    """`model` was opened by the name `source`, and `named` is the user's choice of reference."""
    if named is not None:
        return _named(model, named)
    if isinstance(model, Model):
        return Reference(model, full_name(source), verified=True)
    if model.origin is None:
        return _guessed(model)
    return _moved(model, model.origin, source) or _recorded(model, model.origin)


def _moved(image: Image, origin: Provenance, file: str | None) -> Reference | None:
    """A project's folder may have moved whole. The fingerprint makes it safe to look around."""
    if (
        origin.source is None
        or not (path := Path(origin.source).expanduser()).is_absolute()
        or path.exists()
    ):
        return None
    for place in (Path(image.name).expanduser(), Path(file or "").parent / path.name):
        with suppress(InputError, OSError):
            checkpoint = _open_alike(image, str(place), origin.adapter) if place.exists() else None
            if checkpoint and fingerprint(checkpoint) == origin.fingerprint:
                return Reference(checkpoint, full_name(place), verified=True)
    return None


def _recorded(image: Image, origin: Provenance) -> Reference | None:
    try:
        checkpoint = _open_alike(image, origin.source, origin.adapter)
    except _OtherModelError:
        checkpoint = None
    except InputError as error:
        notice(
            f"cannot open the checkpoint that the image was compiled from: {error} If it has "
            "moved, name it with --reference to compare."
        )
        return None
    if checkpoint is None or fingerprint(checkpoint) != origin.fingerprint:
        raise InputError(
            f"{_title(origin.source)} has changed since the image was compiled from it: its "
            "fingerprint differs. Compile it again, or name the checkpoint to compare with by "
            "--reference."
        )
    return Reference(checkpoint, full_name(origin.source), verified=True)


class _OtherModelError(InputError):
    pass


def _open_alike(model: Model | Image, source: str | None, adapter: str | None = None) -> Model:
    checkpoint = open_checkpoint(source, adapter)
    if checkpoint.architecture != model.architecture:
        raise _OtherModelError(
            f"{_title(source)} has another architecture. Give --reference the checkpoint that the "
            "image was compiled from."
        )
    return checkpoint


def _named(model: Model | Image, source: str) -> Reference:
    checkpoint = _open_alike(model, source)
    if isinstance(model, Model):
        wanted = fingerprint(model)
    elif model.origin:
        wanted = model.origin.fingerprint
    else:
        return _unverified(checkpoint, source)
    verified = fingerprint(checkpoint) == wanted
    if not verified:
        notice(
            f"the weights of {source} differ from those that the model was compiled from (another "
            "fingerprint), so the figures compare two models"
        )
    return Reference(checkpoint, full_name(source), verified)


def _guessed(image: Image) -> Reference | None:
    """Format 1 has only the name that was typed, and the bundled model was named "demo" too."""
    source = image.name
    if source == "demo" and Path("demo", "config.json").exists():
        cause = 'which could be the bundled model or the folder "demo"'
    else:
        source = None if source == "demo" else source
        try:
            return _unverified(_open_alike(image, source), source)
        except InputError:
            cause = "which cannot be found"
    notice(
        f"the image has no fingerprint (it is of format 1), only the name {image.name}, {cause}; "
        "name its checkpoint with --reference to compare"
    )
    return None


def _unverified(checkpoint: Model, source: str | None) -> Reference:
    notice(
        f"the image has no fingerprint (it is of format 1), so nothing shows that it was compiled "
        f"from {_title(full_name(source))} as it is now; compile it again to be sure"
    )
    return Reference(checkpoint, full_name(source), verified=False)


def _title(source: str | None) -> str:
    return "the bundled demo model" if source is None else source
