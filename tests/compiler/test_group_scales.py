"""Trits with a scale for each 128 inputs stay exact, in every matrix and on every core."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from compiled import (
    CONFIG,
    compile_model,
    dense,
    distance,
    golden_logits,
    lowered,
    random_image,
    ternary_matrix,
)
from weight_decoder import stored_matrices

from tercet.compiler.lowering.cycles import CycleModel
from tercet.compiler.lowering.workload import Workload
from tercet.compiler.rounding.storage import matrices_of
from tercet.host import load, load_config
from tercet.model.architecture import rope_frequencies
from tercet.model.forward import FloatModel
from tercet.model.random import random_model
from tercet.model.shapes import SHAPES
from tercet.spec.presets import PRESETS
from tercet.support.errors import InputError

SHAPE = replace(
    SHAPES["ternary-1.7b-grouped"],
    **{"layers": 1, "hidden": 256, "ffn": 384, "heads": 4, "kv_heads": 1, "vocab": 70},
    **{"head_size": 64, "rope_frequencies": rope_frequencies(64, 10_000), "context": 64},
)
TOKENS = [3, 60, 41, 41, 9, 0]
CORES = [(2, 5), (4, 3), (8, 5), (16, 1), (32, 5), (64, 1), (64, 3), (64, 5), (128, 5)]


def core(port, group):
    settings = {"port_bytes": port, "table_group": group, "tile_rows": 100, "memory_rate": 1}
    return load_config(CONFIG, settings | {"attention_lanes": 32})


@cache
def model():
    """Float16 scales that differ up to eightfold along a row, and one row of zeros."""
    plain, random = random_model("grouped", SHAPE), np.random.default_rng(0)

    def grouped(matrix):
        rows, columns = matrix.shape
        scales = np.float16(random.uniform(0.01, 0.08, (rows, columns // 128))).astype(float)
        scales[1] = 0
        return ternary_matrix(random.integers(-1, 2, matrix.shape), scales)

    [layer] = plain.layers
    layer = replace(layer, **{role: grouped(x) for role, x in layer.projections.items()})
    return replace(plain, layers=(layer,), head=grouped(plain.head), random=False)


@cache
def logits(port, group):
    return golden_logits(compile_model(model(), core(port, group)), TOKENS)


@pytest.mark.parametrize(("port", "group"), CORES)
def test_every_weight_is_kept_and_every_core_gives_the_same_logits(port, group, capsys):
    image = compile_model(model(), core(port, group))
    assert {x.planes for x in image.matrices.values()} == {1}
    assert "note" not in capsys.readouterr().err
    stored = stored_matrices(image)
    for key, matrix in matrices_of(model()):
        np.testing.assert_array_equal(stored[key][1], dense(matrix))
    np.testing.assert_array_equal(logits(port, group), logits(8, 5))


def test_the_logits_are_the_float_models():
    assert distance(logits(8, 5), FloatModel(model()).logits(TOKENS)) < 0.03


@pytest.mark.parametrize("preset", ["ecpix5", pytest.param("kv260", marks=pytest.mark.long)])
def test_the_rtl_gives_them_too(preset):
    with load(model(), config=preset, draft=None) as runner:
        np.testing.assert_array_equal(runner.logits(TOKENS), logits(8, 5))


def test_groups_cost_a_large_model_little():
    config, names = PRESETS["kv260"], ("ternary-1.7b", "ternary-1.7b-grouped")
    outlines = (lowered(random_image(name, SHAPES[name], config, planes=4)) for name in names)
    plain, grouped = (CycleModel(outline).cycles(Workload(128)) for outline in outlines)
    assert plain < grouped < 1.3 * plain


def test_a_core_without_group_scales_refuses_them_by_that_key():
    lean = replace(CONFIG, group_scales=False)
    with pytest.raises(InputError, match="--set group_scales=true"):
        load(compile_model(model(), CONFIG), backend="golden", config=lean)
