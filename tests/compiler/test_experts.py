"""Mixtures of experts: what is read, what it costs, and that a node's bits are its own."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import CONFIG, compile_calibrated, compile_model, distance, golden_logits, lowered
from families import FAMILIES, MIXTURES

from tercet.compiler.image_file import load_image, save_image
from tercet.compiler.lowering.cycles import CycleModel
from tercet.compiler.lowering.workload import Workload
from tercet.compiler.pipeline import open_model, outline
from tercet.compiler.rounding.balance import balance
from tercet.golden.machine import Machine
from tercet.host import load, load_config
from tercet.host.drafting.cost import core_cost
from tercet.model.forward import FloatModel
from tercet.perf.bench.passes import PassBench
from tercet.spec import isa
from tercet.spec.config import TooLargeError
from tercet.spec.presets import PRESETS

GRANITE, TINY = FAMILIES["granite-moe"], PRESETS["tiny"]


def steps_of(image, tokens):
    steps = []
    with load(image, backend=Machine(image.config, steps.append), draft=None) as runner:
        runner.logits(tokens)
    return steps


@pytest.mark.parametrize("count", [1, 3])
def test_a_pass_reads_the_union_of_its_nodes_experts(count):
    steps = steps_of(compile_model(FAMILIES["qwen3-moe-stacked"].open(), CONFIG), range(count))
    [weights] = [x.results for x in steps if isinstance(x.instruction, isa.Route)]
    assert ((weights != 0).sum(axis=1) == 2).all()
    gates = [x for x in steps if isinstance(x.instruction, isa.Matmul) and x.instruction.paired]
    assert len(gates) == weights.any(axis=0).sum() < 6


@pytest.mark.parametrize("family", MIXTURES[:5], ids=str)
def test_a_nodes_logits_depend_neither_on_its_pass_nor_on_the_core(family):
    """The small scratchpad takes the experts in several groups."""
    model, tokens = family.open(), family.tokens[:6]
    together = golden_logits(compile_model(model, CONFIG), tokens)
    small = load_config(TINY, {"max_hidden": 48, "max_ffn": 250 if "4" in family.name else 150})
    (alone := Machine(small)).max_nodes = 1
    with load(compile_model(model, small), backend=alone, draft=None) as runner:
        np.testing.assert_array_equal(runner.logits(tokens), together)


def test_experts_that_do_not_fit_the_scratchpad_together_go_in_groups():
    program = lowered(outline(open_model(shape="granite-1b-a400m")), PRESETS["kv260"]).labels
    assert program.count("layer 0: FFN norm") == 2 and "layer 0: keep residual" in program


@pytest.mark.parametrize("name", ["qwen3-moe", "lfm2-moe", "granite4-moe"])
def test_the_rtl_equals_golden_with_drafts(on_tiny, name):
    assert on_tiny("check", FAMILIES[name].source, "--tokens", "5,6,5,6,5", "--max-new", 5)["match"]


def test_the_estimate_follows_the_rtl():
    model = lowered(compile_model(FAMILIES["granite4-moe"].open(), TINY))
    with PassBench(model) as bench:
        measured = bench.measure(work := Workload(9))
    assert CycleModel(model).cycles(work) == pytest.approx(measured.cycles, rel=0.03)


def test_auto_prices_the_union():
    """Eight nodes that choose alone would read nine tenths of the experts, and one a quarter."""
    mixed, plain = (
        core_cost(lowered(outline(open_model(shape=x)), PRESETS["kv260"]), lambda _: 0).trees
        for x in ("granite-1b-a400m", "smollm2-135m")
    )
    assert 2.5 < mixed[7] / mixed[0] < 3.6 and plain[7] / plain[0] < 1.1


def test_only_the_chosen_experts_are_useful_bytes():
    image = outline(open_model(shape="granite-1b-a400m"))
    assert image.weights == pytest.approx(1.33e9, rel=0.01)
    assert image.useful_bytes(0) == pytest.approx(0.429e9 * 4 / 5, rel=0.02)


def test_an_image_keeps_its_experts(tmp_path):
    family = FAMILIES["lfm2-moe"]
    save_image(image := compile_model(family.open(), CONFIG), tmp_path / "x.tercet")
    loaded = load_image(tmp_path / "x.tercet")
    assert loaded.architecture == image.architecture
    np.testing.assert_array_equal(*(golden_logits(x, family.tokens) for x in (loaded, image)))


def test_balancing_leaves_the_float_model_as_it_was():
    family = FAMILIES["granite4-moe"]
    assert family.error(FloatModel(balance(family.open())).logits(family.tokens)) < 1e-5


def test_calibration_takes_experts_that_its_text_never_chose():
    image = compile_calibrated(GRANITE.open(), CONFIG, [[3] * 16, [3] * 16], mean_planes=4.5)
    assert image.matrices[0, "router"].planes == 5
    assert distance(golden_logits(image, GRANITE.tokens), GRANITE.logits) < 0.15


def test_a_core_without_a_router_says_what_to_set():
    with pytest.raises(TooLargeError, match=r"number of experts is 5.* --set max_experts=8"):
        lowered(compile_model(GRANITE.open(), replace(CONFIG, max_experts=0))).check_fit()
