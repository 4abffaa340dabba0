"""What only a core of several engines does."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from compiled import golden_logits, lowered, random_image
from families import FAMILIES
from wide import FLAGS, WIDE

from tercet.checks.lockstep.device import Lockstep
from tercet.compiler.lowering import assembler
from tercet.compiler.lowering.cycles import CycleModel
from tercet.compiler.lowering.workload import Workload
from tercet.compiler.pipeline import make_image, open_model
from tercet.export.c_headers import model_header
from tercet.host import load
from tercet.model.architecture import rope_frequencies
from tercet.model.shapes import SHAPES
from tercet.perf.bench.passes import PassBench
from tercet.spec.config import FAR_START
from tercet.spec.presets import PRESETS

TOKENS = FAMILIES["demo"].tokens[:5]
SHAPE = replace(
    SHAPES["bitnet-2b"],
    **{"layers": 2, "hidden": 128, "ffn": 512, "heads": 4, "kv_heads": 2, "vocab": 1000},
    **{"head_size": 32, "rope_frequencies": rope_frequencies(32, 10_000)},
)


def test_weights_beyond_4_gib_give_the_same_logits(monkeypatch):
    image, config = make_image(open_model()), replace(WIDE, memory_bytes=8 << 30)
    expected = golden_logits(image, TOKENS)
    monkeypatch.setattr(assembler, "NEAR_WEIGHTS", lowered(image, config).size // 2)
    model = lowered(image, config)
    assert model.assembler.far_size > model.size / 2
    assert f"MODEL_BYTES {FAR_START + model.assembler.far_size}u" in model_header(model)
    with closing(Lockstep(config)) as device:
        logits = load(image, backend=device, config=config, draft=None).logits(TOKENS)
    np.testing.assert_array_equal(logits, expected)


def test_simulators_that_take_turns_see_each_others_rows(tercet):
    status, result = tercet("check", *FLAGS, "--prompt", "ROMEO: I will", "--max-new", 6)
    assert status == 0, result


@pytest.mark.parametrize("work", [Workload(20), Workload(128, 2)], ids=["decode", "verify"])
def test_two_engines_beat_one_and_the_estimate_follows(work):
    cycles = []
    for config in PRESETS["tiny"], WIDE:
        model = lowered(random_image("small", SHAPE, config, planes=3))
        with PassBench(model) as bench:
            cycles.append(bench.measure(work).cycles)
        assert CycleModel(model).cycles(work) == pytest.approx(cycles[-1], rel=0.05)
    assert cycles[0] > 2 * cycles[1]
