"""Which matrices stay exact, and the models that a configuration cannot hold."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import (
    CONFIG,
    TOLERANCE,
    compile_model,
    compiled,
    dense,
    distance,
    golden_logits,
    lowered,
    ternary_matrix,
    with_layer,
)
from families import FAMILIES
from weight_decoder import stored_matrices

from tercet.model.forward import FloatModel
from tercet.model.random import random_model
from tercet.support.errors import InputError

FAMILY = FAMILIES["bonsai"]


def with_groups(role, groups):
    """The fixture, with scales that differ up to fourfold along each row of one matrix."""
    model, random = FAMILY.open(), np.random.default_rng(0)
    rows, columns = (model.head if role == "head" else getattr(model.layers[0], role)).shape
    scales = random.integers(2, 9, (rows, groups)) / 64
    matrix = ternary_matrix(random.integers(-1, 2, (rows, columns)), scales)
    model = replace(model, head=matrix) if role == "head" else with_layer(model, **{role: matrix})
    return model, matrix


def compile_and_compare(model, role, config=CONFIG):
    image = compiled(model, config, planes=5)
    expected = FloatModel(model).logits(FAMILY.tokens)
    assert distance(golden_logits(image, FAMILY.tokens), expected) < TOLERANCE
    return image, next(x for key, x in image.matrices.items() if key[1] == role)


@pytest.mark.parametrize("role", ["q", "k", "v", "o", "gate", "down"])
@pytest.mark.parametrize("groups", [2, 4])
def test_column_groups_stay_exact(role, groups, capsys):
    model, matrix = with_groups(role, groups)
    _, stored = compile_and_compare(model, role)
    assert (stored.planes, stored.scales) == (1, groups)
    assert np.array_equal(stored_matrices(compile_model(model, CONFIG))[0, role][1], dense(matrix))
    assert "note" not in capsys.readouterr().err


@pytest.mark.parametrize(("role", "groups", "port"), [("up", 2, 8), ("head", 2, 8)])
def test_other_column_groups_go_through_planes_with_a_notice(role, groups, port, capsys):
    config = replace(CONFIG, port_bytes=port, attention_lanes=32)
    _, stored = compile_and_compare(with_groups(role, groups)[0], role, config)
    assert (stored.planes, stored.scales) == (5, 1)
    assert f"ternary {role} matrices have scales that" in capsys.readouterr().err


def limits_of(shape):
    return {
        "max_hidden": max(shape.hidden, shape.heads * shape.head_size),
        "max_ffn": shape.ffn,
        "max_head_size": shape.head_size,
        "max_query_group": shape.heads // shape.kv_heads,
        "max_vocab": shape.vocab,
    }


@pytest.mark.parametrize("name", ["demo", "qwen3"])
def test_a_model_runs_at_every_limit_and_is_refused_beyond_each(name):
    family, model = FAMILIES[name], FAMILIES[name].open()
    limits = limits_of(model.architecture)
    snug = replace(CONFIG, **limits)
    assert family.error(golden_logits(compile_model(model, snug, 5), family.tokens)) < TOLERANCE
    for key, needed in limits.items():
        with pytest.raises(InputError, match=f"is {needed}, beyond {key} = .* {key}={needed}\\."):
            compiled(model, replace(snug, **{key: needed - 1}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": 63}, "odd hidden size"),
        ({"ffn": 95}, "odd FFN size"),
        (
            {"heads": 384, "kv_heads": 384, "head_size": 4, "rope_frequencies": (1, 1)},
            "384 small heads",
        ),
    ],
)
def test_shapes_that_cannot_run(changes, message):
    with pytest.raises(InputError, match=message):
        compiled(random_model("model", replace(FAMILY.open().architecture, **changes)), CONFIG)


def test_a_model_too_large_for_the_memory():
    model = FAMILIES["llama"].open()
    whole = lowered(compile_model(model, CONFIG))
    size = whole.size + whole.segment_bytes + CONFIG.tokens * whole.node_bytes
    compiled(model, replace(CONFIG, memory_bytes=size))
    with pytest.raises(InputError, match="Use fewer --planes"):
        compiled(model, replace(CONFIG, memory_bytes=size - 1))


@pytest.mark.parametrize("planes", [0, 6])
def test_impossible_planes(planes):
    with pytest.raises(InputError, match="from 1 to 5"):
        compiled(FAMILY.open(), CONFIG, planes=planes)


def test_a_bad_last_matrix_is_refused_before_any_rounding(monkeypatch):
    def damaged(start, stop):
        raise InputError("the head holds NaN")

    model = FAMILIES["llama"].open()
    model = replace(model, head=replace(model.head, rows=damaged))
    with pytest.raises(InputError, match="NaN"):
        monkeypatch.setattr("tercet.compiler.pipeline._round", None)
        compiled(model, CONFIG)
