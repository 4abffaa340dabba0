"""Compiled images, kept in the cache folder by the weights and the options that made them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..spec.config import Config
from ..spec.model import Model, TextFormat
from ..support.cache import PACKAGE, build_folder, cached_build, is_built, source_digest
from ..support.errors import InputError
from .image import Image
from .image_file import load_image, save_image
from .origin import fingerprint

_FILE_NAME = "image.tercet"


def cached_image(model: Model, config: Config, options: str, make: Callable[[], Image]) -> Image:
    """The weights themselves are hashed, so no change to a checkpoint can go unnoticed."""
    choices = repr(model.architecture), repr(config), options
    inputs = [fingerprint(model), *choices, source_digest(_sources)]
    if is_built(folder := build_folder("images", inputs)):
        return replace(load_image(folder / _FILE_NAME), name=model.name, text=model.text)
    image = make()
    weights_alone = replace(image, text=TextFormat())
    with suppress(InputError, OSError):  # a full or read-only cache only costs time
        cached_build("images", inputs, lambda new: save_image(weights_alone, new / _FILE_NAME))
    return image


def _sources() -> list[Path]:
    return [x for name in ("spec", "compiler") for x in (PACKAGE / name).rglob("*.py")]
