"""Drafters: they guess tokens, so that one pass over the weights can confirm several."""

from collections.abc import Callable

from ...compiler.image import Image
from ...spec.config import Config
from .auto import Auto
from .cost import PassCost
from .interface import Drafter
from .lookup import Lookup
from .recycle import Recycle

DRAFTERS: dict[str, Callable[[Image, Config], Drafter | None]] = {
    "none": lambda image, config: None,
    "lookup": lambda image, config: Lookup(),
    "recycle": lambda image, config: Recycle(),
    "auto": lambda image, config: Auto(PassCost(image, config)),
}
