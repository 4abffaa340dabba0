"""Whole models on the Verilated core."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from families import FAMILIES, HYBRIDS
from wide import WIDE

from tercet.checks.lockstep.device import Lockstep
from tercet.compiler.lowering.limits import exceeded_limits
from tercet.host import load
from tercet.sim.designs import unit_verilog
from tercet.sim.device import SimulatedCore
from tercet.spec.presets import PRESETS

# The cards' cores take minutes to build, so a small wide one stands in.
CORES = {name: x for name, x in PRESETS.items() if not x.is_wide} | {"wide": WIDE}
TOKENS = FAMILIES["demo"].tokens[:9]


@cache
def golden_logits():
    return load(backend="golden").logits(TOKENS)


@pytest.mark.parametrize(
    ("preset", "chunk", "stalls"),
    [
        *((name, config.tokens, 0) for name, config in CORES.items()),
        ("ecpix5", 1, 0),
        ("ecpix5", 3, 0.5),
        ("tiny", 2, 0.8),
        ("ulx3s", 3, 0.2),
        ("trellisboard", 3, 0.3),
        ("kv260", 5, 0.3),
        ("wide", 1, 0.5),
    ],
)
def test_logits_do_not_depend_on_the_schedule(preset, chunk, stalls):
    with closing(SimulatedCore(CORES[preset])) as device:
        device.max_nodes = chunk
        device.harness.stall_randomly(stalls, seed=chunk)
        actual = load(backend=device, config=CORES[preset]).logits(TOKENS)
    np.testing.assert_array_equal(actual, golden_logits())


def test_200_tokens_of_the_demo_model():
    rtl, golden = (
        load(backend=backend, draft=draft).generate("ROMEO:\n", max_new=200, keep_logits=True)
        for backend, draft in (("rtl", "auto"), ("golden", None))
    )
    assert len(rtl.tokens) == 200
    assert rtl.tokens == golden.tokens
    np.testing.assert_array_equal(rtl.logits, golden.logits)


@pytest.mark.parametrize("preset", ["ecpix5", "kv260", "wide"])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
def test_every_family_in_lockstep(family, preset):
    model, config = family.open(), CORES[preset]
    if exceeded_limits(model.architecture, config):
        with pytest.raises(
            ValueError, match=r"max_head_size|max_taps|recurrent_lanes|max_hadamard|max_experts"
        ):
            load(model, config=config)
        return
    with closing(Lockstep(config)) as device:
        runner = load(model, backend=device, config=config, planes=5)
        logits = runner.logits(family.tokens[:6])
    assert device.passes > 0
    expected = family.logits[:6]
    # A random recurrent layer magnifies the rounding at a few positions, so those take the median.
    axis = 1 if family in HYBRIDS else None
    errors = np.linalg.norm(logits - expected, axis=axis) / np.linalg.norm(expected, axis=axis)
    assert np.median(errors) < 0.08


def test_a_busy_port_gets_exactly_the_sustained_rate():
    tiny = PRESETS["tiny"]
    slow = replace(tiny, memory_rate=0.37)
    results = []
    with closing(SimulatedCore(slow, unit_verilog("core", tiny))) as device:
        run = device.run
        device.run = lambda *arguments: results.append(run(*arguments)) or results[-1]
        load(backend=device, config=slow).generate([5], max_new=1)
    counters = results[0].counters
    moved = slow.port_bytes * sum(n for name, n in counters.items() if name.endswith("_beats"))
    assert 0.98 < moved / slow.memory_rate / counters["cycles"] <= 1
