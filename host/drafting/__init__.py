"""Drafters: they guess tokens, so that one pass over the weights can confirm several."""

from collections.abc import Callable

from ...compiler.lowering.executable import Executable
from ...support.errors import InputError
from .auto import Auto
from .cost import PassCost
from .evidence import Source
from .factory import DrafterFactory
from .jacobi import Jacobi
from .skip import Skip


def _head(model: Executable, cost: Callable[[], PassCost]) -> Auto:
    if not model.image.levels:
        raise InputError(
            f"{model.image.name} has no draft head. Make one with `tercet compile --draft-head`, "
            "or use --draft auto."
        )
    return Auto(sources=Source.HEAD)


DRAFTERS: dict[str, Callable[[Executable, Callable[[], PassCost]], DrafterFactory | None]] = {
    "none": lambda model, cost: None,
    "lookup": lambda model, cost: Auto(sources=Source.TEXT),
    "recycle": lambda model, cost: Auto(sources=Source.RECALL),
    "head": _head,
    "jacobi": lambda model, cost: Jacobi(),
    "skip": lambda model, cost: Skip(model),
    "auto": lambda model, cost: Auto(cost()),
}
