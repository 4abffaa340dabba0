"""The cocotb benches of every unit."""

from dataclasses import replace

import pytest
from wide import WIDE

from tercet.checks.cosim import cosimulate
from tercet.sim.designs import UNITS
from tercet.spec.presets import PRESETS

TINY = PRESETS["tiny"]
# Two lanes in three turns, more attention lanes than the port has bytes, groups of three, and
# jobs of three queries that two lanes merge.
UNEVEN = replace(
    TINY,
    port_bytes=16,
    tokens=6,
    vector_lanes=2,
    attention_lanes=32,
    attention_queries=3,
    table_group=3,
    table_sharing=4,
    max_head_size=100,
    max_context=800,
    max_top_k=16,
    max_taps=5,
    recurrent_lanes=16,
)
# Four engines with only the tables that groups reach, and a vector unit of twice their number.
WIDEST = replace(
    UNEVEN,
    port_bytes=32,
    tokens=4,
    table_group=5,
    trim_tables=True,
    engines=4,
    channels=4,
    vector_width=8,
)
CASES = {
    **{f"{unit}-wide": (unit, WIDEST) for unit in UNITS if unit not in ("core", "verify")},
    "core-wide": ("core", WIDE),
    **{f"{unit}-tiny": (unit, TINY) for unit in UNITS},
    **{f"{unit}-uneven": (unit, UNEVEN) for unit in UNITS if unit != "core"},
    "recurrent-padded-keys": ("recurrent", replace(TINY, max_head_size=16, recurrent_lanes=64)),
    "vector-four-lanes": ("vector", replace(TINY, tokens=4, vector_lanes=4)),
    "vector-in-block-ram": ("vector", replace(TINY, uram=True, max_hadamard=512, max_ffn=1024)),
    "verify-wide-spill": (
        "verify",
        replace(UNEVEN, tokens=8, vector_lanes=8, attention_queries=4, port_bytes=32),
    ),
    "matmul-add-subtract": ("matmul", replace(TINY, table_group=1)),
}


@pytest.mark.parametrize(("unit", "config"), CASES.values(), ids=CASES)
def test_the_rtl_equals_golden(unit, config):
    result = cosimulate(unit, config)
    assert not result.failures, f"see {result.log}"
