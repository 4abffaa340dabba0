"""Whether a core that is enlarged to hold a model still fits its board."""

from ...fpga.area.model import estimate_area
from ...fpga.targets import usual_target
from ...spec.config import Config, TooLargeError
from ...spec.presets import PRESETS


def with_verdict(error: TooLargeError) -> str:
    """The message, and a sentence more if the core has some board's memory timing and clock."""
    if (core := error.larger) is None:
        return str(error)
    preset = next((name for name, x in PRESETS.items() if _timing(x) == _timing(core)), None)
    target = usual_target(preset)
    if target is None:
        return str(error)
    if obstacle := target.overflow(estimate_area(core, target.family)) or target.mismatch(core):
        return f"{error} That would not fit the board: {obstacle}."
    return f"{error} By estimate, that still fits {target.name}."


def _timing(config: Config) -> tuple[float, int, float]:
    return config.memory_rate, config.memory_latency, config.clock_mhz
