"""From whatever names a model to an image that a configuration can run."""

from pathlib import Path

from ..compiler.checkpoint import open_checkpoint
from ..compiler.image import Image
from ..compiler.image_file import load_image
from ..compiler.recipe import Recipe
from ..spec.config import Config
from ..spec.model import Model
from ..support.progress import notice

ModelSource = str | Path | Model | Image | None


def is_image_file(source: ModelSource) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(".tercet")


def open_model(source: ModelSource) -> Model | Image:
    """A checkpoint or an image. None is the demo model."""
    if isinstance(source, Model | Image):
        return source
    if source is not None and is_image_file(source):
        return load_image(Path(source))
    model = open_checkpoint(source)
    for text in model.notices:
        notice(text)
    return model


def image_for(model: Model | Image, config: Config, planes: int | None) -> Image:
    recipe = Recipe() if planes is None else Recipe(planes=planes)
    if isinstance(model, Image) and planes is not None:
        recipe.check_describes(model, {"planes": planes})
    return recipe.image(model, config)
