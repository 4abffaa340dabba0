"""How fast and how large a core is: simulated, estimated and plotted."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .estimates.request import estimate

__all__ = ["estimate"]


def __getattr__(name: str) -> Any:
    """The area model brings Amaranth with it, which this folder's other users need not load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .estimates.request import estimate

    return estimate
