"""A model is compiled once for its weights and options, and again when either changes."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import CONFIG, dense, float_matrix, with_layer
from families import FAMILIES

from tercet.compiler import origin, recipe
from tercet.compiler.recipe import Recipe

MODEL = FAMILIES["llama"].open()


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Each model that is really compiled."""
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path))
    monkeypatch.setattr(recipe, "_LEAST_CACHED_WEIGHTS", 0)
    calls, real = [], recipe.compile_model
    monkeypatch.setattr(recipe, "compile_model", lambda *x, **y: calls.append(x) or real(*x, **y))
    return calls


def test_the_second_time_finds_the_same_image_with_its_own_name_and_text(compiled):
    first = Recipe().image(MODEL, CONFIG)
    renamed = replace(MODEL, name="other", text=replace(MODEL.text, chat_template="x"))
    second = Recipe().image(renamed, CONFIG)
    assert len(compiled) == 1
    np.testing.assert_array_equal(first.memory, second.memory)
    assert (second.name, second.text, second.matrices) == ("other", renamed.text, first.matrices)


def test_any_change_compiles_again(compiled):
    weights = dense(MODEL.layers[0].down).copy()
    weights[-1, -1] += 1
    Recipe().image(MODEL, CONFIG)
    Recipe().image(with_layer(MODEL, down=float_matrix(weights)), CONFIG)
    Recipe().image(replace(MODEL, architecture=replace(MODEL.architecture, norm_eps=1.0)), CONFIG)
    Recipe().image(MODEL, replace(CONFIG, table_group=3))
    Recipe(planes=3).image(MODEL, CONFIG)
    Recipe(value_bits=4).image(MODEL, CONFIG)
    assert len(compiled) == 6


def test_the_weights_are_hashed_once_for_the_cache_and_the_origin(compiled, monkeypatch):
    hashed, model = [], FAMILIES["llama"].open()
    monkeypatch.setattr(origin, "_hash", lambda x: hashed.append(x) or "0")
    Recipe().image(model, CONFIG)
    origin.origin_of(model, None)
    assert hashed == [model]


def test_a_damaged_image_is_compiled_again(compiled, tmp_path):
    first = Recipe().image(MODEL, CONFIG)
    [path] = tmp_path.rglob("*.tercet")
    path.write_bytes(path.read_bytes()[:-1])
    np.testing.assert_array_equal(Recipe().image(MODEL, CONFIG).memory, first.memory)
    Recipe().image(MODEL, CONFIG)
    assert len(compiled) == 2


def test_an_unusable_cache_is_no_obstacle(compiled, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "file"))
    assert Recipe().image(MODEL, CONFIG).weights
