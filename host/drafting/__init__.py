"""Drafters: they guess tokens, so that one pass over the weights can confirm several."""

from collections.abc import Callable

from ...compiler.image import Image
from ...support.errors import InputError
from .auto import Auto
from .cost import PassCost
from .head import Head
from .jacobi import Jacobi
from .lookup import Lookup
from .method import Method
from .recycle import Recycle
from .skip import Skip


def _head(image: Image, cost: Callable[[], PassCost]) -> Head:
    if not image.draft_head:
        raise InputError(
            f"{image.name} has no draft head. Make an image with `tercet compile --draft-head`, "
            "or use --draft auto."
        )
    return Head()


DRAFTERS: dict[str, Callable[[Image, Callable[[], PassCost]], Method | None]] = {
    "none": lambda image, cost: None,
    "lookup": lambda image, cost: Lookup(),
    "recycle": lambda image, cost: Recycle(),
    "head": _head,
    "jacobi": lambda image, cost: Jacobi(),
    "skip": lambda image, cost: Skip(image),
    "auto": lambda image, cost: Auto(cost()),
}
