"""From a checkpoint to an image, and from an image to one core's memory."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..spec.config import Config

__all__ = ["compile"]


def compile(
    model: str | Path | None,
    path: str | Path,
    *,
    shape: str | None = None,
    chat_template: str | Path | None = None,
    adapter: str | Path | None = None,
    config: Config | str | Path | None = None,
    set: Mapping[str, Any] | Iterable[str] = (),
    **choices: Any,
) -> dict[str, Any]:
    """Write an image, and return what `tercet compile --json` prints. None is the demo model.

    The options are that command's flags, with `_` for `-`.
    """
    from ..spec.settings import load_config, parse_overrides, parse_settings, suggestion
    from ..support.errors import InputError
    from ..support.files import check_writable, identity
    from .image import Image
    from .image_file import is_image_file, save_image
    from .lowering.executable import lower
    from .options import CompileOptions
    from .pipeline import make_image, open_model, with_provenance

    known = [x.name for x in fields(CompileOptions)]
    for name in choices.keys() - known:
        raise TypeError(f"There is no option '{name}'.{suggestion(name, known)}")
    wanted, path = CompileOptions(**choices), Path(path).expanduser()
    if not is_image_file(path):
        raise InputError(f"{path} would not be known as an image. End its name in .tercet.")
    check_writable(path)
    if wanted.draft_head_file and identity(Path(wanted.draft_head_file)) == identity(path):
        raise InputError(f"{path} cannot hold both the image and the draft head. Name two files.")
    overrides = (
        parse_settings(set)
        if isinstance(set, Mapping)
        else parse_overrides([set] if isinstance(set, str) else [*set])
    )
    core = load_config(config, overrides) if config or overrides else None
    opened = open_model(model, shape=shape, chat_template=chat_template, adapter=adapter)
    if isinstance(opened, Image) and opened.config and not config:
        core = load_config(opened.config, overrides)
    image = replace(with_provenance(make_image(opened, wanted, core), opened), config=core)
    save_image(image, path)
    return {
        "image": path,
        "bytes": path.stat().st_size,
        "memory_bytes": lower(image, core or load_config()).size,
        "bits_per_weight": image.bits_per_weight,
        "mean_planes": image.mean_planes,
    }
