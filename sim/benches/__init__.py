"""cocotb benches, one module a unit, and their drivers. `tercet cosim` runs them."""

from .matmul_driver import MatmulDriver
from .streams import Sink, Source, bench_config, reset, start_clock

__all__ = ["MatmulDriver", "Sink", "Source", "bench_config", "reset", "start_clock"]
