"""Whether a core that is enlarged to hold a model still fits its board."""

from ..spec.config import Config, TooLargeError
from .area_model import estimate_area
from .targets import find_target, target_names


def with_verdict(error: TooLargeError) -> str:
    """The message, and a sentence more if the core has some board's memory timing and clock."""
    if (core := error.larger) is None:
        return str(error)
    targets = (find_target(name) for name in target_names())
    target = next((x for x in targets if _timing(x.config) == _timing(core)), None)
    if target is None:
        return str(error)
    if obstacle := target.overflow(estimate_area(core, target.family)) or target.mismatch(core):
        return f"{error} That would not fit the board: {obstacle}."
    return f"{error} By estimate, that still fits {target.name}."


def _timing(config: Config) -> tuple[float, int, float]:
    return config.memory_rate, config.memory_latency, config.clock_mhz
