"""A unit's bench from sim/benches, run on its Verilog."""

import json
from dataclasses import asdict

from ..spec.config import Config
from .cocotb_runner import BenchResult, run_bench
from .designs import top_name, unit_verilog


def cosimulate(unit: str, config: Config, seed: int = 0, waves: bool = False) -> BenchResult:
    environment = {"TERCET_BENCH_CONFIG": json.dumps(asdict(config))}
    module = f"{__package__}.benches.{unit}"
    return run_bench(unit_verilog(unit, config), top_name(unit), module, environment, seed, waves)
