"""Drafters: they guess tokens, so that one pass over the weights can confirm several."""

from collections.abc import Callable

from ...compiler.lowering.executable import Executable
from ...support.errors import InputError
from .auto import Auto
from .cost import PassCost
from .factory import DrafterFactory
from .head import HeadDrafter
from .jacobi import Jacobi
from .lookup import Lookup
from .recycle import Recycle
from .skip import Skip


def _head(model: Executable, cost: Callable[[], PassCost]) -> HeadDrafter:
    if not model.image.levels:
        raise InputError(
            f"{model.image.name} has no draft head. Make one with `tercet compile --draft-head`, "
            "or use --draft auto."
        )
    return HeadDrafter()


DRAFTERS: dict[str, Callable[[Executable, Callable[[], PassCost]], DrafterFactory | None]] = {
    "none": lambda model, cost: None,
    "lookup": lambda model, cost: Lookup(),
    "recycle": lambda model, cost: Recycle(),
    "head": _head,
    "jacobi": lambda model, cost: Jacobi(),
    "skip": lambda model, cost: Skip(model),
    "auto": lambda model, cost: Auto(cost()),
}
