"""The verifier's cocotb bench, on one lane and on several."""

import json
from dataclasses import asdict, replace

import pytest

from tercet.rtl.export import to_verilog
from tercet.rtl.verify.unit import Verifier
from tercet.sim.cocotb_runner import run_bench
from tercet.spec.config import PRESETS

CONFIGS = {
    "one lane": PRESETS["ecpix5"],
    "two lanes in three turns": replace(PRESETS["ulx3s"], tokens=6, vector_lanes=2, max_top_k=16),
}


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_the_rtl_equals_the_golden_model(config):
    env = {"TERCET_BENCH_CONFIG": json.dumps(asdict(config))}
    verilog = to_verilog(Verifier(config), "verifier")
    result = run_bench(verilog, "verifier", "tercet.sim.benches.verify", env)
    assert not result.failures, f"see {result.log}"
