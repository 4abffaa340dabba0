"""The energy estimate. `test_bench.py` holds its DRAM bytes to the RTL's counters."""

from dataclasses import replace

import pytest
from compiled import lowered, random_image

from tercet.compiler.lowering.workload import Workload, prefill
from tercet.model.shapes import SHAPES
from tercet.perf import estimate
from tercet.perf.estimates.activity import count_activity
from tercet.spec.presets import PRESETS

PRICED = {
    "dram_byte_pj": "dram_bytes",
    "ram_byte_pj": "ram_bytes",
    "add_pj": "adds",
    "multiply_pj": "multiplies",
    "float_operation_pj": "float_operations",
}
FREE = dict.fromkeys(PRICED, 0)


@pytest.mark.parametrize(("constant", "count"), PRICED.items())
def test_each_constant_prices_its_own_count(constant, count):
    result = estimate(energy=FREE | {constant: 2}, sequences=3)
    assert result["joules_per_token"] == result["phases"]["decode"]["joules_per_token"] > 0
    for phase in result["phases"].values():
        joules = 2e-12 * phase["activity"][count]
        assert phase["joules_per_token"] == pytest.approx(joules / phase["tokens"])


def test_idle_power_is_paid_for_the_time(tercet):
    flags = [f"--energy={key}=0" for key in PRICED]
    result = tercet("estimate", *flags, "--energy", "Idle-Watts = .5")[1]
    assert result["joules_per_token"] == pytest.approx(0.5 / result["tokens_per_second"])


def test_the_counts_follow_from_the_shape():
    shape, config = replace(SHAPES["bitnet-0.7b"], layers=2, vocab=512), PRESETS["ecpix5"]
    outline = lowered(random_image("small", shape, config, planes=1))
    counts = count_activity(outline, [Workload(99)])
    assert counts["multiplies"] == 2 * 2 * 100 * shape.heads * shape.head_size
    # An add for five weights, and a few more for padding, tables and accumulators.
    assert 1 < counts["adds"] / (config.tokens * outline.image.weights / 5) < 1.5

    passes = list(prefill(14, config))
    apart = [count_activity(outline, [work]) for work in passes]
    whole = {key: sum(x[key] for x in apart) for key in counts}
    assert count_activity(outline, passes) == pytest.approx(whole)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("dram_bytes_pj=1", "Did you mean dram_byte_pj"),
        *((f"add_pj{x}", "a number from 0") for x in ("", "=-1", "=nan", "=1e308", "=1,5")),
    ],
)
def test_a_bad_constant_is_refused(tercet, typed, message):
    status, result = tercet("estimate", "--energy", typed)
    assert status == 2 and message in result["error"]
